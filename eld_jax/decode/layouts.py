"""Which axes of an array count its images, and which are rows, columns and bands."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np
from jaxtyping import Shaped

from eld_jax.errors import InputError

Shape = tuple[int, ...]
# The array's first entries along its first axis: this many, or all that it has.
Start = Callable[[int], np.ndarray]

CHANNELS = (1, 3, 4)
_LEAST_SIDE, _LEAST_SEAMED_SIDE, _MOST_BANDS = 8, 28, 16
_LEAST_FLAT, _MOST_ASPECT = 512, 16
_MOVE_AXIS = "give numpy.moveaxis(array, -1, 0)"
# Rows of these lengths are CIFAR's, ImageNet64's and MNIST's, whatever they show.
_KNOWN_ROWS = {3072: (3, 32, 32), 12_288: (3, 64, 64), 784: (28, 28)}
_VALUES_LOOKED_AT, _FAR = 2**20, 8
# Correlations, and ratios of mean differences.
_RELATED, _RELATED_IF_SPARSE, _SMOOTH = 0.45, 0.8, 0.3
_SEAM, _ALIKE = 3.0, 0.8


class UnclearShape(InputError):
    pass


def batch_shape(shape: Shape, dtype: np.dtype, start: Start, has_bands: bool) -> Shape | None:
    """The shape as `[n, ...]` with one image in each row, or None if it holds no images.

    `has_bands` is whether the user has chosen bands, and so expects more than one.
    """
    if len(shape) < 2 or not np.can_cast(dtype, np.float64):
        return None
    if len(shape) == 4 and shape[0] == shape[1] and shape[2] in (1, 3) and shape[3] > 4:
        raise _unclear(shape, "with its images along the last axis", _MOVE_AXIS)
    if len(shape) > 3:
        return math.prod(shape[:-3]), *shape[-3:]
    if len(shape) == 2:
        return _of_two_axes(shape, dtype, start) if min(shape) > 0 and shape[1] > 1 else None
    if shape[0] == shape[1] >= _LEAST_SIDE and shape[2] > _MOST_BANDS and _is_batch_last(start):
        raise _unclear(shape, "with its images along the last axis", _MOVE_AXIS)
    is_one = is_channels_last(shape) or (has_bands and min(shape) > 0)
    is_one = is_one or (shape[0] in (3, 4) and are_related(start(3)))
    if is_strip(shape[:2] if is_channels_last(shape) else shape[1:]):
        return _flattened(shape, dtype)
    return (1, *shape) if is_one else shape


def is_strip(size: Shape) -> bool:
    return size[1] >= _LEAST_FLAT and size[1] > _MOST_ASPECT * size[0]


def _flattened(shape: Shape, dtype: np.dtype) -> Shape | None:
    """Other numbers in such a shape are features."""
    if dtype == np.uint8:
        raise _unclear(shape, "of flattened images", "reshape it to [n, h, w, c]")
    return None


def _unclear(shape: Shape, what: str, advice: str) -> InputError:
    return UnclearShape(f"the shape {list(shape)} looks like that of an array {what}; {advice}")


def _is_batch_last(start: Start) -> bool:
    values = np.nan_to_num(start(_FAR).astype(np.float32))
    steps = [np.abs(np.diff(values, axis=axis)).mean() for axis in range(3)]
    return bool(_SEAM * max(steps[:2]) < 2 * steps[2])


def is_channels_last(shape: Shape) -> bool:
    """Of three axes."""
    return shape[2] in CHANNELS or (shape[2] <= _MOST_BANDS and 4 * shape[2] <= min(shape[:2]))


def could_be_pictures(shape: Shape, dtype: np.dtype, start: Start) -> bool:
    """Of a batch that nobody named: as against boxes, feature maps or a network's tokens."""
    height, width = stack_channels_last(np.broadcast_to(0, (1, *shape[1:]))).shape[1:3]
    if min(height, width) < _LEAST_SIDE or max(height, width) > 32 * min(height, width):
        return False
    may_be_tokens = len(shape) == 3 and shape[0] > 1 and height != width and dtype.kind == "f"
    return not may_be_tokens or _smoothness(start(1)) > _SMOOTH


def are_related(planes: Shaped[np.ndarray, "3 h w"]) -> bool:
    """Whether they have their edges in the same places, as the colours of one picture do."""
    edges = np.diff(np.nan_to_num(planes.astype(np.float32)), axis=2)
    alike = sorted(_correlation(*pair) for pair in combinations(edges, 2))
    is_sparse = np.mean(edges == 0, axis=(1, 2)).min() > 0.5  # Digits share edges by chance.
    return alike[1] > _RELATED_IF_SPARSE if is_sparse else alike[2] > _RELATED


