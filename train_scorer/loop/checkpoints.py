"""Orbax checkpoints. A save is whole or absent, and restores on any number of devices."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import jax
import orbax.checkpoint as ocp

from eld_jax.errors import reading
from train_scorer.loop.history import Curves
from train_scorer.loop.step import State

_KEPT = 2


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
    with closing(ocp.CheckpointManager(folder.resolve(), options=options)) as manager:
        yield Checkpoints(manager)
