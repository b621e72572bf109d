"""A measure: how it wants an image's pixels, and a function from a batch of them to columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from eld_jax.decode.batches import Stack
from eld_jax.decode.preprocess import Preparation, Shrink

# Each has a row for each image.
Columns = Mapping[str, Any]


class DeviceFunction(Protocol):
    """It is called in the main process, and is most efficient on `batch_size` images."""

    @property
    def batch_size(self) -> int: ...

    def start(self, pixels: Stack) -> Callable[[], Columns]:
        """Returns at once. Calling the result waits for the devices."""
        ...


@dataclass(frozen=True)
class HostMeasure:
    """It runs in the workers, so its function pickles and needs no JAX."""

    preparation: Preparation
    fingerprint: str
    function: Callable[[Stack], Columns]


@dataclass(frozen=True)
class DeviceMeasure:
    """With `shrink`, its device also resizes large arrays, for every measure of the run."""

    preparation: Preparation
    fingerprint: str
    function: DeviceFunction
    shrink: Shrink | None = None


# Two with equal preparations and fingerprints give the same columns, so only one of them is run.
Measure = HostMeasure | DeviceMeasure


def with_gaps(values: np.ndarray, has_value: np.ndarray) -> np.ndarray:
    """A column with NaN for the images that were too small for its measure."""
    column = np.full((len(has_value), *values.shape[1:]), np.nan, values.dtype)
    column[has_value] = values
    return column
