"""Keep what JAX compiles, so that a command's second run starts sooner."""

import os
import stat
from pathlib import Path

from eld_jax.files.locations import cache_folder

_MAX_BYTES = 2**30


def keep_compiled_code() -> None:
    """JAX reads these when it is imported. A user's own settings stand."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _private_folder()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MAX_BYTES))


def _private_folder() -> Path | None:
    """What lies there is run, so nobody else may be able to write to it, or to replace it."""
    if not hasattr(os, "getuid"):
        return None
    try:
        folder = (cache_folder() / "compiled").resolve()
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        own, *above = (each.stat() for each in (folder, *folder.parents))
    except OSError:
        return None
    is_private = own.st_uid == os.getuid() and not own.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    is_usable = is_private and os.access(folder, os.W_OK) and all(map(_guards_its_entries, above))
    return folder if is_usable else None


def _guards_its_entries(status: os.stat_result) -> bool:
    """A group that is the user's own is as good as the user."""
    others = stat.S_IWOTH | (0 if status.st_gid == os.getuid() else stat.S_IWGRP)
    is_closed = not status.st_mode & others or bool(status.st_mode & stat.S_ISVTX)
    return status.st_uid in (0, os.getuid()) and is_closed
