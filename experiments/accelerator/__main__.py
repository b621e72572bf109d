"""python -m experiments.accelerator"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from eld_jax.allocator import keep_freed_memory
from experiments.accelerator import checks
from experiments.accelerator.speeds import Speeds
from experiments.benchmarks import timing


def compared(name: str, check: checks.Check, truth: np.ndarray) -> bool:
    error = np.abs(check.compute(False) - truth).max()
    figures = f"Differs from the CPU by {error:.1g} {check.unit}".strip()
    holds = bool(error <= (bound := check.bound_for(truth)))
    timing.row(name, figures, "Agrees" if holds else "**Differs**", f"{bound:.1g}")
    return holds


def survived(name: str, section: Callable[[], bool | None]) -> bool:
    """Time on an accelerator is scarce, so one failure must not hide the other rows."""
    try:
        return section() is not False
    except (Exception, SystemExit) as error:
        timing.row(name, str(error).partition("\n")[0][:200], f"**{type(error).__name__}**", "")
        return False


def main(
    timed: Annotated[bool, typer.Option(help="Time it too, after the checks.")] = True,
) -> None:
    """Check this machine's devices against its CPU, time them, and print the rows."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as name:
        on_cpu = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
        subprocess.run([sys.executable, "-m", checks.__name__, name], env=on_cpu, check=True)
        truth, folder = np.load(Path(name, checks.ON_CPU)), Path(name)
        timing.header()
        sections = {k: partial(compared, k, each, truth[k]) for k, each in checks.checks(folder)}
        outcomes = [survived(*each) for each in sections.items()]
        outcomes += [survived(f.__name__, f) for f in (Speeds(folder).sections if timed else ())]
    print(f"\n{outcomes.count(False)} failed, in {(time.monotonic() - start) / 60:.1f} minutes.")
    raise typer.Exit(not all(outcomes))


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too.
    keep_freed_memory()
    typer.run(main)
