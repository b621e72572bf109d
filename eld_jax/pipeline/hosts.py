"""Several hosts as one run, and the signals that stop it."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from eld_jax.errors import InputError
from eld_jax.pipeline.schedulers import own_gpus

JOINING_ADVICE = "; for one run on several hosts, add --distributed"

_LOOPBACK = ("localhost:", "127.", "[::1]:")
_joined_here = threading.Event()


def join(coordinator: str | None, count: int | None, index: int | None) -> None:
    """With no arguments, JAX takes them from Slurm, Open MPI, Kubernetes or a TPU pod."""
    given = [value is not None for value in (coordinator, count, index)]
    if any(given) and not all(given):
        raise InputError("--coordinator, --hosts and --host-index go together")
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            # JAX would listen on every interface, even for a run on one machine.
            coordinator_bind_address=coordinator
            if str(coordinator).startswith(_LOOPBACK)
            else None,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(f"the hosts could not join: {error}") from error
    if gpus := own_gpus(os.environ):  # JAX reads these when it first uses a device.
        jax.config.update("jax_cuda_visible_devices", gpus)
        jax.config.update("jax_rocm_visible_devices", gpus)
    _joined_here.set()
    wait_for_all("joined")  # The first exchange has a short time limit, so make it now.


def part_ways() -> None:
    """From here on no host waits for another, or is stopped when another dies.

    A program that joined its hosts by itself may need them again, so they are left joined.
    """
    if _joined_here.is_set():
        jax.distributed.shutdown()


def is_first() -> bool:
    return jax.process_index() == 0


def any_host(*flags: bool) -> list[bool]:
    """For each flag, whether some host has it set. Waits for all of them."""
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(axis=0).tolist()


@contextmanager
def together() -> Iterator[None]:
    """Every host ends this block before any goes on. If one is refused, all stop."""
    try:
        yield
    except (InputError, OSError):
        any_host(True)
        raise
    if any_host(False)[0]:
        raise InputError("another host could not start; its own output says why")


def require_equal(value: bytes, what: str) -> None:
    if jax.process_count() > 1:
        values = multihost_utils.process_allgather(np.frombuffer(value, np.uint8))
        if (values != values[0]).any():
            raise InputError(f"the hosts have different {what}")


def from_first(count: int) -> int:
    return count if jax.process_count() == 1 else int(tree_from_first(np.uint32(count)))


def tree_from_first(tree: Any) -> Any:
    """Of NumPy arrays. The other hosts give one of the same shapes."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def from_all(data: bytes) -> list[bytes]:
    """Every host's, in the hosts' order."""
    if jax.process_count() == 1:
        return [data]
    # JAX narrows what it gathers to 32 bits.
    lengths = multihost_utils.process_allgather(np.array([len(data)], np.int64).view(np.uint32))
    lengths = np.ascontiguousarray(lengths).view(np.int64).ravel().tolist()
    padded = multihost_utils.process_allgather(np.frombuffer(data.ljust(max(lengths)), np.uint8))
    return [own[:length].tobytes() for own, length in zip(padded, lengths, strict=True)]


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """The first SIGTERM or Ctrl-C only sets the event. A second one acts as usual."""
    requested = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    usual = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        requested.set()
        restore()

    for number in usual:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()
