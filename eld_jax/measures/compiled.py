"""Run a function of images over any number of them: one compilation, every local device."""

from collections.abc import Callable
from functools import cache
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
from eld_jax.models.base import Images

_BATCHES_IN_FLIGHT = 2


class NotFinite(InputError):
    pass


def rounding_options() -> dict[str, bool]:
    """By default XLA skips roundings on a CPU that an accelerator has to make."""
    return {"xla_allow_excess_precision": jax.default_backend() != "cpu"}


@cache
def _jitted(by_batch: NamedSharding) -> Callable[..., Array]:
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

    Every batch is padded to `batch_size`, which is rounded up to fill the devices evenly. A value
    that is not finite is an error, unless the column `is_optional`.
    """

    def __init__(
        self,
        function: Callable[[Images], Array],
        name: str,
        batch_size: int,
        *,
        is_optional: bool = False,
    ):
        devices = jax.local_devices()
        self.batch_size = -(-batch_size // len(devices)) * len(devices)
        self._name, self._is_optional = name, is_optional

        mesh = jax.sharding.Mesh(devices, ("batch",), axis_types=(AxisType.Auto,))
        self._by_batch = NamedSharding(mesh, P("batch"))
        weights, self._structure = jax.tree.flatten(function)
        self._weights = jax.device_put(weights, NamedSharding(mesh, P()))
        self._run = _jitted(self._by_batch)

    def __call__(self, pixels: Stack) -> np.ndarray:
        return self.start(pixels)()[self._name]

    def start(self, pixels: Stack) -> Callable[[], Columns]:
        if len(pixels) == 0:
            return lambda: {self._name: np.empty(0, np.float32)}
        results: list[Array] = []
        for first in range(0, len(pixels), self.batch_size):
            if len(results) > _BATCHES_IN_FLIGHT:  # Or all the pixels would wait on the device.
                results[-_BATCHES_IN_FLIGHT].block_until_ready()
            results.append(self.dispatch(pixels[first : first + self.batch_size]))
        count = len(pixels)

        def finish() -> Columns:
            values = np.concatenate([np.asarray(each) for each in results])[:count]
            if not (self._is_optional or np.isfinite(values).all()):
                raise NotFinite(
                    f"the network gave an image's {self._name} a value that is not finite; "
                    "try --precision float32"
                )
            return {self._name: values}

        return finish

    def dispatch(self, batch: Stack) -> Array:
        """Start on one batch, without waiting. The result still has its padding."""
        if spare := self.batch_size - len(batch):
            batch = np.concatenate([batch, np.zeros((spare, *batch.shape[1:]), np.uint8)])
        result = self._run(self._structure, self._weights, jax.device_put(batch, self._by_batch))
        result.copy_to_host_async()
        return result
