"""What tar and zip archives share: a list of their images, from which workers read any part."""

import math
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from jaxtyping import Int

from eld_jax.decode.pictures import Content
from eld_jax.decode.pixels import UnusableImage
from eld_jax.sources import kinds, sidecars
from eld_jax.sources.base import PIECE_BYTES, Piece, Request
from eld_jax.sources.batch import Batch, Offsets, StoredFile, printable
from eld_jax.sources.formats.loose_files import RAW_FILE
from eld_jax.sources.inventory import Inventory, sort_out
from eld_jax.sources.kinds import Kind
from eld_jax.sources.left_out import LeftOut
from eld_jax.sources.metadata_files import Metadata, is_metadata
from eld_jax.sources.names import root_keys
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Window

MAX_BYTES = 2**30
TOO_LARGE = "is over the limit of 1 GiB for an image in an archive"
_SAMPLED_FOR_COLUMNS = 8

ReadStored = Callable[[Any], Content]
Opener = Callable[[], AbstractContextManager[ReadStored]]


class Member(NamedTuple):
    """`way` is its bytes, the reason why it has none, or numbers for the archive's reader."""

    name: str
    size: int
    way: Any


class Entry(msgspec.Struct, array_like=True):
    """An image and the files beside it, by suffix. Their label counts unless `is_labelled`."""

    image: Any
    beside: dict[str, Any]
    label: str | None
    record: sidecars.Record | None = None
    is_labelled: bool = False

    def gather(self, read: ReadStored, options: ReadOptions) -> sidecars.Gathered:
        """`label` is always among the columns, if there is one."""

        def read_beside(suffix: str) -> bytes | None:
            way = self.beside.get(suffix, "")
            content = way if isinstance(way, (bytes, str)) else read(way)
            return content if isinstance(content, bytes) else None

        asked = ("label", *options.columns) if self.beside or self.record else ()
        return sidecars.gather(read_beside, self.beside, self.record, asked, options.with_sidecars)

    def label_from(self, found: sidecars.Gathered) -> str | None:
        return self.label if self.is_labelled else found.columns.get("label") or self.label


class Inner(NamedTuple):
    """A container in the archive. `is_owned` if it lies beside an image of its name."""

    member: Member
    kind: Kind
    entry: Entry
    is_owned: bool


class Listing(NamedTuple):
    """Some of an archive's content. The entries are packed, so that they travel as one column.

    Attributes:
        strays: Keys of the files whose images are not in this listing.
        columns: Those that its first images have.
    """

    names: pa.StringArray
    entries: pa.LargeBinaryArray
    sizes: Int[np.ndarray, " n"]
    inner: list[Inner]
    left_out: list[LeftOut]
    strays: np.ndarray
    columns: list[str]
    has_metadata: bool
    with_sidecars: int

    def pieces(
        self,
        file: StoredFile,
        first_row: int,
        opener: Opener,
        options: ReadOptions,
        ask: Request,
        within: Path | Window | None,
    ) -> Iterator[Piece]:
        """Of its own images. `within` is the archive, if each `way` is a start and a size in it."""
        ids = file.ids(self.names)
        chosen = np.flatnonzero(ask.wanted(ids)) if len(ids) else np.empty(0, int)
        unread_from = math.inf if within is None else ask.unread_from
        ends, start = np.cumsum(np.where(self.sizes < unread_from, self.sizes, 0)[chosen]), 0
        read = partial(_read, opener, within, unread_from, options, file)
        while start < len(chosen):
            fitting = ends.searchsorted(ends[start] + PIECE_BYTES)
            rows = chosen[start : (start := min(fitting, start + ask.most))]
            packed = self.entries.take(rows)
            yield partial(read, first_row + rows, ids.take(rows), packed)


