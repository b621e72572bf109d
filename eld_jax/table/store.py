"""The Arrow rows behind a scored set, read a column at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int, UInt32

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.sources.base import Source
from eld_jax.sources.batch import OWN, text_column
from eld_jax.sources.keys import Keys, id_keys
from eld_jax.stats.copies.signatures import CELLS, Colours, Signatures
from eld_jax.table.columns import Column
from eld_jax.table.schema import MEASURED, SIGNATURE, as_numpy

Rows = Int[np.ndarray, " k"]

# For rows of format 1, which have only their contrast to go by.
_FLAT_CONTRAST = 1.0


@dataclass(frozen=True, eq=False)
class Store:
    """Arrow rows in parts, in memory or on disk. A column is read when it is first needed.

    Attributes:
        read: These columns of every row, in order.
        open: The rows' images, perhaps with the files beside them. None if there are none.
        kept_clusters: The clusters of copies among all its rows, if they were found before.
    """

    read: Callable[[list[str]], Iterator[pa.RecordBatch]]
    count: int
    names: Sequence[str]
    open: Callable[[bool], Source] | None = None
    kept_clusters: Callable[["Store"], np.ndarray | None] | None = None
    _keys: dict[int, Keys] = field(default_factory=dict, init=False, repr=False)
    _vectors: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, rows: pa.Table, open: Callable[[bool], Source] | None = None) -> "Store":
        return cls(partial(_select, rows), len(rows), rows.column_names, open)

    def measured(self) -> pa.Table:
        """What was measured of each image, without anything that says which image it was."""
        names = [name for name in self.names if name in MEASURED]
        return pa.Table.from_batches(self.read(names)).combine_chunks()

    def vector(self, columns: list[str], of: Callable[..., object]) -> np.ndarray:
        """A function of some columns, gathered without holding them whole."""
        whole, end = np.empty(0), 0
        for part in self.read(columns):
            values = np.asarray(of(*part.columns))
            if len(values) == self.count:
                return values
            if end == 0:
                whole = np.empty((self.count, *values.shape[1:]), values.dtype)
            whole[end : (end := end + len(values))] = values
        return whole

    @cached_property
    def energies(self) -> Float[np.ndarray, " n"]:
        return self.vector(["energy"], lambda energy: energy)

    @cached_property
    def hashes(self) -> UInt32[np.ndarray, "n 4"] | None:
        """Of the scored pixels."""
        return self.vector(["hash"], hash_words) if "hash" in self.names else None

    @cached_property
    def identities(self) -> UInt32[np.ndarray, "n 4"]:
        """The hashes, made to differ for images that differ only in colour, where that is known."""

        def with_colours(hashes: pa.Array, colours: pa.Array) -> np.ndarray:
            words = hash_words(hashes).copy()
            levels = as_numpy(colours, np.uint16, 3)
            for index in range(3):  # NumPy is slow along so short an axis.
                words[:, index] ^= levels[:, index]
            return words

        if not self.has_signatures:
            assert self.hashes is not None
            return self.hashes
        return self.vector(["hash", "colour_levels"], with_colours)

    @cached_property
    def has_signatures(self) -> bool:
        """Text, plain scores and tables of format 1 do not."""
        parts = self.read(SIGNATURE[-1:]) if SIGNATURE[-1] in self.names else None
        return parts is not None and not any(part.column(0).null_count for part in parts)

    @cached_property
    def colours(self) -> Colours:
        """Where they are not known, they are those of a gray image."""
        if not self.has_signatures:
            return np.zeros((self.count, 6), np.uint8)
        return self.vector(SIGNATURE[-1:], lambda levels: as_numpy(levels, np.uint8, 6))

    def signatures(self, rows: Rows | None = None) -> Signatures | None:
        """Of all the rows, or of these. They are large, so are not kept."""
        if not self.has_signatures:
            return None

        def read(name: str, *kind: Any) -> np.ndarray:
            if rows is None:
                return self.vector([name], lambda column: as_numpy(column, *kind))
            return as_numpy(self.look_up(rows, [name])[name].combine_chunks(), *kind)

        kinds = (np.uint64, 4), (np.uint16, 2, CELLS), (np.uint8, 6)
        return Signatures(*(read(n, *kind) for n, kind in zip(SIGNATURE, kinds, strict=True)))

    def reach(self, preprocessing: Preprocessing) -> Float[np.ndarray, " n"] | None:
        if "width" in self.names and "reach" not in self._vectors:
            self._vectors["reach"] = self.vector(["width", "height"], preprocessing.reach)
        return self._vectors.get("reach")

    def floats(self, columns: list[str]) -> list[Float[np.ndarray, " n"]]:
        """Those that have not been read yet are read in one pass. A null is NaN."""
        if missing := [name for name in columns if name not in self._vectors]:
            wholes, end = np.empty((len(missing), self.count), np.float32), 0
            for part in self.read(missing):
                for whole, values in zip(wholes, part.columns, strict=True):
                    whole[end : end + len(part)] = values.to_numpy(zero_copy_only=False)
                end += len(part)
            self._vectors.update(zip(missing, wholes, strict=True))
        return [self._vectors[name] for name in columns]

    @cached_property
    def is_bordered(self) -> Bool[np.ndarray, " n"] | None:
        """None if it is not known of every row."""
        if "is_bordered" not in self.names:
            return None
        known = self.vector(["is_bordered"], lambda flags: flags.cast(pa.int8()).fill_null(-1))
        return None if known.min() < 0 else known.view(bool)

    @cached_property
    def is_blank(self) -> Bool[np.ndarray, " n"] | None:
        if "contrast" not in self.names:
            return None
        return self.vector(
            ["is_blank", "contrast"],
            lambda is_blank, contrast: pc.coalesce(is_blank, pc.less(contrast, _FLAT_CONTRAST)),
        )

    def sampling_keys(self, seed: int) -> Keys:
        """They are kept, since each set that is split from a store asks for them."""
        if seed not in self._keys:
            self._keys[seed] = self.vector(["id"], lambda ids: id_keys(ids, seed))
        return self._keys[seed]

    def text(self, name: str) -> Column:
        needed = ("id", "shard") if name == "folder" else ("energy", name)
        held = [each for each in dict.fromkeys((*needed, OWN + name)) if each in self.names]
        return Column.of(text_column(part, name) for part in self.read(held))

    def look_up(self, rows: Rows, columns: list[str]) -> pa.Table:
        """In the order of `rows`."""
        order = None if (np.diff(rows) >= 0).all() else np.argsort(rows)
        ordered, start, found = rows if order is None else rows[order], 0, []
        for part in self.read(columns):
            first, last = ordered.searchsorted(np.array([start, start + len(part)], rows.dtype))
            found.append(part.take(ordered[first:last] - start))
            start += len(part)
        table = pa.Table.from_batches(found)
        return table if order is None else table.take(np.argsort(order))

    @cached_property
    def is_in_source_order(self) -> bool:
        """A rerun, or several hosts, leave a table's rows in another."""
        if "shard" not in self.names:
            return True
        rows = pa.Table.from_batches(self.read(["id", "shard", "offset"]))
        rows = rows.append_column("in_container", pc.not_equal(rows["id"], rows["shard"]))
        keys = [(name, "ascending") for name in ("in_container", "shard", "offset")]
        return bool((pc.sort_indices(rows, keys).to_numpy() == np.arange(self.count)).all())


def _select(rows: pa.Table, columns: list[str]) -> Iterator[pa.RecordBatch]:
    return filter(len, rows.select(columns).to_batches())


def hash_words(hashes: pa.FixedSizeBinaryArray) -> UInt32[np.ndarray, "n 4"]:
    return as_numpy(hashes, np.uint32, 4)
