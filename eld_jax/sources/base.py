"""What every image source gives."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool
from PIL import Image

from eld_jax.errors import Unreadable
from eld_jax.options import ValueRange
from eld_jax.sources.pixels import UnusableImage
from eld_jax.sources.remote import RemotePath
from eld_jax.sources.skipped import Skipped

Location = Path | RemotePath
Content = Location | bytes | np.ndarray | Image.Image | UnusableImage | None
# Asked once for each image, by its id, before the image is read.
Wanted = Callable[[str], bool]

# Every source has these, unless it has a real column of the same name.
BUILT_IN_COLUMNS = ("label", "folder", "shard")
_MAX_ROWS = 10**9


def everything(_: str) -> bool:
    return True


def printable(name: str) -> str:
    """File names need not be UTF-8, but Parquet strings must be."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


class StoredFile(NamedTuple):
    """A file of a source, with enough to notice a change without reading it."""

    name: str
    size: int
    stamp: str

    @classmethod
    def of(cls, path: Location, name: str) -> "StoredFile":
        if isinstance(path, RemotePath):
            return cls(name, *path.size_and_stamp())
        try:
            status = path.stat()
        except OSError:  # A dead link, or a file that has just gone. Reading it will say so.
            return cls(printable(name), 0, "")
        return cls(printable(name), status.st_size, str(status.st_mtime_ns))

    def row_id(self, row: int) -> str:
        return f"{self.name}:{row}"

    def wanted_rows(self, count: int, wanted: Wanted) -> Bool[np.ndarray, " count"]:
        if count > _MAX_ROWS:
            raise Unreadable(self.name, f"it claims {count:,} images, over the limit of a billion")
        if wanted is everything:
            return np.broadcast_to(True, count)
        return np.fromiter((wanted(self.row_id(row)) for row in range(count)), bool, count)


def folder_of(image_id: str, shard: str) -> str | None:
    """The folder within the source, and then within the archive."""
    parts = map(posixpath.dirname, (shard, image_id[len(shard) + 1 :]))
    return "/".join(filter(None, parts)) or None


class Sample(NamedTuple):
    """One image, not yet decoded. `offset` is its row in a file that holds several.

    `sidecars` is its caption and metadata, by the suffix that each has or would have as a file.
    """

    id: str
    content: Content
    file: StoredFile | None = None
    offset: int = 0
    label: str | None = None
    columns: Mapping[str, str | None] = MappingProxyType({})
    sidecars: Mapping[str, bytes] = MappingProxyType({})

    def column(self, name: str) -> str | None:
        """Only built-in columns, and those that the read options ask for, have values."""
        if name in self.columns or self.file is None:
            return self.columns.get(name)
        if name == "folder":
            return folder_of(self.id, self.file.name)
        return {"label": self.label, "shard": self.file.name}.get(name)


class Shard(Protocol):
    """The unit of work: one file's images, or some loose ones."""

    @property
    def file(self) -> StoredFile | None:
        """None unless one file holds them all."""
        ...

    @property
    def count(self) -> int | None:
        """None if it takes reading the file to know."""
        ...

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        """Raises `Unreadable` after the last whole sample of a damaged file."""
        ...


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source where its files leave that open.

    Attributes:
        column: The Parquet column, `.npz` key, TFDS feature or tar suffix that holds the images.
        value_range: The values of black and white in arrays.
        columns: Other columns to read with each image.
        with_sidecars: Whether to read everything else that belongs to each image.
    """

    column: str | None = None
    value_range: ValueRange | None = None
    columns: tuple[str, ...] = ()
    with_sidecars: bool = False


@dataclass(frozen=True)
class Stored:
    """Where a source lies.

    Attributes:
        paths: Open the source again from any working folder. They hold no password or token.
        root: What the names of its files are relative to.
        files: Looks at each of them.
        given: The paths as they were typed, with any password. They are never written.
    """

    paths: tuple[str, ...]
    root: Location
    files: Callable[[], Iterator[StoredFile]]
    given: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Source:
    """Images in a fixed order.

    Attributes:
        name: For messages.
        title: A name that is safe to share: no more of a path than its last part.
        stored: None for images in memory.
        includes: Which images a sample of the source has.
    """

    name: str
    title: str
    shards: Sequence[Shard]
    options: ReadOptions
    stored: Stored | None = None
    includes: Wanted = everything

    @property
    def count(self) -> int | None:
        counts = [shard.count for shard in self.shards]
        return None if None in counts else sum(filter(None, counts))

    def samples(self) -> Iterator[Sample | Skipped]:
        """A damaged shard gives what it has, then a note of the damage."""
        for shard in self.shards:
            try:
                yield from shard.samples(everything)
            except Unreadable as error:
                if shard.file is None:
                    raise
                yield Skipped(shard.file.name, error.cause, is_shard=True)
