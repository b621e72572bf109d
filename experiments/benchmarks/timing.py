"""What the benchmarks share."""

import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from pathlib import Path

import jax
import numpy as np

from eld_jax.cli.main import app
from eld_jax.threads import available_cores

Job = Callable[[], object]


def header(*versions: str) -> None:
    devices = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    print(", ".join([f"jax {jax.__version__}", *versions, devices, f"{available_cores()} cores"]))
    print("\n| Measure | Figures | Result | Target |\n|---|---|---|---|")


def row(measure: str, figures: str, result: str, target: str) -> None:
    print(f"| {measure} | {figures} | {result} | {target} |", flush=True)


def seconds(job: Job) -> float:
    start = time.perf_counter()
    jax.block_until_ready(job())
    return time.perf_counter() - start


def median_seconds(jobs: Mapping[str, Job], repeats: int) -> dict[str, float]:
    """The jobs take turns, so that a slow spell hits them alike. The first round is a warm-up."""
    rounds = [[seconds(job) for job in jobs.values()] for _ in range(repeats + 1)]
    return dict(zip(jobs, np.median(rounds[1:], axis=0).tolist(), strict=True))


def score(source: Path, table: Path, *options: object) -> None:
    """All of `eld score` but the imports: listing, loading, compiling, scoring and the table."""
    shutil.rmtree(table, ignore_errors=True)
    with redirect_stdout(None):
        app(list(map(str, ["score", source, "-o", table, *options])), standalone_mode=False)


def profile(job: Job, top: int = 5) -> str:
    """The kinds of XLA operation that take the most time in `job`, which is compiled already."""
    time_in: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(job())
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        for event in (e for plane in trace.planes for line in plane.lines for e in line.events):
            if "hlo_op" in dict(event.stats) and not event.name.startswith("end"):
                time_in[re.sub(r"[._\d]+$", "", event.name)] += int(event.duration_ns)
    return ", ".join(f"{name} {ns / time_in.total():.0%}" for name, ns in time_in.most_common(top))
