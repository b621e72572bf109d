"""The optimiser and the training steps."""

import logging
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from eld_jax.errors import InputError
from eld_jax.progress import track
from eld_jax.scorers.base import DensityModel, Images
from train_scorer.config import TrainConfig
from train_scorer.data import Pixels, float_batches, random_crops

log = logging.getLogger(__name__)

Terms = dict[str, Float[Array, ""]]

_REPORTS = 20
_STEPS_PER_CHECK = 10
_EVALUATION_BATCH = 8


def make_optimiser(config: TrainConfig) -> optax.GradientTransformation:
    peak, warmup = config.learning_rate, min(config.warmup_steps, config.steps - 1)
    if config.halve_every:
        rate = optax.exponential_decay(peak, config.halve_every, 0.5, staircase=True)
    else:
        rate = optax.warmup_cosine_decay_schedule(0.0, peak, warmup, config.steps, peak / 100)
    make = optax.contrib.muon if config.optimiser == "muon" else optax.adamw
    optimiser = make(rate, weight_decay=config.weight_decay)
    if config.max_gradient_norm is None:
        return optimiser
    return optax.chain(optax.clip_by_global_norm(config.max_gradient_norm), optimiser)


def fit(model: DensityModel, pixels: Pixels, config: TrainConfig, key: PRNGKeyArray) -> None:
    """Train `model` in place. Each step's batch and noise follow from the seed and its number."""
    graph, state, *constants = nnx.split(model, nnx.Param, ...)
    # Plain lists of arrays pass in and out of a compiled step much faster than modules do.
    weights, structure = jax.tree.flatten(state)
    optimiser = make_optimiser(config)
    optimiser_state = optimiser.init(weights)

    @jax.jit
    def train_step(
        weights: list[Array], optimiser_state: Any, crops: Array, step: int
    ) -> tuple[Any, Any, Terms]:
        def loss(weights: list[Array]) -> tuple[Array, Terms]:
            current = nnx.merge(graph, jax.tree.unflatten(structure, weights), *constants)
            terms = current.loss(crops.astype(jnp.float32) / 255, jax.random.fold_in(key, step))
            return sum(terms.values(), jnp.zeros(())), terms

        gradients, terms = jax.grad(loss, has_aux=True)(weights)
        updates, optimiser_state = optimiser.update(gradients, optimiser_state, weights)
        return optax.apply_updates(weights, updates), optimiser_state, terms

    history: list[dict[str, float]] = []
    unread: list[Terms] = []
    with track("Training", config.steps, unit="steps") as advance:
        for step in range(config.steps):
            rng = np.random.default_rng([config.seed, step])
            crops = random_crops(pixels, *config.batch_at(step), rng)
            weights, optimiser_state, terms = train_step(weights, optimiser_state, crops, step)
            unread.append(terms)
            advance(1)
            done = step + 1
            report = done % math.ceil(config.steps / _REPORTS) == 0 or done == config.steps
            if report or len(unread) == _STEPS_PER_CHECK:
                history.append(_finite_mean(unread, f"by step {done}"))
                unread.clear()
            if report:
                log.info("step %d: %s", done, describe(_mean(history)))
                history.clear()
    nnx.update(model, jax.tree.unflatten(structure, weights))


def evaluate(model: DensityModel, pixels: Pixels, limit: int) -> dict[str, float]:
    """The loss on whole images. The noise is the same in every run, so that runs compare."""
    batches = enumerate(float_batches(pixels, _EVALUATION_BATCH, limit))
    terms = [jax.device_get(_loss(model, batch, jax.random.key(i))) for i, batch in batches]
    return _finite_mean(terms, "on the held-out images")


def describe(terms: dict[str, float]) -> str:
    return ", ".join(f"{name} loss {value:.5f}" for name, value in terms.items())


@jax.jit
def _loss(model: DensityModel, images: Images, key: PRNGKeyArray) -> Terms:
    return model.loss(images, key)


def _mean(records: list[Any]) -> dict[str, float]:
    return {name: float(np.mean([record[name] for record in records])) for name in records[0]}


def _finite_mean(records: list[Terms], when: str) -> dict[str, float]:
    mean = _mean(records)
    if not all(map(math.isfinite, mean.values())):
        raise InputError(f"the loss stopped being finite {when}; try a lower --learning-rate")
    return mean
