"""The report: one HTML file for a comparison, a selection, a mixture or a list of copies."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from eld_jax.analysis.comparison import Comparison, summarise_set
from eld_jax.analysis.duplicates import Duplicates
from eld_jax.arguments import checked
from eld_jax.curation.mixing import Mixture
from eld_jax.curation.pool import Pool
from eld_jax.curation.selecting import Selection
from eld_jax.errors import InputError
from eld_jax.files.locations import Location
from eld_jax.files.writing import as_output, write_atomically
from eld_jax.notices import keeping_notices
from eld_jax.report import cards, content, curated, html, selections, tables, verdicts
from eld_jax.report.atlas import is_on_atlas, plot_atlas
from eld_jax.table.folder import outside_tables

_MOST_DRAWN = 50
# Of an absolute path. A folder's name may have spaces, but not the punctuation of a sentence.
_FOLDERS = re.compile(r"(?<![^\s('])(?:[A-Za-z]:\\|/)(?:(?:(?![:;,] )[^/\\])*[^/\\\s][/\\])+")
_KINDS: dict[str, Any] = {"matched": "good", "too-few": "unsure", "too-small": "unsure"}


def check_report_path(output: str | os.PathLike[str]) -> Location:
    """An earlier report may be replaced, and nothing else."""
    path = outside_tables(as_output(output))
    if path.exists():
        opening = html.OPENING.encode()
        with path.open("rb") as stream:
            if stream.read(len(opening)) != opening:
                raise InputError(f"{path} exists and is not a report; choose another name")
    return path


@checked
def write_report(
    result: Sequence[Comparison] | Selection | Mixture | Duplicates,
    output: str | os.PathLike[str],
    *,
    seed: int = 0,
) -> None:
    """For what `compare`, `select_images`, `mix_sources` or `find_duplicates` returned."""
    path = check_report_path(output)
    if isinstance(result, Selection):
        page = html.page("Selection", *_selection(result, seed))
    elif isinstance(result, Mixture):
        page = html.page("Mixture", *_mixture(result, seed))
    elif isinstance(result, Duplicates):
        page = html.page("Copies", *_duplicates(result))
    elif not (isinstance(result, Sequence) and result and isinstance(result[0], Comparison)):
        raise InputError(
            "a report is of what compare, select_images, mix_sources or find_duplicates returned"
        )
    else:
        page = html.page("Do the sets match real images?", *_comparison(result, seed))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode(errors="backslashreplace"))


def _comparison(rows: Sequence[Comparison], seed: int) -> Iterator[str]:
    columns = tables.by_scorer(rows)
    for scorer, own in columns.items():
        if len(columns) > 1:
            yield html.heading(f"By {Path(scorer).name}")
        given = {text: None for row in own for text in row.notices}
        pool = Pool([row.scored for row in own], tuple(given))
        drawn, notices = _drawn(pool, own, seed)
        yield from _verdicts(own)
        yield from map(html.paragraph, verdicts.about_ranking(own))
        yield from notices
        yield from _sets(pool, own, drawn, seed)
    if len(columns) > 1:
        yield html.heading("Agreement between the scorers")
        yield html.table(*tables.scorer_distances(rows))
        yield html.table(*tables.agreement(rows))


def _selection(selection: Selection, seed: int) -> Iterator[str]:
    with keeping_notices() as added:
        parts = selections.sections(selection, seed)
    yield from parts
    yield from _sources(selection.pool, seed, added)


def _mixture(mixture: Mixture, seed: int) -> Iterator[str]:
    yield from map(html.paragraph, curated.about_mixture(mixture))
    yield html.table(*tables.weights(mixture))
    if mixture.views and len(mixture.views) > 1:
        yield html.table(*tables.view_changes(mixture.views, "equal weights", "these weights"))
    pool, text = mixture.pool, f"pELD {mixture.peld:.3f}."
    weights = np.repeat(np.array([*mixture.weights.values()]) / pool.sizes, pool.sizes)
    card = cards.of_pool("The mixture", text, pool, np.arange(len(weights)), weights, seed)
    with keeping_notices() as added:
        drawn = cards.draw_all([card])
    yield from drawn
    yield from _sources(pool, seed, added)


def _duplicates(found: Duplicates) -> Iterator[str]:
    with keeping_notices() as added:
        drawn = content.clusters(found)
    yield from map(html.paragraph, verdicts.about_duplicates(found))
    yield from _notices([*found.failures, *found.notices, *added])
    yield from drawn


def _sources(pool: Pool, seed: int, added: list[str]) -> Iterator[str]:
    rows = [summarise_set(each, seed) for each in pool.sources]
    drawn, notices = _drawn(Pool(pool.sources, [*pool.notices, *added]), rows, seed)
    yield from (*notices, html.heading("The sources"))
    yield from _verdicts(rows)
    yield from _sets(pool, rows, drawn, seed)


def _titles(rows: Sequence[Comparison]) -> list[str]:
    return [f"{number}. {row.name}" for number, row in enumerate(rows, start=1)]


def _drawn(pool: Pool, rows: Sequence[Comparison], seed: int) -> tuple[list[str], list[str]]:
    """The cards, and the section with every notice, as drawing them can add some."""
    with keeping_notices() as added:
        titled = zip(_titles(rows)[:_MOST_DRAWN], rows, strict=False)
        drawn = cards.draw_all([cards.of_comparison(*each, seed) for each in titled])
    return drawn, _notices([*pool.failures, *pool.notices, *added])


def _notices(texts: list[str]) -> list[str]:
    listed = html.items(map(_without_folders, dict.fromkeys(texts)))
    return [html.heading("Notices"), listed] if texts else []


def _without_folders(text: str) -> str:
    """A page may be shared, and a path says too much about its machine."""
    return _FOLDERS.sub("", text)


def _verdicts(rows: Sequence[Comparison]) -> Iterator[str]:
    for title, row in zip(_titles(rows), rows, strict=True):
        reasons = map(verdicts.as_sentence, row.reasons)
        yield html.verdict(
            f"{title}: {verdicts.headline(row)}", reasons, _KINDS.get(row.regime, "bad")
        )


def _sets(pool: Pool, rows: Sequence[Comparison], drawn: list[str], seed: int) -> Iterator[str]:
    def numbered(table: tables.Table) -> str:
        cells = [
            [title, *rest] for title, (_, *rest) in zip(_titles(rows), table.rows, strict=True)
        ]
        return html.table(table.headers, cells, table.left)

    yield html.heading("The figures")
    yield numbered(tables.verdicts(rows))
    yield html.paragraph(verdicts.ABOUT_VIEWS)
    yield numbered(tables.views(rows))
    figure = Figure(figsize=(5.6, 3.8), layout="constrained")
    plot_atlas(figure.subplots(), rows, legend=False)
    yield html.alone(html.plot(figure, "The sets by shift and spread"))
    absent = [str(number) for number, row in enumerate(rows, start=1) if not is_on_atlas(row)]
    yield html.paragraph(
        "The star is the real images. Each set is drawn by its worst view, in green if it is "
        "matched, and in gray if it has too few images or too small ones."
        + f" Not drawn, as no zone describes them: {', '.join(absent)}."
        * bool(absent)
    )
    if seen := rows[0].content:
        yield html.heading(f"What the images show, by {seen.encoder}")
        yield html.table(*tables.content(rows))
        yield html.paragraph(" ".join(verdicts.about_content(rows)))
    yield from drawn
    if len(rows) > _MOST_DRAWN:
        yield html.paragraph(f"The sets after the first {_MOST_DRAWN} are not drawn.")
    yield html.heading("The whole image, as in the paper")
    yield numbered(tables.whole(rows))
    yield html.heading("Provenance")
    yield html.facts(_provenance(pool, seed))


def _provenance(pool: Pool, seed: int) -> dict[str, object]:
    first = pool.sources[0]
    origin, real = first.candidate.origin or first.reference.origin, first.reference
    return {
        "scorer": f"{Path(origin.scorer).name}, {origin.fingerprint}" if origin else "not recorded",
        "input": origin.preprocessing if origin else "not recorded",
        "reference": f"{Path(real.name).name}, {len(real.energies):,} energies",
        "borders": "trimmed" if all(s.candidate.is_trimmed for s in pool.sources) else "kept",
        "unit": first.unit,
        "seed": seed,
        "made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, by eld-jax {version('eld-jax')}",
    }
