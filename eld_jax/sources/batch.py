"""Images on their way from a container to a decoder: columns, with a row for each image."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from eld_jax.decode.pictures import Content
from eld_jax.files.remote import RemotePath
from eld_jax.sources.window import Place, Window

Offsets = Int[np.ndarray, " n"]
Texts = Sequence[str | None]

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "label": pa.string(),
        "shard": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "stamp": pa.string(),
        "file_mark": pa.int64(),
    }
)
# What has to be the same for a row's file to be the one that was scored.
FILE_VERSION = ["size", "stamp", "file_mark"]
# Every source has these, unless it has a real column of the same name.
BUILT_IN_COLUMNS = ("label", "folder", "shard")
# Before the name of a source's own column, which could be any of the others.
OWN = "source:"
_ODD_MULTIPLIER = 0x9E3779B97F4A7C15


def printable(name: str) -> str:
    """File names need not be UTF-8, but Parquet strings must be."""
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


class StoredFile(NamedTuple):
    """A file of a source, with enough to notice a change without reading it.

    Attributes:
        stamp: Its modification time, which moves with it, and which a program can set.
        mark: Changes whenever a local file is written, replaced or copied. No program can set it.
    """

    name: str
    size: int
    stamp: str
    mark: int = 0

    @classmethod
    def of(cls, path: Place, name: str) -> "StoredFile":
        if isinstance(path, RemotePath):
            return cls(name, *path.size_and_stamp())
        if isinstance(path, Window):
            return cls(name, path.size, "")
        try:
            status = path.stat()
        except (OSError, ValueError):  # A dead link, or a file that has gone. Reading will say so.
            return cls(printable(name), 0, "")
        mark = (status.st_ctime_ns + _ODD_MULTIPLIER * status.st_ino) % 2**63
        return cls(printable(name), status.st_size, str(status.st_mtime_ns), mark)

    def ids(self, names: pa.Array | Offsets) -> pa.StringArray:
        """Of these members, or rows, of the file."""
        return pc.binary_join_element_wise(self.name, pc.cast(names, pa.string()), ":")

    def rows(
        self, offsets: Offsets, labels: Texts | None = None, ids: pa.Array | None = None
    ) -> pa.RecordBatch:
        name, *about = (pa.repeat(value, len(offsets)) for value in self)
        ids = self.ids(offsets) if ids is None else ids
        given = pa.nulls(len(offsets), pa.string()) if labels is None else labels
        return pa.record_batch([ids, given, name, offsets, *about], schema=SCHEMA)


def folder_of(image_id: str, shard: str) -> str | None:
    """The folder within the source, and then within the archive."""
    parts = map(posixpath.dirname, (shard, image_id[len(shard) + 1 :]))
    return "/".join(filter(None, parts)) or None


def text_column(rows: pa.RecordBatch, name: str) -> pa.StringArray:
    """The source's own value where it has one, and otherwise that of our column of this name."""
    ours = pa.nulls(len(rows), pa.string())
    if name == "folder":
        pairs = zip(rows["id"].to_pylist(), rows["shard"].to_pylist(), strict=True)
        ours = pa.array([shard and folder_of(each, shard) for each, shard in pairs], pa.string())
    elif name in rows.schema.names:
        ours = rows[name].cast(pa.string())
    if OWN + name not in rows.schema.names:
        return ours
    own = rows[OWN + name]
    return pc.coalesce(own, ours) if name in BUILT_IN_COLUMNS or own.null_count == len(own) else own


class Sample(NamedTuple):
    """One row of a batch, for work on a few images.

    `sidecars` is its caption and metadata, by the suffix that each has or would have as a file.
    """

    id: str
    content: Content
    label: str | None
    sidecars: Mapping[str, bytes]


class Batch(NamedTuple):
    """`rows` has `SCHEMA`. `columns` are those of the source's own that were asked for."""

    rows: pa.RecordBatch
    contents: Sequence[Content] | np.ndarray
    columns: Mapping[str, Texts] = MappingProxyType({})
    sidecars: Sequence[Mapping[str, bytes]] = ()

    def with_columns(self, names: Sequence[str]) -> pa.RecordBatch:
        rows = self.rows
        for name in names:
            values = self.columns.get(name) or [None] * len(rows)
            rows = rows.append_column(OWN + name, pa.array(values, pa.string()))
        return rows

    def samples(self) -> Iterator[Sample]:
        ids, labels = (self.rows[name].to_pylist() for name in ("id", "label"))
        return map(Sample, ids, self.contents, labels, self.sidecars or [{}] * len(ids))
