"""What a copy keeps of a picture: a hash that finds its likes, and edges and colours to check.

Each is a function of one thumbnail alone, whatever its batch.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8, UInt16, UInt64

SIDE, CELLS = 64, 16
HASH_BITS = CELLS**2

# Words 0 and 1 are the frequencies that a mirror keeps. It inverts words 2 and 3.
Hashes = UInt64[np.ndarray, "n 4"]
# The cells where the picture twists one way, and those where it twists the other: a row a number.
Edges = UInt16[np.ndarray, "n 2 16"]
Colours = UInt8[np.ndarray, "n 6"]

_WAVES = np.arange(1, CELLS + 1)
_MIRROR_LAST = np.argsort(_WAVES % 2, kind="stable")
# Captions lie at the top or the bottom, so this many rows there count for less in the hash.
_FADED_ROWS, _LEAST_WEIGHT = 10, 0.2
# Rounding errors are under this, and must not set a bit.
_NOTHING = 0.01
_BLUR = 1.5
# A cell has an edge if it has this share of the picture's usual strength, and this many levels.
_USUAL_SHARE, _LEAST_LEVELS = 0.5, 1.5
# A caption may cover this many rows of cells at the top and bottom together, or this many anywhere.
_OUTER_ROWS, _INNER_ROWS = 4, 2
_CONFLICT_COST = 6
# The further apart two hashes are, the more evidence their pictures need.
_ENOUGH_EVIDENCE, _EVIDENCE_PER_BIT = 55, 0.5
# And the fewer conflicts they may have, or one template would join all the pictures set in it.
_NO_CONFLICTS_FROM, _BITS_PER_CONFLICT = 40, 5
# A template's edges lie around the picture, so this share of those in the middle must agree too.
_CENTRAL_SHARE = 0.5
_FEWEST_EDGES, _SHARED_EDGES, _NEAR_BITS = 32, 0.85, 16
_COLOUR_LEVELS, _COLOUR_SHARE = 3, 0.08
_RECOLOURED_DEGREES = 20


class Signatures(NamedTuple):
    hashes: Hashes
    edges: Edges
    colours: Colours

    def take(self, rows: np.ndarray) -> "Signatures":
        return Signatures(*(each.take(rows, axis=0) for each in self))


def slopes(
    start: Float[np.ndarray, "*k"], stop: Float[np.ndarray, "*k"]
) -> Float32[np.ndarray, "*k 16 64"]:
    """Filters for the slope at each cell of a span, whose ends are shares of the side."""
    scale = (stop - start)[..., None, None]
    centres = start[..., None, None] + scale * _WAVES[:, None] / (CELLS + 1)
    away = (np.arange(SIDE) + 0.5 - SIDE * centres) / (scale * _BLUR)
    taps = np.where(np.abs(away) < 6, away * np.exp(-(away**2) / 2), 0)
    up, down = taps.clip(0), (-taps).clip(0)
    return (up / up.sum(-1, keepdims=True) - down / down.sum(-1, keepdims=True)).astype(np.float32)


def _filters() -> tuple[np.ndarray, ...]:
    places = np.arange(SIDE) + 0.5
    cosines = np.cos(np.pi * _WAVES[:, None] * places / SIDE) * (2 / SIDE) ** 0.5
    weights = np.interp(np.minimum(places, SIDE - places), (0, _FADED_ROWS), (_LEAST_WEIGHT, 1))
    # Photographs fade with frequency. Undoing that first keeps the fading from blurring the rest.
    gains = np.hypot(_WAVES[:, None], _WAVES[_MIRROR_LAST])
    whole = slopes(np.array(0.0), np.array(1.0))
    parts = np.vstack([cosines, whole]), cosines[_MIRROR_LAST].T, whole.T, gains
    return tuple(
        np.array(p, np.float32, order="C") for p in (*parts, cosines * weights @ cosines.T)
    )


_DOWN, _COSINES_ACROSS, _SLOPES_ACROSS, _GAINS, _FADING = _filters()
_UNCOVERED = np.array(
    [np.roll(_WAVES > _OUTER_ROWS, -rows) for rows in range(_OUTER_ROWS + 1)]
    + [np.roll(_WAVES > _INNER_ROWS, rows) for rows in range(CELLS - _INNER_ROWS)],
    np.float32,
)
_CENTRE = np.packbits(np.pad(np.ones((CELLS // 2,) * 2, bool), CELLS // 4)).view("<u2")
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
_REVERSED_BYTES = np.packbits(_BITS[:, ::-1])


def hashes_and_edges(planes: UInt8[np.ndarray, "n 64 64"]) -> tuple[Hashes, Edges]:
    down = _DOWN @ planes.astype(np.float32)
    waves = _FADING @ (down[:, :CELLS] @ _COSINES_ACROSS * _GAINS)
    bits = np.ascontiguousarray((waves > _NOTHING).swapaxes(1, 2))
    return np.packbits(bits).view("<u8").reshape(-1, 4), edges_of(down[:, CELLS:] @ _SLOPES_ACROSS)


def edges_of(twists: Float32[np.ndarray, "n 16 16"]) -> Edges:
    """From the slope across of the slope down. A straight border or a bar has none."""
    usual = np.sqrt(np.abs(twists)).reshape(-1, CELLS**2).mean(axis=1) ** 2
    least = np.maximum(_USUAL_SHARE * usual, _LEAST_LEVELS)[:, None, None]
    signs = np.stack([twists > least, twists < -least], axis=1)
    return np.packbits(signs).view("<u2").reshape(-1, 2, CELLS)


def colours_of(thumbnails: UInt8[np.ndarray, "n 64 64 3"]) -> Colours:
    """Each channel's mean, and then twice its SD. Every other row is enough."""
    rows = thumbnails[:, ::2].reshape(len(thumbnails), SIDE // 2, 3 * SIDE).astype(np.float32)
    # These sums are whole numbers that float32 holds exactly.
    sums = np.stack([np.einsum("nrc->nc", rows), np.einsum("nrc,nrc->nc", rows, rows)])
    mean, square = sums.astype(float) @ np.tile(np.eye(3), (SIDE, 1)) / (SIDE**2 // 2)
    return np.hstack([mean, 2 * np.sqrt(square - mean**2)]).round().astype(np.uint8)


def is_gray(colours: Colours) -> Bool[np.ndarray, " n"]:
    red, green, blue = colours.T.astype(np.int16, order="C").reshape(2, 3, -1).swapaxes(0, 1)
    return np.maximum(np.abs(red - green), np.abs(blue - green)).max(axis=0) <= 1


def are_recoloured(first: Colours, second: Colours) -> Bool[np.ndarray, " n"]:
    """One shape in two colours is two pictures. A gray one may be a copy of either."""
    a, b = (each[:, 3:].astype(np.float32) for each in (first, second))
    least = np.cos(np.radians(_RECOLOURED_DEGREES)) * np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))
    return (np.vecdot(a, b) < least) & ~is_gray(first) & ~is_gray(second)


