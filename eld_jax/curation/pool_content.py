"""A pool's embeddings, read a block at a time however many there are."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import IO

import numpy as np
import pyarrow as pa

from eld_jax.analysis.audit import ContentAudit
from eld_jax.analysis.features import Features, StoredFeatures
from eld_jax.curation.pool import Pool
from eld_jax.sources.sampling import Sampling
from eld_jax.stats.selection.spaces import ContentSpace, spread_sample
from eld_jax.table.embeddings import EMBEDDING, THUMBNAIL, Embedded, Embeddings, thumbnails, vectors
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows, Store

# Their mean is known well enough from this many.
_MOST_AVERAGED = 2**15
_BLOCK = 2048


class PoolContent:
    """Embeddings that have to be made here wait in temporary files, so each is made once."""

    def __init__(self, pool: Pool, audit: ContentAudit, seed: int):
        self._pool, self._seed, self.extractor = pool, seed, audit.extractor
        self._reference = audit.reference_of(pool.sources[0])
        self._real_rows = self._reference.sampled(Sampling(_MOST_AVERAGED, seed))
        self._made: dict[Store, _Spool] = defaultdict(_Spool)

    @property
    def encoder(self) -> str:
        return self.extractor.encoder.origin.name

    @cached_property
    def real(self) -> Features:
        if isinstance(self._reference, StoredFeatures):
            return self._reference.take(self._real_rows, "the reference")
        return self.extractor.embedded(self._reference, self._real_rows).features

    def space(self, usable: Rows) -> ContentSpace:
        return ContentSpace.of(self.read, usable, self.real, self._seed)

    def read(self, rows: Rows) -> Iterator[tuple[Rows, Features]]:
        """Of sorted rows, with their places among them."""
        for scored, own, places in self._pool.locate(rows):
            made = self._made[scored.store]
            kept = Embeddings(self.extractor.encoder.origin, made.read)
            scored = replace(scored, embeddings=(*scored.embeddings, kept))
            for found, batch in _in_blocks(
                self.extractor.blocks(scored, own, [EMBEDDING], made.add)
            ):
                yield places[found], vectors(batch)

    def with_thumbnails(self, rows: Rows) -> Iterator[tuple[Rows, Embedded]]:
        """Of sorted rows, with those rows."""
        for scored, own, places in self._pool.locate(rows):
            keep = self._made[scored.store].add
            parts = self.extractor.blocks(scored, own, [EMBEDDING, THUMBNAIL], keep)
            for found, batch in _in_blocks(parts):
                colours = scored.store.colours[own[found]]
                yield rows[places[found]], Embedded(vectors(batch), thumbnails(batch), colours)

    def least_covered(
        self, space: ContentSpace, chosen: Rows, count: int
    ) -> list[tuple[ScoredSet, int]]:
        """The real images that have the most real neighbours for each chosen one."""
        if isinstance(self._reference, StoredFeatures) or not self._reference.has_images:
            return []
        sample = chosen[spread_sample(len(chosen), _MOST_AVERAGED, self._seed)]
        lack = space.lack(sample, self.real)
        rows = self._reference.store_rows(self._real_rows[np.argsort(-lack)[:count]])
        return [(self._reference.without_embeddings(), row) for row in rows.tolist()]


def _in_blocks(
    parts: Iterator[tuple[Rows, pa.RecordBatch]],
) -> Iterator[tuple[Rows, pa.RecordBatch]]:
    """Small batches are joined and large ones cut, to a size that suits a cache."""
    places, batches, count = [], [], 0
    for own, batch in parts:
        for start in range(0, len(own), _BLOCK):
            places.append(own[start : start + _BLOCK])
            batches.append(batch.slice(start, _BLOCK))
            if (count := count + len(places[-1])) >= _BLOCK // 2:
                yield np.concatenate(places), pa.concat_batches(batches)
                places, batches, count = [], [], 0
    if places:
        yield np.concatenate(places), pa.concat_batches(batches)


class _Spool:
    """Batches of ids and embeddings in a file that has no name."""

    def __init__(self) -> None:
        self._schema: pa.Schema | None = None
        self._lengths: list[int] = []

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def add(self, batch: pa.RecordBatch) -> None:
        batch = batch.select(["id", EMBEDDING])
        self._schema = batch.schema
        self._file.seek(0, 2)
        self._lengths.append(self._file.write(batch.serialize()))

    def read(self, *_: object) -> Iterator[pa.RecordBatch]:
        for index, length in enumerate(self._lengths):
            if index == 0:
                self._file.seek(0)
            yield pa.ipc.read_record_batch(self._file.read(length), self._schema)