class Archive(NamedTuple):
    """How to look into the members of one."""

    title: str
    identify: Callable[[Member], Kind]
    read: ReadStored
    has_columns: bool = False

    def content(self, member: Member) -> bytes:
        """Empty if it has none."""
        content = member.way if isinstance(member.way, (bytes, str)) else self.read(member.way)
        return content if isinstance(content, bytes) else b""

    def sort_out(self, members: Sequence[Member], options: ReadOptions) -> Inventory:
        names = [each.name for each in members]
        found = sort_out(
            names,
            lambda indices: (self.identify(members[index]) for index in indices),
            lambda index: members[index].size,
            options,
            has_columns=self.has_columns,
        )
        if refusal := found.refusal(self.title, names):
            raise refusal
        return found

    def listing(
        self,
        members: Sequence[Member],
        options: ReadOptions,
        labels: dict[str, Any] | None = None,
    ) -> Listing:
        """`labels`, by name, take the place of any others."""
        found = self.sort_out(members, options)
        tables = {members[i].name: members[i] for i in found.kinds if is_metadata(members[i].name)}

        def place(name: str) -> Window:
            content = self.content(tables[name])
            return Window(content, 0, len(content), f"{self.title}:{name}")

        metadata = Metadata(tables, place, options)

        def entry(index: int) -> Entry:
            name, size, way = members[index]
            beside = {
                suffix: members[other].way
                for suffix, other in found.beside.get(index, {}).items()
                if sidecars.is_needed(suffix, options)
                if members[other].size <= sidecars.MAX_BYTES
            }
            way = RAW_FILE if found.kinds.get(index) is kinds.RAW else way
            label = name.rpartition("/")[0] or None
            if labels is not None:
                label = sidecars.as_text(labels.get(name))
            image = TOO_LARGE if size > MAX_BYTES else way
            return Entry(image, beside, label, metadata.record_of(name), labels is not None)

        columns = dict(metadata.columns)
        for index in found.images[:_SAMPLED_FOR_COLUMNS]:
            columns |= dict.fromkeys(beside := found.beside.get(index, {}))
            if "json" in beside:
                columns |= dict.fromkeys(sidecars.parsed(self.content(members[beside["json"]])))
        packed = [msgspec.msgpack.encode(entry(index)) for index in found.images]
        return Listing(
            pa.array([members[index].name for index in found.images], pa.string()),
            pa.array(packed, pa.large_binary()),
            np.array([members[index].size for index in found.images], np.int64),
            [
                Inner(members[i], found.kinds[i], entry(i), i in found.owned)
                for i in found.with_role("container")
            ],
            [each for each in found.left_out if each.name not in tables or not metadata.columns],
            root_keys(pa.array([members[index].name for index in found.strays], pa.string())),
            list(columns),
            bool(metadata.columns),
            sum(index in found.beside for index in found.images),
        )


def _read(
    opener: Opener,
    within: Path | Window | None,
    unread_from: float,
    options: ReadOptions,
    file: StoredFile,
    offsets: Offsets,
    ids: pa.StringArray,
    packed: pa.LargeBinaryArray,
) -> Batch:
    entries = list(map(msgspec.msgpack.Decoder(Entry).decode, packed.to_pylist()))
    contents: list[Content] = []
    found = []
    with opener() as read:
        for entry in entries:
            if isinstance(way := entry.image, str):
                contents.append(UnusableImage(way))
            elif within is not None and way[1] >= unread_from:
                contents.append(Window.onto(within, way[0], way[1], file.name))
            else:
                contents.append(way if isinstance(way, bytes) else read(way))
            found.append(entry.gather(read, options))
    labels = list(map(Entry.label_from, entries, found))
    columns = {name: [own.columns.get(name) for own in found] for name in options.columns}
    files = [own.files for own in found] if options.with_sidecars else []
    return Batch(file.rows(offsets, labels, ids), contents, columns, files)


def plain_name(name: str) -> str:
    """Without `./` or a leading `/` or `../`. It is only ever a name: nothing is unpacked."""
    if name.startswith((".", "/")) or name.endswith("/") or "/." in name or "//" in name:
        name = posixpath.normpath(f"/{name}").lstrip("/")
    return printable(name)
