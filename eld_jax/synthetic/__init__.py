"""Procedural images. Each generator is a pure function from a key and a side to RGB in [0, 1]."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.narrowing import in_32_bits
from eld_jax.synthetic.dead_leaves import MIXED, SQUARE, dead_leaves
from eld_jax.synthetic.fractal import fractal
from eld_jax.synthetic.noise import gaussian, spectrum, value_noise
from eld_jax.synthetic.statistical import statistical
from eld_jax.synthetic.stylegan import stylegan

Generator = Callable[..., Float[Array, "size size 3"]]

GENERATORS: dict[str, Generator] = {
    "gaussian": gaussian,
    "value-noise": value_noise,
    "spectrum": spectrum,
    "dead-leaves": dead_leaves,
    "fractal": fractal,
    "dead-leaves-squares": partial(dead_leaves, shapes=(SQUARE,)),
    "dead-leaves-oriented": partial(dead_leaves, shapes=(SQUARE,), turned=True),
    "dead-leaves-mixed": partial(dead_leaves, shapes=MIXED, turned=True),
    "dead-leaves-textures": partial(dead_leaves, shapes=MIXED, turned=True, textured=True),
    "wmm": partial(statistical, spectrum=False, colour=False, wavelets=True),
    "spectrum-color": partial(statistical, spectrum=True, colour=True, wavelets=False),
    "spectrum-color-wmm": partial(statistical, spectrum=True, colour=True, wavelets=True),
    "stylegan": stylegan,
}
GENERATORS = {name: in_32_bits(each) for name, each in GENERATORS.items()}
# The quick ones, which between them span the energies.
BASIC = tuple(GENERATORS)[:5]
MAX_SIZE = 1024

_BATCH, _BATCH_PIXELS = 32, 32 * 256 * 256


@checked
def generate(
    name: str, n: int, *, seed: int = 0, size: int = 64, **settings: Any
) -> UInt8[np.ndarray, "n h w 3"]:
    """`n` images from the named generator. Image `i` is the same whatever `n` is.

    `settings` are numbers that go to the generator, such as the `slopes` of `spectrum`.
    """
    return np.concatenate([*generate_batches(name, n, seed=seed, size=size, **settings)])


def generate_batches(
    name: str, n: int, *, seed: int = 0, size: int = 64, **settings: Any
) -> Iterator[UInt8[np.ndarray, "n h w 3"]]:
    """Refuses at once, and draws when iterated."""
    if name not in GENERATORS:
        raise InputError(f"there is no generator {name!r}; choose from {', '.join(GENERATORS)}")
    if n < 1 or not 2 <= size <= MAX_SIZE:
        raise InputError(f"cannot make {n} images of side {size}; sides run from 2 to {MAX_SIZE:,}")
    count = min(_BATCH, _BATCH_PIXELS // size**2)
    return (
        np.asarray(_batch(GENERATORS[name], size, count, seed, start, settings))[: n - start]
        for start in range(0, n, count)
    )


@partial(jax.jit, static_argnums=(0, 1, 2))
def _batch(
    generator: Generator,
    size: int,
    count: int,
    seed: Int[Array, ""],
    start: Int[Array, ""],
    settings: dict[str, Any],
) -> UInt8[Array, "count size size 3"]:
    def image(index: Array) -> Array:
        return generator(jax.random.fold_in(jax.random.key(seed), index), size, **settings)

    # A CPU is fastest one image at a time, which stays in its cache.
    together = None if jax.default_backend() == "cpu" else count
    images = jax.lax.map(image, start + jnp.arange(count), batch_size=together)
    return (images * 255).astype(jnp.uint8)  # Truncated, as the paper's sets were.
