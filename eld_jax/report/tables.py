"""Results as rows of text, for the terminal and for a page."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from eld_jax.stats.distances.agreement import Agreement
from eld_jax.stats.summary import BAND_EDGES
from eld_jax.table.views import VIEWS

if TYPE_CHECKING:
    from eld_jax.analysis.comparison import Comparison
    from eld_jax.analysis.content import Figures
    from eld_jax.analysis.diagnostics import FeatureDiagnostics
    from eld_jax.analysis.duplicates import Duplicates
    from eld_jax.analysis.verdict import ViewResult
    from eld_jax.curation.assessment import ViewChange
    from eld_jax.curation.mixing import Mixture
    from eld_jax.curation.selecting import Selection
    from eld_jax.measures.scorers.listing import Listing

BANDS = list(pairwise(BAND_EDGES))
# A share that is under this is printed as 0%.
_LEAST_SHOWN = 0.005
_CONTENT = {
    "FD": ".1f",
    "KD": ".3f",
    **dict.fromkeys(("precision", "recall", "density", "coverage"), ".3f"),
    "Vendi": ".1f",
    "authenticity": ".1%",
    "memorised": ".1%",
}


class Table(NamedTuple):
    """The columns in `left` hold words, and the others numbers."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = (0,)


def verdicts(rows: Sequence[Comparison]) -> Table:
    def cells(row: Comparison) -> list[str]:
        counts = row.duplicates, row.near_duplicates, row.blanks, row.bordered
        return [
            *(row.name, f"{row.n:,}", row.regime, row.worst_view or "-"),
            "-" if row.mismatch is None else f"{row.mismatch:.3f}",
            _interval(row.mismatch_interval),
            *("-" if count is None else f"{count:,}" for count in counts),
        ]

    headers = ["set", "n", "regime", "worst view", "mismatch", "95% interval"]
    return Table([*headers, "copies", "near", "blanks", "bordered"], [*map(cells, rows)], (0, 2, 3))


def _interval(ends: tuple[float, float] | None) -> str:
    return "{:.3f}-{:.3f}".format(*ends) if ends else "-"


def views(rows: Sequence[Comparison]) -> Table:
    """Each view's pELD, with a star if it is over its floor."""
    names = [name for name in VIEWS if any(name in row.views for row in rows)]

    def cell(view: ViewResult | None) -> str:
        return f"{'*' if view.differs else ''}{view.peld:.3f}" if view else "-"

    cells = [[row.name, *(cell(row.views.get(name)) for name in names)] for row in rows]
    return Table(["set", *names], cells)


def whole(rows: Sequence[Comparison]) -> Table:
    has_one_unit = len({row.unit for row in rows}) == 1

    def cells(row: Comparison) -> list[str]:
        def amount(value: float, sign: str = "") -> str:
            text = f"{value:{sign}.2f}" if 0.01 <= abs(value) < 1e6 else f"{value:{sign}.2g}"
            return text if has_one_unit else f"{text} {row.unit}"

        return [
            *(row.name, f"{row.peld:.3f}", _interval(row.peld_interval), f"{row.peld_floor:.3f}"),
            *(amount(row.eld), amount(row.shift, "+"), f"{row.spread_ratio:.2f}"),
            *(f"{mass:.0%}" for mass in row.band_mass),
        ]

    bands = (f"{low}-{high}" for low, high in BANDS)
    headers = ["set", "pELD", "95% interval", "floor", "ELD", "shift", "spread", *bands]
    return Table(headers, [*map(cells, rows)])


def content(rows: Sequence[Comparison]) -> Table:
    """Each set whole, and then at the sizes at which real images can be put beside it."""

    def cells(name: str, figures: Figures) -> list[str]:
        values = (getattr(figures, metric.lower()) for metric in _CONTENT)
        texts = (
            "-" if math.isnan(v) else f"{v:{f}}"
            for v, f in zip(values, _CONTENT.values(), strict=True)
        )
        return [name, f"{figures.n:,}", f"{figures.n_reference:,}", *texts]

    lines = []
    for row in rows:
        if seen := row.content:
            named = {row.name: seen, "  at the split": seen.at_split, "  real images": seen.real}
            lines += [cells(name, figures) for name, figures in named.items() if figures]
    return Table(["set", "n", "against", *_CONTENT], lines)