def distances(first: Hashes, second: Hashes) -> UInt16[np.ndarray, " n"]:
    """In bits, with the second mirrored where that is nearer."""
    a, b, c, d = np.bitwise_count(first ^ second).astype(np.uint16).T
    return a + b + np.minimum(c + d, HASH_BITS // 2 - c - d)


def has_edges(edges: Edges) -> Bool[np.ndarray, " n"]:
    """A picture with fewer is too plain to be called a copy, unless it is an exact one."""
    return _count(edges) >= _FEWEST_EDGES


def are_copies(first: Signatures, second: Signatures) -> Bool[np.ndarray, " n"]:
    """Many edges must agree. A simple picture has few, so nearly all must, and its colours too."""
    own, other = first.colours.astype(np.float32), second.colours.astype(np.float32)
    allowed = _COLOUR_LEVELS + _COLOUR_SHARE * np.maximum(own, other) * (np.arange(6) >= 3)[None]
    bits = distances(first.hashes, second.hashes)
    is_close = (np.abs(own - other) <= allowed).all(axis=1) & (bits <= _NEAR_BITS)
    conflicts = np.ceil((_NO_CONFLICTS_FROM - bits.astype(np.float32)) / _BITS_PER_CONFLICT).clip(0)
    a, found = first.edges, np.zeros(len(bits), bool)
    for b in (second.edges, mirrored(second.edges)):
        is_same = _count(a & b) >= np.maximum(_SHARED_EDGES * _count(a | b), _FEWEST_EDGES)
        found |= is_close & is_same & (_count(a & b[:, ::-1]) == 0)
        found |= evidence(a, b, conflicts) >= _ENOUGH_EVIDENCE + _EVIDENCE_PER_BIT * bits
    return found & ~are_recoloured(first.colours, second.colours)


def evidence(
    first: Edges, second: Edges, most_conflicts: Float[np.ndarray, " n"] | int
) -> Float32[np.ndarray, " n"]:
    """The edges that agree, less a multiple of those that conflict, outside any one caption."""

    def counts(edges: Edges) -> tuple[np.ndarray, np.ndarray]:
        cells = edges[:, 0] | edges[:, 1]
        whole, central = (
            np.bitwise_count(each).astype(np.float32).T for each in (cells, cells & _CENTRE)
        )
        return _UNCOVERED @ whole, _UNCOVERED @ central

    agreeing, central_agreeing = counts(first & second)
    opposed, central_opposed = counts(first & second[:, ::-1])
    has_same_centre = (
        central_agreeing - central_opposed >= _CENTRAL_SHARE * counts(first | second)[1]
    )
    is_allowed = has_same_centre & (opposed <= most_conflicts)
    return ((agreeing - _CONFLICT_COST * opposed) * is_allowed).max(axis=0)


def mirrored(edges: Edges) -> Edges:
    return _REVERSED_BYTES[edges[:, ::-1].byteswap().view(np.uint8)].view("<u2")


def _count(edges: Edges) -> UInt16[np.ndarray, " n"]:
    words = np.ascontiguousarray(edges).reshape(-1, 2 * CELLS).view(np.uint64)
    return np.einsum("nw->n", np.bitwise_count(words), dtype=np.uint16)
