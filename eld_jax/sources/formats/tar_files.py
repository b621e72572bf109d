"""Tar archives: WebDataset shards, or plain folders of images.

A sample's files are usually neighbours, and then the archive is sorted out a stretch at a time.
Where they prove to be apart, it is sorted out whole.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import groupby
from typing import IO, Any, NamedTuple

from eld_jax.errors import InputError, Unreadable, reading
from eld_jax.sources import kinds, sidecars
from eld_jax.sources.base import PIECE_BYTES, Piece, Request, Shard, at_hand
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats import archives
from eld_jax.sources.formats.archives import Archive, Listing, Member, ReadStored
from eld_jax.sources.formats.nested import MOST_HELD_BYTES, OpenInner, Walk, copied
from eld_jax.sources.formats.raw_arrays import read_up_to
from eld_jax.sources.formats.tar_headers import CUT_SHORT, Header, headers
from eld_jax.sources.formats.tiff_stacks import identify_member
from eld_jax.sources.keys import KeySet
from eld_jax.sources.metadata_files import is_metadata
from eld_jax.sources.names import is_mask, root_keys, root_of, stem_of
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Place, Window, is_local

_NO_FILE = "is a link, or not a regular file"
_LISTED_AT_ONCE = 8192
# Enough of a stream to tell whether its samples are together.
_FIRST_BYTES = 2**24
_FEW_STRAYS = 2
_READ_IN_TURN = (kinds.TAR, kinds.ZIP, kinds.STACK, kinds.CIFAR)


class _Stretch(NamedTuple):
    members: list[Member]
    is_last: bool
    damage: Unreadable | None = None


def open_shard(inner: OpenInner, path: Place, file: StoredFile, options: ReadOptions) -> Shard:
    return Shard(partial(_pieces, inner, path, file, options), file)


def _pieces(
    inner: OpenInner, path: Place, file: StoredFile, options: ReadOptions, request: Request
) -> Iterator[Piece]:
    walk = Walk(str(path), file, options, request, inner)
    with reading(path), path.open("rb") as raw:
        unpack = kinds.unpacker(raw.read(6))
        raw.seek(0)
        if unpack is None and is_local(path):
            job = partial(_list_in_place, path, file.size, options, bool(request.glance))
            listings, damage = request.run(job)
            for listing, share in listings:
                yield from walk.through(listing, partial(_opened, path), partial(_at, path), share)
        else:
            stream = _Stream(path, raw, unpack, file.size, options)
            damage = yield from stream.pieces(walk, bool(request.glance))
    walk.finish()
    if damage:
        raise damage


def _list_in_place(
    path: Place, length: int, options: ReadOptions, is_glance: bool
) -> tuple[list[tuple[Listing, float]], Unreadable | None]:
    """Each listing with the share of the archive that ends with it."""
    with reading(path), path.open("rb") as stream:

        def identify(member: Member) -> kinds.Kind:
            if isinstance(member.way, str):
                return _of_link(member)
            window = Window.onto(path, member.way[0], member.size, member.name)
            return identify_member(member.name, member.size, window.open)

        def stretches(most: float) -> Iterator[_Stretch]:
            members = _members(headers(stream, 0, length), lambda _, each: (each.start, each.size))
            return _stretches(path, members, most)

        archive = Archive(str(path), identify, partial(_read, stream), has_columns=True)
        listings, order = [], _Order()
        for members, is_last, damage in stretches(_LISTED_AT_ONCE):
            share = 1.0 if is_last else stream.tell() / length
            listings.append((listing := _listing(archive, members, options), share))
            if is_glance:
                break
            if not order.holds(listing, is_alone=is_last and len(listings) == 1):
                ((members, _, damage),) = stretches(float("inf"))
                return [(_listing(archive, members, options), 1.0)], damage
        return listings, damage


class _Stream:
    """An archive in which going back would fetch or decompress it again."""

    def __init__(self, path: Place, raw: IO[bytes], unpack: Any, size: int, options: ReadOptions):
        self._path, self._raw, self._size, self._options = path, raw, size, options
        self._stream: IO[bytes] = unpack(raw) if unpack else raw
        self._length = 0 if unpack else size
        self._kinds: dict[Any, kinds.Kind] = {}
        self._copies: dict[Any, Window] = {}
        self._archive = Archive(str(path), self._identify, self._read, has_columns=True)

    def pieces(self, walk: Walk, is_glance: bool) -> Any:
        """In one pass, unless its start suggests that samples are apart. Returns any damage."""
        order, is_first = _Order(), True
        with ExitStack() as copies:
            members = _members(self._headers(), partial(self._take, copies))
            first_bytes = PIECE_BYTES if is_glance else _FIRST_BYTES
            for stretch in _stretches(self._path, members, _LISTED_AT_ONCE, first_bytes):
                listing = _listing(self._archive, stretch.members, self._options)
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
        (stretch,) = _stretches(self._path, _members(self._headers(), self._note), float("inf"))
        listing = _listing(self._archive, stretch.members, self._options)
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
        return _read(self._stream, span)

    def _take(self, copies: ExitStack, name: str, header: Header) -> Any:
        span = header.start, header.size
        is_image = name.lower().endswith(kinds.IMAGE_SUFFIXES)
        if header.size <= (archives.MAX_BYTES if is_image else MOST_HELD_BYTES):
            return _read(self._stream, span)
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
            return _of_link(member)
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


def _of_link(member: Member) -> kinds.Kind:
    """One that is named as an image is reported as skipped."""
    return kinds.IMAGE if member.name.lower().endswith(kinds.SUFFIXES) else kinds.TEXT


def _members(found: Iterator[Header], way: Callable[[str, Header], Any]) -> Iterator[Member]:
    for header in found:
        name = archives.plain_name(header.name)
        yield Member(name, header.size, way(name, header) if header.is_file else _NO_FILE)


def _stretches(
    path: Place, members: Iterator[Member], most: float, first_bytes: float = float("inf")
) -> Iterator[_Stretch]:
    """Each ends between two samples. If `first_bytes` is finite, the later ones are short too."""
    held: list[Member] = []
    total, most_bytes, before = 0, first_bytes, []
    try:
        with reading(path):
            for member in members:
                if len(held) >= most or total >= most_bytes:
                    is_overfull = len(held) >= 2 * most or total >= 2 * most_bytes + MOST_HELD_BYTES
                    sample = stem_of if is_overfull else root_of
                    if sample(member.name) != sample(held[-1].name):
                        yield _Stretch(before := held, False)
                        held, total = [], 0
                        most_bytes = PIECE_BYTES if first_bytes < float("inf") else first_bytes
                held.append(member)
                total += member.size
    except Unreadable as damage:
        yield _Stretch(_whole_samples(before, held), True, damage)
    else:
        yield _Stretch(held, True)


def _whole_samples(before: list[Member], held: list[Member]) -> list[Member]:
    """A last sample with fewer files than the one before may have lost its label or caption."""
    roots = [root_of(each.name) for each in (*before[-64:], *held[-128:])]
    sizes = [len(list(files)) for _, files in groupby(roots)]
    return held[: -sizes[-1]] if len(sizes) > 1 and sizes[-1] < sizes[-2] else held


class _Order:
    """Whether each stretch has held its samples whole."""

    def __init__(self) -> None:
        self._images, self._strays = KeySet(), KeySet()

    def holds(self, listing: Listing, *, is_alone: bool) -> bool:
        if is_alone:
            return True
        images = root_keys(listing.names)
        is_apart = self._images.has(listing.strays).any() or self._strays.has(images).any()
        self._images.add(images)
        self._strays.add(listing.strays)
        return not (is_apart or listing.has_metadata)


def _listing(archive: Archive, members: list[Member], options: ReadOptions) -> Listing:
    return archive.listing(members, archive.sort_out(members, options), options)


def _read(stream: IO[bytes], span: tuple[int, int]) -> bytes:
    stream.seek(span[0])
    if len(content := read_up_to(stream, span[1])) < span[1]:
        raise ValueError(CUT_SHORT)
    return content


@contextmanager
def _opened(path: Place) -> Iterator[ReadStored]:
    with reading(path), path.open("rb") as stream:
        yield partial(_read, stream)


@contextmanager
def _at(path: Place, member: Member, title: str) -> Iterator[tuple[Window, bool]]:
    if isinstance(member.way, str):
        raise Unreadable(title, f"it {member.way}")
    yield Window.onto(path, member.way[0], member.size, title), True
