"""What a user should know about a result. It is logged, and kept for the result's report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("eld_jax")

_kept: ContextVar[list[str] | None] = ContextVar("notices", default=None)


def notice(text: str, level: int = logging.WARNING) -> None:
    log.log(level, "%s", text)
    if (kept := _kept.get()) is not None and text not in kept:
        kept.append(text)


@contextmanager
def keeping_notices() -> Iterator[list[str]]:
    kept: list[str] = []
    token = _kept.set(kept)
    try:
        yield kept
    finally:
        _kept.reset(token)
