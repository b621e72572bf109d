"""Tar archives: WebDataset shards, or plain folders of images.

A label is the `.cls` file, the JSON's `label`, or the folder.
"""

import bz2
import gzip
import logging
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from eld_jax.errors import Unreadable, reading
from eld_jax.sources import sidecars
from eld_jax.sources.base import PIECE_BYTES, Piece, ReadOptions, Request, Shard
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats import archives
from eld_jax.sources.formats.archives import Entry, Listing
from eld_jax.sources.formats.tar_headers import CUT_SHORT, Header, headers
from eld_jax.sources.locate import is_hidden
from eld_jax.sources.remote import Location
from eld_jax.sources.sampling import among, id_keys

log = logging.getLogger(__name__)

SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open, b"BZh": bz2.open}
# More files than this with one key are not one sample, and are not held together.
_MAX_GROUP = 64
_LISTED_AT_ONCE = 4096


class _File(NamedTuple):
    """`a/b.seg.png` has the key `a/b` and the suffix `seg.png`, as in WebDataset."""

    name: str
    key: str
    suffix: str
    header: Header
    member: archives.Member


class _Stretch(NamedTuple):
    """`rest` is where the next begins, and how many files the sample before it has."""

    listing: Listing
    passed_over: set[str]
    rest: tuple[int, int] | None = None
    damage: Unreadable | None = None


def open_shard(path: Location, name: str, options: ReadOptions) -> Shard:
    file = StoredFile.of(path, name)
    return Shard(partial(_pieces, path, file, options), file)


def _pieces(
    path: Location, file: StoredFile, options: ReadOptions, request: Request
) -> Iterator[Piece]:
    repeats, row = _Repeats(), 0
    with reading(path), path.open("rb") as raw:
        start = raw.read(6)
        raw.seek(0)
        unpack = next((way for mark, way in _UNPACKERS.items() if start.startswith(mark)), None)
        opener: archives.Opener = partial(_opened, path)
        if unpack is None and isinstance(path, Path):
            stretches = _listed_by_workers(path, file.size, options, request)
        else:  # Going back would fetch or decompress it again, so its content is taken on the way.
            stream, length = (unpack(raw), 0) if unpack else (raw, file.size)
            files = _files(headers(stream, length=length), partial(_taken, stream))
            stretches = _stretches(path, files, options, most_bytes=PIECE_BYTES)
            opener = nullcontext  # type: ignore[assignment]
        for listing, passed_over, _, damage in stretches:
            for suffix in sorted(passed_over):
                _notice_passed_over(suffix)
            listing = listing._replace(names=repeats.told_apart(listing.names))
            yield from listing.pieces(file, row, opener, options, request)
            row += len(listing.names)
            if damage:
                raise damage


def _listed_by_workers(
    path: Path, length: int, options: ReadOptions, request: Request
) -> Iterator[_Stretch]:
    rest: tuple[int, int] | None = 0, 1
    while rest:
        yield (stretch := request.run(partial(_list, path, length, options, *rest)))
        rest = stretch.rest


def _list(path: Path, length: int, options: ReadOptions, position: int, usual: int) -> _Stretch:
    with reading(path), path.open("rb", buffering=0) as stream:
        files = _files(headers(stream, position, length), lambda _, each: (each.start, each.size))
        return next(_stretches(path, files, options, usual))


def _files(
    found: Iterator[Header], member: Callable[[str, Header], archives.Member]
) -> Iterator[_File]:
    for header in found:
        if is_hidden(name := archives.plain_name(header.name)):
            continue
        folder, _, base = name.rpartition("/")
        stem, _, suffix = base.partition(".")
        way: archives.Member = "is a link, or not a regular file"
        if header.is_file:
            way = archives.TOO_LARGE if header.size > archives.MAX_BYTES else member(name, header)
        yield _File(name, f"{folder}/{stem}", suffix.lower(), header, way)


