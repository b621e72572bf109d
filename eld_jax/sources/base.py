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
        column: The Parquet column, `.npz` key or TFDS feature that holds the images.
        value_range: The values of black and white in arrays.
        group: The column or feature whose equal values mark related images.
    """

    column: str | None = None
    value_range: ValueRange | None = None
    group: str | None = None


@dataclass(frozen=True)
class Source:
    """Images in a fixed order.

    Attributes:
        count: None for a stream of unknown length.
        split: The part that is read, where `path` holds several.
        dataset: The name that the files give themselves, if any.
    """

    name: str
    samples: Callable[[], Iterable[Sample]]
    count: int | None
    options: ReadOptions
    path: Path | None = None
    files: tuple[StoredFile, ...] = ()
    split: str | None = None
    dataset: str | None = None

    @property
    def location(self) -> str | None:
        """Where the images are, whatever the working folder."""
        split = f"@{self.split}" if self.split else ""
        return f"{self.path.resolve()}{split}" if self.path else None

    @property
    def title(self) -> str:
        """A name that is safe to share: no more of a path than its last part."""
        return self.dataset or (printable(self.path.resolve().name) if self.path else self.name)
