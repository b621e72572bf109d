"""Pillow's box filter on a device, to the bit."""

from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, UInt8
from PIL import Image

from eld_jax.decode.preprocess import Shrink, resize_weights
from eld_jax.measures.forks import is_forked
from eld_jax.narrowing import in_32_bits

Pixels = UInt8[np.ndarray, "n h w *c"]

# Pillow's weights are integers with this many bits after the point.
_BITS = 22
_MOST_BYTES = 2**26


def device_shrink() -> Shrink | None:
    """None on a CPU, where Pillow does it."""
    return None if is_forked() or jax.default_backend() == "cpu" else shrink


@in_32_bits
def shrink(stack: Pixels, size: tuple[int, int]) -> Pixels | None:
    """To this width and height. None for a shape at which Pillow would give other pixels."""
    if (axes := _pillows_order(stack.shape[1:], size)) is None:
        return None
    step = 1 << max(_MOST_BYTES // stack[0].size, 1).bit_length() - 1
    parts = (stack[start : start + step] for start in range(0, len(stack), step))
    return np.concatenate([_shrunk(part, size, axes) for part in parts])


@lru_cache(maxsize=64)
def _pillows_order(shape: tuple[int, ...], size: tuple[int, int]) -> tuple[int, int] | None:
    """It rounds after each axis, and which comes first depends on the shape and on its version."""
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    expected = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BOX))
    orders = (2, 1), (1, 2)
    return next((a for a in orders if (_shrunk(image[None], size, a) == expected).all()), None)


def _shrunk(stack: Pixels, size: tuple[int, int], axes: tuple[int, int]) -> Pixels:
    """Padded to a power of two, so that few programs are compiled."""
    count = len(stack)
    if spare := (1 << (count - 1).bit_length()) - count:
        stack = np.concatenate([stack, np.zeros((spare, *stack.shape[1:]), np.uint8)])
    boxes = [_boxes(stack.shape[axis], size[2 - axis]) for axis in axes]
    return np.asarray(_along(stack, boxes, axes))[:count]


Boxes = tuple[Float[Array, "after before"], Int32[Array, " after"]]


@lru_cache(maxsize=64)
def _boxes(before: int, after: int) -> Boxes:
    """Which pixels each new one is the mean of, and the weight that each of them has."""
    members = resize_weights(before, after, Image.Resampling.BOX) > 0
    weights = (0.5 + 2**_BITS / members.sum(axis=1)).astype(np.int32)
    return jnp.asarray(members, jnp.bfloat16), jnp.asarray(weights)


@partial(jax.jit, static_argnames="axes")
def _along(pixels: UInt8[Array, "n h w *c"], boxes: list[Boxes], axes: tuple[int, int]) -> Array:
    for axis, (members, weights) in zip(axes, boxes, strict=True):
        # bfloat16 holds every byte, and float32 their sums, exactly.
        rows = jnp.moveaxis(pixels, axis, -1).astype(jnp.bfloat16)
        sums = jnp.dot(rows, members.T, preferred_element_type=jnp.float32).astype(jnp.int32)
        means = (sums * jnp.broadcast_to(weights, sums.shape) + 2 ** (_BITS - 1)) >> _BITS
        pixels = jnp.moveaxis(means.clip(0, 255), -1, axis).astype(jnp.uint8)
    return pixels
