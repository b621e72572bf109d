"""A scorer's reference, which its folder and its tables both carry."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
from jaxtyping import Float32

from eld_jax.errors import reading
from eld_jax.files import write_atomically


@dataclass(frozen=True)
class Reference:
    """Energies of real images, and the median shorter side of the pictures that gave them."""

    energies: Float32[np.ndarray, " m"]
    side: int | None

    def write(self, path: Path) -> "StoredReference":
        write_atomically(path, safetensors.numpy.save({"energy": np.array(self.energies)}))
        return StoredReference(len(self.energies), self.side)


class StoredReference(msgspec.Struct, frozen=True):
    """What a description says of the file."""

    count: int
    side: int | None

    def read(self, path: Path) -> Reference:
        with reading(path):
            energies = safetensors.numpy.load(path.read_bytes())["energy"]
            if energies.shape != (self.count,):
                raise ValueError(f"it should have {self.count:,} energies")
        return Reference(energies, self.side)
