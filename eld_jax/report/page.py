"""The report: one HTML file for a comparison, a selection or a mixture."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from eld_jax.analysis.comparison import Comparison, summarise_set
from eld_jax.arguments import checked
from eld_jax.curation.mixing import Mixture
from eld_jax.curation.pool import Pool
from eld_jax.curation.selecting import Selection
from eld_jax.errors import InputError
from eld_jax.files import as_output, write_atomically
from eld_jax.report import figures, html, tables, thumbnails, verdicts

_MOST_DRAWN = 50
# A figure shows nothing more of a set than a sample of this many does.
_MOST_PLOTTED = 200_000


class _Card(NamedTuple):
    """Some rows of a pool, perhaps weighted."""

    title: str
    text: str
    members: np.ndarray
    weights: np.ndarray | None = None


def check_report_path(output: str | os.PathLike[str]) -> Path:
    """An earlier report may be replaced, and nothing else."""
    path = as_output(output)
    if path.exists():
        opening = html.OPENING.encode()
        with path.open("rb") as stream:
            if stream.read(len(opening)) != opening:
                raise InputError(f"{path} exists and is not a report; choose another name")
    return path


@checked
def write_report(
    result: Sequence[Comparison] | Selection | Mixture,
    output: str | os.PathLike[str],
    *,
    seed: int = 0,
) -> None:
    """For what `compare`, `select_images` or `mix_sources` returned."""
    path = check_report_path(output)
    if isinstance(result, Selection):
        page = html.page("Selection", *_selection(result, seed))
    elif isinstance(result, Mixture):
        page = html.page("Mixture", *_mixture(result, seed))
    elif not (isinstance(result, Sequence) and result and isinstance(result[0], Comparison)):
        raise InputError("a report is of what compare, select_images or mix_sources returned")
    else:
        page = html.page("How the sets cover real images' energies", *_comparison(result, seed))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode(errors="backslashreplace"))


def _comparison(rows: Sequence[Comparison], seed: int) -> Iterator[str]:
    columns = tables.by_scorer(rows)
    if len(columns) > 1:
        yield html.table(*tables.scorer_distances(rows))
        yield html.heading("Agreement between the scorers")
        yield html.table(*tables.agreement(rows))
    for scorer, own in columns.items():
        if len(columns) > 1:
            yield html.heading(f"By {Path(scorer).name}")
        yield from _sets(Pool([row.scored for row in own]), own, seed)


def _selection(selection: Selection, seed: int) -> Iterator[str]:
    yield from map(html.paragraph, verdicts.about_selection(selection))
    yield html.table(*tables.selected(selection))
    text = f"pELD {selection.peld_after:.3f}, on {selection.n:,} images."
    yield from _sources(
        selection.pool, _Card("The selection", text, np.flatnonzero(selection.chosen)), seed
    )


def _mixture(mixture: Mixture, seed: int) -> Iterator[str]:
    yield from map(html.paragraph, verdicts.about_mixture(mixture))
    yield html.table(*tables.weights(mixture))
    pool = mixture.pool
    weights = np.repeat(np.array([*mixture.weights.values()]) / pool.sizes, pool.sizes)
    card = _Card("The mixture", f"pELD {mixture.peld:.3f}.", np.arange(len(weights)), weights)
    yield from _sources(pool, card, seed)


def _sources(pool: Pool, result: _Card, seed: int) -> Iterator[str]:
    return _sets(pool, [summarise_set(each, seed) for each in pool.sources], seed, result)


def _sets(
    pool: Pool, rows: Sequence[Comparison], seed: int, result: _Card | None = None
) -> Iterator[str]:
    members = pool.by_source(np.arange(len(pool.energies), dtype=np.int32))
    cards = [
        _Card(f"{number}. {row.name}", f"pELD {row.peld:.3f}. {verdicts.verdict(row)}", own)
        for number, (row, own) in enumerate(zip(rows, members, strict=True), start=1)
    ]
    drawn = [_sampled(card, seed) for card in [*filter(None, [result]), *cards[:_MOST_DRAWN]]]
    shown = [thumbnails.along_energy(pool, card.members, card.weights) for card in drawn]
    parts = [
        _draw(pool, *each) for each in zip(drawn, thumbnails.galleries(pool, shown), strict=True)
    ]

    if result:
        yield parts.pop(0)
        yield html.heading("The sources")
    headers, cells, left = tables.distances(rows)
    numbered = [[f"{number}. {name}", *rest] for number, (name, *rest) in enumerate(cells, start=1)]
    yield html.table(headers, numbered, left)
    yield html.paragraph(
        "pELD runs from 0, for a set that covers the energies of real images evenly, to 0.5. Two "
        "samples of one distribution stay under the floor 19 times in 20. A low pELD shows that "
        "the energies match, not that the images have content. Thumbnails run from a set's lowest "
        "energy to its highest."
    )
    yield from (html.paragraph(f"Warning: {failure}.") for failure in pool.failures)
    atlas = Figure(figsize=(6.4, 4), layout="constrained")
    sets = {card.title: pool.energies[card.members] for card in cards}
    figures.plot_atlas(atlas.subplots(), sets, reference=pool.reference, legend=False)
    yield html.alone(html.plot(atlas, "The sets by shift and spread"))
    yield from parts
    if rest := cards[_MOST_DRAWN:]:
        yield html.heading(f"The sets after the first {_MOST_DRAWN}", 3)
        yield from (html.paragraph(f"{card.title}: {card.text}") for card in rest)
    yield html.heading("Details")
    yield html.table(*tables.shapes(rows))
    yield html.heading("Provenance")
    yield html.facts(_provenance(pool, seed))


def _sampled(card: _Card, seed: int) -> _Card:
    if len(card.members) <= _MOST_PLOTTED:
        return card
    shares = None if card.weights is None else card.weights / card.weights.sum()
    members = np.random.default_rng(seed).choice(card.members, _MOST_PLOTTED, p=shares)
    return card._replace(members=members, weights=None)


def _draw(pool: Pool, card: _Card, gallery: str) -> str:
    first = pool.sources[0]
    energies, reference = (
        np.float64(each) * first.factor for each in (pool.energies[card.members], pool.reference)
    )
    images = []
    for description, plot, settings in (
        ("Energy histogram", figures.plot_histogram, {"unit": first.unit}),
        ("CDF, with the pELD area shaded", figures.plot_cdf, {}),
        ("Percentile histogram", figures.plot_percentiles, {}),
    ):
        figure = Figure(figsize=(3.8, 2.7))
        axes = figure.add_axes((0.17, 0.19, 0.78, 0.77))
        axes.spines[["top", "right"]].set_visible(False)
        plot(axes, energies, reference=reference, weights=card.weights, **settings)
        images.append(html.plot(figure, description))
    return (
        html.heading(card.title, 3)
        + html.paragraph(card.text)
        + html.side_by_side(images)
        + gallery
    )


def _provenance(pool: Pool, seed: int) -> dict[str, object]:
    """Names only: a page may be shared, and a path says too much about its machine."""
    first = pool.sources[0]
    origin, real = first.candidate.origin or first.reference.origin, first.reference
    return {
        "scorer": f"{Path(origin.scorer).name}, {origin.fingerprint}" if origin else "not recorded",
        "input": origin.preprocessing if origin else "not recorded",
        "reference": f"{Path(real.name).name}, {len(real.energies):,} energies",
        "unit": first.unit,
        "seed": seed,
        "made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, by eld-jax {version('eld-jax')}",
    }
