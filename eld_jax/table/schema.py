"""The columns that every scored image has, and what makes two sets' energies comparable."""

from dataclasses import dataclass, field

import pyarrow as pa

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
    }
)
MEASURED = {*SCHEMA.names} - {
    "id",
    "format",
    "label",
    "shard",
    "offset",
    "size",
    "stamp",
    "file_mark",
}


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
