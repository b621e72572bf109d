"""A pool's copies of test images: `eld select --exclude`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eld_jax.analysis import copies
from eld_jax.analysis.duplicates import searchable
from eld_jax.analysis.features import Extractor
from eld_jax.analysis.inputs import open_input, require_images, require_trimmed
from eld_jax.analysis.members import by_set
from eld_jax.analysis.reading import Reading
from eld_jax.analysis.sets import MOST_EMBEDDED, Sets, by_name
from eld_jax.curation.pool import Pool
from eld_jax.curation.pool_content import PoolContent
from eld_jax.curation.screening import SHOWN, Excluded
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError
from eld_jax.notices import notice
from eld_jax.pipeline.rows import Recipe
from eld_jax.pipeline.scoring import measure_source
from eld_jax.sources.base import Source
from eld_jax.sources.options import ReadOptions
from eld_jax.stats.copies.search import Pairs
from eld_jax.table.embeddings import Embedded
from eld_jax.table.scored_set import ScoredSet


class Exclusion:
    """Every path is checked on opening, before the pool is scored."""

    def __init__(self, tests: Any, sets: Sets, reading: Reading):
        shared = reading.of_candidates(1).for_reference(ReadOptions.of())
        self._options, self._progress = replace(shared, side=""), reading.progress
        self._tests = {
            name: open_input(each, name, self._options, has_reference=False)
            for name, each in by_name(tests, "test set").items()
        }
        for each in (*self._tests.values(), *sets.candidates.values()):
            require_images(require_trimmed(each, reading.trim), "copies of test images")

    def of(self, pool: Pool, content: PoolContent | None) -> Excluded:
        """With `content`, crops count as copies too."""
        assert pool.wholes[0].origin is not None
        how = pool.wholes[0].origin.preprocessing
        own = [self._in_step(each, how) for each in pool.wholes]
        extractor = content.extractor if content else None
        tests = [self._hashed(name, each, how, extractor) for name, each in self._tests.items()]
        labels = copies.all_copies([*own, *tests])
        test_of = np.full(len(labels), -1, np.int32)
        test_of[labels[len(pool) :]] = np.arange(len(labels) - len(pool))
        test_of = test_of[labels[: len(pool)][pool.rows_of_wholes]]
        if content:
            for rows, originals in _crops(content, np.flatnonzero(test_of < 0), tests):
                test_of[rows] = originals
        rows = np.flatnonzero(test_of >= 0)
        shown = rows[np.unique(test_of[rows], return_index=True)[1][:SHOWN]]
        originals = [
            (scored.without_embeddings(), row)
            for scored, positions in zip(tests, by_set(tests, test_of[shown]), strict=True)
            for row in scored.store_rows(positions).tolist()
        ]
        pairs = zip(originals, pool.images(shown), strict=True)
        return Excluded(rows, [[*pair] for pair in pairs])

    def _hashed(
        self, name: str, opened: Source | ScoredSet, how: Preprocessing, extractor: Extractor | None
    ) -> ScoredSet:
        """A test image that could not be read would let its copies through."""
        if isinstance(found := searchable(name, opened, how), Source):
            encoder = extractor.encoder if extractor else None
            (found,) = measure_source(
                found, [Recipe.unscored(how)], encoder, progress=self._progress
            )
        if found.failure:
            raise InputError(found.failure)
        return found

    def _in_step(self, scored: ScoredSet, how: Preprocessing) -> ScoredSet:
        """The same images in the same order, with perceptual hashes."""
        if (hashed := self._hashed(scored.name, scored, how, None)) is scored:
            return scored
        if len(hashed) != len(scored):
            raise InputError(f"{scored.name} has images that can no longer be read; score it again")
        wanted = scored.store.sampling_keys(0)[scored.store_rows(np.arange(len(scored)))]
        order = np.argsort(keys := hashed.store.sampling_keys(0))
        return hashed.take(order[keys[order].searchsorted(wanted)])


def _crops(content: PoolContent, rows: np.ndarray, tests: Sequence[ScoredSet]) -> Iterator[Pairs]:
    """Rows of the pool, and of the test sets end to end."""
    if sum(map(len, tests)) > MOST_EMBEDDED:
        notice(f"crops are not looked for, as there are over {MOST_EMBEDDED:,} test images")
        return
    parts = (content.extractor.embedded(each, np.arange(len(each))) for each in tests)
    originals = Embedded(*map(np.concatenate, zip(*parts, strict=True)))
    for own, embedded in content.with_thumbnails(rows):
        places, of_tests = copies.crop_pairs(embedded, originals)
        yield np.stack([own[places], of_tests])
