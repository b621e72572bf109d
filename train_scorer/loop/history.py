"""A run's curves: kept for its report, and written for TensorBoard."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

# Each tag's (step, value) pairs.
Curves = dict[str, list[tuple[int, float]]]

TRAINING, HELD_OUT = "training", "held_out"
SPEED, WAITING = "speed/images_per_second", "speed/share_waiting_for_data"


class History:
    """`folder` is None on the hosts that write nothing."""

    def __init__(self, folder: Path | None, curves: Curves, step: int):
        self.curves = curves
        self._writer = None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            # It writes on this thread, so that a full disk is an error here. Its file is named by
            # the second, so without a suffix a quick resume would write over the last one.
            self._writer = EventsWriter(str(folder.resolve() / "events"), f".{time.time_ns()}")
            # TensorBoard then drops what a killed run logged after its last checkpoint.
            self._write(step + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.curves.setdefault(tag, []).append((step, value))
            self._write(step, summary=scalar(tag, value))
        if self._writer:
            self._writer.flush()

    def _write(self, step: int, **content: object) -> None:
        if self._writer:
            self._writer.write_event(Event(wall_time=time.time(), step=step, **content))

    def add_loss(self, step: int, part: str, terms: Mapping[str, float]) -> None:
        with_total = {**terms, "loss": sum(terms.values())}
        self.add(step, {f"{part}/{name}": value for name, value in with_total.items()})

    def close(self) -> None:
        if self._writer:
            self._writer.close()
