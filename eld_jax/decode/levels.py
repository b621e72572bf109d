"""Stored values as the 256 levels of the PNG that a user would save.

An image's levels follow from that image and the options alone. Where other levels are possible it
also gives a `Doubt`, and many of those stop the run.
"""

import numpy as np
from jaxtyping import Shaped, UInt8

from eld_jax.decode.doubts import Ambiguous, Doubt, Kind
from eld_jax.decode.pixel_options import PixelOptions
from eld_jax.decode.pixels import Raster, UnusableImage
from eld_jax.errors import InputError
from eld_jax.options import BULK_SHARE, OVERSHOOT, ValueRange

# A stated range may be a window on integers, past which clouds or bone are meant to be white.
_BULK_SHARE_OF_INTEGERS = 0.25
_BYTES = (0, 255)


def natural_range(dtype: np.dtype) -> ValueRange:
    if dtype.kind == "u" and dtype.itemsize == 2:
        return 0, 65535
    return _BYTES if dtype.kind in "iu" else (0, 1)


def changes_bytes(options: PixelOptions) -> bool:
    """Whether an ordinary 8-bit picture may be anything but itself."""
    black, white = options.value_range or _BYTES
    return bool(options.bands) or (black >= 0 and white <= 255 and (black, white) != _BYTES)


def scaled(values: Shaped[np.ndarray, "*shape"], span: ValueRange) -> UInt8[np.ndarray, "*shape"]:
    if values.dtype == np.uint8 and span == _BYTES:
        return values
    exact: np.ndarray = values.astype(np.float32 if values.dtype.itemsize <= 4 else np.float64)
    black, white = span
    return np.rint((exact - black) / (white - black) * 255).clip(0, 255).astype(np.uint8)


def to_levels(
    raster: Raster, options: PixelOptions
) -> tuple[UInt8[np.ndarray, "h w *c"], ValueRange, Doubt | None]:
    """The levels, and the range that gave them."""
    values, dtype = raster.values, raster.values.dtype
    is_float = dtype.kind not in "biu"
    if is_float and dtype.itemsize < 4:  # NumPy is slow in half precision.
        values = values.astype(np.float32)
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        raise UnusableImage("holds NaN or infinity")
    own = (0, raster.white) if raster.white else natural_range(dtype)
    is_given = options.scales if is_float else _suits_integers(raster, options, low, high)
    span = (options.value_range if is_given else None) or own

    def doubt(kind: Kind) -> Doubt:
        return Doubt(kind, raster.format, dtype.name, low, high, span)

    either = doubt("either") if _suits_another_range(dtype, options, span, low, high) else None
    if is_float and options.normalised:
        values = _denormalised(values, options)
        low, high = float(values.min()), float(values.max())

    black, white = span
    width = white - black
    # A sampler overshoots a stated range a little. An unstated one allows for rounding alone.
    slack = (width if is_float else np.inf) if is_given else width / 510
    if low < black - slack or high > white + slack:
        raise Ambiguous(doubt("outside"), options)
    levels = scaled(values, span)
    if is_given and _is_clipped_in_bulk(values, span, low, high, is_float=is_float):
        return levels, span, doubt("clipped")
    is_unsure = options.shares_range if is_given else raster.white is None
    if is_unsure and not either and (peak := _dim_peak(values, span, low, high)):
        return levels, span, doubt("dim")._replace(high=peak)
    return levels, span, either


def _suits_integers(raster: Raster, options: PixelOptions, low: float, high: float) -> bool:
    """Whether the given range can be meant for this image, and not only for others beside it."""
    if options.value_range is None or (options.shares_range and raster.white):
        return False
    (black, white), dtype = options.value_range, raster.values.dtype
    is_signed = dtype.kind == "i"
    if dtype.kind == "b":
        return False
    if white <= 1:
        return black <= low and high <= white and (black == 0 or low < 0)
    if dtype == np.uint8:
        return black >= 0 and white <= 255 and not options.shares_range
    return black >= 0 or is_signed or not options.shares_range


def _suits_another_range(
    dtype: np.dtype, options: PixelOptions, span: ValueRange, low: float, high: float
) -> bool:
    """Than the one that it is read in, where the options may have been meant for other images."""
    if low == high or not (options.shares_range or options.has_neighbours):
        return False
    if dtype.kind not in "biu":
        if (normalised := options.normalised) and normalised != ((0.5,), (0.5,)):
            return low >= -1 and high <= 1
        return bool(normalised or span != (0, 1)) and low >= 0 and high <= 1
    if not options.shares_range or options.value_range is None:
        return False
    if dtype == np.uint8:
        black, white = options.value_range
        return span == _BYTES and 0 <= black <= low and high <= white < 255
    return span != natural_range(dtype) == _BYTES and low >= 0 and high <= 255


def _denormalised(values: np.ndarray, options: PixelOptions) -> np.ndarray:
    assert options.normalised is not None
    mean, deviation = (np.array(each, values.dtype) for each in options.normalised)
    if len(mean) > 1 and values.shape[2:] != (len(mean),):
        flag = options.flag("normalised")
        raise InputError(f"it is not RGB, so {flag} needs one mean and one SD, as in 0.5,0.25")
    return values * deviation + mean


def _is_clipped_in_bulk(
    values: np.ndarray, span: ValueRange, low: float, high: float, *, is_float: bool
) -> bool:
    margin = OVERSHOOT * (span[1] - span[0])
    least, most = span[0] - margin, span[1] + margin
    count = np.count_nonzero(values > most) if high > most else 0
    if is_float and low < least:
        count += np.count_nonzero(values < least)
    return bool(count > (BULK_SHARE if is_float else _BULK_SHARE_OF_INTEGERS) * values.size)


def _dim_peak(values: np.ndarray, span: ValueRange, low: float, high: float) -> float | None:
    """The largest value, if it would be white in a range that is in common use."""
    white = span[1]
    if low == high or span[0] != 0 or values.dtype.kind == "b":
        return None
    if white <= 255:
        return high if high <= 1.01 * white / 255 else None
    if high == 65535:  # A dead sensor cell, or the mark for no data.
        high = float(values.max(where=values < high, initial=0))
    if not low < high <= white / 4:
        return None
    # A dark 8-bit picture that was widened to 16 bits shows it in its steps.
    is_widened = white == 65535 and not ((values % 257).any() and (values % 256).any())
    return None if is_widened else high
