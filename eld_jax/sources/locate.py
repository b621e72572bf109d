"""From paths, URLs, globs and brace ranges to the names of files under one root."""

import glob
import math
import os
import posixpath
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from braceexpand import braceexpand

from eld_jax.errors import InputError, reading
from eld_jax.files.locations import Location, map_files
from eld_jax.files.remote import RemotePath
from eld_jax.files.writing import MOVING
from eld_jax.sources import kinds, metadata_files
from eld_jax.sources.names import is_litter, root_of, stem_of
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sidecars import USUAL_SUFFIXES

_MAX_RANGE = 1_000_000
_WILD = re.compile(r"[*?\[{]")


class Found(NamedTuple):
    """
    Attributes:
        paths: The absolute forms of what was asked for.
        is_folder: Whether these are all the files of one folder.
        is_listed: Whether they come from a list, in its order, perhaps with `records` of its rows.
    """

    root: Location
    names: list[str]
    paths: tuple[str, ...]
    is_folder: bool = False
    is_listed: bool = False
    records: Sequence[bytes] = ()


def locate(paths: Sequence[Location], file_suffixes: tuple[str, ...]) -> Found:
    """A URL is taken for a folder unless it has one of `file_suffixes`."""
    each = [_locate(path, file_suffixes) for path in paths]
    if len(each) == 1:
        return each[0]
    roots = [str(found.root) for found in each]
    if len({root.rpartition("://")[0] for root in roots}) > 1:
        raise InputError(f"{paths[0]} and the others do not lie in one place; score them apart")
    root = each[0].root
    while not all(f"{other}/".startswith(f"{str(root).rstrip('/')}/") for other in roots):
        if root.parent == root:
            raise InputError(f"{paths[0]} and the others share no folder; score them apart")
        root = root.parent
    names = {
        posixpath.join(str(found.root).removeprefix(str(root)).lstrip("/"), name)
        for found in each
        for name in found.names
    }
    return Found(root, sorted(names), tuple(sorted({found.paths[0] for found in each})))


def _locate(path: Location, file_suffixes: tuple[str, ...]) -> Found:
    is_remote = isinstance(path, RemotePath)
    if isinstance(path, Path) and os.path.lexists(path):
        if not path.is_dir():
            return _one_file(path.parent.resolve() / path.name)
        return _whole_folder(real := path.resolve(), list_files(real))
    if _is_pattern(path):
        return _expand(path)
    if not is_remote:
        raise InputError(f"{path} does not exist")
    assert isinstance(path, RemotePath)
    if path.name.lower().endswith(file_suffixes):
        return _one_file(path)
    root, names = path.find()
    if not (names or path.exists()):
        raise InputError(f"{path} does not exist")
    return _whole_folder(root, names)


def _is_pattern(path: Location) -> bool:
    """A real name may have brackets in it. A web server might answer to any."""
    if not _WILD.search(str(path)):
        return False
    if isinstance(path, Path):
        return not os.path.isdir(path)
    try:
        return path.is_web or not path.exists()
    except InputError:  # A store may refuse to look up such a name.
        return True


def _whole_folder(root: Location, names: list[str]) -> Found:
    if MOVING in names:
        raise InputError(f"{root} is unfinished; run the command that was writing it again")
    return Found(root, names, (str(root),), is_folder=True)


def _one_file(path: Location) -> Found:
    return Found(path.parent, [path.name], (str(path),))


def _expand(path: Location) -> Found:
    root = path
    parts: list[str] = []
    while _is_pattern(root):
        root, parts = root.parent, [root.name, *parts]
    root = root.resolve() if isinstance(root, Path) else root
    pattern = "/".join(parts)
    if _count_choices(pattern) > _MAX_RANGE:
        raise InputError(f"{path} names over {_MAX_RANGE:,} files, which is the limit")
    try:
        choices = list(braceexpand(pattern, escape=False))
    except ValueError:
        raise InputError(f"{path} does not exist, and its braces do not pair up") from None

    if isinstance(root, RemotePath):
        root, names = _remote_matches(root, choices)
    else:
        names = _local_matches(root, choices)
    if not names:
        raise InputError(f"{path} does not exist, and matches no file")
    return Found(root, sorted(names), (str(root / pattern),))


