"""Tables and JSON on standard output."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from eld_jax.progress import inert
from eld_jax.report import curated, tables, verdicts
from eld_jax.table.views import WHOLE

if TYPE_CHECKING:
    from eld_jax.analysis.comparison import Comparison
    from eld_jax.analysis.diagnostics import FeatureDiagnostics
    from eld_jax.analysis.duplicates import Duplicates
    from eld_jax.curation.mixing import Mixture
    from eld_jax.curation.selecting import Selection

_MOST_EXPLAINED = 20
_MOST_CLUSTERS, _MOST_MEMBERS = 20, 6


def print_json(result: Any) -> None:
    print(json.dumps(_plain(result), indent=2))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        shown = (f.name for f in dataclasses.fields(value) if f.repr and f.name != "failures")
        value = {name: getattr(value, name) for name in shown}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [*map(_plain, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_comparisons(rows: Sequence[Comparison]) -> None:
    columns = tables.by_scorer(rows)
    if len(columns) == 1:
        _print_one_scorer(rows)
    else:
        for scorer, own in columns.items():
            print(f"{inert(scorer)}, against {own[0].n_reference:,} real images:\n")
            _print_verdicts(own)
        print_table(tables.scorer_distances(rows), "")
        is_short = len(rows) < 3 * len(columns)
        print_table(
            tables.agreement(rows), "", *["Agreement over the sets takes three or more."] * is_short
        )
    if seen := rows[0].content:
        own = next(iter(columns.values()))
        print(f"\nWhat the images show, by {inert(seen.encoder)}:\n")
        print_table(tables.content(own), "", *verdicts.about_content(own))
    whole_sets = ((row.name.removesuffix(f"/{row.subset}"), row.skipped) for row in rows)
    for name, skipped in dict.fromkeys(each for each in whole_sets if each[1]):
        print(f"{inert(name)}: {skipped:,} unreadable image(s) or damaged shard(s) skipped.")


def _print_verdicts(rows: Sequence[Comparison]) -> None:
    print_table(tables.verdicts(rows), "")
    shared = [each for each in rows[0].reasons if rows[1:] and all(each in r.reasons for r in rows)]
    most = None if len(rows) <= _MOST_EXPLAINED else 1
    blocks = [
        (row.name, [each for each in row.reasons if each not in shared][:most]) for row in rows
    ]
    for name, reasons in [*blocks, ("Every set", shared)]:
        if reasons:
            print(f"{inert(name)}:", *(f"  {verdicts.as_sentence(r)}" for r in reasons), sep="\n")
    if most and any(len(row.reasons) > most + len(shared) for row in rows):
        print("These are each set's first reasons. --json and --report have them all.")
    if any(row.reasons for row in rows):
        print()
    if lines := verdicts.about_ranking(rows):
        print(*map(inert, lines), "", sep="\n")


def _print_one_scorer(rows: Sequence[Comparison]) -> None:
    unit = f"ELD and shift are in {rows[0].unit}. " if len({row.unit for row in rows}) == 1 else ""
    unit = unit.replace("in score.", "in the scores' own unit.")
    ideal = ", ".join(f"{high - low}%" for low, high in tables.BANDS)
    _print_verdicts(rows)
    if any(set(row.views) - {WHOLE} for row in rows):
        print("The pELD of each view, with a star where it is over its floor:\n")
        print_table(tables.views(rows), "")
    print("The whole image, as in the paper:\n")
    print_table(
        tables.whole(rows),
        "",
        f"The reference has {rows[0].n_reference:,} energies. {unit}".rstrip(),
        "The last five columns are its percentile bands, from smooth to noisy;",
        f"a matched set has about {ideal} in them.",
    )


def print_duplicates(found: Duplicates) -> None:
    if found.clusters:
        print_table(tables.clusters(found, _MOST_CLUSTERS, _MOST_MEMBERS), "")
    if found.n_clusters > _MOST_CLUSTERS:
        print(f"These are the first {_MOST_CLUSTERS} clusters. -o FILE lists them all.")
    print(*verdicts.about_duplicates(found), sep="\n")


def print_selection(selection: Selection) -> None:
    print_table(tables.selected(selection), "")
    if selection.views and len(selection.views) > 1:
        print_table(tables.view_changes(selection.views, "the pool", "the selection"), "")
    print(*map(inert, curated.about_selection(selection)), sep="\n")
    for title, lines in (
        ("Left out", curated.left_out(selection)),
        ("What to generate next", curated.to_generate(selection)),
    ):
        if lines:
            print(f"\n{title}:", *lines, sep="\n  ")


def print_mixture(mixture: Mixture) -> None:
    print_table(tables.weights(mixture), "")
    if mixture.views and len(mixture.views) > 1:
        print_table(tables.view_changes(mixture.views, "equal weights", "these weights"), "")
    print(*map(inert, curated.about_mixture(mixture)), sep="\n")


def print_features(rows: Sequence[FeatureDiagnostics]) -> None:
    classes = {
        "labels": "Classes are the real images' labels.",
        "model-labelled": "It has no labels, so classes are model-labelled by the ResNet.",
        None: "Classes need --reference-labels.",
    }
    print_table(
        tables.features(rows),
        "",
        "This FID is not Inception's: it is taken in each pair's top 128 principal components.",
        f"The reference has {rows[0].n_reference:,} images. {classes[rows[0].classes]}",
    )


def print_table(table: tables.Table, *lines_after: str) -> None:
    """Never cut to the terminal's width: a wrapped line is better than a shortened number."""
    drawn = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for index, header in enumerate(table.headers):
        side = "left" if index in table.left else "right"
        drawn.add_column(Text(inert(header)), justify=side, no_wrap=True)  # type: ignore[arg-type]
    for row in table.rows:
        drawn.add_row(*(Text(inert(cell)) for cell in row))
    Console(width=10_000, highlight=False).print(drawn)
    for line in lines_after:
        print(inert(line))
