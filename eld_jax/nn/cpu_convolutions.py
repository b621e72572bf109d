"""3x3 convolutions rearranged for a CPU, where XLA's own leave speed unused."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from eld_jax.nn.layers import Features, Kernel, direct

# With fewer channels, the rearranging costs more than it saves.
_WINOGRAD_CHANNELS, _PRODUCT_CHANNELS = 128, 64
# XLA picks a slower kernel for 48 outputs than for 64.
_OUTPUT_TILE = 32

# Winograd's F(4, 3), at the points 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2016).
_POINTS = np.array([0, 1, -1, 2, -2.0])
_TO_KERNEL = np.vstack([np.vander(_POINTS, 3, increasing=True), [0, 0, 1]])
_TO_OUTPUT = np.vstack([np.vander(_POINTS, 4, increasing=True), [0, 0, 0, 1]]).T
_TO_INPUT = np.linalg.inv(np.vstack([np.vander(_POINTS, 6, increasing=True), np.eye(6)[5]])).T


def for_scoring(x: Features, kernel: Kernel, precision: jax.lax.Precision) -> Array:
    inputs, outputs = kernel.shape[2:]
    if (
        min(inputs, outputs) >= _WINOGRAD_CHANNELS
        and x.shape[1] % 4 == 0
        and x.dtype == jnp.float32
    ):
        return _winograd(x, kernel, precision)
    spare = -outputs % _OUTPUT_TILE if outputs > _OUTPUT_TILE else 0
    return direct(x, jnp.pad(kernel, [(0, 0)] * 3 + [(0, spare)]), precision)[..., :outputs]


def _winograd(x: Features, kernel: Kernel, precision: jax.lax.Precision) -> Float[Array, "n h w o"]:
    """Four rows of output from six products of rows, where the direct way takes twelve.

    It loses about one digit, so is for float32 alone.
    """
    n, h, w, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (0, 0), (0, 0)))
    rows = _mix(_TO_INPUT, [padded[:, i : i + h - 3 : 4] for i in range(6)])
    kernels = _mix(_TO_KERNEL, [kernel[i : i + 1] for i in range(3)])
    products = [direct(*pair, precision) for pair in zip(rows, kernels, strict=True)]
    return jnp.stack(_mix(_TO_OUTPUT, products), axis=2).reshape(n, h, w, -1)


def _mix(matrix: np.ndarray, terms: list[Array]) -> list[Array]:
    def combine(weights: list[float]) -> Array:
        first, *rest = (w * term for w, term in zip(weights, terms, strict=True) if abs(w) > 1e-9)
        return sum(rest, first)

    return [combine(weights) for weights in matrix.tolist()]


def for_training(x: Features, kernel: Kernel, precision: jax.lax.Precision) -> Array:
    """The kernel's gradient as one matrix product. It has reverse-mode derivatives only."""
    is_wide = min(kernel.shape[2:]) >= _PRODUCT_CHANNELS
    return (_with_product_gradient if is_wide else direct)(x, kernel, precision)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _with_product_gradient(x: Features, kernel: Kernel, precision: jax.lax.Precision) -> Array:
    return direct(x, kernel, precision)


def _forward(x: Array, kernel: Array, precision: jax.lax.Precision) -> tuple[Array, tuple]:
    # Both rules call the function itself, so that the loss's second derivatives use them too.
    return _with_product_gradient(x, kernel, precision), (x, kernel)


def _backward(precision: jax.lax.Precision, saved: tuple, grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    n, h, w, inputs = x.shape
    across = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
    down = jnp.pad(grad, ((0, 0), (1, 1), (0, 0), (0, 0)))
    columns = jnp.concatenate([across[:, :, j : j + w] for j in range(3)], axis=-1)
    rows = jnp.concatenate([down[:, 2 - i : 2 - i + h] for i in range(3)], axis=-1)
    flat = (each.reshape(n * h * w, -1) for each in (columns, rows))
    product = jnp.einsum("pi,po->io", *flat, precision=precision)
    grad_x = _with_product_gradient(grad, kernel[::-1, ::-1].swapaxes(2, 3), precision)
    return grad_x, product.reshape(3, inputs, 3, -1).transpose(2, 0, 1, 3)


_with_product_gradient.defvjp(_forward, _backward)