def clusters(found: Duplicates, most: int, most_members: int) -> Table:
    lines = []
    for number, members in enumerate(found.clusters[:most], start=1):
        shown = [*members[:-1][: most_members - 1], members[-1]]
        lines += [
            [str(number) * (m is shown[0]), m.copy, f"{m.width}x{m.height}", m.source, m.id]
            for m in shown
        ]
        if len(members) > len(shown):
            lines.insert(-1, ["", "", "", "", "..."])
    return Table(["cluster", "copy", "size", "source", "id"], lines, (1, 3, 4))


def by_scorer(rows: Sequence[Comparison]) -> dict[str, list[Comparison]]:
    """One entry, unless several scorers were compared."""
    count = 1 + len(rows[0].agreement)
    return {str(rows[start].scorer): list(rows[start::count]) for start in range(count)}


def scorer_distances(rows: Sequence[Comparison]) -> Table:
    columns = by_scorer(rows)
    cells = [
        [each[0].name, *(f"{row.peld:.3f}" for row in each)]
        for each in zip(*columns.values(), strict=True)
    ]
    return Table(["pELD", *columns], cells)


def agreement(rows: Sequence[Comparison]) -> Table:
    """Each pair of scorers: in ranking the sets, and on average in ranking a set's images."""

    def mean(agreements: Iterable[Agreement], name: str) -> str:
        values = [value for each in agreements if (value := getattr(each, name)) is not None]
        return f"{sum(values) / len(values):.3f}" if values else "-"

    columns, cells = by_scorer(rows), []
    for index, (first, own) in enumerate(columns.items()):
        for second in list(columns)[index + 1 :]:
            kinds = [own[0].agreement[second]], [row.image_agreement[second] for row in own]
            cells.append(
                [first, second, *(mean(k, name) for k in kinds for name in ("spearman", "kendall"))]
            )
    headers = ["scorer", "and", "sets: Spearman", "Kendall", "images: Spearman", "Kendall"]
    return Table(headers, cells, (0, 1))


def selected(selection: Selection) -> Table:
    cells = [
        [name, f"{size:,}", f"{count:,}", f"{count / selection.n:.1%}"]
        for (name, count), size in zip(
            selection.per_source.items(), selection.pool.sizes, strict=True
        )
    ]
    return Table(["source", "images", "picked", "share"], cells)


def view_changes(views: Mapping[str, ViewChange], before: str, after: str) -> Table:
    def cell(peld: float, judged: float = 1) -> str:
        return "-" if math.isnan(peld) or judged < _LEAST_SHOWN else f"{peld:.3f}"

    cells = [
        [f"pELD of {before}", *(cell(each.before) for each in views.values())],
        [f"pELD of {after}", *(cell(each.after, each.judged) for each in views.values())],
    ]
    if min(each.judged for each in views.values()) < 1 - _LEAST_SHOWN:
        cells.append(["  share large enough", *(f"{each.judged:.0%}" for each in views.values())])
    return Table(["view", *views], cells)


def weights(mixture: Mixture) -> Table:
    cells = [
        [
            name,
            f"{size:,}",
            f"{weight:.3f}",
            _interval(mixture.weight_intervals[name]),
        ]
        + ([f"{mixture.counts[name]:,}"] if mixture.counts else [])
        for (name, weight), size in zip(mixture.weights.items(), mixture.pool.sizes, strict=True)
    ]
    return Table(["source", "images", "weight", "95% interval", "take"][: len(cells[0])], cells)


def features(rows: Sequence[FeatureDiagnostics]) -> Table:
    cells = [
        [
            *(row.name, f"{row.n:,}", f"{row.fid:.1f}"),
            *(
                f"{value:.3f}"
                for value in (row.precision, row.recall, row.paper_recall, row.nn_mean)
            ),
            "-" if row.effective_classes is None else f"{row.effective_classes:.1f}",
            f"{row.effective_rank:.1f}",
        ]
        for row in rows
    ]
    headers = [
        "set",
        "n",
        "FID",
        "precision",
        "recall",
        "paper's recall",
        "NN mean",
        "classes",
        "rank",
    ]
    return Table(headers, cells)


def scorers(listed: Iterable[Listing]) -> Table:
    cells = [
        [s.name, str(s.preprocessing), f"{s.flops / 1e9:.2g}", s.reference, s.weights]
        for s in listed
    ]
    return Table(["name", "input", "GFLOP/image", "reference", "weights"], cells, (0, 1, 3, 4))
