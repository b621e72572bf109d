"""Random views of a batch, made on the device."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from experiments.pretraining.networks import Images

_TO_YIQ = np.array(
    [[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]], np.float32
)
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


@dataclass(frozen=True)
class View:
    """A crop of a random share of the `area`, flipped half of the time.

    Attributes:
        jitter: The most change in brightness, contrast, saturation and hue, at `jittered` odds.
        gray: The odds of losing colour. `blurred` and `solarised` are odds too.
    """

    side: int
    area: tuple[float, float] = (0.08, 1.0)
    jitter: tuple[float, float, float, float] = (0, 0, 0, 0)
    jittered: float = 1.0
    gray: float = 0.0
    blurred: float = 0.0
    solarised: float = 0.0

    def __call__(self, key: PRNGKeyArray, images: Images) -> Images:
        return jax.vmap(self._one)(jax.random.uniform(key, (len(images), 14)), images)

    def _one(self, draws: Float[Array, " 14"], image: Float[Array, "h w 3"]) -> Array:
        area = self.area[0] + draws[0] * (self.area[1] - self.area[0])
        aspect = (4 / 3) ** (draws[1] - 0.5)
        height, width = (jnp.minimum(jnp.sqrt(area) * each, 1) for each in (aspect, 1 / aspect))
        blur = (draws[2] < self.blurred) * (0.1 + 1.9 * draws[3]) * self.side / 224
        rows = self._sampler(image.shape[0], height, draws[4], blur)
        columns = self._sampler(image.shape[1], width, draws[5], blur)
        columns = jnp.where(draws[6] < 0.5, columns[::-1], columns)
        crop = jnp.einsum("ih,jw,hwc->cij", rows, columns, image)

        change = (draws[7] < self.jittered) * jnp.array(self.jitter) * (2 * draws[8:12] - 1)
        brightness, contrast, saturation = 1 + change[:3]
        cos, sin = jnp.cos(2 * jnp.pi * change[3]), jnp.sin(2 * jnp.pi * change[3])
        chroma = saturation * (draws[12] >= self.gray) * jnp.array([[cos, -sin], [sin, cos]])
        matrix = _FROM_YIQ @ jnp.eye(3).at[1:, 1:].set(chroma) @ _TO_YIQ * contrast
        offset = (1 - contrast) * _TO_YIQ[0] @ crop.mean(axis=(1, 2))
        coloured = [sum(row[c] * crop[c] for c in range(3)) for row in matrix]
        out = (brightness * (jnp.stack(coloured, axis=-1) + offset)).clip(0, 1)
        return jnp.where((draws[13] < self.solarised) & (out > 0.5), 1 - out, out)

    def _sampler(
        self, length: int, share: Array, place: Array, blur: Array
    ) -> Float[Array, "side length"]:
        """A tent filter, widened for shrinking and for blur, whose SD is in output pixels."""
        step = share * length / self.side
        centres = place * (1 - share) * length + (jnp.arange(self.side) + 0.5) * step - 0.5
        reach = jnp.sqrt(jnp.maximum(step, 1) ** 2 + 6 * (blur * step) ** 2)
        weights = jnp.maximum(0, 1 - jnp.abs(centres[:, None] - jnp.arange(length)[None]) / reach)
        return weights / weights.sum(axis=1, keepdims=True)