def _taken(stream: IO[bytes], name: str, header: Header) -> archives.Member:
    is_needed = archives.is_image(name) or header.size <= sidecars.MAX_BYTES
    return _read(stream, (header.start, header.size)) if is_needed else archives.TOO_LARGE


def _read(stream: IO[bytes], span: tuple[int, int]) -> bytes:
    stream.seek(span[0])
    if len(content := stream.read(span[1])) < span[1]:
        raise ValueError(CUT_SHORT)
    return content


@contextmanager
def _opened(path: Location) -> Iterator[Callable[[tuple[int, int]], bytes]]:
    with reading(path), path.open("rb") as stream:
        yield partial(_read, stream)


def _samples(files: Iterator[_File], usual: int) -> Iterator[list[_File]]:
    group: list[_File] = []
    try:
        for file in files:
            if group and (file.key != group[0].key or len(group) == _MAX_GROUP):
                yield group
                group, usual = [], len(group)
            group.append(file)
    except Exception:
        if len(group) >= usual:  # Otherwise its label or caption may be lost.
            yield group
        raise
    if group:
        yield group


def _stretches(
    path: Location,
    files: Iterator[_File],
    options: ReadOptions,
    usual: int = 1,
    most_bytes: float = np.inf,
) -> Iterator[_Stretch]:
    names: list[str] = []
    entries: list[Entry] = []
    sizes: list[int] = []
    passed_over: set[str] = set()
    total, damage = 0, None
    try:
        with reading(path):
            for group in _samples(files, usual):
                if len(names) >= _LISTED_AT_ONCE or total >= most_bytes:
                    rest = group[0].header.position, usual
                    yield _Stretch(Listing.of(names, entries, sizes), passed_over, rest)
                    names, entries, sizes, total = [], [], [], 0
                usual = len(group)
                images = _images(group, options.column, passed_over)
                beside = {
                    file.suffix: file.member
                    for file in group
                    if file not in images and sidecars.is_needed(file.suffix, options)
                }
                for image in images:
                    names.append(image.name)
                    entries.append(
                        Entry(image.member, beside, image.key.rpartition("/")[0] or None)
                    )
                    sizes.append(image.header.size)
                    total += sum(file.header.size for file in group)
    except Unreadable as error:
        damage = error
    yield _Stretch(Listing.of(names, entries, sizes), passed_over, None, damage)


def _images(group: list[_File], column: str | None, passed_over: set[str]) -> list[_File]:
    """Beside `a.jpg`, `a.mask.png` is part of that sample and not another."""
    images = [file for file in group if archives.is_image(file.name)]
    if column:
        return [image for image in images if image.suffix == column.lower()]
    if len(images) < 2:
        return images
    parts = [image for image in images if image.suffix.rpartition(".")[0].isidentifier()]
    if len(parts) == len(images):
        return images
    passed_over.update(part.suffix for part in parts)
    return [image for image in images if image not in parts]


class _Repeats:
    """An archive that was appended to may repeat a name. The second use ends in `#2`."""

    def __init__(self) -> None:
        self._seen = np.empty(0, np.uint64)
        self._uses: dict[int, Iterator[int]] = {}

    def told_apart(self, names: pa.StringArray) -> pa.StringArray:
        keys = id_keys(names)
        distinct, firsts = np.unique(keys, return_index=True)
        is_new = ~among(distinct, self._seen)
        fresh = distinct[is_new]
        self._seen = np.insert(self._seen, self._seen.searchsorted(fresh), fresh)
        if len(fresh) == len(names):
            return names
        listed = names.to_pylist()
        for row in np.delete(np.arange(len(names)), firsts[is_new]).tolist():
            listed[row] += f"#{next(self._uses.setdefault(int(keys[row]), count(2)))}"
        return pa.array(listed, pa.string())


@cache
def _notice_passed_over(suffix: str) -> None:
    log.warning("passed over .%s beside a sample's image; a column option reads those", suffix)
