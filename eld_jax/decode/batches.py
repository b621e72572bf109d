"""Many images at once, as one stack of pixels for each preparation."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from jaxtyping import Int32, UInt8

from eld_jax.decode.pictures import Content, decode, fetch
from eld_jax.decode.pixels import UnusableImage, stack_channels_last, to_uint8
from eld_jax.decode.png import plain_png
from eld_jax.decode.preprocess import Preparation, Preprocessing
from eld_jax.errors import InputError
from eld_jax.options import ValueRange

Stack = UInt8[np.ndarray, "n h w c"]

# A stack is converted a part at a time, which then stays in the cache.
_PART_VALUES = 2**18


class DecodedBatch(NamedTuple):
    """A row of `faults` holds nothing. Its error is an `InputError` if the source is at fault."""

    stacks: list[Stack]
    sizes: Int32[np.ndarray, "n 2"]
    formats: list[str]
    faults: dict[int, UnusableImage | InputError]


def decode_batch(
    contents: Sequence[Content] | np.ndarray,
    preparations: Sequence[Preparation],
    value_range: ValueRange | None = None,
) -> DecodedBatch:
    """It gives exactly the pixels of `decode`."""
    count = len(contents)
    stacks = [np.empty((count, *each.image_shape), np.uint8) for each in preparations]
    batch = DecodedBatch(stacks, np.empty((count, 2), np.int32), ["array"] * count, {})
    size = _common_size(preparations)

    def one_by_one(row: int, image: Content, value_range: ValueRange | None) -> str:
        decoded = decode(image, preparations, value_range)
        for stack, pixels in zip(stacks, decoded.pixels, strict=True):
            stack[row] = pixels
        batch.sizes[row] = decoded.width, decoded.height
        return decoded.format

    def together(rows: np.ndarray, images: np.ndarray, value_range: ValueRange | None) -> None:
        step = max(1, _PART_VALUES // images[0].size)
        for start in range(0, len(rows), step):
            part = to_uint8(images[start : start + step], value_range)
            for stack, each in zip(stacks, preparations, strict=True):
                stack[rows[start : start + step]] = each.of_right_size(part)  # type: ignore[attr-defined]
        batch.sizes[rows] = images.shape[2], images.shape[1]

    if (arrays := _as_stack(contents)) is not None and _fits(arrays.shape[1:], size):
        with suppress(UnusableImage, InputError):  # One by one, they say which is at fault.
            together(np.arange(count), arrays, value_range)
            return batch

    waiting: defaultdict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for row, content in enumerate(contents):
        try:
            image = fetch(content)
            if not isinstance(image, bytes) or (pixels := plain_png(image)) is None:
                batch.formats[row] = one_by_one(row, image, value_range)
                continue
            batch.formats[row] = "PNG"
            if _fits(pixels.shape, size):
                waiting[pixels.ndim][row] = pixels
            else:
                one_by_one(row, pixels, None)
        except (UnusableImage, InputError) as error:
            batch.faults[row] = error.with_traceback(None)
    for alike in waiting.values():
        together(np.array(list(alike)), np.stack(list(alike.values())), None)
    return batch


def _common_size(preparations: Sequence[Preparation]) -> tuple[int, int] | None:
    """The size of an image that none of them resizes."""
    sizes = {p.image_shape[:2] if isinstance(p, Preprocessing) else None for p in preparations}
    return sizes.pop() if len(sizes) == 1 else None


def _fits(shape: tuple[int, ...], size: tuple[int, int] | None) -> bool:
    return shape[:2] == size and shape[2:] in ((), (3,))


def _as_stack(contents: Sequence[Content] | np.ndarray) -> np.ndarray | None:
    if not isinstance(contents, np.ndarray):
        kinds = {(c.dtype, c.shape) if isinstance(c, np.ndarray) else None for c in contents}
        if len(kinds) != 1 or None in kinds:
            return None
    return stack_channels_last(np.asarray(contents))
