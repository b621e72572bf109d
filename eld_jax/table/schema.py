"""The columns that every scored image has, and what makes two sets' energies comparable."""

import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.table.views import STORED, VIEWS

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "energy": pa.float32(),
        "hash": pa.binary(16),
        "contrast": pa.float32(),
        "width": pa.int32(),
        "height": pa.int32(),
        "format": pa.string(),
        "label": pa.string(),
        "shard": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "stamp": pa.string(),
        "file_mark": pa.int64(),
        "is_blank": pa.bool_(),
        "is_bordered": pa.bool_(),
        **{VIEWS[name].column: pa.float32() for name in STORED},
        "perceptual_hash": pa.binary(32),
        "edge_signs": pa.binary(64),
        "colour_levels": pa.binary(6),
        "encoded_size": pa.int64(),
    }
)
SIGNATURE = ["perceptual_hash", "edge_signs", "colour_levels"]
MEASURED = {*SCHEMA.names} - {
    "id",
    "format",
    "label",
    "shard",
    "offset",
    "size",
    "stamp",
    "file_mark",
    "encoded_size",
}


def as_column(values: np.ndarray) -> pa.Array:
    """NaN is null, and an array for each image is its bytes."""
    return pa.array(values, from_pandas=True) if values.ndim == 1 else as_binary(values)


def as_binary(values: np.ndarray) -> pa.FixedSizeBinaryArray:
    kind = pa.binary(values.itemsize * math.prod(values.shape[1:]))
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values.ravel())])


def as_numpy(column: pa.FixedSizeBinaryArray, dtype: DTypeLike, *shape: int) -> np.ndarray:
    """The reverse of `as_binary`, without a copy."""
    count = (column.offset + len(column)) * math.prod(shape)
    return np.frombuffer(column.buffers()[1], dtype, count).reshape(-1, *shape)[column.offset :]


@dataclass(frozen=True)
class Origin:
    """Energies can be compared when their origins are equal.

    Attributes:
        scorer: Its name, as it was given.
        location: What finds it again from any working folder. Format 1 does not have it.
    """

    scorer: str = field(compare=False)
    fingerprint: str
    preprocessing: Preprocessing
    location: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"the scorer {self.scorer} ({self.fingerprint[:8]}; {self.preprocessing})"
