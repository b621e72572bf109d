"""One training step, over every device of every host, in as many passes as memory asks for."""

import logging
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int32, PRNGKeyArray, UInt8, UInt32

from eld_jax.measures.compiled import rounding_options
from eld_jax.measures.memory import fitted
from eld_jax.models.base import DensityModel, Draws
from eld_jax.nn.cpu_convolutions import for_training
from eld_jax.nn.layers import Arithmetic, direct
from train_scorer.config import TrainConfig
from train_scorer.data.batches import Batch
from train_scorer.loop.optimiser import make_optimiser

log = logging.getLogger(__name__)

# Plain dicts of arrays pass in and out of a compiled step much faster than modules do.
Weights = dict[str, Array]
Terms = dict[str, Float[Array, ""]]


class State(NamedTuple):
    """All that a checkpoint needs. `step` counts the steps taken, so is the data's position too."""

    weights: Weights
    average: Weights
    optimiser: Any
    key: UInt32[Array, " 2"]
    step: Int32[Array, ""]


def draw(key: PRNGKeyArray, places: Int32[Array, " n"], strata: int) -> Draws:
    """The randomness of these places in a batch. Place `i` lies in stratum `i % strata`."""
    keys = jax.vmap(lambda place: jax.random.split(jax.random.fold_in(key, place)))(places)
    return Draws(keys[:, 0], (places % strata + jax.vmap(jax.random.uniform)(keys[:, 1])) / strata)


def training_precision(config: TrainConfig, platform: str) -> str:
    if config.precision != "auto":
        return config.precision
    return "float32" if platform == "cpu" else config.model.training_precision


