"""From what a user typed to a place on a disk or in a bucket."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
import xxhash

from eld_jax.errors import InputError
from eld_jax.files.remote import REQUESTS_AT_ONCE, RemotePath
from eld_jax.threads import in_order

Location = Path | RemotePath
Result = TypeVar("Result")


def is_url(name: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+://", name) is not None


def path_text(name: str | os.PathLike[str]) -> str:
    if not isinstance(name, (str, os.PathLike)):
        raise InputError(f"expected a path, not {type(name).__name__}")
    if "\0" in (text := os.fsdecode(name)):
        raise InputError("a path has a null character in it")
    return text


def as_location(name: str | os.PathLike[str]) -> Location:
    text = path_text(name).removeprefix("file://")
    if is_url(text):
        return RemotePath.parse(text)
    if not text:  # An unset shell variable must not mean the working folder.
        raise InputError("a path is empty")
    if re.match(r"(s3a?|gc?s|az|abfss?|https?):/", text) and not os.path.lexists(text):
        raise InputError(
            f"{text} looks like a URL that has lost a slash; give it as text, with ://"
        )
    return Path(text)


def within(path: Location, folder: Location) -> str | None:
    """Its name relative to the folder, if it lies there or is that folder."""
    inner, outer = (str(each.resolve()).replace(os.sep, "/").rstrip("/") for each in (path, folder))
    return inner[len(outer) + 1 :] if f"{inner}/".startswith(f"{outer}/") else None


def cache_folder() -> Path:
    """For downloaded scorers and compiled code."""
    given = os.environ.get("ELD_JAX_CACHE")
    return Path(given or platformdirs.user_cache_dir("eld-jax")).expanduser()


def workspace(output: Location) -> Path:
    """Where the work on an output that needs a disk is done. It is the same for a rerun."""
    if isinstance(output, Path):
        return output
    return cache_folder() / "outgoing" / xxhash.xxh3_128_hexdigest(ascii(str(output)).encode())


def matching(folder: Location, pattern: str) -> list[Location]:
    found: list[Location] = list(folder.glob(pattern))
    return sorted(found, key=str)


def map_files(function: Callable[[Any], Result], paths: Sequence[Location]) -> Iterator[Result]:
    """In order. Those of a server are asked for many at once."""
    return map_near(paths[0], function, paths) if paths else iter(())


def map_near(
    place: Location, function: Callable[[Any], Result], items: Iterable
) -> Iterator[Result]:
    """As `map_files`, for a function that reads something near `place` for each item."""
    if isinstance(place, Path):
        return map(function, items)
    return in_order((partial(function, each) for each in items), REQUESTS_AT_ONCE)
