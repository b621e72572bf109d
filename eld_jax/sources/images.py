"""Find the images at some paths, without decoding any."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from eld_jax.errors import InputError
from eld_jax.sources import containers
from eld_jax.sources.base import ReadOptions, Source, Stored
from eld_jax.sources.batch import StoredFile, printable
from eld_jax.sources.containers import has_suffix
from eld_jax.sources.formats import loose_files, numpy_files, parquet, text, tfds
from eld_jax.sources.formats.memory import from_memory
from eld_jax.sources.locate import as_location, locate

Name = str | os.PathLike[str]


def open_images(images: Any, options: ReadOptions | None = None) -> Source:
    """A path, URL or pattern, an array, or an iterable of batches, as a source."""
    options = options or ReadOptions()
    if isinstance(images, (str, os.PathLike)):
        return open_paths([images], options)
    return from_memory(images, options)


def open_paths(names: Sequence[Name], options: ReadOptions) -> Source:
    """Several paths make one source, as when a shell has expanded a pattern."""
    source = find_images(names, options)
    if source is not None:
        return source
    path = as_location(names[0])
    if has_suffix(path.name, numpy_files.SUFFIXES):
        named = f" named {options.column!r}" if options.column else ""
        held = numpy_files.describe(numpy_files.list_arrays(path))
        raise InputError(f"{path} holds no images{named}, only {held}")
    raise InputError(f"{path} is not a folder, an image, or a tar, zip, Parquet, NumPy or idx file")


def find_images(names: Sequence[Name], options: ReadOptions) -> Source | None:
    """None for one file that may hold scores."""
    source = _find(names, options)
    if source is None or source.stored is None:
        return source
    is_remote = not isinstance(source.stored.root, Path)
    given = tuple(map(str, names)) if is_remote else source.stored.paths
    return replace(source, stored=replace(source.stored, given=given))


def _find(names: Sequence[Name], options: ReadOptions) -> Source | None:
    if len(names) == 1 and os.fspath(names[0]).startswith(tfds.PREFIX):
        return tfds.open_named(os.fspath(names[0]), options)
    if len(names) == 1 and os.fspath(names[0]).startswith(text.PREFIX):
        return text.open_text(os.fspath(names[0]), options)
    paths = [as_location(name) for name in names]
    found = locate(paths, containers.SUFFIXES)
    name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if paths[1:] else "")
    if isinstance(found.root, Path):
        prepared = tfds.prepared_among(found.root, found.names)
        if prepared and not any(has_suffix(each, loose_files.SUFFIXES) for each in found.names):
            return tfds.open_folder(name, prepared, None, options)

    shards, loose = containers.open_shards(found, options)
    root = found.root
    if not shards and len(found.names) == 1 and found.paths == (str(root / found.names[0]),):
        if has_suffix(name, parquet.SUFFIXES):
            raise InputError(
                f"{name} has no column of image bytes; for a score table, name its folder"
            )
        if has_suffix(name, numpy_files.SUFFIXES) or not has_suffix(name, containers.SUFFIXES):
            return None

    def files() -> Iterator[StoredFile]:
        yield from (shard.file for shard in shards if shard.file)
        yield from (StoredFile.of(root / each, each) for each in loose)

    title = printable(found.paths[0].rpartition("/")[2] if len(found.paths) == 1 else root.name)
    source = Source(name, title, shards, options, Stored(found.paths, root, files))
    if source.count == 0:
        raise InputError(f"{name} holds no images")
    return source
