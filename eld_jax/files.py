"""Outputs that survive a kill or a full disk, and descriptions that carry a format version."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

from eld_jax.errors import InputError

_PARTIAL_SUFFIX = ".partial"
_LOCK = ".lock"


def is_url(name: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+://", name) is not None


def as_path(name: str | os.PathLike[str]) -> Path:
    if not os.fspath(name):  # An unset shell variable must not mean the working folder.
        raise InputError("a path is empty")
    return Path(name)


def as_output(name: str | os.PathLike[str]) -> Path:
    if is_url(os.fspath(name)):
        raise InputError("an output is written to a file system, not to a URL")
    return as_path(name)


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
    """Whether `folder` is missing or empty, but for what a run killed at its start leaves."""
    if not folder.is_dir():
        return not folder.exists()
    names = os.listdir(folder)
    return all(name.startswith(".") and name.endswith((_LOCK, _PARTIAL_SUFFIX)) for name in names)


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
def filling(folder: Path, last: str = "") -> Iterator[Path]:
    """A hidden folder inside a vacant one. Its content moves up once it is whole, `last` last."""
    require_vacant(folder)
    is_new, hidden = not folder.exists(), folder / f".eld{_PARTIAL_SUFFIX}"
    with hold(folder):
        try:
            require_vacant(folder)
            shutil.rmtree(hidden, ignore_errors=True)  # That of a killed run.
            hidden.mkdir()
            yield hidden
            for name in sorted(os.listdir(hidden), key=last.__eq__):
                (hidden / name).rename(folder / name)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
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
