"""Tar archives: WebDataset shards, or plain folders of images.

A sample's files are usually neighbours, and then the archive is sorted out a stretch at a time.
Where they prove to be apart, it is sorted out whole.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from eld_jax.errors import Unreadable, reading
from eld_jax.sources import kinds
from eld_jax.sources.base import Piece, Request, Shard
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats import tar_members
from eld_jax.sources.formats.archives import Archive, Listing, Member, ReadStored
from eld_jax.sources.formats.nested import OpenInner, Walk
from eld_jax.sources.formats.tar_headers import headers
from eld_jax.sources.formats.tar_members import (
    Order,
    Stretch,
    kind_of_link,
    members_of,
    read_span,
    stretches_of,
)
from eld_jax.sources.formats.tar_stream import TarStream
from eld_jax.sources.formats.tiff_stacks import identify_member
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Place, Window, is_local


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
            opener, locate = partial(_opened, path), partial(_at, path)
            for listing, share in listings:
                yield from walk.through(listing, opener, locate, share, path)
        else:
            stream = TarStream(path, raw, unpack, file.size, options)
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
                return kind_of_link(member)
            window = Window.onto(path, member.way[0], member.size, member.name)
            return identify_member(member.name, member.size, window.open)

        def stretches(most: float) -> Iterator[Stretch]:
            members = members_of(
                headers(stream, 0, length), lambda _, each: (each.start, each.size)
            )
            return stretches_of(path, members, most)

        archive = Archive(str(path), identify, partial(read_span, stream), has_columns=True)
        listings, order = [], Order()
        for members, is_last, damage in stretches(tar_members.LISTED_AT_ONCE):
            share = 1.0 if is_last else stream.tell() / length
            listings.append((listing := archive.listing(members, options), share))
            if is_glance:
                break
            if not order.holds(listing, is_alone=is_last and len(listings) == 1):
                ((members, _, damage),) = stretches(float("inf"))
                return [(archive.listing(members, options), 1.0)], damage
        return listings, damage


@contextmanager
def _opened(path: Place) -> Iterator[ReadStored]:
    with reading(path), path.open("rb") as stream:
        yield partial(read_span, stream)


@contextmanager
def _at(path: Place, member: Member, title: str) -> Iterator[tuple[Window, bool]]:
    if isinstance(member.way, str):
        raise Unreadable(title, f"it {member.way}")
    yield Window.onto(path, member.way[0], member.size, title), True
