"""Procedural images. Each generator is a pure function from a key and a side to RGB in [0, 1]."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from eld_jax.errors import InputError
from eld_jax.synthetic.dead_leaves import dead_leaves
from eld_jax.synthetic.fractal import fractal
from eld_jax.synthetic.noise import gaussian, spectrum, value_noise

Generator = Callable[[PRNGKeyArray, int], Float[Array, "size size 3"]]

GENERATORS: dict[str, Generator] = {
    "gaussian": gaussian,
    "value-noise": value_noise,
    "spectrum": spectrum,
    "dead-leaves": dead_leaves,
    "fractal": fractal,
}

_BATCH = 32


def generate(name: str, n: int, *, seed: int = 0, size: int = 64) -> UInt8[np.ndarray, "n h w 3"]:
    """`n` images from the named generator. Image `i` is the same whatever `n` is."""
    if name not in GENERATORS:
        raise InputError(f"there is no generator {name!r}; choose from {', '.join(GENERATORS)}")
    if n < 1 or size < 2:
        raise InputError(f"cannot make {n} images of side {size}")
    batches = [_batch(GENERATORS[name], size, seed, start) for start in range(0, n, _BATCH)]
    return np.concatenate(batches)[:n]


@partial(jax.jit, static_argnums=(0, 1))
def _batch(
    generator: Generator, size: int, seed: Int[Array, ""], start: Int[Array, ""]
) -> UInt8[Array, "batch size size 3"]:
    def image(index: Array) -> Array:
        return generator(jax.random.fold_in(jax.random.key(seed), index), size)

    # Truncated, as the paper's sets were.
    return (jax.lax.map(image, start + jnp.arange(_BATCH)) * 255).astype(jnp.uint8)
