"""Self-attention, and the normalisation that goes before it. Their sums are float32."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from eld_jax.nn.layers import Arithmetic, Conv

Tokens = Float[Array, "n length c"]

_EPSILON = 1e-5
_LONGEST_WAVE = 1000


def layer_norm(x: Float[Array, "*lead c"]) -> Float[Array, "*lead c"]:
    return jax.nn.standardize(x.astype(jnp.float32), epsilon=_EPSILON).astype(x.dtype)


def group_norm(x: Float[Array, "n h w c"], groups: int) -> Float[Array, "n h w c"]:
    """With no groups, `x` as it is."""
    if groups == 0:
        return x
    n, h, w, c = x.shape
    groups = math.gcd(groups, c)
    split = x.astype(jnp.float32).reshape(n, h * w, groups, c // groups)
    return jax.nn.standardize(split, (1, 3), epsilon=_EPSILON).reshape(x.shape).astype(x.dtype)


def _rotate(x: Float[Array, "n length heads d"]) -> Float[Array, "n length heads d"]:
    """Rotary positions (Su et al., 2021): products then depend on distance alone."""
    half = x.shape[-1] // 2
    angles = np.arange(x.shape[1])[:, None] * np.geomspace(1, 1 / _LONGEST_WAVE, half)
    cos, sin = (jnp.asarray(f(angles)[None, :, None], x.dtype) for f in (np.cos, np.sin))
    a, b, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos, rest], axis=-1)


class Attention(nnx.Module):
    def __init__(self, width: int, heads: int, rngs: nnx.Rngs, *, is_ordered: bool):
        self.heads, self.is_ordered = heads, is_ordered
        self.inputs = Conv(1, width, 3 * width, rngs)
        self.output = Conv(1, width, width, rngs, 0)

    def __call__(self, x: Tokens, arithmetic: Arithmetic) -> Tokens:
        n, length, width = x.shape
        parts = self.inputs(x, arithmetic).reshape(n, length, 3, self.heads, width // self.heads)
        query, key, value = jnp.unstack(parts, axis=2)
        if self.is_ordered:
            query, key = _rotate(query), _rotate(key)
        scores = jnp.einsum("nqhd,nkhd->nhqk", query, key, precision=arithmetic.products)
        weights = jax.nn.softmax(scores.astype(jnp.float32) / math.sqrt(query.shape[-1]))
        mixed = jnp.einsum(
            "nhqk,nkhd->nqhd", weights.astype(x.dtype), value, precision=arithmetic.products
        )
        return self.output(mixed.reshape(x.shape), arithmetic)
