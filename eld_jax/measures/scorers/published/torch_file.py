"""Read what `torch.save` wrote, without PyTorch and without running anything that it names.

A pickle may call any function. Here `OrderedDict` is the only real one that it can reach. Every
other name gives a `Record`, which notes what it was given. Tensors are rebuilt afterwards, from
those records, so that the pickle never holds an array either.
"""

import io
import math
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

_MAX_PICKLE_BYTES = 16 * 2**20
_MAX_STORAGE_BYTES = 2**30
_TENSOR = "torch._utils._rebuild_tensor_v2"
_DTYPES: dict[str, np.dtype] = {
    "torch.FloatStorage": np.dtype("<f4"),
    "torch.DoubleStorage": np.dtype("<f8"),
    "torch.HalfStorage": np.dtype("<f2"),
    "torch.BFloat16Storage": np.dtype(jnp.bfloat16),
}


class Record:
    """Stands in for an object or a call: its name, its arguments and its attributes."""

    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any):
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """It may stand in for a subclass of dict."""

    def extend(self, values: Any) -> None:
        """It may stand in for a subclass of list."""


def attributes(value: Any) -> dict[str, Any]:
    """Those of a pickled object, or none if `value` is anything else."""
    return value.state if isinstance(value, Record) and isinstance(value.state, dict) else {}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type("Record", (Record,), {"name": f"{module}.{name}"})

    def persistent_load(self, storage: Any) -> Any:
        return storage


class TorchFile:
    """`content` is what was saved, with a `Record` for each tensor. `array` reads one."""

    def __init__(self, path: Path):
        self._path = path
        if not zipfile.is_zipfile(path):
            raise ValueError("it is not a whole PyTorch file (a zip, as saved since version 1.6)")
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        self._root = next(
            (n.removesuffix("data.pkl") for n in names if n.endswith("/data.pkl")), ""
        )
        if not self._root:
            raise ValueError("it is a zip, but not one that PyTorch saved")
        if f"{self._root}byteorder" in names and self._read("byteorder", 16) != b"little":
            raise ValueError("it is big-endian")
        data = self._read("data.pkl", _MAX_PICKLE_BYTES)
        # The unpickler would allocate a table as long as the largest index that it meets.
        for opcode, index, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and int(index or 0) > len(data):
                raise ValueError("its pickle is damaged")
        self.content = _Unpickler(io.BytesIO(data)).load()

    def array(self, tensor: Any) -> np.ndarray:
        if not isinstance(tensor, Record) or tensor.name != _TENSOR:
            raise ValueError("it holds something else where a tensor belongs")
        (_, kind, key, _, _), offset, shape, strides = tensor.arguments[:4]
        if (dtype := _DTYPES.get(kind.name)) is None:
            raise ValueError("it holds a tensor that is not of floats")
        storage = self._read(f"data/{key}", _MAX_STORAGE_BYTES)
        if math.prod(map(int, shape)) * dtype.itemsize > len(storage):
            raise ValueError("a tensor is larger than its storage")
        # Unlike `as_strided`, this checks that the view lies within the buffer.
        steps = [int(stride) * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype, storage, int(offset) * dtype.itemsize, steps).copy()

    def _read(self, name: str, limit: int) -> bytes:
        with zipfile.ZipFile(self._path) as archive:
            if archive.getinfo(self._root + name).file_size > limit:
                raise ValueError(f"its {name} is over the limit of {limit:,} bytes")
            return archive.read(self._root + name)
