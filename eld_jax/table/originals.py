"""The images of a scored set, read again. They are found by id, and must not have changed."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from eld_jax.decode.pictures import decode
from eld_jax.decode.pixels import UnusableImage, pixel_hash
from eld_jax.errors import InputError
from eld_jax.sources.batch import FILE_VERSION, Sample
from eld_jax.sources.keys import id_keys
from eld_jax.sources.sampling import narrowed
from eld_jax.sources.skipped import Skipped
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows


class Originals:
    """Of these rows of a set's store. `source` reads only the files that hold any."""

    def __init__(self, scored: ScoredSet, rows: Rows, *, with_sidecars: bool = False):
        assert scored.store.open is not None
        assert scored.origin is not None
        self.preprocessing = scored.origin.preprocessing
        whole = scored.store.open(with_sidecars)
        self.pixel_options = whole.options.pixels
        self.rows = scored.store.look_up(rows, ["id", "hash", "shard", "format", *FILE_VERSION])
        self.rows = self.rows.combine_chunks()
        keys = id_keys(self.rows["id"].combine_chunks())
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        files = set(self.rows["shard"].unique().to_pylist())
        self.source = narrowed(whole, self._keys, files)

    def places(self, ids: pa.StringArray) -> Rows:
        """Where each of these is among the rows."""
        return self._order[self._keys.searchsorted(id_keys(ids))]

    def changed(self, place: int) -> InputError:
        image_id = self.rows["id"][place].as_py()
        return InputError(
            f"{self.source.name}: {image_id} has changed since it was scored; score it again"
        )

    def require_all(self, is_found: np.ndarray) -> None:
        if not is_found.all():
            raise InputError(
                f"{self.source.name} no longer has {self.rows['id'][int(is_found.argmin())]}; "
                "score it again, or give --source-root if it has moved"
            )

    def samples(self) -> Iterator[tuple[int, Sample]]:
        """Each with its place. One in a file that was touched passes if its pixels are the same."""
        is_found = np.zeros(len(self.rows), bool)
        for batch in self.source.batches():
            if isinstance(batch, Skipped):
                continue
            places = self.places(batch.rows["id"]).tolist()
            before = self.rows.select(FILE_VERSION).take(places).to_pylist()
            now = batch.rows.select(FILE_VERSION).to_pylist()
            for place, sample, old, new in zip(places, batch.samples(), before, now, strict=True):
                is_untouched = new["stamp"] and new == old | {"file_mark": old["file_mark"] or 0}
                if not is_untouched and self._hash(sample) != self.rows["hash"][place].as_py():
                    raise self.changed(place)
                yield place, sample
            is_found[places] = True
            if is_found.all():
                break
        self.require_all(is_found)

    def _hash(self, sample: Sample) -> bytes | None:
        try:
            picture = decode(sample.content, self.pixel_options).image
        except UnusableImage:
            return None
        return pixel_hash(self.preprocessing(picture))