def _local_matches(root: Path, choices: list[str]) -> set[str]:
    names: set[str] = set()
    for choice in choices:
        matches = glob.glob(choice, root_dir=root, recursive=True)
        if not matches and not _WILD.search(choice):
            raise InputError(f"{root / choice} does not exist")
        for match in map(posixpath.normpath, matches):
            inside = list_files(root / match) if (root / match).is_dir() else None
            names.update([match] if inside is None else (f"{match}/{name}" for name in inside))
    return names


def _remote_matches(root: RemotePath, choices: list[str]) -> tuple[RemotePath, set[str]]:
    """As on a disk, a folder that matches stands for all that is in it."""
    names, known = {choice for choice in choices if not _WILD.search(choice)}, dict(root.known)
    for choice in set(choices) - names:
        listed, matches = root.find(choice)
        known |= listed.known
        folders = [] if root.is_web else [m for m in matches if not (listed / m).is_file()]
        names.update(set(matches).difference(folders))
        for folder, (inner, inside) in zip(
            folders, map_files(RemotePath.find, [root / each for each in folders]), strict=True
        ):
            known |= inner.known
            names.update(f"{folder}/{name}" for name in inside)
    return replace(root, known=known), names


def _count_choices(pattern: str) -> int:
    """At least as many as the braces give. Expanding them to find out could fill the memory."""
    numbers = (abs(int(b) - int(a)) + 1 for a, b in re.findall(r"(-?\d+)\.\.(-?\d+)", pattern))
    letters = (abs(ord(b) - ord(a)) + 1 for a, b in re.findall(r"([A-z])\.\.([A-z])", pattern))
    lists = (part.count(",") + 1 for part in re.split("[{}]", pattern))
    return math.prod([*numbers, *letters, *lists])


def neighbours(found: Found, options: ReadOptions) -> list[str]:
    """Other files that may belong to the images that were named. A server's are guessed."""
    images = () if found.is_folder else found.names
    if not (images := [n for n in images if not n.lower().endswith(kinds.CONTAINER_SUFFIXES)]):
        return []
    if isinstance(found.root, RemotePath):
        suffixes = (*USUAL_SUFFIXES, *options.columns) if options.with_sidecars else options.columns
        suffixes = (*suffixes, "json") if suffixes else ()
        guessed = (f"{stem_of(name)}.{suffix}" for name in images for suffix in suffixes)
        return sorted(set(guessed).difference(found.names))
    folders = {posixpath.dirname(name) for name in images}
    others = []
    for folder in folders | {""}:
        with suppress(OSError, ValueError):
            files = (posixpath.join(folder, each) for each in os.listdir(found.root / folder))
            others += [each for each in files if not each.lower().endswith(kinds.IMAGE_SUFFIXES)]
    roots = set(map(root_of, images)) if others else ()
    related = {n for n in others if root_of(n) in roots or metadata_files.is_metadata(n)}
    return sorted(related.difference(found.names))


def list_files(root: Path) -> list[str]:
    """Sorted paths relative to `root`. A tool's own folder is named, and not entered.

    Links are followed last, and each folder is entered once, under its real name if it has one.
    """
    names: list[str] = []
    entered = set()
    waiting = deque([(os.fspath(root), "")])
    while waiting:
        folder, prefix = waiting.popleft()
        with reading(folder):
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in entered:
                continue
            entered.add((status.st_dev, status.st_ino))
            real, linked = [], []
            for entry in os.scandir(folder):
                if is_litter(entry.name):
                    names.append(prefix + entry.name)
                elif entry.is_dir(follow_symlinks=False):
                    real.append((entry.path, f"{prefix}{entry.name}/"))
                elif entry.is_symlink() and os.path.isdir(entry.path):
                    linked.append((entry.path, f"{prefix}{entry.name}/"))
                else:
                    names.append(prefix + entry.name)
        waiting.extendleft(sorted(real))
        waiting.extend(sorted(linked))
    return sorted(names)
