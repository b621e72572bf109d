"""The walk through an archive's listings: its own images, and those of the containers in it."""

import dataclasses
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from eld_jax.errors import InputError, Unreadable
from eld_jax.sources import kinds, sidecars
from eld_jax.sources.base import Piece, Request, Shard, at_hand
from eld_jax.sources.batch import Batch, StoredFile
from eld_jax.sources.formats.archives import Inner, Listing, Member, Opener
from eld_jax.sources.kinds import Kind
from eld_jax.sources.left_out import LeftOut, notice
from eld_jax.sources.names import Repeats, root_of
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Window

OpenInner = Callable[[Kind, Window, StoredFile], Shard | None]
# A member as a file, and whether that outlasts the block.
Locate = Callable[[Member, str], AbstractContextManager[tuple[Window, bool]]]

MOST_HELD_BYTES = 2**24
_ROUNDING = 1e-9


@contextmanager
def copied(stream: IO[bytes], size: int, title: str) -> Iterator[tuple[Window, bool]]:
    """A member that cannot be read where it lies. A large one waits in a temporary file."""
    if size <= MOST_HELD_BYTES:
        content = stream.read(size)
        yield Window(content, 0, len(content), title), True
        return
    if size > shutil.disk_usage(tempfile.gettempdir()).free:
        raise InputError(
            f"{title} does not fit in {tempfile.gettempdir()}; set TMPDIR, or unpack it"
        )
    with tempfile.NamedTemporaryFile() as copy:
        while (rest := size - copy.tell()) and (part := stream.read(min(rest, MOST_HELD_BYTES))):
            copy.write(part)
        copy.flush()
        yield Window(Path(copy.name), 0, copy.tell(), title), False


class Walk:
    """One reading of one archive."""

    def __init__(
        self, title: str, file: StoredFile, options: ReadOptions, ask: Request, inner: OpenInner
    ):
        self._title, self._file, self._options = title, file, options
        self._ask, self._open_inner = ask, inner
        self._repeats, self._row, self._share = Repeats(), 0, 0.0
        self._listed = self._part = self._reach = 0.0
        self._left_out: list[LeftOut] = []
        self._damage: Unreadable | None = None

    def through(
        self,
        listing: Listing,
        opener: Opener,
        locate: Locate,
        share: float = 1.0,
        within: Path | Window | None = None,
    ) -> Iterator[Piece]:
        """`share` is how much of the archive has been listed with it."""
        self._leave_out(listing.left_out)
        self._reach = share
        if glance := self._ask.glance:
            glance.columns.update(dict.fromkeys(listing.columns))
            glance.share = self._listed = (
                self._share if listing.inner and not len(listing.names) else share
            )
        inner = [each.member.name for each in listing.inner]
        names = self._repeats.told_apart(
            pa.concat_arrays([listing.names, pa.array(inner, pa.string())])
        )
        own = listing._replace(names=names[: len(listing.names)])
        yield from own.pieces(self._file, self._row, opener, self._options, self._ask, within)
        self._row += len(own.names)
        for number, name in enumerate(names[len(own.names) :].to_pylist()):
            # A glance lists only the start of an inner archive, so its share is what was listed.
            self._part = (share - self._share) / len(inner)
            try:
                yield from self._inside(listing.inner[number], name, opener, locate)
            except Unreadable as error:  # The other members are read all the same.
                self._damage = self._damage or Unreadable(self._title, f"{name} {error.cause}")
        self._share = share
        if glance and (self._listed > share - _ROUNDING or not self._row):
            glance.share = share

    def finish(self) -> None:
        notice(self._title, self._left_out)
        if self._damage:
            raise self._damage

    def _leave_out(self, files: list[LeftOut]) -> None:
        if self._ask.glance:
            named = (each._replace(name=f"{self._file.name}:{each.name}") for each in files)
            self._ask.glance.left_out.extend(named)
        else:
            self._left_out.extend(each for each in files if each.is_notable)

    def _inside(self, inner: Inner, name: str, opener: Opener, locate: Locate) -> Iterator[Piece]:
        with locate(inner.member, f"{self._title}:{name}") as (window, lasts):
            file = StoredFile(f"{self._file.name}:{name}", window.size, "")
            shard = self._open_inner(inner.kind, window, file)
            if shard is None or (
                inner.is_owned and inner.kind in kinds.ARRAYS and shard.count == 1
            ):
                self._leave_out([] if inner.is_owned else [LeftOut(name, "holds no images")])
                return
            if shard.is_aside:
                self._leave_out([LeftOut(name, "arrays of features or masks", not inner.is_owned)])
                return
            with opener() as read:
                found = inner.entry.gather(read, self._options)
            label = inner.entry.label_from(found)
            if label is None and inner.kind in (kinds.TAR, kinds.ZIP):  # As in ImageNet's archive.
                label = root_of(inner.member.name)
            first, before = self._row, self._listed
            part_share = self._part if self._listed < self._reach else 0.0

            def counted(ids: pa.StringArray) -> np.ndarray:
                self._row += len(ids)
                if glance and self._ask.glance:
                    self._listed = self._ask.glance.share = before + part_share * glance.share
                return self._ask.wanted(ids)

            glance = self._ask.glance and dataclasses.replace(self._ask.glance)
            ask = dataclasses.replace(self._ask, wanted=counted, glance=glance)
            is_planned = lasts and isinstance(window.within, Path)
            if not is_planned:
                ask = dataclasses.replace(ask, unread_from=math.inf)
            for piece in shard.read(ask):
                part = partial(_as_part_of, piece, self._file, first, label, found)
                yield part if is_planned else at_hand(part())


def _as_part_of(
    piece: Piece, file: StoredFile, first_row: int, label: str | None, found: sidecars.Gathered
) -> Batch:
    """What the archive says of a container holds for those of its images that say nothing."""
    rows, contents, columns, files = piece()
    labels = [own or label for own in rows["label"].to_pylist()]
    columns = {name: [value] * len(rows) for name, value in found.columns.items()} | dict(columns)
    if len(rows) == 1 and found.files and rows["offset"][0].as_py() == 0:
        files = [found.files | dict(files[0] if files else {})]
    offsets = rows["offset"].to_numpy() + first_row
    return Batch(file.rows(offsets, labels, rows["id"]), contents, columns, files)
