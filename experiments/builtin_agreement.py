"""How well a scorer agrees with the published model, and where it puts flat and noisy images.

python -m experiments.builtin_agreement LABELLED.npz

The file holds gray 64x64 `images`, the published model's `energy` in nats, and a `group`.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from scipy.stats import spearmanr

import eld_jax
from eld_jax.units import db_per_nat

DB_PER_NAT = db_per_nat(64 * 64)


class Agreement(NamedTuple):
    n: int
    spearman: float
    median_error: float
    median_offset: float


def agreement(scorer: eld_jax.Scorer, labelled: Path, group: str | None) -> Agreement:
    with np.load(labelled) as data:
        chosen = data["group"] == group if group else slice(None)
        ours, theirs = scorer(data["images"][chosen]), data["energy"][chosen]
    errors = (ours - theirs) * DB_PER_NAT
    rho = spearmanr(ours, theirs).statistic
    return Agreement(len(ours), rho, np.median(np.abs(errors)), np.median(errors))


def main(labelled: Path, scorer: str = "builtin") -> None:
    loaded = eld_jax.load_scorer(scorer)
    print("| Images | n | Spearman | Median error, dB/dim | Median offset |\n|---|---|---|---|---|")
    for group in ("quantiles", "range", "lowest", "highest", None):
        n, rho, error, offset = agreement(loaded, labelled, group)
        print(f"| {group or 'all'} | {n} | {rho:.4f} | {error:.2f} | {offset:+.2f} |")

    assert loaded.reference is not None
    real = loaded.reference * DB_PER_NAT
    print(f"\nReference: mean {real.mean():.2f}, median {np.median(real):.2f}, ", end="")
    print(f"SD {real.std():.2f}, from {real.min():.2f} to {real.max():.2f} dB/dim")
    extremes = {f"Flat at {v}": np.full((64, 64, 1), v, np.uint8) for v in (0, 128, 255)}
    extremes["Uniform noise"] = np.random.default_rng(0).integers(256, size=(64, 64, 1), dtype="u1")
    for name, energy in zip(extremes, loaded(np.stack([*extremes.values()])), strict=True):
        print(f"{name}: {energy * DB_PER_NAT:.2f} dB/dim")


if __name__ == "__main__":
    typer.run(main)
