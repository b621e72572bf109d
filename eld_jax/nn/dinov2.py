"""DINOv2 (Oquab et al., 2023) for inference, with every gain folded into a matrix."""

import math
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from eld_jax.nn.layers import FLOAT32, Arithmetic, Statistic, project, silu
from eld_jax.nn.tensors import Tensors, normalised

Tokens = Float[Array, "n length c"]
_Size = Annotated[int, msgspec.Meta(ge=1, le=2**14)]

# The authors' code resizes the grid of positions by a scale that is this many patches too large.
GRID_OFFSET = 0.1
_CUBIC = -0.75


class Dinov2Config(msgspec.Struct, frozen=True):
    """The part of `transformers`' config.json that decides the network, with its defaults."""

    hidden_size: _Size = 768
    num_hidden_layers: _Size = 12
    num_attention_heads: _Size = 12
    patch_size: _Size = 14
    layer_norm_eps: float = 1e-6
    hidden_act: Literal["gelu"] = "gelu"
    qkv_bias: Literal[True] = True
    use_swiglu_ffn: bool = False


class _Affine(nnx.Module):
    def __init__(self, matrix: Float[np.ndarray, "o i"], bias: Float[np.ndarray, " o"]):
        self.matrix, self.bias = Statistic(np.ascontiguousarray(matrix.T)), Statistic(bias)

    def __call__(self, x: Float[Array, "*lead i"], arithmetic: Arithmetic) -> Array:
        out = project(x.astype(arithmetic.dtype), self.matrix[...], arithmetic)
        return out + jnp.broadcast_to(self.bias[...].astype(out.dtype), out.shape)


class _Block(nnx.Module):
    def __init__(self, config: Dinov2Config, tensors: Tensors, prefix: str):
        self.config, width = config, config.hidden_size
        norms = {name: tensors.layer(prefix + name, width) for name in ("norm1", "norm2")}

        def after_norm(name: str, norm: str, outputs: int = width, gain: float = 1) -> _Affine:
            matrix, bias = tensors.layer(prefix + name, outputs, width)
            scale, shift = norms[norm]
            return _Affine(gain * matrix * scale, gain * (bias + matrix @ shift))

        def before_scale(name: str, scale: str, inputs: int) -> _Affine:
            matrix, bias = tensors.layer(prefix + name, width, inputs)
            gains = tensors.take(f"{prefix}{scale}.lambda1", width)
            return _Affine(gains[:, None] * matrix, gains * bias)

        sharpness = (width // config.num_attention_heads) ** -0.5
        self.query = after_norm("attention.attention.query", "norm1", gain=sharpness)
        self.key = after_norm("attention.attention.key", "norm1")
        self.value = after_norm("attention.attention.value", "norm1")
        self.mixed = before_scale("attention.output.dense", "layer_scale1", width)
        first, second = ("weights_in", "weights_out") if config.use_swiglu_ffn else ("fc1", "fc2")
        self.up = after_norm(f"mlp.{first}", "norm2", -1)
        hidden = len(self.up.bias[...]) // (1 + config.use_swiglu_ffn)
        self.down = before_scale(f"mlp.{second}", "layer_scale2", hidden)

    def __call__(self, x: Tokens, kept: int, arithmetic: Arithmetic) -> Tokens:
        """The first `kept` tokens. They attend to all."""

        def by_head(tokens: Tokens) -> Float[Array, "n heads length d"]:
            return tokens.reshape(*tokens.shape[:2], heads, -1).swapaxes(1, 2)

        heads, normed, x = self.config.num_attention_heads, _norm(x, self.config), x[:, :kept]
        query = by_head(self.query(normed[:, :kept], arithmetic))
        key, value = (by_head(each(normed, arithmetic)) for each in (self.key, self.value))
        scores = jnp.einsum("nhqd,nhkd->nhqk", query, key, precision=arithmetic.products)
        weights = jax.nn.softmax(scores.astype(jnp.float32)).astype(value.dtype)
        mixed = jnp.einsum("nhqk,nhkd->nhqd", weights, value, precision=arithmetic.products)
        x += self.mixed(mixed.swapaxes(1, 2).reshape(x.shape), arithmetic)
        hidden = self.up(_norm(x, self.config), arithmetic)
        if self.config.use_swiglu_ffn:
            gate, hidden = jnp.split(hidden, 2, axis=-1)
            return x + self.down(silu(gate) * hidden, arithmetic)
        return x + self.down(hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2, arithmetic)


class Dinov2(nnx.Module):
    """From the tensors of `transformers`' model, for square images of `patches` patches a side."""

    def __init__(
        self, config: Dinov2Config, tensors: Tensors, patches: int, offset: float = GRID_OFFSET
    ):
        self.config, self.width = config, (width := config.hidden_size)
        if width % config.num_attention_heads:
            raise ValueError("its width is not a multiple of its number of heads")
        kernel, bias = tensors.layer(
            "embeddings.patch_embeddings.projection", width, 3, *[config.patch_size] * 2
        )
        self.patches = _Affine(kernel.transpose(0, 2, 3, 1).reshape(width, -1), bias)
        (positions,) = tensors.take("embeddings.position_embeddings", 1, -1, width)
        first = tensors.take("embeddings.cls_token", 1, 1, width)[0] + positions[:1]
        self.positions = Statistic(np.vstack([first, _regridded(positions[1:], patches, offset)]))
        layers = (f"encoder.layer.{index}." for index in range(config.num_hidden_layers))
        self.blocks = nnx.List([_Block(config, tensors, prefix) for prefix in layers])
        self.last_norm = Statistic(np.stack(tensors.layer("layernorm", width)))
        tensors.require_used(but=("embeddings.mask_token", "classifier."))

    def __call__(
        self, images: Float[Array, "n side side #3"], arithmetic: Arithmetic = FLOAT32
    ) -> Float[Array, "n width"]:
        """The class token of images in [0, 1], after the last normalisation."""
        count, size = len(images), self.config.patch_size
        across = images.shape[1] // size
        cut = normalised(images).reshape(count, across, size, across, -1).swapaxes(2, 3)
        tokens = self.patches(cut.reshape(count, across**2, -1), arithmetic)
        x = jnp.pad(tokens, ((0, 0), (1, 0), (0, 0))) + self.positions[...][None]
        for block in self.blocks:  # Of the last one's outputs, only the class token is used.
            x = block(x, 1 if block is self.blocks[-1] else x.shape[1], arithmetic)
        return _norm(x, self.config)[:, 0] * self.last_norm[:1] + self.last_norm[1:]


def _norm(x: Tokens, config: Dinov2Config) -> Tokens:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(
        (centred**2).mean(axis=-1, keepdims=True) + config.layer_norm_eps
    )


def _regridded(
    positions: Float[np.ndarray, "before*before c"], after: int, offset: float
) -> Float[np.ndarray, "after*after c"]:
    """By PyTorch's bicubic filter, which is neither JAX's nor Pillow's."""
    before = math.isqrt(len(positions))
    grid = positions.reshape(before, before, positions.shape[1])
    if before == after:
        return positions
    centres = (np.arange(after)[:, None] + 0.5) * before / (after + offset) - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    near, far = ((_CUBIC + 2) * d - _CUBIC - 3) * d**2 + 1, _CUBIC * (d - 1) * (d - 2) ** 2
    weights = np.zeros((after, before), np.float32)
    rows = np.arange(after)[:, None]
    np.add.at(weights, (rows, taps.clip(0, before - 1)), np.where(d <= 1, near, far))
    return np.einsum("ih,jw,hwc->ijc", weights, weights, grid, optimize=True).reshape(after**2, -1)
