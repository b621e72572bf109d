"""Images that are each a file of their own."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from eld_jax.sources import sidecars
from eld_jax.sources.base import (
    BUILT_IN_COLUMNS,
    Location,
    ReadOptions,
    Sample,
    StoredFile,
    Wanted,
    printable,
)

# HEIC and JPEG XL cannot be decoded. They are listed so as to be reported, not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".tif", ".tiff", ".gif", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".jxl"),
)
_FILES_PER_SHARD = 64


@dataclass(frozen=True)
class LooseFiles:
    """An image's label is the folder that it lies in."""

    root: Location
    names: list[str]
    options: ReadOptions
    file = None

    @property
    def count(self) -> int:
        return len(self.names)

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        asked = [name for name in self.options.columns if name not in BUILT_IN_COLUMNS]
        for name in self.names:
            if wanted(printable(name)):
                path = self.root / name
                file = StoredFile.of(path, name)
                beside = partial(self._beside, name)
                columns = sidecars.read_columns(beside, asked) if asked else {}
                files = sidecars.read_files(beside) if self.options.with_sidecars else {}
                label = posixpath.dirname(file.name) or None
                yield Sample(file.name, path, file, 0, label, columns, files)

    def _beside(self, name: str, suffix: str) -> bytes | None:
        path = self.root / f"{posixpath.splitext(name)[0]}.{suffix}"
        if not path.is_file():
            return None
        with path.open("rb") as stream:
            return stream.read(sidecars.MAX_BYTES)


def open_shards(root: Location, names: list[str], options: ReadOptions) -> list[LooseFiles]:
    starts = range(0, len(names), _FILES_PER_SHARD)
    return [LooseFiles(root, names[i : i + _FILES_PER_SHARD], options) for i in starts]
