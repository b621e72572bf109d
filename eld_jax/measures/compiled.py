"""Run a function of images over any number of them: one compilation, every local device."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, UInt8

from eld_jax.decode.batches import Stack
from eld_jax.errors import InputError
from eld_jax.measures.base import Columns
from eld_jax.measures.forks import require_usable
from eld_jax.measures.memory import fitted, halving
from eld_jax.models.base import Images

_BATCHES_IN_FLIGHT = 2


class NotFinite(InputError):
    pass


def rounding_options() -> dict[str, bool]:
    """By default XLA skips roundings on a CPU that an accelerator has to make."""
    return {"xla_allow_excess_precision": jax.default_backend() != "cpu"}


@cache
def _jitted(by_batch: NamedSharding) -> Any:
    """Shared, so that a network that is loaded again is not compiled again."""

    def measure_batch(
        structure: Any, weights: list[Array], pixels: UInt8[Array, "n h w c"]
    ) -> Float[Array, "n ..."]:
        return jax.tree.unflatten(structure, weights)(pixels.astype(jnp.float32) / 255)

    options = rounding_options()
    return jax.jit(
        measure_batch, static_argnums=0, out_shardings=by_batch, compiler_options=options
    )


class Compiled:
    """A pytree function of floats in [0, 1], whose result is the column `name`.

    Every batch is padded to `batch_size`, which is rounded up to fill the devices evenly. Unless it
    `is_given` by the user, it shrinks at the first batch to what the devices have room for. It is
    halved if memory runs out. A value that is not finite is an error, unless `is_optional`.
    """

    def __init__(
        self,
        function: Callable[[Images], Array],
        name: str,
        batch_size: int,
        *,
        is_given: bool = False,
        is_optional: bool = False,
    ):
        require_usable()
        devices = jax.local_devices()
        self._devices, self._per_device = len(devices), -(-batch_size // len(devices))
        self._name, self._is_given, self._is_optional = name, is_given, is_optional

        mesh = jax.sharding.Mesh(devices, ("batch",), axis_types=(AxisType.Auto,))
        self._by_batch = NamedSharding(mesh, P("batch"))
        weights, self._structure = jax.tree.flatten(function)
        self._weights = jax.device_put(weights, NamedSharding(mesh, P()))
        self._programs: dict[tuple[int, ...], jax.stages.Compiled] = {}

    @property
    def batch_size(self) -> int:
        return self._per_device * self._devices

    def __call__(self, pixels: Stack) -> np.ndarray:
        return self.start(pixels)()[self._name]

    def start(self, pixels: Stack) -> Callable[[], Columns]:
        require_usable()
        if len(pixels) == 0:
            return lambda: {self._name: np.empty(0, np.float32)}
        started = [halving(partial(self._start, pixels), self._per_device)]
        tried = self._per_device

        def values_by(per_device: int) -> np.ndarray:
            """A device reports a lack of memory only when its result is asked for."""
            results = started.pop() if started else self._start(pixels, per_device)
            return np.concatenate([np.asarray(each) for each in results])[: len(pixels)]

        def finish() -> Columns:
            values = halving(values_by, tried)
            if not (self._is_optional or np.isfinite(values).all()):
                raise NotFinite(
                    f"the network gave an image's {self._name} a value that is not finite; "
                    "try --precision float32"
                )
            return {self._name: values}

        return finish

    def _start(self, pixels: Stack, per_device: int) -> list[Array]:
        self._per_device = min(self._per_device, per_device)
        self._program(pixels.shape[1:])
        results: list[Array] = []
        for first in range(0, len(pixels), self.batch_size):
            if len(results) > _BATCHES_IN_FLIGHT:  # Or all the pixels would wait on the device.
                results[-_BATCHES_IN_FLIGHT].block_until_ready()
            results.append(self.dispatch(pixels[first : first + self.batch_size]))
        return results

    def dispatch(self, batch: Stack) -> Array:
        """Start on one batch, without waiting. The result still has its padding."""
        program = self._program(batch.shape[1:])
        if spare := self.batch_size - len(batch):
            batch = np.concatenate([batch, np.zeros((spare, *batch.shape[1:]), np.uint8)])
        result = program(self._weights, jax.device_put(batch, self._by_batch))
        result.copy_to_host_async()
        return result

    def _program(self, image_shape: tuple[int, ...]) -> jax.stages.Compiled:
        def compile_for(per_device: int) -> jax.stages.Compiled:
            shape = per_device * self._devices, *image_shape
            pixels = jax.ShapeDtypeStruct(shape, np.uint8, sharding=self._by_batch)
            return _jitted(self._by_batch).lower(self._structure, self._weights, pixels).compile()

        if (self._per_device, *image_shape) not in self._programs:
            program, size = fitted(compile_for, self._per_device, is_given=self._is_given)
            self._per_device, self._programs[size, *image_shape] = size, program
        return self._programs[self._per_device, *image_shape]
