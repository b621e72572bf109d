"""Many images at once, as one stack of pixels for each preparation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int32, UInt8
from PIL import Image

from eld_jax.decode.bands import to_bytes
from eld_jax.decode.doubts import Ambiguous, Doubt
from eld_jax.decode.layouts import channels_last, stack_channels_last
from eld_jax.decode.levels import changes_bytes
from eld_jax.decode.pictures import BYTES, Content, as_picture, decode, fetch, opened
from eld_jax.decode.pixel_options import PixelOptions
from eld_jax.decode.pixels import ARRAY, Raster, UnusableImage
from eld_jax.decode.png import plain_png
from eld_jax.decode.preprocess import Preparation, Preprocessing
from eld_jax.errors import InputError

Stack = UInt8[np.ndarray, "n h w c"]

# A stack is converted a part at a time, which then stays in the cache.
_PART_VALUES = 2**18


class DecodedBatch(NamedTuple):
    """
    Attributes:
        faults: These rows hold nothing. An `InputError` is the fault of the source or the machine.
        dtypes: How many images had each type of stored value. Black frames say nothing of a range,
            so are not counted.
    """

    stacks: list[Stack]
    sizes: Int32[np.ndarray, "n 2"]
    formats: list[str]
    faults: dict[int, UnusableImage | InputError]
    doubts: dict[int, Doubt]
    dtypes: Counter[str]


def decode_batch(
    contents: Sequence[Content] | np.ndarray,
    preparations: Sequence[Preparation],
    options: PixelOptions,
) -> DecodedBatch:
    """It gives exactly the pixels of `decode`, prepared."""
    count = len(contents)
    stacks = [np.zeros((count, *each.image_shape), np.uint8) for each in preparations]
    batch = DecodedBatch(stacks, np.empty((count, 2), np.int32), [ARRAY] * count, {}, {}, Counter())
    size, dtypes = _common_size(preparations), [BYTES] * count
    waiting: defaultdict[int, dict[int, np.ndarray]] = defaultdict(dict)

    def together(rows: np.ndarray, images: np.ndarray) -> None:
        step = max(1, _PART_VALUES // images[0].size)
        for start in range(0, len(rows), step):
            part = images[start : start + step]
            for stack, each in zip(stacks, preparations, strict=True):
                stack[rows[start : start + step]] = each.of_right_size(part)  # type: ignore[attr-defined]
        batch.sizes[rows] = images.shape[2], images.shape[1]

    def prepare_all(row: int, picture: Image.Image) -> None:
        for stack, prepare in zip(stacks, preparations, strict=True):
            stack[row] = prepare(picture)
        batch.sizes[row] = picture.size

    def add(row: int, image: Content) -> Doubt | None:
        if isinstance(image, bytes) and (pixels := plain_png(image)) is not None:
            image = Raster(pixels, "PNG")
        elif isinstance(image, np.ndarray):
            image = Raster(channels_last(image))
        if isinstance(image, Raster) and _fits(image.values.shape, size) and image.orientation == 1:
            pixels, doubt = to_bytes(image, options)
            if _fits(pixels.shape, size):
                waiting[pixels.ndim][row], batch.formats[row] = pixels, image.format
                dtypes[row] = BYTES if pixels is image.values else image.values.dtype.name
                return doubt
        with opened(image) as stored:
            picture, batch.formats[row], dtypes[row], doubt = as_picture(stored, options)
            prepare_all(row, picture)
        return doubt

    arrays = None if changes_bytes(options) else _as_stack(contents)
    if arrays is not None and _fits(arrays.shape[1:], size):
        together(np.arange(count), arrays)
    elif arrays is not None and arrays.size and arrays.ndim > 2 and arrays.shape[3:] in ((), (3,)):
        for row, picture in enumerate(map(Image.fromarray, arrays)):
            prepare_all(row, picture)
    else:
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
    _look_at_dark_rows(batch, contents, dtypes, options)
    return batch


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


def _common_size(preparations: Sequence[Preparation]) -> tuple[int, int] | None:
    """The size of an image that none of them resizes."""
    sizes = {p.image_shape[:2] if isinstance(p, Preprocessing) else None for p in preparations}
    return sizes.pop() if len(sizes) == 1 else None


def _fits(shape: tuple[int, ...], size: tuple[int, int] | None) -> bool:
    return shape[:2] == size and shape[2:] in ((), (3,))


def _as_stack(contents: Sequence[Content] | np.ndarray) -> np.ndarray | None:
    """If they are all bytes of one shape."""
    if not isinstance(contents, np.ndarray):
        if not all(isinstance(each, np.ndarray) and each.dtype == np.uint8 for each in contents):
            return None
        if len({each.shape for each in contents}) != 1:  # type: ignore[union-attr]
            return None
    stack = np.asarray(contents)
    return stack_channels_last(stack) if stack.dtype == np.uint8 else None
