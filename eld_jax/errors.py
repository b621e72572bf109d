"""The errors that a user can mend."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|[Oo]ut of memory|bad_alloc|can't start new thread")


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and, where there is one, the fix."""


class Unreadable(InputError):
    """A file is damaged, or not what its name says."""

    def __init__(self, name: object, reason: str):
        super().__init__(f"{name} cannot be read: {reason}")
        self._given = str(name), reason
        self.cause = f"cannot be read: {reason}"

    def __reduce__(self) -> tuple:
        return type(self), self._given


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into an error that names it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(name, cause_of(error)) from error


def cause_of(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """JAX and Arrow say so only in words."""
    is_said = not isinstance(error, InputError) and _OUT_OF_MEMORY.search(str(error))
    return isinstance(error, MemoryError) or bool(is_said)
