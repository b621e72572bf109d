"""Orbax checkpoints. A save is whole or absent, and restores on any number of devices.

Every host has the whole state, so only the first reads and writes, and no disk has to be shared.
"""

import logging
import os
import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from eld_jax.errors import InputError, cause_of, reading
from eld_jax.pipeline import hosts
from train_scorer.loop.history import Curves
from train_scorer.loop.step import State
from train_scorer.mirror import Mirror

_KEPT = 2
# As TensorStore quotes the system.
_OS_ERROR = re.compile(r"os_error_code='(\d+)'")


def has_checkpoint(folder: Path) -> bool:
    """An unfinished save has a suffix after its step."""
    return any(path.name.isdigit() for path in folder.glob("*"))


class Checkpoints:
    """`manager` is None on the other hosts."""

    def __init__(self, manager: ocp.CheckpointManager | None, mirror: Mirror | None):
        self._manager, self._mirror = manager, mirror
        self._thread, self._saves = ThreadPoolExecutor(1), list[Future]()
        self.last_step = hosts.from_first((manager and manager.latest_step()) or 0) or None

    def save(self, state: State, curves: Curves) -> None:
        """Writes in the background. A failure is raised by the next save, or at the end."""
        self.wait()
        self.last_step = int(state.step)
        if self._manager:
            copied = {tag: list(points) for tag, points in curves.items()}
            self._saves.append(self._thread.submit(self._write, self._manager, state, copied))

    def wait(self) -> None:
        while self._saves:
            self._saves.pop().result()

    def _write(self, manager: ocp.CheckpointManager, state: State, curves: Curves) -> None:
        state = jax.device_get(state)
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state._asdict()), curves=ocp.args.JsonSave(curves)
        )
        with _writing(manager.directory):
            manager.save(int(state.step), args=items)
        if self._mirror:
            self._mirror.send_checkpoint(int(state.step))

    def restore(self, first: State) -> tuple[State, Curves]:
        """The last save, placed on the devices as `first` is; or `first`, if there is none."""
        if self.last_step is None:
            return first, {}
        restored = {"state": jax.device_get(first)._asdict(), "curves": {}}
        with hosts.together():
            if self._manager:
                items = ocp.args.Composite(
                    state=ocp.args.StandardRestore(restored["state"]), curves=ocp.args.JsonRestore()
                )
                with reading(f"the checkpoint {self._manager.directory / str(self.last_step)}"):
                    restored = self._manager.restore(self.last_step, args=items)
        state = hosts.tree_from_first(State(**restored["state"]))
        return jax.tree.map(_placed, state, first), restored["curves"]


def _placed(values: np.ndarray, like: jax.Array) -> jax.Array:
    return jax.make_array_from_callback(like.shape, like.sharding, np.asarray(values).__getitem__)


@contextmanager
def open_checkpoints(folder: Path, mirror: Mirror | None) -> Iterator[Checkpoints]:
    """Leaving waits for a save in progress."""
    with _quiet_on_failure():
        with hosts.together():
            manager = _manager(folder, mirror) if hosts.is_first() else None
        checkpoints = Checkpoints(manager, mirror)
        try:
            yield checkpoints
        finally:
            checkpoints.wait()
            if manager:
                manager.close()


def _manager(folder: Path, mirror: Mirror | None) -> ocp.CheckpointManager:
    if mirror:
        mirror.fetch_checkpoint()
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    options = ocp.CheckpointManagerOptions(
        max_to_keep=_KEPT,
        create=False,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        multiprocessing_options=alone,
    )
    handlers = {
        "state": ocp.StandardCheckpointHandler(multiprocessing_options=alone),
        "curves": ocp.JsonCheckpointHandler(multiprocessing_options=alone),
    }
    with _writing(folder):
        folder.mkdir(exist_ok=True)
        return ocp.CheckpointManager(folder.resolve(), options=options, item_handlers=handlers)


@contextmanager
def _writing(folder: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if not (found := _OS_ERROR.search(str(error))) and not isinstance(error, OSError):
            raise
        cause = os.strerror(int(found[1])) if found else cause_of(error)
        raise InputError(
            f"a checkpoint cannot be written to {folder}: {cause}; once that is mended, the same "
            "command resumes"
        ) from error


@contextmanager
def _quiet_on_failure() -> Iterator[None]:
    """Each of Orbax's threads would log the same error, with its traceback."""

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    logger = logging.getLogger("absl")
    logger.addFilter(is_shown)
    yield
    logger.removeFilter(is_shown)  # After a failure it stays, as those threads are still running.
