"""The part of a report that draws one set: three figures of one view, and its images along it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from eld_jax.analysis.comparison import Comparison
from eld_jax.curation.pool import Pool
from eld_jax.report import figures, html, thumbnails, verdicts
from eld_jax.report.content import Strip, strips
from eld_jax.report.thumbnails import Examples, Pick
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.views import DETAIL, WHOLE

# A figure shows nothing more of a set than a sample of this many does.
_MOST_PLOTTED = 200_000


class Card(NamedTuple):
    """`values` and `reference` are in `unit`, and each has its picks."""

    title: str
    text: str
    view: str
    unit: str
    values: np.ndarray
    reference: np.ndarray
    picks: Sequence[Pick]
    real_picks: Sequence[Pick]
    weights: np.ndarray | None = None
    strips: Sequence[Strip] = ()


def of_comparison(title: str, row: Comparison, seed: int) -> Card:
    """By its worst view."""
    name, scored = row.worst_view or WHOLE, row.scored
    view, factor = row.views.get(name), scored.factor if name == WHOLE else 1
    (values, picks), (reference, real_picks) = (
        _along(side, name, mask, factor, seed)
        for side, mask in zip(scored[1:3], view.masks if view else (None, None), strict=True)
    )
    unit = view.unit if view else row.unit
    card = Card(title, verdicts.about_view(row), name, unit, values, reference, picks, real_picks)
    return card._replace(strips=[*strips(row)])


def of_pool(
    title: str, text: str, pool: Pool, members: np.ndarray, weights: np.ndarray | None, seed: int
) -> Card:
    """Some rows of a pool, perhaps weighted, by their energies."""
    if len(members) > _MOST_PLOTTED:
        shares = None if weights is None else weights / weights.sum()
        members = np.random.default_rng(seed).choice(members, _MOST_PLOTTED, p=shares)
        weights = None
    first = pool.sources[0]
    values = pool.energies[members].astype(np.float64) * first.factor
    places = thumbnails.at_percentiles(values, weights)
    found = zip(pool.images(members[places]), values[places], strict=True)
    picks = [Pick(*image, value) for image, value in found]
    reference, real_picks = _along(first.reference, WHOLE, None, first.factor, seed)
    return Card(title, text, WHOLE, first.unit, values, reference, picks, real_picks, weights)


def _along(
    scored: ScoredSet, view: str, mask: np.ndarray | None, factor: float, seed: int
) -> tuple[np.ndarray, list[Pick]]:
    values = scored.view_values([view])[view]
    members = np.flatnonzero(~np.isnan(values) & (True if mask is None else mask))
    if len(members) > _MOST_PLOTTED:
        members = np.random.default_rng(seed).choice(members, _MOST_PLOTTED)
    values = values[members].astype(np.float64) * factor
    places = thumbnails.at_percentiles(values)
    rows = scored.store_rows(members[places]).tolist()
    return values, [Pick(scored, *each) for each in zip(rows, values[places], strict=True)]


def draw_all(cards: Sequence[Card]) -> list[str]:
    groups = (g for c in cards for g in (c.picks, c.real_picks, *(s.picks for s in c.strips)))
    examples = thumbnails.read_examples(pick for picks in groups for pick in picks)
    return [_draw(card, examples) for card in cards]


def _draw(card: Card, examples: Examples) -> str:
    images, name = [], "energy" if card.view == WHOLE else card.view
    for description, plot, settings in (
        ("Histogram", figures.plot_histogram, {"unit": card.unit, "name": name}),
        ("CDF, with the pELD area shaded", figures.plot_cdf, {}),
        ("Percentile histogram", figures.plot_percentiles, {}),
    ):
        figure = Figure(figsize=(3.8, 2.7))
        axes = figure.add_axes((0.17, 0.19, 0.78, 0.77))
        axes.spines[["top", "right"]].set_visible(False)
        plot(axes, card.values, reference=card.reference, weights=card.weights, **settings)
        images.append(html.plot(figure, description))
    parts = html.heading(card.title, 3), html.paragraph(card.text), html.side_by_side(images)
    galleries = _gallery(card, name, examples), *(each.draw(examples) for each in card.strips)
    return "".join([*parts, *galleries])


def _gallery(card: Card, name: str, examples: Examples) -> str:
    if not thumbnails.are_found(card.picks, examples):
        return ""
    rows = [card.picks]
    text = f"The set at percentiles of its {name}."
    if not card.picks[0].scored.is_text:
        if thumbnails.are_found(card.real_picks, examples):
            rows = [card.real_picks, card.picks]
            text = f"Real images above and the set's below, at the same percentiles of {name}."
        else:
            text += " With a --reference of images, real ones are shown beside them."
    return html.paragraph(text) + thumbnails.gallery(rows, examples, of_detail=card.view == DETAIL)
