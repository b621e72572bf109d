"""HDF5 files, by h5py. Nothing is read from another file that one of them points to."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from eld_jax.decode.signatures import HEAD_BYTES, picture_format
from eld_jax.errors import InputError, reading
from eld_jax.sources.base import Request
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats.raw_arrays import STREAMED_BYTES, Blocks, wanted_rows
from eld_jax.sources.formats.stored_arrays import Shape, StoredArray
from eld_jax.sources.window import Place

# A chunk is decompressed whole, so one that spans many images is read once for them all.
_MOST_AHEAD_BYTES = 2**28
_ENCODED_PER_READ = 32


@contextmanager
def _opened(path: Place) -> Iterator[Any]:
    import h5py

    with reading(path), path.open("rb") as stream:
        # By name it reads without Python, and with no lock, which a read-only disk would refuse.
        given = (path, {"locking": False}) if isinstance(path, Path) else (stream, {})
        with h5py.File(given[0], "r", **given[1]) as file:
            yield file


@dataclass(frozen=True)
class Hdf5Array(StoredArray):
    path: Place

    def start(self, count: int) -> np.ndarray:
        with _opened(self.path) as file:
            return np.asarray(file[self.key][:count] if self.shape else file[self.key][()])

    def load_each(self, arrays: Sequence[StoredArray]) -> Iterator[np.ndarray]:
        with _opened(self.path) as file:
            yield from (np.asarray(file[each.key][()]) for each in arrays)

    def blocks(self, shape: Shape, file: StoredFile, request: Request) -> Blocks:
        size = _ENCODED_PER_READ * self.dtype.itemsize if self.is_encoded else STREAMED_BYTES
        with _opened(self.path) as opened:
            dataset = opened[self.key]
            # One entry of the stored first axis is this many images, or the whole array is one.
            per_entry = shape[0] // self.shape[0] if self.shape[0] else 1
            entry_bytes = max(math.prod(self.shape[1:]) * self.dtype.itemsize, 1)
            step = min((dataset.chunks or (1,))[0], max(_MOST_AHEAD_BYTES // entry_bytes, 1))
            first, held = 0, np.empty(0)
            for rows in wanted_rows(shape, self.dtype, file, request, size):
                if per_entry == 0:
                    yield rows, partial(np.asarray, dataset[()].reshape(shape))
                    continue
                parts = []
                for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
                    if run[-1] >= first + len(held):
                        kept = held[run[0] - first :]
                        start = (run[0] + len(kept)) // per_entry
                        stop = (run[-1] // per_entry // step + 1) * step
                        read = dataset[start:stop].reshape(-1, *shape[1:])
                        first = start * per_entry - len(kept)
                        held = np.concatenate([kept, read]) if len(kept) else read
                    parts.append(held[run - first])
                yield rows, partial(np.asarray, np.concatenate(parts) if parts[1:] else parts[0])


def list_arrays(path: Place) -> dict[str, Hdf5Array]:
    import h5py

    arrays: dict[str, Hdf5Array] = {}

    def add(key: str, link: Any) -> None:
        item: Any = file[key] if isinstance(link, h5py.HardLink) else None
        is_dataset = isinstance(item, h5py.Dataset) and item.shape is not None
        if isinstance(link, h5py.ExternalLink) or (
            is_dataset and (item.is_virtual or item.external)
        ):
            raise InputError(f"{path} keeps {key} in other files; name those files instead")
        if is_dataset:
            arrays[key] = Hdf5Array(key, item.shape, item.dtype, _is_encoded(item), path)

    with _opened(path) as file:
        links: list[tuple[str, Any]] = []
        file.visititems_links(lambda *link: links.append(link))
        for link in links:
            add(*link)
    return arrays


def _is_encoded(dataset: Any) -> bool:
    is_bytes = dataset.dtype == np.uint8
    if dataset.ndim > 1 or not dataset.size or not (is_bytes or dataset.dtype.kind in "OSV"):
        return False
    first = dataset[:HEAD_BYTES] if is_bytes and dataset.ndim else dataset[(0,) * dataset.ndim]
    return picture_format(np.asarray(first).tobytes()) is not None
