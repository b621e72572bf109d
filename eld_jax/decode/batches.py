"""Many images at once, as one stack of pixels for each preparation."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int32, UInt8
from PIL import Image

from eld_jax.decode.bands import to_bytes
from eld_jax.decode.borders import trimmed
from eld_jax.decode.doubts import Ambiguous, Doubt
from eld_jax.decode.jpeg import plain_jpeg
from eld_jax.decode.layouts import channels_last, stack_channels_last
from eld_jax.decode.levels import changes_bytes
from eld_jax.decode.pictures import (
    BYTES,
    Content,
    as_picture,
    decode,
    fetch,
    opened,
    pillow_settings,
)
from eld_jax.decode.pixel_options import PixelOptions
from eld_jax.decode.pixels import ARRAY, Raster, UnusableImage
from eld_jax.decode.png import plain_png
from eld_jax.decode.preprocess import Preparation, Preprocessing, Shrink
from eld_jax.decode.views import Detail, Halved
from eld_jax.errors import InputError

Stack = UInt8[np.ndarray, "n h w c"]

# A stack is converted a part at a time, which then stays in the cache.
_PART_VALUES = 2**18
# Images that are resized as a stack. For larger ones it gains nothing.
_MOST_SIDE = 64
# Of the arrays that an accelerator shrinks. It holds a matrix of their side squared.
_SHRUNK_SIDES = range(128, 2049)


class DecodedBatch(NamedTuple):
    """
    Attributes:
        lengths: Of each image's encoded bytes. 0 for an array.
        faults: These rows hold nothing. An `InputError` is the fault of the source or the machine.
        dtypes: How many images had each type of stored value. Black frames say nothing of a range,
            so are not counted.
    """

    stacks: list[Stack]
    sizes: Int32[np.ndarray, "n 2"]
    lengths: list[int]
    formats: list[str]
    faults: dict[int, UnusableImage | InputError]
    doubts: dict[int, Doubt]
    dtypes: Counter[str]


def decode_batch(
    contents: Sequence[Content] | np.ndarray,
    preparations: Sequence[Preparation],
    options: PixelOptions,
    shrink: Shrink | None = None,
) -> DecodedBatch:
    """It gives exactly the pixels of `decode`, prepared. A `Detail` that does not fit is black."""
    # Resizing costs almost as much as decoding, so what can share a colour thumbnail does.
    shared = {each.thumbnail for each in preparations if isinstance(each, Halved)}
    shared |= {
        each for each in preparations if isinstance(each, Preprocessing) and each.resize == "box"
    }
    origins = [_thumbnail_for(each, shared) for each in preparations]
    direct = list(dict.fromkeys(origins))
    batch, dtypes = _decode_all(contents, direct, options, shrink)
    stacks = [
        _derived(each, origin, batch.stacks[direct.index(origin)], batch.sizes)
        for each, origin in zip(preparations, origins, strict=True)
    ]
    _look_at_dark_rows(batch := batch._replace(stacks=stacks), contents, dtypes, options)
    return batch


def _thumbnail_for(preparation: Preparation, shared: set[Preprocessing]) -> Preparation:
    if isinstance(preparation, Halved):
        return preparation.thumbnail
    if isinstance(preparation, Preprocessing):
        in_colour = dataclasses.replace(preparation, channels=3)
        return in_colour if in_colour in shared else preparation
    return preparation


def _derived(preparation: Any, origin: Preparation, thumbnails: Stack, sizes: np.ndarray) -> Stack:
    if preparation == origin:
        return thumbnails
    stack = np.empty((len(thumbnails), *preparation.image_shape), np.uint8)
    step = max(1, _PART_VALUES // math.prod(origin.image_shape))
    for part in (slice(start, start + step) for start in range(0, len(stack), step)):
        if isinstance(preparation, Halved):
            stack[part] = preparation.of_thumbnails(thumbnails[part], sizes[part])
        else:
            stack[part] = preparation.of_stack(thumbnails[part])
    return stack


def _decode_all(
    contents: Sequence[Content] | np.ndarray,
    preparations: Sequence[Preparation],
    options: PixelOptions,
    shrink: Shrink | None,
) -> tuple[DecodedBatch, list[str]]:
    """With the type of each image's stored values."""
    count = len(contents)
    stacks = [np.zeros((count, *each.image_shape), np.uint8) for each in preparations]
    sizes = np.zeros((count, 2), np.int32)
    batch = DecodedBatch(stacks, sizes, [0] * count, [ARRAY] * count, {}, {}, Counter())
    fits, dtypes = _stackable(preparations, options), [BYTES] * count
    waiting: defaultdict[tuple[int, ...], dict[int, np.ndarray]] = defaultdict(dict)

    def together(rows: np.ndarray, images: np.ndarray) -> None:
        step = max(1, _PART_VALUES // max(images[0].size, stacks[0][0].size))
        for start in range(0, len(rows), step):
            part = images[start : start + step]
            for stack, each in zip(stacks, preparations, strict=True):
                if isinstance(each, Preprocessing):
                    stack[rows[start : start + step]] = each.of_stack(part)
        batch.sizes[rows] = images.shape[2], images.shape[1]

    def alone(row: int, picture: Image.Image) -> None:
        for stack, prepare in zip(stacks, preparations, strict=True):
            if not isinstance(prepare, Detail) or prepare.fits(*picture.size):
                stack[row] = prepare(picture)
        batch.sizes[row] = picture.size

    def add(row: int, image: Content) -> Doubt | None:
        if isinstance(image, (bytes, Path)):
            batch.lengths[row] = len(image) if isinstance(image, bytes) else image.stat().st_size
        if keeps_bytes and isinstance(image, bytes) and (jpeg := plain_jpeg(image)) is not None:
            batch.formats[row] = "JPEG"
            alone(row, trimmed(jpeg) if options.trim else jpeg)
            return None
        if isinstance(image, bytes) and (pixels := plain_png(image)) is not None:
            image = Raster(pixels, "PNG")
        elif isinstance(image, np.ndarray):
            image = Raster(channels_last(image))
        if isinstance(image, Raster) and fits(image.values.shape) and image.orientation == 1:
            pixels, doubt = to_bytes(image, options)
            if fits(pixels.shape):
                waiting[pixels.shape][row], batch.formats[row] = pixels, image.format
                dtypes[row] = BYTES if pixels is image.values else image.values.dtype.name
                return doubt
        with opened(image) as stored:
            picture, batch.formats[row], dtypes[row], doubt = as_picture(stored, options)
            alone(row, picture)
        return doubt

    keeps_bytes = not changes_bytes(options)
    arrays = _as_stack(contents) if keeps_bytes else None
    if arrays is not None and fits(arrays.shape[1:]):
        together(np.arange(count), arrays)
    elif shrink and not options.trim and (small := _shrunk(arrays, preparations, shrink)):
        assert arrays is not None
        for stack, each in zip(stacks, preparations, strict=True):
            if each in small:
                stack[:] = small[each]
            elif not isinstance(each, Detail) or each.fits(*arrays.shape[2:0:-1]):
                stack[:] = [each(Image.fromarray(image)) for image in arrays]
        batch.sizes[:] = arrays.shape[2:0:-1]
    else:
        with pillow_settings:
            for row, content in enumerate(contents):
                try:
                    if doubt := add(row, fetch(content)):
                        batch.doubts[row] = doubt
                except (UnusableImage, InputError) as error:
                    batch.faults[row] = error.with_traceback(None)
                    if isinstance(error, Ambiguous):
                        batch.doubts[row] = error.doubt
                except MemoryError:
                    batch.faults[row] = InputError("there is not enough memory to decode it")
        for alike in waiting.values():
            together(np.array(list(alike)), np.stack(list(alike.values())))
    return batch, dtypes


def suits_a_device(image_shape: tuple[int, ...]) -> bool:
    """Whether arrays of bytes of this shape are shrunk there. Channels may be first or last."""
    sides = sorted(image_shape)[-2:]
    return len(sides) == 2 and all(side in _SHRUNK_SIDES for side in sides)


def _shrunk(
    arrays: np.ndarray | None, preparations: Sequence[Preparation], shrink: Shrink
) -> dict[Preparation, Stack]:
    """The stacks that `shrink` can give."""
    if arrays is None or arrays.shape[3:] not in ((), (3,)) or not suits_a_device(arrays.shape[1:]):
        return {}
    boxes = (p for p in preparations if isinstance(p, Preprocessing) and p.resize == "box")
    stacks = {each: shrink(arrays, (each.width, each.height)) for each in boxes}
    return {each: each.of_stack(stack) for each, stack in stacks.items() if stack is not None}


def _look_at_dark_rows(
    batch: DecodedBatch,
    contents: Sequence[Content] | np.ndarray,
    dtypes: list[str],
    options: PixelOptions,
) -> None:
    """Bytes are taken as they are, unless they hold only 0 and 1. Few are dark enough to check."""
    batch.dtypes.update(dtypes)
    peaks = batch.stacks[0].max(axis=(1, 2, 3), initial=0)
    for row in np.flatnonzero(peaks <= 1).tolist():
        if row in batch.doubts:
            continue
        is_exact = dtypes[row] == BYTES and batch.formats[row] != "JPEG"
        if is_exact and row not in batch.faults and not changes_bytes(options):
            values = np.asarray(decode(contents[row], options).image)
            if (values.min(), values.max()) == (0, 1):
                batch.doubts[row] = Doubt("dim", batch.formats[row], BYTES, 0, 1, (0, 255))
                continue
        batch.dtypes[dtypes[row]] -= 1


def _stackable(
    preparations: Sequence[Preparation], options: PixelOptions
) -> Callable[[tuple[int, ...]], bool]:
    """Whether images of a shape can be prepared many at once."""
    details = [each for each in preparations if isinstance(each, Detail)]
    others = [each for each in preparations if each not in details]
    takes_stacks = not options.trim and all(isinstance(each, Preprocessing) for each in others)
    sizes = {each.image_shape[:2] for each in others if takes_stacks}

    @cache
    def goes_in_a_stack(shape: tuple[int, ...]) -> bool:
        if not sizes or len(shape) < 2 or shape[2:] not in ((), (3,)):
            return False
        if any(each.fits(shape[1], shape[0]) for each in details):
            return False
        # Pillow may resize the columns first if the two sides change differently.
        are_square = all(height == width for height, width in (*sizes, shape[:2]))
        return sizes == {shape[:2]} or (are_square and 0 < shape[0] <= _MOST_SIDE)

    return goes_in_a_stack


def _as_stack(contents: Sequence[Content] | np.ndarray) -> np.ndarray | None:
    """If they are all bytes of one shape."""
    if not isinstance(contents, np.ndarray):
        if not all(isinstance(each, np.ndarray) and each.dtype == np.uint8 for each in contents):
            return None
        if len({each.shape for each in contents}) != 1:  # type: ignore[union-attr]
            return None
    stack = np.asarray(contents)
    return stack_channels_last(stack) if stack.dtype == np.uint8 else None
