"""Selecting from a pool that lacks a third of the range, against NumPy's `argsort`.

python -m experiments.benchmark_selection
"""

import numpy as np
import typer
from scipy.stats import norm

import eld_jax
from experiments.benchmarks import timing


def main(rows: int = 10_000_000, reference_size: int = 50_000, repeats: int = 3) -> None:
    rng, n = np.random.default_rng(0), rows // 10
    ranks = rng.uniform(0, 2 / 3, rows)
    pool = norm.ppf(np.where(ranks < 1 / 3, ranks, ranks + 1 / 3)).astype(np.float32)
    reference = rng.normal(size=reference_size).astype(np.float32)
    jobs = {"select": lambda: eld_jax.select(pool, n, reference=reference), "argsort": pool.argsort}

    timing.header()
    seconds = timing.median_seconds(jobs, repeats)
    figures = "{select:.2f} and {argsort:.2f} s".format(**seconds)
    ratio = f"{seconds['select'] / seconds['argsort']:.1f}x"
    timing.row(f"`select`, {n:,} of {rows:,}: its time over `argsort`'s", figures, ratio, "10x")


if __name__ == "__main__":
    typer.run(main)
