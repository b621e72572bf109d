"""The time and memory of whole processes, start-up included. Linux only."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import eld_jax

PROJECT = Path(eld_jax.__file__).parents[1]
ELD = "from eld_jax.cli.main import main; main()"
ELD_TRAIN = "from train_scorer.command import main; main()"

_SECONDS_BETWEEN_LOOKS = 0.02


class Cost(NamedTuple):
    """`megabytes` adds up the peaks of the process and of its workers."""

    seconds: float
    megabytes: float
    output: str


@dataclass(frozen=True)
class Version:
    """A checkout of the project, with its own folder for outputs and for compiled code."""

    checkout: Path
    scratch: Path

    @property
    def output(self) -> Path:
        """A path at which nothing lies."""
        shutil.rmtree(folder := self.scratch / "output", ignore_errors=True)
        folder.mkdir(parents=True)
        return folder / "result"

    def forget_compiled_code(self) -> None:
        shutil.rmtree(self.scratch / "cache", ignore_errors=True)

    def eld(self, *arguments: object) -> Cost:
        return self.python(ELD, *arguments)

    def python(self, program: str, *arguments: object) -> Cost:
        self.scratch.mkdir(parents=True, exist_ok=True)
        own = {"PYTHONPATH": str(self.checkout), "ELD_JAX_CACHE": str(self.scratch / "cache")}
        command = [sys.executable, "-c", program, *map(str, arguments)]
        peaks: dict[str, int] = {}
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            start = time.perf_counter()
            process = subprocess.Popen(
                command, cwd=self.scratch, env=os.environ | own, stdout=out, stderr=err
            )
            threading.Thread(target=_watch, args=(process, peaks), daemon=True).start()
            status, seconds = process.wait(), time.perf_counter() - start
            out.seek(0), err.seek(0)
            if status:
                raise RuntimeError(f"{arguments} failed in {self.checkout}: {err.read()}")
            return Cost(seconds, sum(peaks.values()) * 1024 / 1e6, out.read())


def _watch(process: subprocess.Popen, peaks: dict[str, int]) -> None:
    """A child's `ru_maxrss` starts from its parent's, so the kernel's own marks are read."""
    family, looks = [str(process.pid)], 0
    while process.returncode is None:
        with suppress(OSError):
            if (looks := looks + 1) % 25 == 0:
                lists = Path(f"/proc/{process.pid}/task").glob("*/children")
                family[1:] = [child for each in lists for child in each.read_text().split()]
            for member in family:
                if found := re.search(
                    r"VmHWM:\s*(\d+)", Path(f"/proc/{member}/status").read_text()
                ):
                    peaks[member] = int(found[1])
        time.sleep(_SECONDS_BETWEEN_LOOKS)
