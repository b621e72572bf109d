"""A few of each set's images, along one of its views."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from eld_jax.decode.alphabet import to_text
from eld_jax.decode.media import TEXT
from eld_jax.decode.pictures import decode
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.decode.views import Detail
from eld_jax.errors import InputError
from eld_jax.notices import notice
from eld_jax.report import html
from eld_jax.sources.batch import Sample
from eld_jax.table.originals import Originals
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows, Store

PERCENTILES = (1, 5, 10, 20, 30, 45, 55, 70, 80, 90, 95, 99)
_THUMBNAIL = Preprocessing(64, 64, 3)


class Pick(NamedTuple):
    """A row of a set's store, and its value of the view."""

    scored: ScoredSet
    row: int
    value: float = math.nan


class _Example(NamedTuple):
    id: str
    whole: np.ndarray | str
    detail: np.ndarray | None = None


Examples = dict[tuple[Store, int], _Example]


def at_percentiles(values: np.ndarray, weights: np.ndarray | None = None) -> Rows:
    """The position of a value at each of `PERCENTILES`."""
    order = np.argsort(values, kind="stable")
    mass = np.arange(len(order)) + 1.0 if weights is None else np.cumsum(weights[order])
    return order[mass.searchsorted(np.array(PERCENTILES) / 100 * mass[-1])]


def read_examples(picks: Iterable[Pick]) -> Examples:
    """Each source is read once for them all."""
    by_store = defaultdict(list)
    for pick in picks:
        if pick.scored.has_images:
            by_store[pick.scored.store].append(pick)
    examples = {}
    for store, own in by_store.items():
        rows = np.unique([pick.row for pick in own])
        try:
            originals = Originals(own[0].scored, rows)
            for index, sample in originals.samples():
                examples[store, int(rows[index])] = _example(sample, originals)
        except InputError as error:
            notice(f"the report lacks some thumbnails: {error}")
    return examples


def _example(sample: Sample, originals: Originals) -> _Example:
    if originals.preprocessing.medium is TEXT:
        return _Example(sample.id, to_text(np.asarray(sample.content)))
    picture = decode(sample.content, originals.pixel_options).image
    detail = Detail(*originals.preprocessing.image_shape[:2], 3)
    return _Example(
        sample.id, _THUMBNAIL(picture), detail(picture) if detail.fits(*picture.size) else None
    )


def are_found(picks: Sequence[Pick], examples: Examples) -> bool:
    return all((pick.scored.store, pick.row) in examples for pick in picks)


def captioned(
    columns: Sequence[tuple[str, Sequence[Pick]]], examples: Examples, *, of_detail: bool = False
) -> str:
    found = [[examples[pick.scored.store, pick.row] for pick in picks] for _, picks in columns]
    stacks = (np.array([each.detail if of_detail else each.whole for each in own]) for own in found)
    titles = [", above ".join(each.id for each in own) for own in found]
    return html.gallery(zip((caption for caption, _ in columns), stacks, strict=True), titles)


def gallery(rows: Sequence[Sequence[Pick]], examples: Examples, *, of_detail: bool) -> str:
    """A column for each percentile, which has an image from each row of picks."""
    # A small set has one image at several percentiles.
    distinct = {
        (picks[-1].scored.store, picks[-1].row): (f"{percentile}%", picks)
        for percentile, *picks in zip(PERCENTILES, *rows, strict=True)
    }
    if rows[-1][0].scored.is_text:
        return html.facts(
            {f"{own[-1].value:.3g}": examples[key].whole for key, (_, own) in distinct.items()}
        )
    return captioned([*distinct.values()], examples, of_detail=of_detail)
