"""A compressed or remote tar, in which going back would decompress or fetch it again."""

import io
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import IO, Any

from eld_jax.errors import InputError, Unreadable
from eld_jax.sources import kinds, sidecars
from eld_jax.sources.base import PIECE_BYTES, Piece, at_hand
from eld_jax.sources.formats import archives, tar_members
from eld_jax.sources.formats.archives import Archive, Listing, Member
from eld_jax.sources.formats.nested import MOST_HELD_BYTES, Walk, copied
from eld_jax.sources.formats.tar_headers import CUT_SHORT, Header, headers
from eld_jax.sources.formats.tar_members import (
    Order,
    kind_of_link,
    members_of,
    read_span,
    stretches_of,
)
from eld_jax.sources.formats.tiff_stacks import identify_member
from eld_jax.sources.metadata_files import is_metadata
from eld_jax.sources.names import is_mask
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Place, Window, is_local

# Enough of a stream to tell whether its samples are together.
_FIRST_BYTES = 2**24
_FEW_STRAYS = 2
_READ_IN_TURN = (kinds.TAR, kinds.ZIP, kinds.STACK, kinds.CIFAR)


class TarStream:
    def __init__(self, path: Place, raw: IO[bytes], unpack: Any, size: int, options: ReadOptions):
        self._path, self._raw, self._size, self._options = path, raw, size, options
        self._stream: IO[bytes] = unpack(raw) if unpack else raw
        self._length = 0 if unpack else size
        self._kinds: dict[Any, kinds.Kind] = {}
        self._copies: dict[Any, Window] = {}
        self._archive = Archive(str(path), self._identify, self._read, has_columns=True)

    def pieces(self, walk: Walk, is_glance: bool) -> Generator[Piece, None, Unreadable | None]:
        """In one pass, unless its start suggests that samples are apart. Returns any damage."""
        order, is_first = Order(), True
        with ExitStack() as copies:
            members = members_of(self._headers(), partial(self._take, copies))
            first_bytes = PIECE_BYTES if is_glance else _FIRST_BYTES
            for stretch in stretches_of(
                self._path, members, tar_members.LISTED_AT_ONCE, first_bytes
            ):
                listing = self._archive.listing(stretch.members, self._options)
                if is_first and not (stretch.is_last or is_glance or self._is_orderly(listing)):
                    break
                if (
                    not order.holds(listing, is_alone=is_first and stretch.is_last)
                    and not is_glance
                ):
                    raise InputError(
                        f"{self._path} starts with each sample's files together, and later has "
                        "them apart; give it as a local, uncompressed tar, or unpack it"
                    )
                share = 1.0 if stretch.is_last else self._raw.tell() / max(self._size, 1)
                yield from walk.through(listing, nullcontext, self._locate, share)  # type: ignore[arg-type]
                copies.close()
                self._copies.clear()
                self._kinds.clear()
                is_first = False
            else:
                return stretch.damage
        self._copies.clear()
        (stretch,) = stretches_of(self._path, members_of(self._headers(), self._note), float("inf"))
        listing = self._archive.listing(stretch.members, self._options)
        pieces = walk.through(listing, lambda: nullcontext(self._read), self._locate)
        yield from (at_hand(piece()) for piece in pieces)
        return stretch.damage

    def _is_orderly(self, listing: Listing) -> bool:
        """Images with nothing beside them may have it later. Only a second download would tell."""
        is_complete = 2 * listing.with_sidecars >= len(listing.names) or not is_local(self._path)
        return is_complete and len(listing.strays) <= _FEW_STRAYS and not listing.has_metadata

    def _headers(self) -> Iterator[Header]:
        return headers(self._stream, length=self._length)

    def _read(self, span: tuple[int, int]) -> bytes:
        return read_span(self._stream, span)

    def _take(self, copies: ExitStack, name: str, header: Header) -> Any:
        span = header.start, header.size
        is_image = name.lower().endswith(kinds.IMAGE_SUFFIXES)
        if header.size <= (archives.MAX_BYTES if is_image else MOST_HELD_BYTES):
            return read_span(self._stream, span)
        if is_image:
            return archives.TOO_LARGE
        self._stream.seek(header.start)
        window, _ = copies.enter_context(copied(self._stream, header.size, name))
        if window.size < header.size:
            raise ValueError(CUT_SHORT)
        self._kinds[span] = kind = identify_member(name, header.size, window.open)
        if kind.role == "image" or is_metadata(name):
            with window.open() as stream:
                return stream.read() if header.size <= archives.MAX_BYTES else archives.TOO_LARGE
        self._copies[span] = window
        return span

    def _note(self, name: str, header: Header) -> Any:
        """In the first of two passes, only what will be needed out of order is kept."""
        span, suffix = (header.start, header.size), name.rpartition(".")[2].lower()
        is_image = name.lower().endswith(kinds.IMAGE_SUFFIXES)
        if is_image and not (self._options.with_sidecars and is_mask(name)):
            return span
        with ExitStack() as copies:
            way = self._take(copies, name, header)
        self._copies.clear()
        if not isinstance(way, bytes):
            return way
        kind = self._identify(Member(name, header.size, way))
        is_kept = is_metadata(name) or sidecars.is_needed(suffix, self._options)
        if is_kept and (is_image or kind.role != "image") and kind not in _READ_IN_TURN:
            return way
        self._kinds[span] = kind
        return span

    def _identify(self, member: Member) -> kinds.Kind:
        if isinstance(member.way, str):
            return kind_of_link(member)
        if isinstance(member.way, bytes):
            return identify_member(member.name, member.size, partial(io.BytesIO, member.way))
        return self._kinds[member.way]

    @contextmanager
    def _locate(self, member: Member, title: str) -> Iterator[tuple[Window, bool]]:
        if isinstance(member.way, str):
            raise Unreadable(title, f"it {member.way}")
        if isinstance(member.way, bytes):
            yield Window(member.way, 0, member.size, title), True
        elif copy := self._copies.get(member.way):
            yield Window.onto(copy, 0, member.size, title), False
        else:
            self._stream.seek(member.way[0])
            with copied(self._stream, member.size, title) as located:
                yield located
