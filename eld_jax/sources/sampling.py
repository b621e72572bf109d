"""Parts of a source: a seeded uniform sample, or whatever images are still wanted."""

import dataclasses
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import xxhash
from jaxtyping import UInt64

from eld_jax.errors import InputError, Unreadable
from eld_jax.progress import track
from eld_jax.sources.base import Sample, Shard, Source, StoredFile, Wanted, everything

Keys = UInt64[np.ndarray, " n"]


def id_key(image_id: str, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(image_id.encode(), seed)


def id_keys(ids: Iterable[str], seed: int = 0) -> Keys:
    return np.fromiter((id_key(each, seed) for each in ids), np.uint64)


def threshold(keys: Keys, limit: int) -> int:
    """The `limit` smallest keys are the sample. So a larger sample holds every smaller one."""
    if limit < 1:
        raise InputError(f"the limit must be at least 1, not {limit}")
    return int(np.partition(keys, limit - 1)[limit - 1]) if limit < len(keys) else 2**64 - 1


@dataclass(frozen=True)
class Part:
    """The images of a shard that `keep` accepts."""

    shard: Shard
    keep: Wanted
    count: int | None

    @property
    def file(self) -> StoredFile | None:
        return self.shard.file

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        if wanted is everything:
            return self.shard.samples(self.keep)
        return self.shard.samples(lambda image_id: self.keep(image_id) and wanted(image_id))


def visit_ids(shard: Shard, visit: Callable[[str], object]) -> bool:
    """Reads no image. Returns whether it came to the shard's end, and not to damage."""

    def never(image_id: str) -> bool:
        visit(image_id)
        return False

    with suppress(Unreadable):
        next(shard.samples(never), None)
        return True
    return False


def _keys_in(shard: Shard, seed: int) -> tuple[Keys, bool]:
    keys = array("Q")
    is_whole = visit_ids(shard, lambda image_id: keys.append(id_key(image_id, seed)))
    return np.asarray(keys, np.uint64), is_whole


def sample_of(source: Source, limit: int | None, seed: int, *, progress: bool = True) -> Source:
    """`limit` images from all over the source. Which ones follows from the seed and the ids."""
    if limit is None:
        return source
    if source.stored is None and source.count is None:
        raise InputError(f"{source.name} can be read only once, so cannot be sampled with a limit")
    listed = []
    with track(
        f"Listing {source.name}", len(source.shards), unit="shards", show=progress
    ) as advance:
        for shard in source.shards:
            listed.append(_keys_in(shard, seed))
            advance(1)
    largest = threshold(np.concatenate([keys for keys, _ in listed]), limit)

    def includes(image_id: str) -> bool:
        return id_key(image_id, seed) <= largest

    # A damaged shard stays in, with no count, so that its damage is reported.
    parts = (
        Part(shard, includes, int((keys <= largest).sum()) if is_whole else None)
        for shard, (keys, is_whole) in zip(source.shards, listed, strict=True)
    )
    return dataclasses.replace(source, shards=list(parts), includes=includes)
