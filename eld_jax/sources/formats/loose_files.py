"""Images that are each a file of their own."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from eld_jax.decode.pictures import Content
from eld_jax.decode.pixels import UnusableImage
from eld_jax.sources import sidecars
from eld_jax.sources.base import Piece, Request, Shard, everything
from eld_jax.sources.batch import SCHEMA, Batch, StoredFile, printable
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.remote import Location

RAW_FILE = "is a camera raw file; convert it to PNG or JPEG"
# A few large photographs must still spread over the workers.
_SHARDS, _LEAST_FILES, _MOST_FILES = 128, 4, 256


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
        size = min(max(len(self.names) // _SHARDS, _LEAST_FILES), _MOST_FILES)
        parts = (self._some(range(i, i + size)) for i in range(0, len(self.names), size))
        travels = isinstance(self.root, Path)
        return [Shard(part._pieces, None, len(part.names), travels) for part in parts]

    def files(self) -> Iterator[StoredFile]:
        return (self._file(row, self.root / name)[0] for row, name in enumerate(self.names))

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
        if len(rows) == len(self.names) <= request.most:
            yield self._read
            return
        for start in range(0, len(rows), request.most):
            yield self._some(rows[start : start + request.most])._read

    def _file(self, row: int, path: Location) -> tuple[StoredFile, str | None]:
        """With its label. One from another file is part of the mark, so that a rerun follows it."""
        file = StoredFile.of(path, self.names[row])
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
        files, labels = zip(*map(self._file, range(len(paths)), paths), strict=True)
        names, *about = zip(*files, strict=True)
        offsets = np.zeros(len(paths), np.int64)
        ids = self._ids() if self.extras else names
        rows = pa.record_batch([ids, labels, names, offsets, *about], schema=SCHEMA)
        contents: list[Content] = [*paths]
        for row in (row for row, extra in self.extras.items() if extra.is_raw):
            contents[row] = UnusableImage(RAW_FILE)
        asked, whole = [n for n in self.options.columns if n != "label"], self.options.with_sidecars
        if not (asked or whole):
            return Batch(rows, contents)
        extras = (self.extras.get(row, _NOTHING) for row in range(len(paths)))
        found = [
            sidecars.gather(partial(self._read_beside, e.beside), e.beside, e.record, asked, whole)
            for e in extras
        ]
        columns = {name: [each.columns.get(name) for each in found] for name in asked}
        return Batch(rows, contents, columns, [each.files for each in found] if whole else ())

    def _read_beside(self, beside: Mapping[str, str], suffix: str) -> bytes | None:
        if suffix not in beside or not (path := self.root / beside[suffix]).is_file():
            return None
        with path.open("rb") as stream:
            content = stream.read(sidecars.MAX_BYTES + 1)
        return content if len(content) <= sidecars.MAX_BYTES else None


def common_folder(names: Sequence[str]) -> str:
    """With its last slash."""
    start = posixpath.commonprefix([*map(printable, names)])
    return start[: start.rfind("/") + 1]
