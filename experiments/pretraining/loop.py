"""One loop for pretraining, probing and fine-tuning. It carries on from its last checkpoint."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from jaxtyping import Array, PRNGKeyArray

from experiments.pretraining.recipes import Schedule

_CHECKPOINT_SECONDS = 120


class Objective(Protocol):
    """Hashable. `memory` is what it keeps between steps besides the model, such as a teacher."""

    def __call__(
        self, model: Any, memory: Any, batch: Sequence[Array], key: PRNGKeyArray, progress: Array, /
    ) -> tuple[Array, Any]:
        """The loss and the next memory. `progress` runs from 0 to 1."""
        ...


class State(NamedTuple):
    model: Any
    memory: Any
    optimiser: Any


def _optimiser(schedule: Schedule, per_epoch: int) -> optax.GradientTransformation:
    steps, warmup = schedule.epochs * per_epoch, int(schedule.warmup_epochs * per_epoch)
    rate: Callable = optax.warmup_cosine_decay_schedule(0, schedule.rate, warmup, steps)
    if schedule.drops:
        drops = {epoch * per_epoch: schedule.factor for epoch in schedule.drops}
        rate = optax.piecewise_constant_schedule(schedule.rate, drops)

    def decay(step: Array) -> Array:
        first, last = schedule.decay
        return last + (first - last) * (1 + jnp.cos(math.pi * step / steps)) / 2

    def is_matrix(model: Any) -> Any:
        return jax.tree.map(lambda weight: weight.ndim == 2 and len(weight) > 1, model)

    decayed = optax.add_decayed_weights(decay, is_matrix)
    middle = (
        (decayed, optax.trace(0.9))
        if schedule.optimiser == "sgd"
        else (optax.scale_by_adam(), decayed)
    )
    return optax.chain(
        optax.clip_by_global_norm(schedule.clip), *middle, optax.scale_by_learning_rate(rate)
    )


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _step(
    objective: Objective,
    schedule: Schedule,
    per_epoch: int,
    structure: Any,
    leaves: list[Array],
    batch: Sequence[Array],
    seed: Array,
    step: Array,
) -> tuple[list[Array], Array]:
    """A flat list passes in and out much faster than modules do."""
    state = jax.tree.unflatten(structure, leaves)
    key, progress = (
        jax.random.fold_in(jax.random.key(seed), step),
        step / (schedule.epochs * per_epoch),
    )
    gradient = jax.value_and_grad(objective, has_aux=True)
    (loss, memory), gradients = gradient(state.model, state.memory, batch, key, progress)
    updates, optimiser = _optimiser(schedule, per_epoch).update(
        gradients, state.optimiser, state.model
    )
    return jax.tree.leaves(
        State(optax.apply_updates(state.model, updates), memory, optimiser)
    ), loss


def optimise(
    objective: Objective,
    model: Any,
    memory: Any,
    data: Sequence[np.ndarray],
    schedule: Schedule,
    seed: int,
    checkpoints: Path,
) -> State:
    """`data` is arrays with a row for each example. They may be mapped from the disk."""
    size = min(schedule.batch, len(data[0]))
    per_epoch = len(data[0]) // size
    leaves, structure = jax.tree.flatten(
        State(model, memory, _optimiser(schedule, per_epoch).init(model))
    )
    options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
    with closing(ocp.CheckpointManager(checkpoints.resolve(), options=options)) as manager:
        if done := manager.latest_step() or 0:
            leaves = manager.restore(done, args=ocp.args.StandardRestore(leaves))
        saved_at = time.monotonic()
        for epoch in range(done, schedule.epochs):
            order = np.random.default_rng([seed, epoch]).permutation(len(data[0]))
            for index, rows in enumerate(order[: per_epoch * size].reshape(per_epoch, size)):
                batch, step = [each[np.sort(rows)] for each in data], epoch * per_epoch + index
                leaves, loss = _step(
                    objective, schedule, per_epoch, structure, leaves, batch, seed, step
                )
            if not np.isfinite(loss):
                raise SystemExit(f"the loss stopped being finite in epoch {epoch + 1}")
            if time.monotonic() - saved_at >= _CHECKPOINT_SECONDS:
                manager.save(epoch + 1, args=ocp.args.StandardSave(leaves))
                saved_at = time.monotonic()
    return jax.tree.unflatten(structure, leaves)
