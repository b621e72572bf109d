"""The residual U-Net as a predictor of the noise in `y = x + sigma * noise`, for `x` in [-1, 1]."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from eld_jax.nn.contrast import PER_CHANNEL, local_contrast
from eld_jax.nn.layers import Arithmetic, Features
from eld_jax.nn.residual_unet import DropoutKeys, ResidualUNet, UNetLayout

# Photographs have about this variance. It only has to be of the right size.
_PIXEL_VARIANCE = 0.25


@dataclass(frozen=True)
class DenoiserLayout(UNetLayout):
    """
    Attributes:
        fourier: Cycles per unit of the waves of the input that join it.
        shortcuts: Give the network local contrast, and have it correct a simple denoiser. It then
            learns in thousands of steps, where the papers' plain networks take a million.
    """

    fourier: tuple[int, ...] = ()
    shortcuts: bool = True


class Denoiser(nnx.Module):
    """With `with_scale`, a second output is the log of the SD that it expects of its error.

    Where the noise gets small enough to show `bins`, a wave of their period is a shortcut.
    """

    def __init__(
        self,
        channels: int,
        layout: DenoiserLayout,
        rngs: nnx.Rngs,
        *,
        with_scale: bool = False,
        bins: int = 0,
    ):
        self.shortcuts = layout.shortcuts
        self.fourier = (*layout.fourier, bins / 2) if bins and layout.shortcuts else layout.fourier
        per_channel = (PER_CHANNEL if layout.shortcuts else 1) + 2 * len(self.fourier)
        self.unet = ResidualUNet(per_channel * channels, (1 + with_scale) * channels, layout, rngs)

    def __call__(
        self,
        y: Features,
        variance: Float[Array, "#n"],
        time: Float[Array, "#n"],
        arithmetic: Arithmetic,
        keys: DropoutKeys = None,
    ) -> Float[Array, "n h w c outputs"]:
        t = variance.reshape(-1, 1, 1, 1)
        # This is the mean of a continuous Bayesian flow, and near enough a diffusion's latent.
        shrunk = y / (1 + t)
        angles = [2 * math.pi * cycles * shrunk for cycles in self.fourier]
        waves = [wave(angle) for angle in angles for wave in (jnp.sin, jnp.cos)]

        def network(features: Features) -> Array:
            out = self.unet(jnp.concatenate([features, *waves], axis=-1), time, arithmetic, keys)
            return out.reshape(*y.shape, -1)

        if not self.shortcuts:
            return network(shrunk)
        total = t + _PIXEL_VARIANCE
        contrast = local_contrast(y, t)
        out = network(contrast.features(y * jax.lax.rsqrt(total)))
        gain = jnp.sqrt(t / contrast.scale * _PIXEL_VARIANCE / total)
        noise = jnp.sqrt(t) * y / total + gain * out[..., 0]
        log_scale = out[..., 1:] + jnp.log(_PIXEL_VARIANCE / total)[..., None] / 2
        return jnp.concatenate([noise[..., None], log_scale], axis=-1)
