"""Where a set's images came from, so that chosen ones can be named and read again."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from eld_jax.errors import InputError
from eld_jax.options import ValueRange
from eld_jax.sources.base import Sample, Source
from eld_jax.sources.decode import decode
from eld_jax.sources.pixels import UnusableImage
from eld_jax.sources.preprocess import Preprocessing
from eld_jax.sources.sampling import Part
from eld_jax.sources.skipped import Skipped

Rows = Int[np.ndarray, " k"]

_VERSION = ["id", "hash", "shard", "size", "stamp"]


@dataclass(frozen=True)
class Catalogue:
    """
    Attributes:
        batches: These columns of a score table, for every row in order.
        open: The images' source, perhaps with the files beside them. None if there is none.
        preprocessing: What the hashes are of.
    """

    batches: Callable[[list[str]], Iterable[pa.RecordBatch]]
    open: Callable[[bool], Source] | None = None
    preprocessing: Preprocessing | None = None
    value_range: ValueRange | None = None

    def look_up(self, rows: Rows, columns: list[str]) -> pa.Table:
        """In the order of `rows`."""
        order = np.argsort(rows)
        ordered, start, found = rows[order], 0, []
        for batch in self.batches(columns):
            first, last = ordered.searchsorted([start, start + len(batch)])
            found.append(batch.take(ordered[first:last] - start))
            start += len(batch)
        return pa.Table.from_batches(found).take(np.argsort(order))

    def read(self, rows: Rows, *, with_sidecars: bool = False) -> Iterator[tuple[int, Sample]]:
        """Each image with its place in `rows`, in one pass over only the files that hold any.

        A file that was copied or touched passes if the image still has the pixels that were scored.
        """
        assert self.open is not None
        source, wanted = self.open(with_sidecars), self.look_up(rows, _VERSION)
        place_of = {image_id: place for place, image_id in enumerate(wanted["id"].to_pylist())}
        files = set(wanted["shard"].unique().to_pylist())
        for shard in source.shards:
            if shard.file is not None and shard.file.name not in files:
                continue
            part = dataclasses.replace(source, shards=[Part(shard, place_of.__contains__, None)])
            for sample in part.samples():
                if isinstance(sample, Skipped):
                    continue
                place = place_of.pop(sample.id)
                scored = {name: wanted[name][place].as_py() for name in ("hash", "size", "stamp")}
                if not self._is_unchanged(sample, scored):
                    raise InputError(f"{source.name}: {sample.id} has changed since it was scored")
                yield place, sample
                if not place_of:
                    return
        if place_of:
            raise InputError(
                f"{source.name} no longer has {next(iter(place_of))}; score it again, or give "
                "--source-root if it has moved"
            )

    def _is_unchanged(self, sample: Sample, scored: dict[str, Any]) -> bool:
        if (
            sample.file
            and sample.file.stamp
            and sample.file[1:] == (scored["size"], scored["stamp"])
        ):
            return True
        assert self.preprocessing is not None
        try:
            decoded = decode(sample.content, self.preprocessing, self.value_range)
        except UnusableImage:
            return False
        return decoded.hash == scored["hash"]


def of_ids(ids: Callable[[], pa.Array]) -> Catalogue:
    """For plain scores, which have no images."""
    return Catalogue(lambda _: [pa.record_batch({"id": ids()})])
