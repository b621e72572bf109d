"""Flat borders, as padding and letterboxing leave them."""

import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image

Planes = UInt8[np.ndarray, "n h w"]
Widths = Int[np.ndarray, " n"]

# In levels: how much a border may vary, and how far the picture beside it must differ.
_FLAT, _STEP = 4, 8
# A picture meets its border along a straight line. An object on a plain ground does not.
_STRAIGHT_SHARE = 0.7
# Compression leaves ripples in a border, up to this many pixels from the picture.
_RIPPLE = 16
_LEAST_LEFT = 8


def border_widths(planes: Planes) -> Int[np.ndarray, "n 4"]:
    """At the top, bottom, left and right of each gray image."""
    widths = np.zeros((len(planes), 4), int)
    if min(planes.shape[1:]) <= _LEAST_LEFT:
        return widths
    has_flat_edge = np.any([np.ptp(side[:, 0], axis=1) <= _FLAT for side in _sides(planes)], axis=0)
    if has_flat_edge.any():
        widths[has_flat_edge] = _widths(planes[has_flat_edge])
    return widths


def trimmed(picture: Image.Image) -> Image.Image:
    ((top, bottom, left, right),) = border_widths(np.asarray(picture.convert("L"))[None]).tolist()
    return picture.crop((left, top, picture.width - right, picture.height - bottom))


def _sides(planes: Planes) -> list[Planes]:
    """Turned so that each side in turn is at the top."""
    across = planes.swapaxes(1, 2)
    return [planes, planes[:, ::-1], across, across[:, ::-1]]


def _widths(planes: Planes) -> Int[np.ndarray, "n 4"]:
    sides, flat = _sides(planes), []
    for axis in (2, 1):
        lows, highs = planes.min(axis), planes.max(axis)
        flat += [_flat_lines(lows, highs), _flat_lines(lows[:, ::-1], highs[:, ::-1])]
    found, loose = [], np.zeros(len(planes), int)
    for own, beside in ((slice(0, 2), flat[2:]), (slice(2, 4), flat[:2])):
        edges = [_edge(*each, *beside) for each in zip(sides[own], flat[own], strict=True)]
        loose += sum(
            (lines > 0) & (edge == 0) for lines, edge in zip(flat[own], edges, strict=True)
        )
        # Padding is even, so a side whose picture is as pale as its border follows the other.
        pair = [
            np.where(edge > 0, edge, np.minimum(lines, other) * (2 * lines > other))
            for edge, lines, other in zip(edges, flat[own], edges[::-1], strict=True)
        ]
        found += [each * (sides[own][0].shape[1] - sum(pair) >= _LEAST_LEFT) for each in pair]
    return np.stack(found, axis=1) * (loose < 2)[:, None]  # An object may have one straight side.


def _flat_lines(lows: UInt8[np.ndarray, "n lines"], highs: UInt8[np.ndarray, "n lines"]) -> Widths:
    """How many lines from the first have one level. 0 if all do."""
    spread = np.maximum.accumulate(highs, axis=1) - np.minimum.accumulate(lows, axis=1)
    return (spread > _FLAT).argmax(axis=1)


def _edge(side: Planes, flat: Widths, before: Widths, after: Widths) -> Widths:
    """The line where the picture starts abruptly, soon after the flat ones. Otherwise 0."""
    count, height, width = side.shape
    lines = (flat[:, None] + np.arange(-2, np.clip(height // 12, 2, _RIPPLE))).clip(0, height - 1)
    near = side[np.arange(count)[:, None], lines].astype(np.int16)
    steps = np.count_nonzero(np.abs(near[:, 2:] - near[:, :-2]) > _STEP, axis=2)
    is_edge = steps >= _STRAIGHT_SHARE * np.maximum(width - before - after, width / 4)[:, None]
    return np.where(is_edge.any(axis=1) & (flat > 0), flat + is_edge.argmax(axis=1), 0)
