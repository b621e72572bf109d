"""Tune a generator's settings by gradient, so that its images match a reference in some views."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

import eld_jax

Parameters = Float[Array, "k 2"]
Values = Mapping[str, Float[Array, " n"]]

_BATCH, _RATE = 64, 0.1


def tune(
    values_of: Callable[[Parameters, Array], Values],
    start: Parameters,
    guides: Mapping[str, np.ndarray],
    steps: int,
    seed: int,
) -> Parameters:
    """`values_of` gives each view of the images of some keys, and `guides` those of real images.

    pELD's ranks have no gradient, so they are read off a piecewise-linear CDF of the guide.
    """
    levels, even = np.linspace(0, 1, 21, dtype=np.float32), (np.arange(_BATCH) + 0.5) / _BATCH
    optimiser = optax.adam(optax.cosine_decay_schedule(_RATE, steps))

    def distance(values: Array, guide: np.ndarray) -> Array:
        quantiles = np.quantile(guide, levels).astype(np.float32)
        ranks = jnp.interp(values, quantiles, levels, left="extrapolate", right="extrapolate")
        return eld_jax.eld(ranks, reference=even.astype(np.float32))

    def loss(parameters: Parameters, key: Array) -> Array:
        values = values_of(parameters, jax.random.split(key, _BATCH))
        return jnp.array([distance(values[name], guide) for name, guide in guides.items()]).mean()

    @jax.jit
    def step(parameters: Array, state: optax.OptState, key: Array) -> tuple[Array, optax.OptState]:
        updates, state = optimiser.update(jax.grad(loss)(parameters, key), state)
        return parameters + updates, state

    parameters, state = start, optimiser.init(start)
    for key in jax.random.split(jax.random.key(1000 + seed), steps):
        parameters, state = step(parameters, state, key)
    return parameters
