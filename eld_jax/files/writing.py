"""Outputs that survive a kill or a full disk, and descriptions that carry a format version."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

from eld_jax.errors import InputError, cause_of

_PARTIAL_SUFFIX = ".partial"
_LOCK = ".lock"
# Lists what is being moved into a folder, until all of it is there.
_MOVING = f".moving{_PARTIAL_SUFFIX}"


def is_url(name: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+://", name) is not None


def path_text(name: str | os.PathLike[str]) -> str:
    if not isinstance(name, (str, os.PathLike)):
        raise InputError(f"expected a path, not {type(name).__name__}")
    if "\0" in (text := os.fsdecode(name)):
        raise InputError("a path has a null character in it")
    return text


def as_path(name: str | os.PathLike[str]) -> Path:
    if not (text := path_text(name)):  # An unset shell variable must not mean the working folder.
        raise InputError("a path is empty")
    return Path(text)


def as_output(name: str | os.PathLike[str], *, is_folder: bool = False) -> Path:
    """A path that can be written to, as far as can be told before any work is done."""
    if is_url(path_text(name)):
        raise InputError("an output is written to a file system, not to a URL")
    path = as_path(name)
    try:
        if not is_folder and path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file")
        first = [path] if is_folder and path.is_dir() else []
        nearest = next(each for each in (*first, *path.parents, Path()) if os.path.lexists(each))
        with tempfile.TemporaryFile(dir=nearest, prefix=".", buffering=0) as trial:
            trial.write(b"\0")
        longest = os.pathconf(nearest, "PC_NAME_MAX") - len(f".{_PARTIAL_SUFFIX}")
        if any(len(os.fsencode(part)) > longest for part in path.relative_to(nearest).parts):
            raise InputError(f"{path} cannot be written: its name is too long")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {cause_of(error)}") from None
    return path


def cache_folder() -> Path:
    """For downloaded scorers and compiled code."""
    given = os.environ.get("ELD_JAX_CACHE")
    return Path(given or platformdirs.user_cache_dir("eld-jax")).expanduser()


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """After a crash, `path` has its old content or its new, never a mixture."""
    partial = path.with_name(f".{path.name}{_PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Those of a run that was killed while it wrote."""
    for path in folder.glob(f".*{_PARTIAL_SUFFIX}"):
        path.unlink()


def is_vacant(folder: Path) -> bool:
    """Whether `folder` is missing or empty, but for what a killed run leaves."""
    if not folder.is_dir():
        return not folder.exists()
    names = set(os.listdir(folder)).difference(_half_moved(folder))
    return all(name.startswith(".") and name.endswith((_LOCK, _PARTIAL_SUFFIX)) for name in names)


def _half_moved(folder: Path) -> list[str]:
    listed = folder / _MOVING
    return os.fsdecode(listed.read_bytes()).split("/") if listed.is_file() else []


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def _take_back(folder: Path, hidden: Path) -> None:
    for name in set(_half_moved(folder)).intersection(os.listdir(folder)):
        if hidden.is_dir() and not os.path.lexists(hidden / name):
            (folder / name).rename(hidden / name)
        else:
            remove(folder / name)
    (folder / _MOVING).unlink(missing_ok=True)


@contextmanager
def hold(folder: Path, advice: str = "") -> Iterator[None]:
    """Make `folder` and keep other runs out of it. The system frees the lock of a killed run."""
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another run is writing {folder}{advice}") from None
    with lock:
        yield


def require_vacant(folder: Path) -> None:
    if not is_vacant(folder):
        raise InputError(f"{folder} exists and is not an empty folder; choose another, or empty it")


@contextmanager
def filling(folder: Path, last: str = "", notes: str = "") -> Iterator[Path]:
    """A hidden folder inside a vacant one. Its content moves up once it is whole, `last` last.

    If the move is stopped, what has moved is taken back: at once, or by the next run.

    Args:
        notes: The name of a subfolder in which the work keeps track of itself. It is not moved.
            While it holds anything, a stopped run leaves its work for the next with that name.
    """
    require_vacant(folder)
    is_new, hidden = not folder.exists(), folder / f".eld{_PARTIAL_SUFFIX}"

    def tidy() -> None:
        _take_back(folder, hidden)
        if not (notes and any((hidden / notes).glob("*"))):
            shutil.rmtree(hidden, ignore_errors=True)

    with hold(folder):
        require_vacant(folder)
        try:
            tidy()
            (hidden / notes).mkdir(parents=True, exist_ok=True)
            yield hidden
            names = sorted(filter(notes.__ne__, os.listdir(hidden)), key=last.__eq__)
            write_atomically(folder / _MOVING, os.fsencode("/".join(names)))
            for name in names:
                (hidden / name).rename(folder / name)
            (folder / _MOVING).unlink()
            shutil.rmtree(hidden, ignore_errors=True)
        finally:
            tidy()
            (folder / _LOCK).unlink(missing_ok=True)
            if is_new and not os.listdir(folder):
                folder.rmdir()


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int


Description = TypeVar("Description", bound=Versioned)


def read_description(path: Path, kind: type[Description], newest: int) -> Description:
    """Refused if a later release wrote it."""
    stored = json.loads(path.read_bytes())
    if (version := msgspec.convert(stored, Versioned).format_version) > newest:
        raise InputError(
            f"{path} has format {version}; upgrade eld-jax, which reads up to {newest}"
        )
    return msgspec.convert(stored, kind)


def write_json(path: Path, value: object) -> None:
    """By `json`, which unlike msgspec can write a path that is not UTF-8."""
    write_atomically(path, (json.dumps(msgspec.to_builtins(value), indent=2) + "\n").encode())
