"""Convolutions whose kernels are held as `[taps * in, out]` matrices.

They compute in the dtype of their input. float32 is true float32 on every device, where JAX's
default would be TF32 or bfloat16.
"""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

EXACT = jax.lax.Precision.HIGHEST

Features = Float[Array, "n h w c"]


def project(x: Float[Array, "*lead i"], matrix: Float[Array, "i o"]) -> Float[Array, "*lead o"]:
    """A 1x1 convolution."""
    rows = jnp.dot(x.reshape(-1, x.shape[-1]), matrix.astype(x.dtype), precision=EXACT)
    return rows.reshape(*x.shape[:-1], -1)


def convolve(x: Float[Array, "n h w i"], matrix: Float[Array, "k o"]) -> Float[Array, "n h w o"]:
    """A square convolution with zero padding, whose size follows from the matrix."""
    size = math.isqrt(matrix.shape[0] // x.shape[-1])
    if size == 1:
        return project(x, matrix)
    kernel = matrix.reshape(size, size, x.shape[-1], -1).astype(x.dtype)
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"), precision=EXACT
    )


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


def zero_linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(
        inputs, outputs, kernel_init=nnx.initializers.zeros, precision=EXACT, rngs=rngs
    )
