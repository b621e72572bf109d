"""Convolutions whose kernels are held as `[taps * in, out]` matrices.

They compute in the dtype of their input, and are always told how exactly: JAX's default for
float32 would be TF32 or bfloat16, depending on the device.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Key

EXACT = jax.lax.Precision.HIGHEST

Features = Float[Array, "n h w c"]
Kernel = Float[Array, "rows columns i o"]
Convolution = Callable[[Features, Kernel, jax.lax.Precision], Float[Array, "n h w o"]]


def direct(x: Features, kernel: Kernel, precision: jax.lax.Precision) -> Float[Array, "n h w o"]:
    """XLA's own convolution, with zero padding."""
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"), precision=precision
    )


class Arithmetic(NamedTuple):
    """The dtype of a network's hidden layers, how exactly it multiplies, and how it convolves."""

    dtype: DTypeLike = jnp.float32
    products: jax.lax.Precision = EXACT
    convolution: Convolution = direct

    @classmethod
    def named(cls, name: str, convolution: Convolution = direct) -> "Arithmetic":
        """`tensorfloat32` is TF32 on a GPU, three bfloat16 passes on a TPU and exact on a CPU."""
        if name == "tensorfloat32":
            return cls(jnp.float32, jax.lax.Precision.HIGH, convolution)
        return cls(jnp.dtype(name), EXACT, convolution)


FLOAT32 = Arithmetic()


class Statistic(nnx.Variable):
    """Saved with the weights, never trained."""


def project(
    x: Float[Array, "*lead i"], matrix: Float[Array, "i o"], arithmetic: Arithmetic
) -> Float[Array, "*lead o"]:
    """A 1x1 convolution."""
    rows = x.reshape(-1, x.shape[-1])
    rows = jnp.dot(rows, matrix.astype(x.dtype), precision=arithmetic.products)
    return rows.reshape(*x.shape[:-1], -1)


def convolve(
    x: Float[Array, "n h w i"], matrix: Float[Array, "k o"], arithmetic: Arithmetic
) -> Float[Array, "n h w o"]:
    """A 1x1 or 3x3 convolution with zero padding, as the matrix's size says."""
    if matrix.shape[0] == x.shape[-1]:
        return project(x, matrix, arithmetic)
    kernel = matrix.reshape(3, 3, x.shape[-1], -1).astype(x.dtype)
    return arithmetic.convolution(x, kernel, arithmetic.products)


def as_product(
    x: Float[Array, "*n h w i"],
    kernel: Kernel,
    arithmetic: Arithmetic,
    stride: int = 1,
    padding: str = "constant",
) -> Float[Array, "*n rows columns o"]:
    """A convolution. On a CPU, XLA's own is ten times slower on a tiny image or inside a loop."""
    (h, w), size = x.shape[-3:-1], len(kernel)
    padded = jnp.pad(x, [*[(0, 0)] * (x.ndim - 3), *[(size // 2,) * 2] * 2, (0, 0)], padding)
    taps = [
        padded[..., i : i + h : stride, j : j + w : stride, :] for i, j in np.ndindex(size, size)
    ]
    return project(jnp.concatenate(taps, axis=-1), kernel.reshape(-1, kernel.shape[-1]), arithmetic)


def space_to_depth(x: Float[Array, "n 2*h 2*w c"]) -> Float[Array, "n h w 4*c"]:
    """Followed by a projection, this is a 2x2 convolution of stride 2."""
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c).swapaxes(2, 3).reshape(n, h // 2, w // 2, 4 * c)


def depth_to_space(x: Float[Array, "n h w 4*c"]) -> Float[Array, "n 2*h 2*w c"]:
    """After a projection, this is a 2x2 transposed convolution of stride 2."""
    n, h, w, c = x.shape
    return x.reshape(n, h, w, 2, 2, c // 4).swapaxes(2, 3).reshape(n, 2 * h, 2 * w, c // 4)


def per_channel(values: Float[Array, "*n c"]) -> Float[Array, "#n 1 1 c"]:
    """Shape one value per channel, or per image and channel, to broadcast over features."""
    return values.reshape(-1, 1, 1, values.shape[-1])


def silu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """With no exponential, which is slow on a CPU."""
    half = x / 2
    return half + half * jnp.tanh(half)


def dropout(
    x: Float[Array, "n *shape"], rate: float, keys: Key[Array, " n"] | None, layer: int
) -> Float[Array, "n *shape"]:
    """Each example has its own key, so that a batch can be split. Without keys, nothing drops."""
    if keys is None or rate == 0:
        return x

    def kept(key: Array) -> Array:
        return jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - rate, x.shape[1:])

    return jnp.where(jax.vmap(kept)(keys), x / (1 - rate), 0)


def random_kernel(fan_in: int, outputs: int, rngs: nnx.Rngs, gain: float = 1.0) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), (fan_in, outputs)) * gain / fan_in**0.5)


class Conv(nnx.Module):
    """1x1 or 3x3, with a bias. At size 1 it takes any leading axes."""

    def __init__(self, size: int, inputs: int, outputs: int, rngs: nnx.Rngs, gain: float = 1.0):
        shape, key = (size * size * inputs, outputs), jax.random.key_data(rngs.params())
        if isinstance(key, jax.core.Tracer):
            self.kernel = random_kernel(*shape, rngs, gain)
        else:  # On the host, as XLA would compile a program for every shape.
            values = np.random.default_rng(np.asarray(key)).normal(0, gain / shape[0] ** 0.5, shape)
            self.kernel = nnx.Param(jax.device_put(values.astype(np.float32)))
        self.bias = nnx.Param(jax.device_put(np.zeros(outputs, np.float32)))

    def __call__(
        self, x: Float[Array, "*lead i"], arithmetic: Arithmetic = FLOAT32
    ) -> Float[Array, "*lead o"]:
        out = convolve(x.astype(arithmetic.dtype), self.kernel[...], arithmetic)
        return out + jnp.broadcast_to(self.bias[...].astype(out.dtype), out.shape)


def zero_linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(
        inputs, outputs, kernel_init=nnx.initializers.zeros, precision=EXACT, rngs=rngs
    )