def channels_last(image: Shaped[np.ndarray, "..."]) -> Shaped[np.ndarray, "..."]:
    """One row of a batch as `[h, w]` if gray, and otherwise `[h, w, c]`."""
    return stack_channels_last(image[None])[0]


def stack_channels_last(stack: Shaped[np.ndarray, "n ..."]) -> Shaped[np.ndarray, "n ..."]:
    if stack.ndim == 4 and (last := stack.shape[3]) not in CHANNELS:
        is_first = stack.shape[1] in CHANNELS or stack.shape[1] < last
        stack = np.moveaxis(stack, 1, -1) if is_first else stack
    return stack[..., 0] if stack.ndim == 4 and stack.shape[-1] == 1 else stack


def _of_two_axes(shape: Shape, dtype: np.dtype, start: Start) -> Shape | None:
    """One gray picture, a flattened image in each row, or vectors that are neither."""
    count, length = shape
    rows = np.nan_to_num(start(max(_VALUES_LOOKED_AT // length, 2 * _FAR)).astype(np.float32))
    gray, colour = math.isqrt(length), math.isqrt(length // 3)
    ways: list[Shape] = [(gray, gray)] if gray**2 == length else []
    ways += [(3, colour, colour), (colour, colour, 3)] if 3 * colour**2 == length else []
    fits = {
        way: _smoothness(stack_channels_last(rows[:_FAR].reshape(-1, *way)))
        for way in ways
        if way[1] >= _LEAST_SIDE
    }
    smooth = [way for way in fits if fits[way] > _SMOOTH]
    best = min(smooth, key=lambda way: _steps(rows[:_FAR].reshape(-1, *way)), default=None)
    known = _KNOWN_ROWS.get(length)
    if best and best[1] >= _LEAST_SEAMED_SIDE:  # Their rows may be alike, as frames and copies are.
        is_digits = best == known == (28, 28) and np.mean(rows == rows[0, 0]) > 0.5
        if is_digits or _has_seams(rows[:_FAR].reshape(-1, *best)):
            return count, *best
    may_be_one = min(shape) >= _LEAST_SIDE and not is_strip(shape)
    if may_be_one and _are_neighbours_alike(rows) and _are_neighbours_alike(rows.T):
        return 1, count, length
    if best and count != length:
        return count, *best
    if known and dtype.kind in "iu":
        return count, *known
    if is_strip(shape) or (length >= _LEAST_FLAT and _are_neighbours_alike(rows.T)):
        return _flattened(shape, dtype)
    return (1, *shape) if dtype == np.uint8 and min(shape) >= 2 * _LEAST_SIDE else None


def _are_neighbours_alike(rows: np.ndarray) -> bool:
    """More so than rows that are some way apart, as in a picture and not in a list of things."""
    far = min(_FAR, len(rows) // 2)
    near, apart = (
        np.abs(rows[lag : len(rows) - far + lag] - rows[:-far]).mean() for lag in (1, far)
    )
    return bool(near < _ALIKE * apart)


def _has_seams(images: np.ndarray) -> bool:
    """Whether the values jump from the end of each row to the start of the next."""
    stack = stack_channels_last(images)
    across = np.abs(stack[:, 1:, 0] - stack[:, :-1, -1]).mean()
    return bool(across > _SEAM * _steps(images))


def _steps(images: np.ndarray) -> float:
    """The mean difference between neighbouring pixels."""
    stack = stack_channels_last(images)
    return float(sum(np.abs(np.diff(stack, axis=axis)).mean() for axis in (1, 2)) / 2)


def _smoothness(images: Shaped[np.ndarray, "n h w *c"]) -> float:
    """The correlation of neighbouring pixels, in the direction in which it is lower."""
    values = np.nan_to_num(images.astype(np.float32))
    values -= values.mean(axis=(1, 2), keepdims=True)
    pairs = (values[:, 1:], values[:, :-1]), (values[:, :, 1:], values[:, :, :-1])
    return min(_correlation(*pair) for pair in pairs)


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    """Of values whose mean is about 0."""
    x, y = x.astype(np.float64), y.astype(np.float64)
    scale = math.sqrt(np.vdot(x, x)) * math.sqrt(np.vdot(y, y))
    return float(np.vdot(x, y)) / scale if scale else 0.0
