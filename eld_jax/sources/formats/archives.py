"""What tar and zip archives share: a list of their images, from which workers read any part."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from jaxtyping import Int

from eld_jax.decode.pictures import Content
from eld_jax.decode.pixels import UnusableImage
from eld_jax.sources import sidecars
from eld_jax.sources.base import PIECE_BYTES, Piece, ReadOptions, Request
from eld_jax.sources.batch import Batch, Offsets, StoredFile, printable
from eld_jax.sources.formats import loose_files

MAX_BYTES = 2**30
TOO_LARGE = "is over the limit of 1 GiB for an image in an archive"

# How to get a member: its bytes, the reason why it has none, or numbers for the archive's reader.
Member = bytes | str | tuple[int, ...]
Opener = Callable[[], AbstractContextManager[Callable[[Any], Content]]]


class Entry(msgspec.Struct, array_like=True):
    """An image and the files beside it, by suffix. Their label counts unless `is_labelled`."""

    image: Any
    beside: dict[str, Any]
    label: str | None
    is_labelled: bool = False


class Listing(NamedTuple):
    """Some images of an archive. The entries are packed, so that they travel as one column."""

    names: pa.StringArray
    entries: pa.LargeBinaryArray
    sizes: Int[np.ndarray, " n"]

    @classmethod
    def of(cls, names: list[str], entries: list[Entry], sizes: list[int]) -> "Listing":
        packed = pa.array(list(map(msgspec.msgpack.encode, entries)), pa.large_binary())
        return cls(pa.array(names, pa.string()), packed, np.array(sizes, np.int64))

    def pieces(
        self, file: StoredFile, first_row: int, opener: Opener, options: ReadOptions, ask: Request
    ) -> Iterator[Piece]:
        ids = file.ids(self.names)
        chosen = np.flatnonzero(ask.wanted(ids))
        ends, start = np.cumsum(self.sizes[chosen]), 0
        while start < len(chosen):
            fitting = ends.searchsorted(ends[start] + PIECE_BYTES)
            rows = chosen[start : (start := min(fitting, start + ask.most))]
            packed = self.entries.take(rows)
            yield partial(_read, opener, options, file, first_row + rows, ids.take(rows), packed)


def _read(
    opener: Opener,
    options: ReadOptions,
    file: StoredFile,
    offsets: Offsets,
    ids: pa.StringArray,
    packed: pa.LargeBinaryArray,
) -> Batch:
    entries = list(map(msgspec.msgpack.Decoder(Entry).decode, packed.to_pylist()))
    with opener() as read_stored:

        def read(member: Member) -> Content:
            if isinstance(member, (bytes, str)):
                return member if isinstance(member, bytes) else UnusableImage(member)
            return read_stored(member)

        def read_beside(entry: Entry, suffix: str) -> bytes | None:
            content = read(entry.beside[suffix]) if suffix in entry.beside else None
            return content if isinstance(content, bytes) else None

        contents, found, files = [], [], []
        for entry in entries:
            contents.append(read(entry.image))
            beside = partial(read_beside, entry)
            asked = ("label", *options.columns) if entry.beside else ()
            found.append(sidecars.read_columns(beside, asked))
            if options.with_sidecars:
                files.append(sidecars.read_files(beside, entry.beside))
    labels = [
        entry.label if entry.is_labelled else own.get("label") or entry.label
        for entry, own in zip(entries, found, strict=True)
    ]
    columns = {name: [own.get(name) for own in found] for name in options.columns}
    return Batch(file.rows(offsets, labels, ids), contents, columns, files)


def plain_name(name: str) -> str:
    """Without `./` or a leading `/` or `../`. It is only ever a name: nothing is unpacked."""
    if name.startswith((".", "/")) or name.endswith("/") or "/." in name or "//" in name:
        name = posixpath.normpath(f"/{name}").lstrip("/")
    return printable(name)


def is_image(name: str) -> bool:
    return name.lower().endswith(loose_files.SUFFIXES)
