"""Zip archives of images, with the labels of StyleGAN's `dataset.json`."""

import json
import posixpath
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO

from eld_jax.decode.pictures import Content
from eld_jax.decode.pixels import UnusableImage
from eld_jax.errors import InputError, reading
from eld_jax.sources import sidecars
from eld_jax.sources.base import Piece, ReadOptions, Request, Shard, at_hand
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats import archives
from eld_jax.sources.formats.archives import Entry, Listing
from eld_jax.sources.locate import is_hidden
from eld_jax.sources.remote import Location

SUFFIXES = (".zip",)
_FIELDS = ("header_offset", "compress_type", "compress_size", "file_size", "CRC")
# The signature, and the lengths of the name and the extra field that come before the content.
_LOCAL_HEADER = struct.Struct("<4s22xHH")


def open_shard(path: Location, name: str, options: ReadOptions) -> Shard | None:
    """The file's images, or None if it holds none."""
    with reading(path), path.open("rb") as stream:
        count = sum(map(archives.is_image, _members(stream)))
    file = StoredFile.of(path, name)
    return Shard(partial(_pieces, path, file, options), file, count) if count else None


def _pieces(
    path: Location, file: StoredFile, options: ReadOptions, request: Request
) -> Iterator[Piece]:
    if isinstance(path, Path):
        listing = request.run(partial(_list, path, options))
        yield from listing.pieces(file, 0, partial(_opened, path), options, request)
        return
    with _opened(path) as read:  # In order and on one connection, so that it is fetched once.
        for piece in _list(path, options).pieces(
            file, 0, lambda: nullcontext(read), options, request
        ):
            yield at_hand(piece())


def _members(stream: IO[bytes]) -> dict[str, zipfile.ZipInfo]:
    """Some Windows tools write backslashes. Of two entries with one name, the last counts."""
    with zipfile.ZipFile(stream) as archive:
        named = ((archives.plain_name(e.filename.replace("\\", "/")), e) for e in archive.filelist)
        return {name: e for name, e in named if not e.is_dir() and not is_hidden(name)}


def _member(info: zipfile.ZipInfo) -> archives.Member:
    if info.file_size > archives.MAX_BYTES:
        return archives.TOO_LARGE
    return "is encrypted" if info.flag_bits & 1 else tuple(getattr(info, f) for f in _FIELDS)


def _list(path: Location, options: ReadOptions) -> Listing:
    with reading(path), path.open("rb") as stream:
        members = _members(stream)
        labels = _stylegan_labels(stream, members.get("dataset.json"))
    names = list(filter(archives.is_image, members))
    suffixes = dict.fromkeys((*sidecars.USUAL_SUFFIXES, *options.columns))
    needed = [s for s in suffixes if len(members) > len(names) and sidecars.is_needed(s, options)]

    def entry(name: str) -> Entry:
        stem = name.rpartition(".")[0]
        beside = {s: _member(members[f"{stem}.{s}"]) for s in needed if f"{stem}.{s}" in members}
        if labels is None:
            return Entry(_member(members[name]), beside, posixpath.dirname(name) or None)
        return Entry(_member(members[name]), beside, sidecars.as_text(labels.get(name)), True)

    return Listing.of(names, list(map(entry, names)), [members[n].file_size for n in names])


def _stylegan_labels(stream: IO[bytes], info: zipfile.ZipInfo | None) -> dict[str, object] | None:
    """None unless this is a StyleGAN dataset, whose folders are not classes."""
    member = None if info is None else _member(info)
    content = _read(stream, member) if isinstance(member, tuple) else None
    described = json.loads(content) if content and isinstance(content, bytes) else None
    if not isinstance(described, dict) or "labels" not in described:
        return None
    return {archives.plain_name(name): label for name, label in described["labels"] or []}


def _read(stream: IO[bytes], fields: tuple[int, ...]) -> Content:
    """Without a `ZipFile`, which would parse the whole directory again in each worker."""
    info = zipfile.ZipInfo("the image")
    for name, value in zip(_FIELDS, fields, strict=True):
        setattr(info, name, value)
    try:
        stream.seek(info.header_offset)
        signature, *lengths = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
        if signature != b"PK\3\4":
            raise ValueError("its header is damaged")
        stream.read(sum(lengths))
        return zipfile.ZipExtFile(stream, "r", info).read(info.file_size + 1)
    except InputError:
        raise
    except Exception as error:  # Each kind of compression has its own.
        return UnusableImage(f"cannot be unzipped: {error}")


@contextmanager
def _opened(path: Location) -> Iterator[Callable[[tuple[int, ...]], Content]]:
    with reading(path), path.open("rb") as stream:
        yield partial(_read, stream)
