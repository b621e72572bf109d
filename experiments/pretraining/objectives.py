"""Alignment and uniformity (Wang and Isola, 2020), and DINO (Caron et al., 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from experiments.pretraining.loop import optimise
from experiments.pretraining.networks import Encoder, Vectors
from experiments.pretraining.recipes import Recipe
from experiments.pretraining.views import View

_STUDENT_TEMPERATURE, _TEACHER_TEMPERATURE = 0.1, 0.04
_CENTRE_MOMENTUM = 0.9
# The paper's runs have a momentum of 0.996 over 78,000 steps. A short run needs a shorter memory.
_TEACHER_MOMENTUM, _TEACHER_MEMORIES = 0.996, 30


def alignment_and_uniformity(first: Vectors, second: Vectors) -> Float[Array, ""]:
    """For unit vectors, with alpha = 2 and t = 2."""

    def uniformity(z: Vectors) -> Array:
        closeness = jnp.where(jnp.eye(len(z), dtype=bool), -jnp.inf, 4 * z @ z.T - 4)
        return jax.nn.logsumexp(closeness) - jnp.log(len(z) * (len(z) - 1))

    return (
        jnp.sum((first - second) ** 2, axis=1).mean() + (uniformity(first) + uniformity(second)) / 2
    )


def dino_loss(
    student: Float[Array, "views n k"], teacher: Float[Array, "2 n k"]
) -> Float[Array, ""]:
    """The cross-entropy of each view given each of the centred teacher's other views."""
    targets = jax.nn.softmax(teacher / _TEACHER_TEMPERATURE)
    entropies = -jnp.einsum(
        "tnk,snk->ts", targets, jax.nn.log_softmax(student / _STUDENT_TEMPERATURE)
    )
    return entropies.mean(where=~jnp.eye(len(teacher), len(student), dtype=bool)) / student.shape[1]


def _by_size(views: Sequence[View], pixels: Array, key: PRNGKeyArray) -> list[Array]:
    """Views of one side are stacked, to pass through a network together."""
    keys, images = jax.random.split(key, len(views)), pixels.astype(jnp.float32) / 255
    made = (view(own, images) for view, own in zip(views, keys, strict=True))
    return [jnp.concatenate([*same]) for _, same in groupby(made, jnp.shape)]


@dataclass(frozen=True)
class _AlignUniform:
    views: tuple[View, ...]

    def __call__(
        self,
        model: Encoder,
        memory: None,
        batch: Sequence[Array],
        key: PRNGKeyArray,
        progress: Array,
    ) -> tuple[Array, None]:
        (both,) = _by_size(self.views, batch[0], key)
        return alignment_and_uniformity(*jnp.split(model(both).output, 2)), None


@dataclass(frozen=True)
class _Dino:
    views: tuple[View, ...]
    epochs: int
    momentum: float

    def __call__(
        self, model: Any, memory: Any, batch: Sequence[Array], key: PRNGKeyArray, progress: Array
    ) -> tuple[Array, Any]:
        teacher, centre = memory
        pull = (1 - self.momentum) * (1 + jnp.cos(jnp.pi * progress)) / 2
        teacher = optax.incremental_update(jax.lax.stop_gradient(model), teacher, pull)
        # The prototypes stay still for the first epoch, which keeps the start from collapsing.
        model = jax.tree.map(lambda weight: weight, model)
        moving = model.prototypes[...]
        is_late = progress * self.epochs >= 1
        model.prototypes.set_value(jnp.where(is_late, moving, jax.lax.stop_gradient(moving)))

        view_key, drop_key = jax.random.split(key)
        stacks, count = _by_size(self.views, batch[0], view_key), len(batch[0])
        outputs = [
            model(each, key=jax.random.fold_in(drop_key, i)).output for i, each in enumerate(stacks)
        ]
        taught = teacher(stacks[0][: 2 * count]).output
        student = jnp.concatenate(outputs).reshape(len(self.views), count, -1)
        loss = dino_loss(student, (taught - centre).reshape(2, count, -1))
        centre += (1 - _CENTRE_MOMENTUM) * (taught.mean(axis=0, keepdims=True) - centre)
        return loss, (teacher, centre)


def pretrain(images: np.ndarray | None, recipe: Recipe, seed: int, checkpoints: Path) -> Encoder:
    """With no images, the network as it starts. DINO gives its teacher."""
    model, schedule = recipe.network.build(np.random.default_rng(seed)), recipe.pretraining
    if images is None:
        return model
    if recipe.method == "align-uniform":
        return optimise(
            _AlignUniform(recipe.views), model, None, [images], schedule, seed, checkpoints
        ).model
    steps = schedule.epochs * len(images) / schedule.batch
    momentum = float(np.clip(1 - _TEACHER_MEMORIES / steps, 0.5, _TEACHER_MOMENTUM))
    objective, memory = (
        _Dino(recipe.views, schedule.epochs, momentum),
        (model, jnp.zeros((1, recipe.network.output))),
    )
    return optimise(objective, model, memory, [images], schedule, seed, checkpoints).memory[0]
