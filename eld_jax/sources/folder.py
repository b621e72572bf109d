"""Folders of image files, at any depth."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from eld_jax.errors import reading
from eld_jax.sources.base import Sample, StoredFile

# HEIC and JPEG XL cannot be decoded. They are listed so as to be reported, not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".tif", ".tiff", ".gif", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".jxl"),
)


class ImageFile:
    """A loose image, as a shard of one. Its label is the folder that it lies in."""

    __slots__ = ("file", "path")
    count = 1

    def __init__(self, path: Path, name: str):
        self.path = os.fspath(path)
        self.file = StoredFile.of(path, name)

    def __iter__(self) -> Iterator[Sample]:
        label = self.file.name.rpartition("/")[0] or None
        yield Sample(self.file.name, Path(self.path), self.file, label=label)


class _Folder(NamedTuple):
    path: str
    prefix: str


def list_files(root: Path) -> list[str]:
    """Sorted paths relative to `root`.

    Hidden entries are left out: they are thumbnails, resource forks and editors' copies. Links
    are followed last, and each folder is entered once, under its real name if it has one here.
    """
    names: list[str] = []
    entered = set()
    waiting = deque([_Folder(os.fspath(root), "")])
    while waiting:
        folder = waiting.popleft()
        with reading(folder.path):
            status = os.stat(folder.path)
            if (status.st_dev, status.st_ino) in entered:
                continue
            entered.add((status.st_dev, status.st_ino))
            for entry in sorted(os.scandir(folder.path), key=lambda entry: entry.name):
                name = folder.prefix + entry.name
                if entry.name.startswith(".") or entry.name == "__MACOSX":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.appendleft(_Folder(entry.path, name + "/"))
                elif entry.is_symlink() and os.path.isdir(entry.path):
                    waiting.append(_Folder(entry.path, name + "/"))
                else:
                    names.append(name)
    return sorted(names)
