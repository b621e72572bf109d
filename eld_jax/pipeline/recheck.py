"""Rows whose files look as they did, and may not be: they were copied, or replaced in disguise."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.pixels import hash_and_contrast
from eld_jax.pipeline.loop import run_measures
from eld_jax.sources.base import Source
from eld_jax.sources.keys import Keys, among, row_keys
from eld_jax.sources.sampling import narrowed
from eld_jax.table.store import hash_words

COLUMNS = ["id", "label", "width", "height"]


class Reread(NamedTuple):
    """What some images are now. `keys` are sorted, and stand for all that a row takes from one."""

    keys: Keys
    renewals: dict[str, np.ndarray]

    def confirms(self, rows: pa.Table) -> np.ndarray:
        return among(_keys_of(rows), self.keys)

    def renewed(self, rows: pa.Table, which: np.ndarray) -> pa.Table:
        """With the marks of today's files, so that they are not read once more."""
        places = self.keys.searchsorted(_keys_of(rows)[which])
        for name, values in self.renewals.items():
            column = pc.replace_with_mask(rows[name].combine_chunks(), which, values[places])
            rows = rows.set_column(rows.schema.get_field_index(name), name, column)
        return rows


def reread(
    source: Source, ids: Keys, files: set[str], preprocessing: Preprocessing, progress: bool
) -> Reread:
    """The images with these keys, which are sorted, in these files. No model is needed."""
    part = narrowed(source, ids, files)
    keys, marks = [np.empty(0, np.uint64)], [np.empty(0, np.int64)]
    flags = {name: [np.empty(0, bool)] for name in ("is_blank", "is_bordered")}
    measures, title = [hash_and_contrast(preprocessing)], f"Checking {source.name}"
    for rows, (now,), _ in run_measures(
        part, measures, lambda _: None, title=title, progress=progress
    ):
        keys.append(_keys(rows.select(COLUMNS).columns, now["hash"]))
        marks.append(rows["file_mark"].to_numpy())
        for name, own in flags.items():
            own.append(now[name])
    order = np.argsort(every := np.concatenate(keys))
    renewals = {"file_mark": marks, **flags}.items()
    return Reread(every[order], {name: np.concatenate(own)[order] for name, own in renewals})


def _keys_of(rows: pa.Table) -> Keys:
    *columns, hashes = (each.combine_chunks() for each in rows.select([*COLUMNS, "hash"]).columns)
    return _keys(columns, hash_words(hashes))


def _keys(columns: list[pa.Array], hashes: np.ndarray) -> Keys:
    return row_keys(*columns) ^ np.ascontiguousarray(hashes).view(np.uint64)[:, 0]
