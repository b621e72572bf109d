"""The n-step sampler."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from eld_jax.bfn.base import Data, Flow, Network, draw_noise
from eld_jax.errors import InputError


def sample(
    flow: Flow, network: Network, key: PRNGKeyArray, shape: tuple[int, ...], steps: int
) -> Data:
    """Examples of `shape`, whose first axis counts them.

    It compiles once for each network and shape, whatever `steps` is. Give a network's weights as
    the arguments of a `jax.tree_util.Partial`, so that they are not compiled in.
    """
    if isinstance(steps, int) and steps < 1:
        raise InputError(f"sampling needs at least one step, not {steps}")
    return _sample(
        flow, network if isinstance(network, Partial) else Partial(network), key, shape, steps
    )


@partial(jax.jit, static_argnames=("flow", "shape"))
def _sample(
    flow: Flow, network: Network, key: PRNGKeyArray, shape: tuple[int, ...], steps: Array
) -> Data:
    def step(i: Array, belief: Any) -> Any:
        draw_key, noise_key = jax.random.split(jax.random.fold_in(key, i))
        accuracy = flow.step_accuracy(i[None], steps)
        guess = flow.draw(flow.predict(network, belief, (i[None] - 1) / steps), draw_key)
        sent = flow.send(guess, accuracy, draw_noise(flow, shape, noise_key))
        return flow.update(belief, sent, accuracy)

    belief = jax.lax.fori_loop(1, steps + 1, step, flow.prior(shape))
    return flow.mode(flow.predict(network, belief, jnp.ones(1)))
