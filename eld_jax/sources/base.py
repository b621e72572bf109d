"""What every image source gives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from eld_jax.options import ValueRange

Content = Path | bytes | np.ndarray | Image.Image | None


class StoredFile(NamedTuple):
    """A file of a source, with enough to notice a change without reading it."""

    name: str
    size: int
    stamp: str

    @classmethod
    def of(cls, path: Path, name: str) -> "StoredFile":
        status = path.stat() if path.exists() else path.lstat()  # A dead link fails when decoded.
        return cls(printable(name), status.st_size, str(status.st_mtime_ns))


def printable(name: str) -> str:
    """File names need not be UTF-8, but Parquet strings must be."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


class Sample(NamedTuple):
    """One image, not yet decoded. `offset` is its row in a file that holds several."""

    id: str
    content: Content
    file: StoredFile | None = None
    offset: int = 0
    label: str | None = None
    group: str | None = None


class Shard(Protocol):
    """One file's images."""

    @property
    def file(self) -> StoredFile: ...

    @property
    def count(self) -> int: ...

    def __iter__(self) -> Iterator[Sample]: ...


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source where its files leave that open.

    Attributes:
        column: The Parquet column or `.npz` key that holds the images.
        value_range: The values of black and white in arrays.
        group: The Parquet column whose equal values mark related images.
    """

    column: str | None = None
    value_range: ValueRange | None = None
    group: str | None = None


@dataclass(frozen=True)
class Source:
    """Images in a fixed order. `count` is None for a stream of unknown length."""

    name: str
    samples: Callable[[], Iterable[Sample]]
    count: int | None
    options: ReadOptions
    path: Path | None = None
    files: tuple[StoredFile, ...] = ()
