"""A run's curves: kept for its report, and written for TensorBoard."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

# Each tag's (step, value) pairs.
Curves = dict[str, list[tuple[int, float]]]

TRAINING, HELD_OUT = "training", "held_out"
SPEED, WAITING = "speed/images_per_second", "speed/share_waiting_for_data"


class History:
    """`folder` is None on the hosts that write nothing."""

    def __init__(self, folder: Path | None, curves: Curves, step: int):
        self.curves = curves
        self._writer = folder and SummaryWriter(
            str(folder),
            # TensorBoard then drops what a killed run logged after its last checkpoint.
            purge_step=step + 1,
            flush_secs=10,
            # The file is named by the second, so a quick resume would write over the last one.
            filename_suffix=f".{time.time_ns()}",
        )

    def add(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.curves.setdefault(tag, []).append((step, value))
            if self._writer:
                self._writer.add_scalar(tag, value, step)

    def add_loss(self, step: int, part: str, terms: Mapping[str, float]) -> None:
        with_total = {**terms, "loss": sum(terms.values())}
        self.add(step, {f"{part}/{name}": value for name, value in with_total.items()})

    def close(self) -> None:
        if self._writer:
            self._writer.close()
