"""Run an energy function over any number of images: one compilation, every local device."""

from collections import deque
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Float32, UInt8

from eld_jax.errors import InputError
from eld_jax.scorers.base import EnergyFunction
from eld_jax.sources.workers import available_cores

# Batch sizes are for 64x64 images. A CPU is fastest while a batch's activations stay in its cache,
# unless the weights do not fit there either, and reading them is worth sharing.
_PER_CORE, _PER_CORE_IF_LARGE, _MOST_ON_CPU, _PER_ACCELERATOR = 2, 8, 128, 512
_LARGE_WEIGHT_BYTES = 4 * 2**20
_BATCHES_IN_FLIGHT = 2


def rounding_options() -> dict[str, bool]:
    """By default XLA skips roundings on a CPU that an accelerator has to make."""
    return {"xla_allow_excess_precision": jax.default_backend() != "cpu"}


class CompiledEnergy:
    """Every batch is padded to `batch_size`, which is rounded up to fill the devices evenly."""

    def __init__(
        self, function: EnergyFunction, image_shape: tuple[int, int, int], batch_size: int | None
    ):
        devices = jax.local_devices()
        batch_size = batch_size or _default_batch_size(function, image_shape)
        self.batch_size = -(-batch_size // len(devices)) * len(devices)
        self._image_shape = image_shape

        mesh = jax.sharding.Mesh(devices, ("batch",), axis_types=(AxisType.Auto,))
        self._by_batch = NamedSharding(mesh, P("batch"))
        weights, structure = jax.tree.flatten(function)
        self._weights = jax.device_put(weights, NamedSharding(mesh, P()))

        def score_batch(
            weights: list[Array], pixels: UInt8[Array, "n h w c"]
        ) -> Float[Array, " n"]:
            return jax.tree.unflatten(structure, weights)(pixels.astype(jnp.float32) / 255)

        self._score_batch = jax.jit(
            score_batch, out_shardings=self._by_batch, compiler_options=rounding_options()
        )

    def __call__(self, pixels: UInt8[np.ndarray, "n h w c"]) -> Float32[np.ndarray, " n"]:
        size = self.batch_size
        batches = (pixels[start : start + size] for start in range(0, len(pixels), size))
        return np.concatenate([np.empty(0, np.float32), *self.stream(batches)])

    def dispatch(self, batch: UInt8[np.ndarray, "n h w c"]) -> Float[Array, " batch_size"]:
        """Start on one batch, without waiting. The result still has its padding."""
        padded = np.zeros((self.batch_size, *self._image_shape), np.uint8)
        padded[: len(batch)] = batch
        energies = self._score_batch(self._weights, jax.device_put(padded, self._by_batch))
        energies.copy_to_host_async()
        return energies

    def stream(
        self, batches: Iterable[UInt8[np.ndarray, "n h w c"]]
    ) -> Iterator[Float32[np.ndarray, " n"]]:
        """Energies for each batch of up to `batch_size`. Devices work while the next is made."""
        in_flight: deque[tuple[Array, int]] = deque()
        for batch in batches:
            in_flight.append((self.dispatch(batch), len(batch)))
            if len(in_flight) > _BATCHES_IN_FLIGHT:
                yield _unpadded(*in_flight.popleft())
        while in_flight:
            yield _unpadded(*in_flight.popleft())


def _default_batch_size(function: EnergyFunction, image_shape: tuple[int, int, int]) -> int:
    size = _PER_ACCELERATOR * jax.local_device_count()
    if jax.default_backend() == "cpu":
        is_large = sum(leaf.nbytes for leaf in jax.tree.leaves(function)) > _LARGE_WEIGHT_BYTES
        size = min(
            (_PER_CORE_IF_LARGE if is_large else _PER_CORE) * available_cores(), _MOST_ON_CPU
        )
    return max(1, size * 64 * 64 // (image_shape[0] * image_shape[1]))


def _unpadded(padded: Float[Array, " size"], count: int) -> Float32[np.ndarray, " count"]:
    energies = np.array(padded)[:count]
    if not np.isfinite(energies).all():
        raise InputError("the scorer gave an energy that is not finite; try --precision float32")
    return energies
