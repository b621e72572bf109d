"""Images that are each a file of their own."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from eld_jax.decode.pictures import Content
from eld_jax.decode.pixels import UnusableImage
from eld_jax.files.locations import Location, map_files, map_near
from eld_jax.files.remote import RemotePath
from eld_jax.sources import sidecars
from eld_jax.sources.base import Piece, Request, Shard, everything
from eld_jax.sources.batch import SCHEMA, Batch, StoredFile, printable
from eld_jax.sources.options import ReadOptions

RAW_FILE = "is a camera raw file; convert it to PNG or JPEG"
# A few large photographs must still spread over the workers.
_SHARDS, _LEAST_FILES, _MOST_FILES = 128, 4, 256
# A piece's remote files are fetched together, and then wait in memory.
_LEAST_REMOTE_FILES, _REMOTE_BYTES, _SIZED = 128, 2**25, 4


class Extra(NamedTuple):
    """What an image has besides its name. `beside` are names too, by their suffixes."""

    beside: Mapping[str, str] = {}
    record: sidecars.Record | None = None
    id: str | None = None
    is_raw: bool = False


_NOTHING = Extra()


@dataclass(frozen=True)
class LooseFiles:
    """A label comes from a record, a file beside the image, or its folder below `common`.

    With `has_class_folders`, the folder comes before the file.
    """

    root: Location
    names: Sequence[str]
    options: ReadOptions
    extras: Mapping[int, Extra] = field(default_factory=dict)
    common: str = ""
    has_class_folders: bool = False

    def shards(self) -> list[Shard]:
        travels = isinstance(self.root, Path)
        least = _LEAST_FILES if travels else _LEAST_REMOTE_FILES
        size = min(max(len(self.names) // _SHARDS, least), _MOST_FILES)
        parts = (self._some(range(i, i + size)) for i in range(0, len(self.names), size))
        return [Shard(part._pieces, None, len(part.names), travels) for part in parts]

    def files(self) -> Iterator[StoredFile]:
        return (file for file, _ in map_near(self.root, self._file, range(len(self.names))))

    def _some(self, rows: Sequence[int]) -> "LooseFiles":
        names = [self.names[row] for row in rows if row < len(self.names)]
        extras = {
            i: self.extras[r] for i, r in enumerate(rows if self.extras else ()) if r in self.extras
        }
        return LooseFiles(
            self.root, names, self.options, extras, self.common, self.has_class_folders
        )

    def _ids(self) -> list[str]:
        ids = list(map(printable, self.names))
        for row, extra in self.extras.items():
            ids[row] = extra.id or ids[row]
        return ids

    def _pieces(self, request: Request) -> Iterator[Piece]:
        rows: Sequence[int] = range(len(self.names))
        if request.wanted is not everything:
            rows = list(compress(rows, request.wanted(pa.array(self._ids()))))
        most = request.most
        if isinstance(self.root, RemotePath) and rows:
            some = rows[:: -(-len(rows) // _SIZED)]
            sizes = map_files(RemotePath.size_and_stamp, [self.root / self.names[r] for r in some])
            most = min(most, 1 + _REMOTE_BYTES // (max(sizes)[0] + 1))
        if len(rows) == len(self.names) <= most:
            yield self._read
            return
        for start in range(0, len(rows), most):
            yield self._some(rows[start : start + most])._read

    def _file(self, row: int, path: Location | None = None) -> tuple[StoredFile, str | None]:
        """With its label. One from another file is part of the mark, so that a rerun follows it."""
        file = StoredFile.of(path or self.root / self.names[row], self.names[row])
        folder = file.name[len(self.common) :].rpartition("/")[0] or None
        if (extra := self.extras.get(row)) is None:
            return file, folder
        read = partial(self._read_beside, {} if self.has_class_folders else extra.beside)
        label = sidecars.gather(read, (), extra.record, ["label"], False).columns.get("label")
        if label is None:
            return file, folder
        return file._replace(mark=file.mark ^ xxhash.xxh32_intdigest(label.encode())), label

    def _read(self) -> Batch:
        paths = [self.root / name for name in self.names]
        described = map_near(self.root, lambda each: self._file(*each), enumerate(paths))
        files, labels = zip(*described, strict=True)
        names, *about = zip(*files, strict=True)
        offsets = np.zeros(len(paths), np.int64)
        ids = self._ids() if self.extras else names
        rows = pa.record_batch([ids, labels, names, offsets, *about], schema=SCHEMA)
        contents: list[Content] = [*(paths if isinstance(self.root, Path) else _together(paths))]
        for row in (row for row, extra in self.extras.items() if extra.is_raw):
            contents[row] = UnusableImage(RAW_FILE)
        asked, whole = [n for n in self.options.columns if n != "label"], self.options.with_sidecars
        if not (asked or whole):
            return Batch(rows, contents)
        extras = (self.extras.get(row, _NOTHING) for row in range(len(paths)))

        def gather(extra: Extra) -> Any:
            read = partial(self._read_beside, extra.beside)
            return sidecars.gather(read, extra.beside, extra.record, asked, whole)

        found = list(map_near(self.root, gather, extras))
        columns = {name: [each.columns.get(name) for each in found] for name in asked}
        return Batch(rows, contents, columns, [each.files for each in found] if whole else ())

    def _read_beside(self, beside: Mapping[str, str], suffix: str) -> bytes | None:
        if suffix not in beside or not (path := self.root / beside[suffix]).is_file():
            return None
        with path.open("rb") as stream:
            content = stream.read(sidecars.MAX_BYTES + 1)
        return content if len(content) <= sidecars.MAX_BYTES else None


class _Fetched(NamedTuple):
    read_bytes: Callable[[], bytes]


def _together(paths: list[Location]) -> Iterator[Any]:
    """All are fetched when the first is wanted. A look at their labels fetches none."""
    every = cache(lambda: list(map_files(RemotePath.read_bytes, paths)))
    return (_Fetched(partial(lambda row: every()[row], row)) for row in range(len(paths)))


def common_folder(names: Sequence[str]) -> str:
    """With its last slash."""
    start = posixpath.commonprefix([*map(printable, names)])
    return start[: start.rfind("/") + 1]
