"""Rows whose files look as they did, and may not be: they were copied, or replaced in disguise."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.pixels import of_pixels
from eld_jax.pipeline.loop import run_measures
from eld_jax.sources.base import Source
from eld_jax.sources.keys import Keys, among, row_keys
from eld_jax.sources.sampling import narrowed
from eld_jax.table.schema import as_column
from eld_jax.table.store import hash_words

COLUMNS = ["id", "label", "width", "height"]


class Reread(NamedTuple):
    """What some images are now. `keys` are sorted, and stand for all that a row takes from one."""

    keys: Keys
    renewals: pa.Table

    def confirms(self, rows: pa.Table) -> np.ndarray:
        """The hash may be of gray pixels, so the colours must be the same too, where known."""
        is_same = among(keys := _keys_of(rows), self.keys)
        if "colour_levels" in self.renewals.column_names:
            now = self.renewals["colour_levels"].take(self.keys.searchsorted(keys[is_same]))
            are_equal = pc.equal(rows["colour_levels"].filter(is_same), now)
            is_same[is_same] = are_equal.fill_null(True).to_numpy()
        return is_same

    def renewed(self, rows: pa.Table, which: np.ndarray) -> pa.Table:
        """With the marks of today's files, so that they are not read again, and any new columns."""
        places = self.keys.searchsorted(_keys_of(rows)[which])
        for name in self.renewals.column_names:
            values = self.renewals[name].take(places).combine_chunks()
            column = pc.replace_with_mask(rows[name].combine_chunks(), which, values)
            rows = rows.set_column(rows.schema.get_field_index(name), name, column)
        return rows


def reread(
    source: Source, ids: Keys, files: set[str], preprocessing: Preprocessing, progress: bool
) -> Reread:
    """The images with these keys, which are sorted, in these files. No model is needed."""
    part = narrowed(source, ids, files)
    keys, renewals, title = [np.empty(0, np.uint64)], [], f"Checking {source.name}"
    for rows, results, _ in run_measures(
        part, of_pixels(preprocessing), lambda _: None, title=title, progress=progress
    ):
        now = {name: values for each in results for name, values in each.items()}
        keys.append(_keys(rows.select(COLUMNS).columns, now.pop("hash")))
        columns = {name: rows[name] for name in ("file_mark", "encoded_size")}
        renewals.append(pa.table(columns | {name: as_column(each) for name, each in now.items()}))
    order = np.argsort(every := np.concatenate(keys))
    return Reread(
        every[order], pa.concat_tables(renewals).take(order) if renewals else pa.table({})
    )


def _keys_of(rows: pa.Table) -> Keys:
    *columns, hashes = (each.combine_chunks() for each in rows.select([*COLUMNS, "hash"]).columns)
    return _keys(columns, hash_words(hashes))


def _keys(columns: list[pa.Array], hashes: np.ndarray) -> Keys:
    return row_keys(*columns) ^ np.ascontiguousarray(hashes).view(np.uint64)[:, 0]
