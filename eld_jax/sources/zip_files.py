"""Zip archives of images, with the labels of StyleGAN's `dataset.json`."""

import json
import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from eld_jax.errors import InputError, reading
from eld_jax.sources import members, sidecars
from eld_jax.sources.base import Content, Location, ReadOptions, Sample, StoredFile, Wanted
from eld_jax.sources.locate import is_hidden
from eld_jax.sources.pixels import UnusableImage

SUFFIXES = (".zip",)


class _Archive:
    def __init__(self, archive: zipfile.ZipFile):
        self._archive = archive
        # Some Windows tools write backslashes. Of two entries with one name, the last counts.
        named = ((members.plain_name(e.filename.replace("\\", "/")), e) for e in archive.filelist)
        self._entries = {name: e for name, e in named if not e.is_dir() and not is_hidden(name)}
        self.images = list(filter(members.is_image, self._entries))

    def read(self, name: str) -> Content:
        entry = self._entries[name]
        if entry.file_size > members.MAX_BYTES:
            return members.TOO_LARGE
        if entry.flag_bits & 1:
            return UnusableImage("is encrypted")
        try:
            return self._archive.read(entry)
        except InputError:
            raise
        except Exception as error:  # Each kind of compression has its own.
            return UnusableImage(f"cannot be unzipped: {error}")

    def beside(self, name: str, suffix: str) -> bytes | None:
        return self._bytes(f"{posixpath.splitext(name)[0]}.{suffix}")

    def labels(self) -> dict[str, object] | None:
        """None unless this is a StyleGAN dataset, whose folders are not classes."""
        content = self._bytes("dataset.json")
        described = json.loads(content) if content else None
        if not isinstance(described, dict) or "labels" not in described:
            return None
        return {members.plain_name(name): label for name, label in described["labels"] or []}

    def _bytes(self, name: str) -> bytes | None:
        content = self.read(name) if name in self._entries else None
        return content if isinstance(content, bytes) else None


@contextmanager
def _open(path: Location) -> Iterator[_Archive]:
    with reading(path), path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        yield _Archive(archive)


@dataclass(frozen=True)
class ZipShard:
    path: Location
    file: StoredFile
    count: int
    options: ReadOptions

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        with _open(self.path) as archive:
            labels = archive.labels()
            for row, name in enumerate(archive.images):
                if wanted(image_id := f"{self.file.name}:{name}"):
                    asked = ("label", *self.options.columns)
                    beside = partial(archive.beside, name)
                    columns = sidecars.read_columns(beside, asked)
                    files = sidecars.read_files(beside) if self.options.with_sidecars else {}
                    label = columns.get("label") or posixpath.dirname(name) or None
                    if labels is not None:
                        label = sidecars.as_text(labels.get(name))
                    yield Sample(
                        image_id, archive.read(name), self.file, row, label, columns, files
                    )


def open_shard(path: Location, name: str, options: ReadOptions) -> ZipShard | None:
    """The file's images, or None if it holds none."""
    with _open(path) as archive:
        count = len(archive.images)
    return ZipShard(path, StoredFile.of(path, name), count, options) if count else None
