"""From stored values with any number of bands to 8-bit gray or RGB, perhaps with an opacity."""

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from eld_jax.decode.doubts import Ambiguous, Doubt
from eld_jax.decode.levels import changes_bytes, natural_range, scaled, to_levels
from eld_jax.decode.pixel_options import ALPHA, PixelOptions
from eld_jax.decode.pixels import ARRAY, TIFF, Raster, UnusableImage
from eld_jax.options import ValueRange

_CMYK = 4
# A mask is clear or opaque over this share of the picture, or else is a plain gradient.
_EXTREME_SHARE, _SMOOTH_SHARE = 1 / 3, 0.95


def to_bytes(
    raster: Raster, options: PixelOptions
) -> tuple[UInt8[np.ndarray, "h w *c"], Doubt | None]:
    """With two or four bands, the last is opacity."""
    values = raster.values
    if values.size == 0:
        raise UnusableImage("is empty")
    is_plain = raster.bands == (raster.colours or min(raster.bands, 3)) and raster.bands in (1, 3)
    is_as_stored = values.dtype == np.uint8 and not (raster.white or raster.is_inverted)
    if is_plain and is_as_stored and not changes_bytes(options):
        return values, None

    unclear = Doubt("bands", raster.format, values.dtype.name, raster.bands, raster.bands)
    if (choice := _choose(raster, options)) is None:
        raise Ambiguous(unclear, options)
    chosen, has_alpha, is_sure = choice
    planes = np.atleast_3d(values)
    colour = planes if chosen == [*range(raster.bands)] else planes[..., chosen]
    colour = colour[..., 0] if len(chosen) == 1 else colour
    levels, span, doubt = to_levels(raster._replace(values=colour), options)
    levels = ~levels if raster.is_inverted else levels
    if len(chosen) == _CMYK:
        inks = Image.frombytes("CMYK", levels.shape[1::-1], levels.tobytes())
        levels = np.asarray(inks.convert("RGB"))
    if not has_alpha:
        return levels, doubt
    opacity = _opacity(planes[..., -1], span)
    # No colour is brighter than the opacity that it has been multiplied by.
    is_sure |= raster.is_premultiplied and bool((np.atleast_3d(levels) <= opacity[..., None]).all())
    if not (is_sure or _is_mask(opacity, levels)):
        raise Ambiguous(unclear, options)
    if raster.is_premultiplied:
        on_white = np.atleast_3d(levels) + (~opacity)[..., None].astype(np.uint16)
        return on_white.clip(0, 255).astype(np.uint8).reshape(levels.shape), doubt
    return np.dstack([levels, opacity]), doubt


def _choose(raster: Raster, options: PixelOptions) -> tuple[list[int], bool, bool] | None:
    """The colour's bands, whether the last band may be opacity, and whether it surely is."""
    count, is_free_form = raster.bands, raster.format in (ARRAY, TIFF)
    if options.bands and (is_free_form or not options.shares_bands):
        chosen = [band - 1 for band in options.bands if band != ALPHA]
        is_reordered = count == 3 and chosen != [0, 1, 2]
        if max(chosen) < count:
            if options.is_reference and options.shares_bands and is_reordered:
                return None
            return chosen, ALPHA in options.bands and count - 1 > max(chosen), True
        if is_free_form and not options.shares_bands:
            return None
    colours = raster.colours or (3 if count > 2 else 1)
    if count - colours not in (0, 1):
        return None
    is_sure = raster.has_alpha or colours == _CMYK
    return list(range(colours)), count > colours, is_sure


def _opacity(band: np.ndarray, span: ValueRange) -> UInt8[np.ndarray, "h w"]:
    if not np.isfinite(band).all():
        raise UnusableImage("holds NaN or infinity")
    is_within = span[0] <= band.min() and band.max() <= span[1]
    return scaled(band, span if is_within or band.dtype.kind == "f" else natural_range(band.dtype))


def _is_mask(band: UInt8[np.ndarray, "h w"], colour: UInt8[np.ndarray, "h w *c"]) -> bool:
    """As against a picture, such as near infrared, which aerial files often call alpha."""
    if band.min() == band.max():
        return True
    has_data = (band > 0) | np.atleast_3d(colour).any(axis=2)
    if np.mean(np.isin(band[has_data], (0, 255))) >= _EXTREME_SHARE:
        return True
    bends = (np.abs(np.diff(band.astype(np.int16), 2, axis)).ravel() for axis in (0, 1))
    is_gradient = all(np.sum(bend > 1) <= (1 - _SMOOTH_SHARE) * bend.size for bend in bends)
    return is_gradient and band.max() > 240 and has_data.mean() > 0.5
