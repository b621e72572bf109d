"""Outputs that survive a kill or a full disk."""

import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from eld_jax.errors import InputError, cause_of
from eld_jax.files.locations import Location, as_location
from eld_jax.files.remote import RemotePath
from eld_jax.files.retrying import Denied

PARTIAL_SUFFIX = ".partial"
# Lists what is being moved into a folder, until all of it is there.
MOVING = f".moving{PARTIAL_SUFFIX}"


def as_output(name: str | os.PathLike[str], *, is_folder: bool = False) -> Location:
    """A path or URL that can be written to, as far as can be told before any work is done."""
    path = as_location(name)
    if isinstance(path, RemotePath) and path.is_web:
        raise InputError(f"{path} is a web address, which can only be read")
    try:
        if not is_folder and path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file")
        _try_disk(path, is_folder) if isinstance(path, Path) else _try_store(path, is_folder)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {cause_of(error)}") from None
    return path


def _try_disk(path: Path, is_folder: bool) -> None:
    first = [path] if is_folder and path.is_dir() else []
    nearest = next(each for each in (*first, *path.parents, Path()) if os.path.lexists(each))
    with tempfile.TemporaryFile(dir=nearest, prefix=".", buffering=0) as trial:
        trial.write(b"\0")
    longest = os.pathconf(nearest, "PC_NAME_MAX") - len(f".{PARTIAL_SUFFIX}")
    if any(len(os.fsencode(part)) > longest for part in path.relative_to(nearest).parts):
        raise InputError(f"{path} cannot be written: its name is too long")


def _try_store(path: RemotePath, is_folder: bool) -> None:
    if "//" in str(path).partition("://")[2][1:]:
        raise InputError(f"{path} has a doubled slash, which stores take in different ways")
    with suppress(Denied):  # The keys may be good for this folder alone.
        if file := next((each for each in path.parents[:-1] if each.is_file()), None):
            raise InputError(f"{path} cannot be written: {file} is a file")
    folder = path if is_folder and not path.is_file() else path.parent
    trial = folder / (name := f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        trial.write(b"\0")
        trial.unlink()
    except InputError as error:
        cause = str(error).partition(f"{name} ")[2].partition(": ")[2]
        raise InputError(f"{path} cannot be written: {cause}") from None


def write_atomically(path: Location, data: bytes | memoryview) -> None:
    """After a crash, `path` has its old content or its new, never a mixture."""
    if isinstance(path, RemotePath):
        path.write(bytes(data))
        return
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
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


def remove_partial_files(folder: Location) -> None:
    """Those of a run that was killed while it wrote."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        path.unlink()


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
