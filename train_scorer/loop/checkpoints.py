"""Orbax checkpoints. A save is whole or absent, and restores on any number of devices."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import orbax.checkpoint as ocp

from eld_jax.errors import InputError, cause_of, reading
from train_scorer.loop.history import Curves
from train_scorer.loop.step import State

_KEPT = 2
# As TensorStore quotes the system.
_OS_ERROR = re.compile(r"os_error_code='(\d+)'")


def has_checkpoint(folder: Path) -> bool:
    """An unfinished save has a suffix after its step."""
    return any(path.name.isdigit() for path in folder.glob("*"))


class Checkpoints:
    def __init__(self, manager: ocp.CheckpointManager):
        self._manager = manager

    @property
    def last_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, state: State, curves: Curves) -> None:
        """Writes in the background."""
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state._asdict()),
            curves=ocp.args.JsonSave({tag: list(points) for tag, points in curves.items()}),
        )
        with _writing(self._manager.directory):
            self._manager.save(int(state.step), args=items)

    def restore(self, first: State) -> tuple[State, Curves]:
        """The last save, placed on the devices as `first` is; or `first`, if there is none."""
        if self.last_step is None:
            return first, {}
        target = jax.tree.map(ocp.utils.to_shape_dtype_struct, first._asdict())
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(target), curves=ocp.args.JsonRestore()
        )
        with reading(f"the checkpoint {self._manager.directory / str(self.last_step)}"):
            restored = self._manager.restore(self.last_step, args=items)
        return State(**restored["state"]), restored["curves"]


@contextmanager
def open_checkpoints(folder: Path) -> Iterator[Checkpoints]:
    """Leaving waits for a save in progress."""
    options = ocp.CheckpointManagerOptions(max_to_keep=_KEPT, cleanup_tmp_directories=True)
    with _quiet_on_failure():
        with _writing(folder):
            manager = ocp.CheckpointManager(folder.resolve(), options=options)
        try:
            yield Checkpoints(manager)
        finally:
            with _writing(folder):
                manager.close()


@contextmanager
def _writing(folder: object) -> Iterator[None]:
    """A save that failed in the background raises its error at the next one, or at the end."""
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
