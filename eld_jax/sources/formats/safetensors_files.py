"""safetensors files: a header in JSON, and then each array's values.

The library maps the whole file, which would count against the process, and takes only local paths.
"""

from typing import Annotated

import msgspec
import numpy as np

from eld_jax.errors import reading
from eld_jax.sources.formats.raw_arrays import RawArray, read_up_to
from eld_jax.sources.formats.stored_arrays import Contiguous
from eld_jax.sources.window import Place

_MAX_HEADER_BYTES = 100_000_000
_KINDS = {"U": "u", "I": "i", "F": "f"}
_Size = Annotated[int, msgspec.Meta(ge=0)]


class _Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[_Size, ...]
    data_offsets: tuple[_Size, _Size]


def _dtype(name: str) -> np.dtype:
    if name == "BF16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    if name[1:] in ("8", "16", "32", "64") and name[0] in _KINDS:
        return np.dtype(f"<{_KINDS[name[0]]}{int(name[1:]) // 8}")
    return np.dtype(bool if name == "BOOL" else "V1")


def list_arrays(path: Place) -> dict[str, Contiguous]:
    with reading(path), path.open("rb") as stream:
        if (length := int.from_bytes(stream.read(8), "little")) > _MAX_HEADER_BYTES:
            raise ValueError("its header is damaged")
        header = msgspec.json.decode(read_up_to(stream, length), type=dict[str, object])
        header.pop("__metadata__", None)
        arrays = {}
        for key, tensor in msgspec.convert(header, dict[str, _Tensor]).items():
            origin, dtype = 8 + length + tensor.data_offsets[0], _dtype(tensor.dtype)
            raw = RawArray(path, origin, tensor.shape or (1,), dtype)
            arrays[key] = Contiguous(key, tensor.shape, dtype, False, raw)
        return arrays
