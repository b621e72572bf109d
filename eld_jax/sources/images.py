"""Find the images at some paths, without decoding any."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from eld_jax.errors import InputError
from eld_jax.files.locations import as_location
from eld_jax.sources import kinds
from eld_jax.sources.base import Source, Stored
from eld_jax.sources.batch import printable
from eld_jax.sources.containers import LIST_ARRAYS
from eld_jax.sources.contents import Contents, identify
from eld_jax.sources.formats import stored_arrays, text, tfds
from eld_jax.sources.formats.memory import from_memory
from eld_jax.sources.left_out import notice, way_to_ignore
from eld_jax.sources.locate import Found, locate
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.path_lists import read_list

Name = str | os.PathLike[str]


def open_images(images: Any, options: ReadOptions | None = None) -> Source:
    """A path, URL or pattern, an array, or an iterable of batches, as a source."""
    options = options or ReadOptions()
    if isinstance(images, (str, os.PathLike)):
        return open_paths([images], options)
    return from_memory(images, options)


def open_paths(names: Sequence[Name], options: ReadOptions) -> Source:
    """Several paths make one source, as when a shell has expanded a pattern."""
    if (source := find_images(names, options)) is None:
        raise why_no_images(names[0], options)
    return source


def why_no_images(name: Name, options: ReadOptions) -> InputError:
    """Of one file."""
    path = as_location(name)
    kind = identify(path.parent, path.name)
    if kind in LIST_ARRAYS:
        named = f" named {options.column!r}" if options.column else ""
        held = stored_arrays.describe(LIST_ARRAYS[kind](path))
        return InputError(f"{path} holds no images{named}, only {held}")
    return InputError(
        f"{path} is not a folder, an image, a file of images or a UTF-8 list of their paths"
    )


def find_images(
    names: Sequence[Name],
    options: ReadOptions,
    holds_scores: Callable[[Path], bool] = lambda _: False,
) -> Source | None:
    """None for one file that may hold scores. A table with paths is a list, unless it does."""
    if (source := survey(names, options, holds_scores)) is None:
        return None
    if source.refusals:
        raise source.refusals[0]
    if source.count == 0:
        raise InputError(f"{source.name} holds no images")
    notice(source.name, source.left_out)
    return source


def survey(
    names: Sequence[Name], options: ReadOptions, holds_scores: Callable[[Path], bool]
) -> Source | None:
    """As `find_images`, except that a refusal of the source's files is kept in the result."""
    if not isinstance(names, (list, tuple)) or not names:
        raise InputError(f"expected a path or a list of paths, not {type(names).__name__}")
    first = os.fspath(names[0]) if len(names) == 1 and isinstance(names[0], str) else ""
    if first.startswith(tfds.PREFIX) and not os.path.exists(first):
        source: Source | None = tfds.open_named(first, options)
    elif first.startswith(text.PREFIX) and not os.path.exists(first):
        source = text.open_text(first, options)
    else:
        source = _at_paths(names, options, holds_scores)
    if source is None or source.stored is None:
        return source
    is_remote = not isinstance(source.stored.root, Path)
    given = tuple(map(str, names)) if is_remote else source.stored.paths
    return replace(source, stored=replace(source.stored, given=given))


def _at_paths(
    names: Sequence[Name], options: ReadOptions, holds_scores: Callable[[Path], bool]
) -> Source | None:
    paths = [as_location(name) for name in names]
    found = locate(paths, kinds.SUFFIXES)
    name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if paths[1:] else "")
    if isinstance(found.root, Path) and (prepared := tfds.prepared_among(found.root, found.names)):
        return _prepared(name, found, prepared, options)
    if not isinstance(found.root, Path) and set(found.names) >= tfds.DESCRIPTIONS:
        raise InputError(f"{name} is a TFDS dataset, which has to be copied to a local disk first")

    kind = None
    if len(found.names) == 1 and found.paths == (str(path := found.root / found.names[0]),):
        kind = identify(found.root, found.names[0])
        if kind.role == "unreadable":
            raise InputError(f"{name} is {kind.name}; {kind.advice}")
        if kind is kinds.TEXT and isinstance(path, Path) and not holds_scores(path):
            if (listed := read_list(path, options)) is None:
                return None
            found, kind = listed, None
        elif kind.role in ("other", "unknown"):
            return None
    contents = Contents(name, found, replace(options, column=None) if found.is_listed else options)
    shards = contents.shards()
    if kind and not shards and not contents.refusals:
        if kind in (kinds.PARQUET, kinds.ARROW):
            raise InputError(
                f"{name} has no column of images or of [h, w, c] pixels; for a score table, "
                "name its folder, and save a column of paths as CSV"
            )
        if kind in kinds.ARRAYS:
            return None
    title = found.paths[0].rpartition("/")[2] if len(found.paths) == 1 else found.root.name
    return Source(
        name,
        printable(title),
        shards,
        options.with_neighbours() if len(contents.containers) > 1 else options,
        Stored(found.paths, found.root, contents.files),
        left_out=contents.left_out,
        refusals=contents.refusals,
        loose_columns=contents.columns,
    )


def _prepared(name: str, found: Found, prepared: list[Path], options: ReadOptions) -> Source:
    source = tfds.open_folder(name, prepared, None, options)
    assert isinstance(found.root, Path)
    others = [each for each in found.names if not tfds.is_part_of(prepared[0], found.root / each)]
    beside = Contents(name, found._replace(names=others), options)
    if files := [file.name for file in beside.files()]:
        message = (
            f"{name} holds a TFDS dataset and other images, such as {files[0]}; give the path of "
            f"those that you mean, or leave the others out with {way_to_ignore(files)}"
        )
        return replace(source, refusals=[InputError(message)])
    return source
