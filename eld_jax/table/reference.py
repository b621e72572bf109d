"""A scorer's reference, which its folder and its tables both carry."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np
import safetensors.numpy
from jaxtyping import Float32

from eld_jax.errors import reading
from eld_jax.files.locations import Location
from eld_jax.files.writing import write_atomically

# The column that numbers the groups which were held out in training, if any has several images.
GROUP = "held_out_group"


@dataclass(frozen=True)
class Reference:
    """Energies of real images, and the median shorter side of the pictures that gave them.

    `columns` hold whatever else is known of each image, as floats: its size, views and group.
    """

    energies: Float32[np.ndarray, " m"]
    side: int | None
    columns: Mapping[str, Float32[np.ndarray, " m"]] = field(default_factory=dict)

    def write(self, path: Location) -> "StoredReference":
        arrays = {"energy": self.energies, **self.columns}
        write_atomically(path, safetensors.numpy.save({k: np.array(v) for k, v in arrays.items()}))
        return StoredReference(len(self.energies), self.side)


class StoredReference(msgspec.Struct, frozen=True):
    """What a description says of the file."""

    count: int
    side: int | None

    def read(self, path: Location) -> Reference:
        with reading(path):
            columns = safetensors.numpy.load(path.read_bytes())
            if any(each.shape != (self.count,) for each in columns.values()):
                raise ValueError(f"it should have {self.count:,} energies")
            return Reference(columns.pop("energy"), self.side, columns)
