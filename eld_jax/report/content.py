"""The parts of a page about what a set shows, and about its copies."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from eld_jax.analysis.comparison import Comparison
from eld_jax.analysis.duplicates import Duplicates
from eld_jax.analysis.members import BEST_FIRST, qualities
from eld_jax.report import html, thumbnails
from eld_jax.report.thumbnails import Examples, Pick

_COLUMNS, _MOST_CLUSTERS, _MOST_MEMBERS = 12, 96, 11
_SHOWN_COPIES = 3


class Strip(NamedTuple):
    """Captioned columns of images, under a sentence."""

    text: str
    columns: list[tuple[str, list[Pick]]]

    @property
    def picks(self) -> list[Pick]:
        return [pick for _, picks in self.columns for pick in picks]

    def draw(self, examples: Examples) -> str:
        if not (self.columns and thumbnails.are_found(self.picks, examples)):
            return ""
        return html.paragraph(self.text) + thumbnails.captioned(self.columns, examples)


def strips(row: Comparison) -> Iterator[Strip]:
    own, real = row.scored.candidate, row.scored.reference
    if row.content and (shown := row.content.examples):
        yield Strip(
            "The real images that the set covers least, the furthest from it first.",
            [("", [Pick(real, each)]) for each in shown.uncovered.tolist()],
        )
        pairs = zip(shown.suspects.tolist(), shown.nearest.tolist(), shown.are_copies, strict=True)
        yield Strip(
            "The set's most suspect images, each under its nearest real image.",
            [("copy" if c else "no copy", [Pick(real, b), Pick(own, a)]) for a, b, c in pairs],
        )
    if row.clusters is not None and own.has_images:
        yield Strip(
            "The largest clusters of copies within the set, best at the top.", [*_largest(row)]
        )


def _largest(row: Comparison) -> Iterator[tuple[str, list[Pick]]]:
    assert row.clusters is not None
    scored, sizes = row.scored.candidate, np.bincount(row.clusters)
    several = np.flatnonzero(sizes > 1)
    largest = several[np.argsort(-sizes[several], kind="stable")[:_COLUMNS]]
    if len(members := np.flatnonzero(np.isin(row.clusters, largest))):
        members = members[pc.sort_indices(qualities(scored, members), BEST_FIRST)]
    for label in largest:
        rows = scored.store_rows(members[row.clusters[members] == label][:_SHOWN_COPIES])
        yield f"{sizes[label]:,} images", [Pick(scored, each) for each in rows.tolist()]


def clusters(found: Duplicates) -> list[str]:
    """A row of images for each of the first clusters."""
    numbers, drawn = found.members["cluster"].to_numpy(), []
    for number in range(1, min(found.n_clusters, _MOST_CLUSTERS) + 1):
        start, stop = numbers.searchsorted([number, number + 1]).tolist()
        # A test image comes last, and must be seen however many copies it has.
        rows = sorted({*range(start, min(stop, start + _MOST_MEMBERS)), stop - 1})
        members = found.members.take(rows).to_pylist()
        columns = [
            (
                "{copy}, {width}x{height}, {source}: {id}".format(**m),
                [Pick(found.sets[m["source"]], m["row"])],
            )
            for m in members
        ]
        drawn.append(Strip(f"Cluster {number}: {stop - start:,} images.", columns))
    examples = thumbnails.read_examples(pick for each in drawn for pick in each.picks)
    parts = [each.draw(examples) or _in_words(each) for each in drawn]
    if found.n_clusters > _MOST_CLUSTERS:
        parts.append(html.paragraph(f"These are the first {_MOST_CLUSTERS}. -o lists them all."))
    return parts


def _in_words(strip: Strip) -> str:
    captions: Sequence[str] = [caption for caption, _ in strip.columns]
    return html.paragraph(strip.text) + html.items(captions)
