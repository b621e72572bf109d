"""Files of a source that are not read, each with what shows that it need not be."""

import itertools
import logging
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from eld_jax import notices


class LeftOut(NamedTuple):
    """`is_notable` if a user might have expected it to be read."""

    name: str
    reason: str
    is_notable: bool = False


def by_reason(files: Iterable[LeftOut]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for each in files:
        names[each.reason].append(each.name)
    return names


def notice(source: object, files: Iterable[LeftOut]) -> None:
    for reason, names in by_reason(each for each in files if each.is_notable).items():
        more = f" and {len(names) - 1:,} more" if names[1:] else ""
        message = f"{source}: left out {names[0]}{more} ({reason})"
        notices.notice(message, logging.DEBUG if next(_times_given(message)) else logging.WARNING)


@lru_cache(maxsize=256)
def _times_given(message: str) -> Iterator[int]:
    """A source is listed again to be sampled, exported or shown."""
    return itertools.count()


def way_to_ignore(names: list[str]) -> str:
    suffixes = {name.rpartition("/")[2].rpartition(".")[2] for name in names}
    if len(names) > 3 and len(suffixes) == 1 and "." in names[0].rpartition("/")[2]:
        names = [f"*.{suffixes.pop()}"]
    return " ".join(f"--ignore {shlex.quote(name)}" for name in names[:8])
