"""Tar archives, read in order: WebDataset shards, or plain folders of images."""

import logging
import posixpath
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from eld_jax.errors import reading
from eld_jax.sources import members, sidecars
from eld_jax.sources.base import Content, Location, ReadOptions, Sample, StoredFile, Wanted
from eld_jax.sources.locate import is_hidden
from eld_jax.sources.pixels import UnusableImage

log = logging.getLogger(__name__)

SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
# More files than this with one key are not one sample, and are not held together.
_MAX_GROUP = 64


class _Member(NamedTuple):
    """`a/b.seg.png` has the key `a/b` and the suffix `seg.png`, as in WebDataset."""

    name: str
    key: str
    suffix: str
    read: Callable[[], Content]


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a missing or damaged header for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictHeader":
        follows_end = getattr(archive, "at_end_mark", False)
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            kind = type(error).__name__
            archive.at_end_mark = kind == "EOFHeaderError"  # type: ignore[attr-defined]
            if kind == "EOFHeaderError" or (follows_end and kind == "EmptyHeaderError"):
                raise
            cause = "a header is damaged" if kind == "InvalidHeaderError" else "it is cut short"
            raise ValueError(cause) from None
        archive.at_end_mark = False  # type: ignore[attr-defined]
        return header


@dataclass(frozen=True)
class TarShard:
    """A label is the `.cls` file, the JSON's `label`, or the folder."""

    path: Location
    file: StoredFile
    options: ReadOptions
    count = None

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        uses: Counter[int] = Counter()
        row = -1
        for group in self._groups():
            beside = partial(_read_sidecar, {member.suffix: member for member in group})
            for image in self._images(group):
                row += 1
                uses[hash(image.name)] += 1  # An archive that was appended to may repeat a name.
                repeat = f"#{use}" if (use := uses[hash(image.name)]) > 1 else ""
                image_id = f"{self.file.name}:{image.name}{repeat}"
                if wanted(image_id):
                    with reading(self.path):
                        content = image.read()
                        columns = sidecars.read_columns(beside, ("label", *self.options.columns))
                        files = sidecars.read_files(beside, self._others(group))
                    label = columns.get("label") or posixpath.dirname(image.name) or None
                    yield Sample(image_id, content, self.file, row, label, columns, files)

    def _others(self, group: list[_Member]) -> list[str]:
        if not self.options.with_sidecars:
            return []
        images = self._images(group)
        return [member.suffix for member in group if member not in images]

    def _images(self, group: list[_Member]) -> list[_Member]:
        """Beside `a.jpg`, `a.mask.png` is part of that sample and not another."""
        images = [member for member in group if members.is_image(member.name)]
        if self.options.column:
            return [image for image in images if image.suffix == self.options.column.lower()]
        parts = [image for image in images if image.suffix.rpartition(".")[0].isidentifier()]
        if len(parts) == len(images):
            return images
        for part in parts:
            _notice_passed_over(part.suffix)
        return [image for image in images if image not in parts]

    def _groups(self) -> Iterator[list[_Member]]:
        group: list[_Member] = []
        usual_size = 1
        with reading(self.path), self.path.open("rb") as stream:
            try:
                for member in self._members(stream):
                    if group and (member.key != group[0].key or len(group) == _MAX_GROUP):
                        yield group
                        group, usual_size = [], len(group)
                    group.append(member)
            except Exception:
                if len(group) >= usual_size:  # Otherwise its label or caption may be lost.
                    yield group
                raise
            yield group

    def _members(self, stream: "tarfile._Fileobj") -> Iterator[_Member]:
        is_compressed = _is_compressed(stream)
        # Zeros are passed over so that archives joined with `cat` are read to the end.
        archive = tarfile.open(  # noqa: SIM115  It owns no file, and is read after the last header.
            fileobj=stream,
            mode="r:*" if is_compressed else "r:",
            tarinfo=_StrictHeader,
            ignore_zeros=True,
        )
        while header := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            name = members.plain_name(header.name)
            if header.isdir() or is_hidden(name):
                continue
            if not is_compressed and 0 < self.file.size < archive.offset:
                raise ValueError("it is cut short")
            read = partial(_read, archive, header)
            if is_compressed:  # Going back would decompress from the start again.
                is_needed = members.is_image(name) or header.size <= sidecars.MAX_BYTES
                read = partial(_identity, read() if is_needed else None)
            folder, _, base = name.rpartition("/")
            stem, _, suffix = base.partition(".")
            yield _Member(name, f"{folder}/{stem}", suffix.lower(), read)


def _is_compressed(stream: "tarfile._Fileobj") -> bool:
    start = stream.read(6)
    stream.seek(0)
    return start.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"BZh"))


def _identity(content: Content) -> Content:
    return content


def _read(archive: tarfile.TarFile, header: tarfile.TarInfo) -> Content:
    if not header.isfile() or header.issparse():
        return UnusableImage("is a link, or not a regular file")
    if header.size > members.MAX_BYTES:
        return members.TOO_LARGE
    assert archive.fileobj is not None
    archive.fileobj.seek(header.offset_data)
    if len(content := archive.fileobj.read(header.size)) < header.size:
        raise ValueError("it is cut short")
    return content


def _read_sidecar(by_suffix: dict[str, _Member], suffix: str) -> bytes | None:
    content = by_suffix[suffix].read() if suffix in by_suffix else None
    return content if isinstance(content, bytes) else None


@cache
def _notice_passed_over(suffix: str) -> None:
    log.warning("passed over .%s beside a sample's image; a column option reads those", suffix)


def open_shard(path: Location, name: str, options: ReadOptions) -> TarShard:
    return TarShard(path, StoredFile.of(path, name), options)
