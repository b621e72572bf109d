"""How an energy function gives each view. `table/views.py` says what size each one needs."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from eld_jax.decode.preprocess import LUMA, Preprocessing, resize_weights
from eld_jax.decode.views import FILTER, Detail, Halved
from eld_jax.models.base import EnergyFunction, Images
from eld_jax.nn.layers import EXACT
from eld_jax.table.views import DETAIL, VIEWS, WHOLE
from eld_jax.units import db_per_nat

# Under this, a quarter of the size is too few pixels to say anything.
_LEAST_SIDE = 16
_COARSE = ("half", "quarter", "structure", "colourfulness", "hue", "tint", "brightness")
# A mean of four levels is often halfway between two, where rounding errors must not decide.
_TIE_BREAK = 5e-4


def can_have_views(preprocessing: Preprocessing) -> bool:
    """If its model takes other sizes too."""
    return not preprocessing.is_text and min(preprocessing.image_shape[:2]) >= _LEAST_SIDE


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CoarseViews:
    """The views that come from an image in colour at half of the scorer's size."""

    energy: EnergyFunction
    channels: int = field(metadata={"static": True})
    size_multiple: int = field(metadata={"static": True})

    def __call__(self, halves: Float[Array, "n h w 3"]) -> Float[Array, "n views"]:
        red, green, blue = jnp.split(quarters := _pooled(halves), 3, axis=-1)
        luma, seen = _luma(quarters), self._seen(quarters)
        chroma = (128 / 255 + (c - luma) / (2 - 2 * LUMA[i]) for c, i in ((blue, 2), (red, 0)))
        # This keeps the spectrum, and so the energy of Gaussian noise, but loses flat areas.
        mean = seen.mean(axis=(1, 2), keepdims=True)
        overlaid = mean + (seen + seen[:, ::-1, ::-1] - 2 * mean) / np.sqrt(2)
        planes = [jnp.broadcast_to(each, seen.shape) for each in (seen, overlaid, *chroma)]
        quarter, overlay, cb, cr = self._in_db(jnp.concatenate(planes)).reshape(4, -1)
        values = {
            "half": self._in_db(self._seen(halves)),
            "quarter": quarter,
            "structure": quarter - overlay,
            "colourfulness": cb + cr - 2 * quarter,
            "hue": 255 * (LUMA[1] * (red - green) + LUMA[2] * (red - blue)).mean(axis=(1, 2, 3)),
            "tint": 255 * (red - blue).mean(axis=(1, 2, 3)),
            "brightness": 255 * luma.mean(axis=(1, 2, 3)),
        }
        return jnp.stack([values[name] for name in _COARSE], axis=1)

    def _seen(self, images: Float[Array, "n h w 3"]) -> Images:
        return images if self.channels == 3 else _luma(images)

    def _in_db(self, images: Images) -> Float[Array, " n"]:
        margins = [(0, -side % self.size_multiple) for side in images.shape[1:3]]
        padded = jnp.pad(_at_levels(images), [(0, 0), *margins, (0, 0)], mode="symmetric")
        return self.energy(padded) * db_per_nat(int(np.prod(padded.shape[1:])))


def named_views(energy: Any, detail: Any, coarse: Any, dimensions: int) -> dict[str, Any]:
    """From the energies of the whole and of the detail, and `CoarseViews`. In NumPy or in JAX."""
    values = {name: coarse[:, index] for index, name in enumerate(_COARSE)}
    values[WHOLE], values[DETAIL] = (each * db_per_nat(dimensions) for each in (energy, detail))
    values["fine_step"] = values[WHOLE] - values["half"]
    values["coarse_step"] = values["half"] - values["quarter"]
    return {name: values[name] for name in VIEWS}


def halved(images: Float[Array, "n H W c"], halving: Halved) -> Float[Array, "n h w 3"]:
    """What `halving` makes of a picture, on the device."""
    height, width = images.shape[1:3]
    images = jnp.broadcast_to(_at_levels(images), (*images.shape[:3], 3))
    kept = min(width, halving.width), min(height, halving.height)
    images = _resized(images, kept, Image.Resampling.BOX)
    if kept == (halving.width, halving.height):
        return _pooled(images)
    images = _resized(images, halving.fitting(*kept), FILTER)
    return _resized(images, halving.image_shape[1::-1], Image.Resampling.NEAREST)


def central(images: Float[Array, "n H W c"], detail: Detail) -> Images:
    """What `detail` makes of a picture, on the device."""
    images = _luma(images) if images.shape[-1] > detail.channels else images
    spans = detail.spans(images.shape[2], images.shape[1])
    centre = _resized(_at_levels(images), (detail.width, detail.height), FILTER, spans)
    return jnp.broadcast_to(centre, (len(images), *detail.image_shape))


def _resized(
    images: Images, size: tuple[int, ...], kind: Image.Resampling, spans: Any = (None, None)
) -> Images:
    if images.shape[2:0:-1] == size:
        return images
    across, down = map(resize_weights, images.shape[2:0:-1], size, (kind, kind), spans)
    # Pillow rounds after each axis, and a smooth plane's energy depends on that.
    images = _at_levels(jnp.einsum("nhwc,jw->nhjc", images, across, precision=EXACT))
    return _at_levels(jnp.einsum("nhwc,ih->niwc", images, down, precision=EXACT))


def _pooled(images: Images) -> Images:
    height, width = (side // 2 * 2 for side in images.shape[1:3])
    rows = images[:, 0:height:2] + images[:, 1:height:2]
    return _at_levels((rows[:, :, 0:width:2] + rows[:, :, 1:width:2]) / 4)


def _luma(images: Float[Array, "n h w 3"]) -> Float[Array, "n h w 1"]:
    return sum(weight * images[..., c : c + 1] for c, weight in enumerate(LUMA))  # type: ignore[return-value]


def _at_levels(images: Images) -> Images:
    """Rounded to 8 bits, with the gradient of the values as they were."""
    still = jax.lax.stop_gradient(images)
    return jnp.floor(still.clip(0, 1) * 255 + 0.5 + _TIE_BREAK) / 255 + (images - still)