class Trainer:
    """`micro_batch` is the most crops per device in one pass. By default, as many as fit."""

    def __init__(self, model: DensityModel, config: TrainConfig, micro_batch: int | None = None):
        self.precision = training_precision(config, jax.default_backend())
        on_cpu = jax.default_backend() == "cpu"
        self.arithmetic = Arithmetic.named(self.precision, for_training if on_cpu else direct)
        self._config = config
        self._micro_batch = micro_batch
        self._graph, parameters, *self._constants = nnx.split(model, nnx.Param, ...)
        self._structure = jax.tree.structure(parameters)
        self._first_weights = {
            ".".join(str(part.key) for part in path[:-1]): np.asarray(weight)
            for path, weight in jax.tree.leaves_with_path(parameters)
        }
        self._optimiser = make_optimiser(config)

        mesh = jax.sharding.Mesh(jax.devices(), ("batch",), axis_types=(AxisType.Auto,))
        self._everywhere, self._by_batch = NamedSharding(mesh, P()), NamedSharding(mesh, P("batch"))
        self._update = jax.jit(self._apply, out_shardings=self._everywhere)
        self._passes: dict[tuple[int, ...], tuple[jax.stages.Compiled, int]] = {}

    def first_state(self, key: PRNGKeyArray) -> State:
        def start(weights: Weights, key_data: Array) -> State:
            return State(weights, weights, self._optimiser.init(weights), key_data, jnp.int32(0))

        key_data = np.asarray(jax.random.key_data(key))
        return jax.jit(start, out_shardings=self._everywhere)(self._first_weights, key_data)

    def averaged_model(self, state: State) -> DensityModel:
        """On this host's first device."""
        return self._model(jax.device_put(jax.device_get(state.average)))

    def step(self, state: State, batch: Batch) -> tuple[State, Terms]:
        """The next state, and the loss of this one. Does not wait for the devices."""
        gradient, per_device = self._pass_for(state, batch)
        total = None
        for examples in self._micro_batches(batch, per_device):
            part = gradient(state.weights, state.key, state.step, *examples)
            # Waiting keeps the passes from queueing up, each with its own gradients.
            total = part if total is None else _add(jax.block_until_ready(total), part)
        assert total is not None
        gradients, terms = total
        return self._update(state, gradients), terms

    def _model(self, weights: Weights) -> DensityModel:
        parameters = jax.tree.unflatten(self._structure, map(weights.get, self._first_weights))
        return nnx.merge(self._graph, parameters, *self._constants, copy=True)

    def _apply(self, state: State, gradients: Weights) -> State:
        updates, optimiser = self._optimiser.update(gradients, state.optimiser, state.weights)
        weights = optax.apply_updates(state.weights, updates)
        # The window grows with the run, so that a short one forgets its random start.
        decay = jnp.minimum(self._config.average_decay, state.step / (state.step + 9))
        average = optax.incremental_update(weights, state.average, 1 - decay)
        return State(weights, average, optimiser, state.key, state.step + 1)

    def _micro_batches(self, batch: Batch, per_device: int) -> Iterator[list[Array]]:
        size = per_device * jax.local_device_count()
        for start in range(0, len(batch.places), size):
            rows = np.arange(start, start + size)
            places = np.where(
                rows < len(batch.places), batch.places.take(rows, mode="wrap"), batch.size
            )
            parts = [batch.crops.take(rows, axis=0, mode="wrap"), places]
            if batch.targets is not None:
                parts.append(batch.targets.take(rows, mode="wrap"))
            yield [jax.make_array_from_process_local_data(self._by_batch, part) for part in parts]

    def _pass_for(self, state: State, batch: Batch) -> tuple[jax.stages.Compiled, int]:
        shape = batch.size, *batch.crops.shape[1:]
        if shape not in self._passes:
            self._passes[shape] = self._fit_pass(state, batch)
        return self._passes[shape]

    def _fit_pass(self, state: State, batch: Batch) -> tuple[jax.stages.Compiled, int]:
        """The compiled pass, and its crops per device. The passes of a step are equal in size."""
        share = math.ceil(len(batch.places) / jax.local_device_count())

        def split(limit: int) -> tuple[int, int]:
            passes = math.ceil(share / limit)
            return passes, math.ceil(share / passes)

        compiled, limit = fitted(
            lambda limit: self._compile(state, batch, split(limit)[1]),
            min(self._micro_batch or share, share),
            is_given=self._micro_batch is not None,
        )
        passes, per_device = split(limit)
        if passes > 1:
            log.info("each step takes %d passes of %d crops a device", passes, per_device)
        return compiled, per_device

    def _compile(self, state: State, batch: Batch, per_device: int) -> jax.stages.Compiled:
        size, strata = batch.size, batch.size if self._config.stratify else 1

        def gradient(
            weights: Weights,
            key: UInt32[Array, " 2"],
            step: Int32[Array, ""],
            crops: UInt8[Array, "n h w c"],
            places: Int32[Array, " n"],
            targets: Float[Array, " n"] | None = None,
        ) -> tuple[Weights, Terms]:
            draws = draw(jax.random.fold_in(jax.random.wrap_key_data(key), step), places, strata)
            draws = draws._replace(targets=targets)

            def loss(weights: Weights) -> tuple[Array, Terms]:
                each = self._model(weights).loss(
                    crops.astype(jnp.float32) / 255, draws, self.arithmetic
                )
                terms = {name: term.sum(where=places < size) / size for name, term in each.items()}
                return sum(terms.values(), jnp.zeros(())), terms

            return jax.grad(loss, has_aux=True)(weights)

        jitted = jax.jit(
            gradient, out_shardings=self._everywhere, compiler_options=rounding_options()
        )
        count = per_device * jax.device_count()
        examples = [
            jax.ShapeDtypeStruct((count, *part.shape[1:]), part.dtype, sharding=self._by_batch)
            for part in (batch.crops, batch.places, batch.targets)
            if part is not None
        ]
        return jitted.lower(state.weights, state.key, state.step, *examples).compile()


@jax.jit
def _add(left: Any, right: Any) -> Any:
    return jax.tree.map(jnp.add, left, right)
