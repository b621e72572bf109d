"""A worker process with pipes of its own.

The pools of the standard library and of loky share one pipe for results, and hang if a worker is
killed while it writes to it, as by a lack of memory. Here either side sees the other's end.
"""

import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from eld_jax.allocator import keep_freed_memory

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class WorkerDied(Exception):
    pass


class WorkerProcess:
    """It does not import the caller's program, which so needs no `__main__` guard."""

    def __init__(self, **environment: str):
        paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD | paths | environment,
            process_group=0,  # Ctrl-C is for the main process to act on.
        )

    def run(self, job: Callable[[], Any]) -> Any:
        try:
            _send(job, self._process.stdin)
            result, error = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as broken:
            raise WorkerDied from broken
        if error:
            raise error
        return result

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _serve() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A scheduler sends it to every process.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    keep_freed_memory()
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not reach the pipe.
    with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
        while True:
            job = pickle.load(sys.stdin.buffer)
            try:
                outcome: tuple[Any, Exception | None] = job(), None
            except Exception as error:
                outcome = None, error
            _send(outcome, results)
    os._exit(0)


if __name__ == "__main__":
    _serve()
