"""The reader for each kind of container."""

import dataclasses
from collections.abc import Callable
from functools import partial

from eld_jax.errors import InputError
from eld_jax.files.remote import RemotePath
from eld_jax.sources import kinds
from eld_jax.sources.base import Shard
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats import (
    array_files,
    arrow_files,
    cifar_files,
    hdf5_files,
    idx_files,
    numpy_files,
    parquet,
    safetensors_files,
    tar_files,
    tiff_stacks,
    zip_files,
)
from eld_jax.sources.kinds import Kind
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Place

_MAX_DEPTH = 4

LIST_ARRAYS: dict[Kind, array_files.ListArrays] = {
    kinds.NUMPY: numpy_files.list_arrays,
    kinds.HDF5: hdf5_files.list_arrays,
    kinds.SAFETENSORS: safetensors_files.list_arrays,
}
_ARCHIVES = {kinds.TAR: tar_files.open_shard, kinds.ZIP: zip_files.open_shard}
_READERS: dict[Kind, Callable[[Place, StoredFile, ReadOptions], Shard | None]] = {
    **{kind: partial(array_files.open_shard, way) for kind, way in LIST_ARRAYS.items()},
    kinds.PARQUET: parquet.open_shard,
    kinds.ARROW: arrow_files.open_shard,
    kinds.IDX: idx_files.open_shard,
    kinds.CIFAR: cifar_files.open_shard,
    kinds.STACK: tiff_stacks.open_shard,
}


def open_container(
    kind: Kind, path: Place, file: StoredFile, *, options: ReadOptions, depth: int = 1
) -> Shard | None:
    """None if it holds no images."""
    if depth > _MAX_DEPTH:
        raise InputError(f"{path} lies in over {_MAX_DEPTH - 1} archives, which is the limit")
    if kind in _ARCHIVES:
        inner = partial(open_container, options=options, depth=depth + 1)
        shard = _ARCHIVES[kind](inner, path, file, options)
    else:
        shard = _READERS[kind](path, file, options)
    remote = path if isinstance(path, RemotePath) else None
    return shard and dataclasses.replace(shard, kind=kind.name, remote=remote)
