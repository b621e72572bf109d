"""Parts of a source that follow from the ids alone: given images, or a seeded uniform sample."""

import dataclasses
import sys
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from eld_jax.errors import InputError
from eld_jax.progress import track
from eld_jax.sources.base import Shard, Source
from eld_jax.sources.keys import Keys, among, id_keys


def narrowed(source: Source, ids: Keys, files: set[str]) -> Source:
    """The images with these keys, which are sorted. Only these files are read."""
    shards = (each for each in source.shards if each.file is None or each.file.name in files)
    return source.with_shards([each.only(lambda i: among(id_keys(i), ids)) for each in shards])


@dataclass(frozen=True)
class Sampling:
    """The `limit` images whose ids have the smallest hashes. A larger sample holds a smaller."""

    limit: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise InputError(f"the limit must be at least 1, not {self.limit}")
        if self.seed < 0:
            raise InputError(f"the seed must not be negative, and is {self.seed}")

    def threshold(self, keys: Keys) -> int:
        if self.limit is None or self.limit >= len(keys):
            return 2**64 - 1
        return int(np.partition(keys, self.limit - 1)[self.limit - 1])

    def of_keys(self, keys: Keys) -> Int[np.ndarray, " k"]:
        return np.flatnonzero(keys <= self.threshold(keys))

    def of_rows(self, count: int, ids: pa.Array | None = None) -> Int[np.ndarray, " k"]:
        """The positions of the sample. Rows that have no ids go by their numbers."""
        return self.of_keys(id_keys(ids or pa.array(np.arange(count)).cast(pa.string()), self.seed))

    def of_source(self, source: Source, *, progress: bool = True) -> Source:
        if self.limit is None:
            return source
        if source.is_stream:
            raise InputError(
                f"{source.name} can be read only once, so cannot be sampled with a limit"
            )
        listed, title = [], f"Listing {source.name}"
        with track(title, len(source.shards), unit="shards", show=progress) as advance:
            for shard in source.shards:
                listed.append(self._keys_in(shard))
                advance(1)
        largest = self.threshold(np.concatenate([keys for keys, _ in listed]))

        def includes(ids: pa.StringArray) -> np.ndarray:
            return (id_keys(ids, self.seed) <= largest) & source.includes(ids)

        # A damaged shard stays in, with no count, so that its damage is reported.
        parts = [
            shard.only(includes, int((keys <= largest).sum()) if is_whole else None)
            for shard, (keys, is_whole) in zip(source.shards, listed, strict=True)
        ]
        return dataclasses.replace(source, shards=parts, includes=includes)

    def _keys_in(self, shard: Shard) -> tuple[Keys, bool]:
        keys = [np.empty(0, np.uint64)]
        is_whole = shard.visit_ids(lambda ids: keys.append(id_keys(ids, self.seed)))
        return np.concatenate(keys), is_whole


def known_count(source: Source, progress: bool) -> int:
    """Files that do not state theirs are listed. A stream's cannot be known, and is 0."""
    if source.count is None and not source.is_stream:
        source = Sampling(sys.maxsize).of_source(source, progress=progress)
    return sum(shard.count or 0 for shard in source.shards)
