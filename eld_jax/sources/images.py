"""Find the images at a path, without decoding any."""

import logging
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from eld_jax.errors import InputError
from eld_jax.sources import folder, numpy_files, parquet, tfds
from eld_jax.sources.base import ReadOptions, Sample, Shard, Source
from eld_jax.sources.memory import from_memory

log = logging.getLogger(__name__)

_ARCHIVES = (".tar", ".tgz", ".tar.gz", ".zip")
# A loose file's label is its folder.
_LABEL_NAMES = ("label", "folder")


def open_images(images: Any, options: ReadOptions | None = None) -> Source:
    """A folder, a file, an array or an iterable of batches, as a source."""
    options = options or ReadOptions()
    if not isinstance(images, (str, os.PathLike)):
        return from_memory(images, options)
    path = as_path(images)
    source = find_images(path, options)
    if source is not None:
        return source
    if _is(path.name, numpy_files.SUFFIXES):
        named = f" named {options.column!r}" if options.column else ""
        held = numpy_files.describe(numpy_files.list_arrays(path))
        raise InputError(f"{path} holds no images{named}, only {held}")
    raise InputError(f"{path} is not a folder, an image, or a .npy, .npz or .parquet file")


def as_path(name: str | os.PathLike[str]) -> Path:
    if not os.fspath(name):  # An unset shell variable must not mean the working folder.
        raise InputError("a path is empty")
    return Path(name)


def find_images(path: Path, options: ReadOptions) -> Source | None:
    """The images at `path`, or None for a file that may hold scores."""
    if str(path).startswith(tfds.PREFIX):
        return tfds.open_named(str(path), options)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir():
        names = folder.list_files(path)
        prepared = tfds.prepared_among(path, names)
        if prepared and not any(_is(name, folder.SUFFIXES) for name in names):
            return tfds.open_folder(str(path), prepared, None, options)
        shards = _folder_shards(path, names, options)
    elif shard := _file_shard(path, path.name, options):
        shards = [shard]
    elif _is(path.name, parquet.SUFFIXES):
        raise InputError(f"{path} has no column of image bytes; for a score table, name its folder")
    elif _is(path.name, _ARCHIVES):
        raise InputError(f"{path} is an archive; unpack it and name the folder")
    else:
        return None
    by_label = options.group and not all(isinstance(s, parquet.ParquetShard) for s in shards)
    if by_label and options.group not in _LABEL_NAMES:
        raise InputError(f"{path} has no column {options.group!r}; group it by folder or label")
    count = sum(shard.count for shard in shards)
    if count == 0:
        raise InputError(f"{path} holds no images")

    def samples() -> Iterator[Sample]:
        each = chain.from_iterable(shards)
        return (sample._replace(group=sample.label) for sample in each) if by_label else each

    return Source(str(path), samples, count, options, path, tuple(shard.file for shard in shards))


def _is(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().endswith(suffixes)


def _file_shard(path: Path, name: str, options: ReadOptions) -> Shard | None:
    if _is(name, folder.SUFFIXES):
        return folder.ImageFile(path, name)
    for container in (parquet, numpy_files):
        if _is(name, container.SUFFIXES):
            return container.open_shard(path, name, options)
    return None


def _folder_shards(root: Path, names: list[str], options: ReadOptions) -> list[Shard]:
    def shards_among(suffixes: tuple[str, ...]) -> list[Shard]:
        opened = (_file_shard(root / name, name, options) for name in names if _is(name, suffixes))
        return [shard for shard in opened if shard is not None]

    # Arrays beside image files are mostly their features, masks or copies.
    shards = shards_among(folder.SUFFIXES + parquet.SUFFIXES)
    unread = _ARCHIVES + (numpy_files.SUFFIXES if shards else ())
    shards = shards or shards_among(numpy_files.SUFFIXES)
    if passed_over := [name for name in names if _is(name, unread)]:
        what = f"{len(passed_over)} array or archive file(s), such as {passed_over[0]}"
        if not shards:
            raise InputError(f"{root} holds no images, only {what}; unpack archives first")
        log.warning("%s: passed over %s", root, what)
    return shards
