"""The images of a scored set, read again. They are found by id, and must not have changed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from eld_jax.decode.pictures import Content, decode
from eld_jax.decode.pixels import UnusableImage, pixel_hash
from eld_jax.errors import InputError
from eld_jax.sources.base import Request
from eld_jax.sources.batch import FILE_VERSION, Batch, Sample
from eld_jax.sources.keys import id_keys
from eld_jax.sources.sampling import narrowed
from eld_jax.sources.skipped import Skipped
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows, hash_words

_COLUMNS = ["id", "hash", "shard", "format", "width", "height", *FILE_VERSION]


class Changed(InputError):
    """An image is not the one that was scored."""


class Found(NamedTuple):
    """A batch with its places among the rows, and which of its rows are in a touched file."""

    batch: Batch
    places: Rows
    touched: Rows


class Originals:
    """Of these rows of a set's store. `source` reads only the files that hold any."""

    def __init__(self, scored: ScoredSet, rows: Rows, *, with_sidecars: bool = False):
        assert scored.store.open is not None
        assert scored.origin is not None
        self.preprocessing = scored.origin.preprocessing
        whole = scored.store.open(with_sidecars)
        self.pixel_options = whole.options.pixels
        self.rows = scored.store.look_up(rows, _COLUMNS).combine_chunks()
        keys = id_keys(self.rows["id"].combine_chunks())
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        files = set(self.rows["shard"].unique().to_pylist())
        self.source = narrowed(whole, self._keys, files)
        self._whole = whole

    def fingerprint(self) -> bytes:
        """Of the rows, and of the containers and options with which they would be read now."""
        source = self.source
        files = [shard.file for shard in source.shards if shard.file]
        about = source.stored and source.stored.paths, source.options, files
        digest = xxhash.xxh3_128(ascii(about).encode())
        digest.update(self._order.tobytes() + self._keys.tobytes())
        digest.update(hash_words(self.rows["hash"].chunk(0)).tobytes())
        return digest.digest()

    def places(self, ids: pa.StringArray) -> Rows:
        """Where each of these is among the rows."""
        return self._order[self._keys.searchsorted(id_keys(ids))]

    def changed(self, place: int) -> Changed:
        image_id = self.rows["id"][place].as_py()
        return Changed(
            f"{self.source.name}: {image_id} has changed since it was scored; score it again"
        )

    def require_all(self, is_found: np.ndarray) -> None:
        if not is_found.all():
            raise InputError(
                f"{self.source.name} no longer has {self.rows['id'][int(is_found.argmin())]}; "
                "score it again, or give --source-root if it has moved"
            )

    def samples(self) -> Iterator[tuple[int, Sample]]:
        """Each with its place."""
        for found in self.batches(np.ones(len(self.rows), bool), Request()):
            self.verify(found)
            yield from zip(found.places.tolist(), found.batch.samples(), strict=True)

    def batches(self, is_wanted: np.ndarray, request: Request) -> Iterator[Found]:
        """Of the wanted rows. Each is still to be verified."""
        source, is_found = self.source, ~is_wanted
        if is_found.any():
            files = set(self.rows["shard"].filter(is_wanted).unique().to_pylist())
            source = narrowed(self._whole, self._keys[is_wanted[self._order]], files)
        missing = np.count_nonzero(is_wanted)
        for batch in source.batches(request) if missing else ():
            if isinstance(batch, Skipped):
                continue
            places = self.places(batch.rows["id"])
            yield Found(batch, places, self._touched(batch, places))
            missing -= np.count_nonzero(~is_found[places])
            is_found[places] = True
            if not missing:
                break
        self.require_all(is_found)

    def verify(self, found: Found) -> None:
        """An image in a file that was touched passes if its pixels are the same."""
        for row, place in zip(found.touched, found.places[found.touched], strict=True):
            if self._hash(found.batch.contents[row]) != self.rows["hash"][place].as_py():
                raise self.changed(place)

    def _touched(self, batch: Batch, places: Rows) -> Rows:
        before = self.rows.select(FILE_VERSION).take(places)
        is_same = pc.not_equal(batch.rows["stamp"], "")
        for name in FILE_VERSION:
            old = before[name].fill_null(0) if name == "file_mark" else before[name]
            is_same = pc.and_(is_same, pc.equal(batch.rows[name], old))
        return np.flatnonzero(~np.asarray(is_same.fill_null(False)))

    def _hash(self, content: Content) -> bytes | None:
        try:
            picture = decode(content, self.pixel_options).image
        except UnusableImage:
            return None
        return pixel_hash(self.preprocessing(picture))
