"""JAX hangs in a process that was forked after it started, as `datasets.map` and a `DataLoader` do.

There, a scorer keeps its weights in NumPy, and has a twin in a fresh process do its work.
"""

import os
import pickle
import threading
from collections.abc import Callable
from functools import cache, cached_property, partial
from operator import attrgetter
from typing import Any

import jax
import numpy as np
import xxhash
from jax._src.xla_bridge import backends_are_initialized

from eld_jax.decode.batches import Stack
from eld_jax.errors import InputError
from eld_jax.measures.base import Columns
from eld_jax.processes import WorkerDied, WorkerProcess

_is_forked = False
# In the fresh process, by their digests.
_twins: dict[bytes, Any] = {}


def _note_fork() -> None:
    global _is_forked
    _is_forked = backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def is_forked() -> bool:
    return _is_forked


def on_device(tree: Any) -> Any:
    return tree if is_forked() else jax.device_put(tree)


def require_usable() -> None:
    if is_forked():
        raise InputError(
            "JAX cannot run in a process that was forked after it started; start the workers "
            "with the method 'spawn'"
        )


@cache
def _helper(_process: int) -> tuple[WorkerProcess, threading.Lock, set[bytes]]:
    # Several of them share an accelerator with the parent, which took most of it.
    return WorkerProcess(XLA_PYTHON_CLIENT_PREALLOCATE="false"), threading.Lock(), set()


class Twin:
    """A copy of `owner`, whose attributes are read and called in the fresh process."""

    def __init__(self, owner: object):
        self._pickled = pickle.dumps(owner)
        self._digest = xxhash.xxh3_128_digest(self._pickled)

    def ask(self, name: str, *arguments: Any) -> Any:
        process, lock, sent = _helper(os.getpid())
        with lock:
            pickled = None if self._digest in sent else self._pickled
            try:
                answer = process.run(partial(_answer, self._digest, pickled, name, arguments))
            except WorkerDied as error:
                raise InputError("the process that scores for this worker died") from error
            sent.add(self._digest)
        return answer


def _answer(digest: bytes, pickled: bytes | None, name: str, arguments: tuple) -> Any:
    if pickled is not None:
        _twins[digest] = pickle.loads(pickled)
    value = attrgetter(name)(_twins[digest])
    return value(*arguments) if arguments else value


class CompiledElsewhere:
    """Stands in for the `Compiled` that is a twin's `attribute`, and gives the column `name`."""

    def __init__(self, twin: Twin, attribute: str, name: str):
        self._twin, self._attribute, self._name = twin, attribute, name

    @cached_property
    def batch_size(self) -> int:
        return self._twin.ask(f"{self._attribute}.batch_size")

    def __call__(self, pixels: Stack) -> np.ndarray:
        return self._twin.ask(self._attribute, pixels)

    def start(self, pixels: Stack) -> Callable[[], Columns]:
        return partial(dict, {self._name: self(pixels)})
