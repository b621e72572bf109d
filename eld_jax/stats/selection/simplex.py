"""Minimise a smooth convex function of a few weights that add up to one."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Weights = Float[Array, " k"]
# Its value at some weights, at a softness that falls towards zero.
Value = Callable[[Weights, Array], Float[Array, ""]]

_SOFTNESS = np.geomspace(0.1, 3e-6, 80, dtype=np.float32)
_STEP_SIZES = np.append(0.6 ** np.arange(15), 0).astype(np.float32)
_SLACK = 1e-6


def minimise(value: Value, most: Weights) -> Weights:
    """Newton's method inside log barriers at 0 and `most`, which fade.

    Where several answers are equally good it gives the central one, so equal sources weigh equally.
    """
    count = most.size
    ceiling = most * (1 + _SLACK) + _SLACK / count

    def step(weights: Weights, softness: Array) -> tuple[Weights, None]:
        barrier, room = softness / count, ceiling - weights
        gradient, hessian = (of(value)(weights, softness) for of in (jax.grad, jax.hessian))
        gradient += barrier * (1 / room - 1 / weights)
        diagonal = jnp.diag(hessian) + barrier * (1 / room**2 + 1 / weights**2)
        scale = jax.lax.rsqrt(diagonal)
        # Scaled to a unit diagonal, with a little more, so that float32 can solve it.
        scaled = jnp.fill_diagonal(hessian * jnp.outer(scale, scale), 1 + 1e-6, inplace=False)
        gradient -= jnp.sum(gradient * scale**2) / jnp.sum(scale**2)
        solved = jnp.linalg.solve(scaled, jnp.stack([gradient * scale, scale], axis=1))
        descent, balance = (solved * scale[:, None]).T
        direction = balance * descent.sum() / balance.sum() - descent

        reach = jnp.min(jnp.where(direction < 0, weights, room) / (jnp.abs(direction) + 1e-30))
        trials = weights[None] + jnp.outer(jnp.minimum(1, 0.99 * reach) * _STEP_SIZES, direction)
        walls = jnp.sum(jnp.log(trials) + jnp.log(ceiling[None] - trials), axis=1)
        costs = jax.vmap(value, (0, None))(trials, softness) - barrier * walls
        return jnp.vstack([trials[:-1], weights])[jnp.nanargmin(costs)], None

    weights, _ = jax.lax.scan(step, most / most.sum(), jnp.asarray(_SOFTNESS))
    return jnp.minimum(weights / weights.sum(), most)
