"""Zip archives of images, with the labels of StyleGAN's `dataset.json`."""

import io
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import IO

from eld_jax.decode.pictures import Content
from eld_jax.decode.pixels import UnusableImage
from eld_jax.errors import InputError, Unreadable, reading
from eld_jax.sources import kinds, sidecars
from eld_jax.sources.base import Piece, Request, Shard, at_hand
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats import archives
from eld_jax.sources.formats.archives import Archive, Listing, Member, ReadStored
from eld_jax.sources.formats.nested import OpenInner, Walk, copied
from eld_jax.sources.formats.tiff_stacks import identify_member
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Place, Window, is_local

_FIELDS = ("header_offset", "compress_type", "compress_size", "file_size", "CRC")
# The signature, and the lengths of the name and the extra field that come before the content.
_LOCAL_HEADER = struct.Struct("<4s22xHH")


def open_shard(
    inner: OpenInner, path: Place, file: StoredFile, options: ReadOptions
) -> Shard | None:
    """The file's images, or None if it holds none."""
    with reading(path), path.open("rb") as stream:
        found = _archive(path, stream).sort_out(_members(stream), options)
    if not (is_nested := bool(found.with_role("container"))) and not found.images:
        return None
    count = None if is_nested else len(found.images)
    return Shard(partial(_pieces, inner, path, file, options), file, count)


def _pieces(
    inner: OpenInner, path: Place, file: StoredFile, options: ReadOptions, request: Request
) -> Iterator[Piece]:
    walk, locate = Walk(str(path), file, options, request, inner), partial(_located, path)
    if is_local(path):
        listing = request.run(partial(_list, path, options))
        yield from walk.through(listing, partial(_opened, path), locate)
    else:
        with _opened(path) as read:  # In order and on one connection, so that it is fetched once.
            pieces = walk.through(_list(path, options), lambda: nullcontext(read), locate)
            yield from (at_hand(piece()) for piece in pieces)
    walk.finish()


def _members(stream: IO[bytes]) -> list[Member]:
    """Some Windows tools write backslashes. Of two entries with one name, the last counts."""
    with zipfile.ZipFile(stream) as archive:
        named = {archives.plain_name(e.filename.replace("\\", "/")): e for e in archive.filelist}
    return [
        Member(
            name,
            info.file_size,
            "is encrypted" if info.flag_bits & 1 else tuple(getattr(info, f) for f in _FIELDS),
        )
        for name, info in named.items()
        if not info.filename.endswith(("/", "\\"))
    ]


def _archive(path: Place, stream: IO[bytes]) -> Archive:
    def open_member(member: Member) -> IO[bytes]:
        if isinstance(member.way, str):
            raise ValueError(member.way)
        return _open_member(stream, member.way)

    def identify(member: Member) -> kinds.Kind:
        return identify_member(member.name, member.size, partial(open_member, member))

    return Archive(str(path), identify, partial(_read, stream))


def _list(path: Place, options: ReadOptions) -> Listing:
    with reading(path), path.open("rb") as stream:
        archive, members = _archive(path, stream), _members(stream)
        described = (archive.content(each) for each in members if each.name == "dataset.json")
        labels = _stylegan_labels(next(described, b""))
        return archive.listing(members, options, labels)


def _stylegan_labels(content: bytes) -> dict[str, object] | None:
    """None unless this is a StyleGAN dataset, whose folders are not classes."""
    if "labels" not in (described := sidecars.parsed(content)):
        return None
    return {archives.plain_name(name): label for name, label in described["labels"] or []}


def _open_member(stream: IO[bytes], fields: tuple[int, ...]) -> IO[bytes]:
    """Without a `ZipFile`, which would parse the whole directory again in each worker."""
    info = zipfile.ZipInfo("the image")
    for name, value in zip(_FIELDS, fields, strict=True):
        setattr(info, name, value)
    stream.seek(info.header_offset)
    signature, *lengths = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
    if signature != b"PK\3\4":
        raise ValueError("its header is damaged")
    stream.seek(sum(lengths), io.SEEK_CUR)
    return zipfile.ZipExtFile(stream, "r", info)  # type: ignore[return-value]


def _read(stream: IO[bytes], fields: tuple[int, ...]) -> Content:
    try:
        return _open_member(stream, fields).read(min(fields[3], archives.MAX_BYTES) + 1)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each kind of compression has its own.
        return UnusableImage(f"cannot be unzipped: {error}")


@contextmanager
def _opened(path: Place) -> Iterator[ReadStored]:
    with reading(path), path.open("rb") as stream:
        yield partial(_read, stream)


@contextmanager
def _located(path: Place, member: Member, title: str) -> Iterator[tuple[Window, bool]]:
    if isinstance(member.way, str):
        raise Unreadable(title, f"it {member.way}")
    with reading(title), path.open("rb") as stream:
        content = _open_member(stream, member.way)
        if member.way[1] == zipfile.ZIP_STORED and is_local(path):
            yield Window.onto(path, stream.tell(), member.size, title), True
        else:
            with copied(content, member.size, title) as copy:
                yield copy
