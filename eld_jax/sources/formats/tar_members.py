"""A tar's members, a stretch at a time, and whether each stretch holds its samples whole."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import IO, Any, NamedTuple

from eld_jax.errors import Unreadable, reading
from eld_jax.sources import kinds
from eld_jax.sources.base import PIECE_BYTES
from eld_jax.sources.formats import archives
from eld_jax.sources.formats.archives import Listing, Member
from eld_jax.sources.formats.nested import MOST_HELD_BYTES
from eld_jax.sources.formats.raw_arrays import read_up_to
from eld_jax.sources.formats.tar_headers import CUT_SHORT, Header
from eld_jax.sources.keys import KeySet
from eld_jax.sources.names import root_keys, root_of, stem_of
from eld_jax.sources.window import Place

_NO_FILE = "is a link, or not a regular file"
LISTED_AT_ONCE = 8192


class Stretch(NamedTuple):
    members: list[Member]
    is_last: bool
    damage: Unreadable | None = None


def kind_of_link(member: Member) -> kinds.Kind:
    """One that is named as an image is reported as skipped."""
    return kinds.IMAGE if member.name.lower().endswith(kinds.SUFFIXES) else kinds.TEXT


def members_of(found: Iterator[Header], way: Callable[[str, Header], Any]) -> Iterator[Member]:
    for header in found:
        name = archives.plain_name(header.name)
        yield Member(name, header.size, way(name, header) if header.is_file else _NO_FILE)


def stretches_of(
    path: Place, members: Iterator[Member], most: float, first_bytes: float = float("inf")
) -> Iterator[Stretch]:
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
                        yield Stretch(before := held, False)
                        held, total = [], 0
                        most_bytes = PIECE_BYTES if first_bytes < float("inf") else first_bytes
                held.append(member)
                total += member.size
    except Unreadable as damage:
        yield Stretch(_whole_samples(before, held), True, damage)
    else:
        yield Stretch(held, True)


def _whole_samples(before: list[Member], held: list[Member]) -> list[Member]:
    """A last sample with fewer files than the one before may have lost its label or caption."""
    roots = [root_of(each.name) for each in (*before[-64:], *held[-128:])]
    sizes = [len(list(files)) for _, files in groupby(roots)]
    return held[: -sizes[-1]] if len(sizes) > 1 and sizes[-1] < sizes[-2] else held


class Order:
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


def read_span(stream: IO[bytes], span: tuple[int, int]) -> bytes:
    stream.seek(span[0])
    if len(content := read_up_to(stream, span[1])) < span[1]:
        raise ValueError(CUT_SHORT)
    return content
