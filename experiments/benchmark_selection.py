"""Selecting from a pool that lacks a third of the range, against NumPy's `argsort`. Linux only.

python -m experiments.benchmark_selection
"""

import tempfile
from pathlib import Path

import numpy as np
import typer
from scipy.stats import norm

import eld_jax
from experiments import timing
from experiments.benchmark_scale import ELD, cost, write_table

_CALL = """
import numpy, eld_jax
pool, reference = map(numpy.load, sys.argv[1:3])
eld_jax.select(pool, len(pool) // 10, reference=reference).block_until_ready()
"""


def main(rows: int = 10_000_000, reference_size: int = 50_000, repeats: int = 3) -> None:
    rng, n = np.random.default_rng(0), rows // 10
    ranks = rng.uniform(0, 2 / 3, rows)
    pool = norm.ppf(np.where(ranks < 1 / 3, ranks, ranks + 1 / 3)).astype(np.float32)
    reference = rng.normal(size=reference_size).astype(np.float32)
    jobs = {"select": lambda: eld_jax.select(pool, n, reference=reference), "argsort": pool.argsort}

    timing.header()
    first = timing.seconds(jobs["select"])
    seconds = timing.median_seconds(jobs, repeats)
    for title, time in (("", seconds["select"]), (", with its compilation", first)):
        figures = f"{time:.2f} and {seconds['argsort']:.2f} s"
        ratio = f"{time / seconds['argsort']:.1f}x"
        timing.row(f"`select`, {n:,} of {rows:,}{title}, against `argsort`", figures, ratio, "10x")
    with tempfile.TemporaryDirectory() as name:
        files = [
            Path(name, each) for each in ("pool.npy", "reference.npy", "table", "manifest.parquet")
        ]
        np.save(files[0], pool)
        np.save(files[1], reference)
        write_table(files[2], rows)
        for title, spent in (
            ("That call's process", cost(_CALL, *files[:2])),
            (
                "`eld select` on a score table as large",
                cost(ELD, "select", files[2], "-n", n, "-o", files[3]),
            ),
        ):
            timing.row(
                f"{title}: memory",
                f"{spent.seconds:.0f} s",
                f"{spent.megabytes:,.0f} MB",
                "2,000 MB",
            )


if __name__ == "__main__":
    typer.run(main)
