"""Does a lower precision bend the loss curve? Another seed shows how much runs differ anyway.

python -m experiments.training_precision IMAGES --reference OTHER_IMAGES

A CPU rounds to bfloat16 as an accelerator does, but gains no speed, and has no TF32.
"""

import tempfile
from pathlib import Path

import numpy as np
import typer
from scipy.stats import spearmanr
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from eld_jax.allocator import keep_freed_memory
from eld_jax.units import db_per_nat
from train_scorer.presets import make_config
from train_scorer.run import train


def main(
    images: str,
    reference: str = typer.Option(help="Images that no run trains on."),
    preset: str = "small",
    steps: int = 2000,
    precision: str = "bfloat16",
) -> None:
    base = make_config(preset, steps=steps, holdout=0, precision="float32")
    runs = {
        "float32": base,
        precision: base.override({"precision": precision}),
        "float32, another seed": base.override({"seed": 1}),
    }
    exact = None
    for name, config in runs.items():
        with tempfile.TemporaryDirectory() as run:
            energies = train(images, run, config, reference=reference).reference
            curve = EventAccumulator(str(Path(run, "logs"))).Reload().Scalars("held_out/loss")
        assert energies is not None
        shown = curve[:: -max(1, len(curve) // 4)][::-1]
        if exact is None:
            exact = energies
            headers = ["Run", *(f"Step {point.step:,}" for point in shown), "Spearman", "Shift"]
            print(f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|")
        losses = " | ".join(f"{point.value:.4f}" for point in shown)
        shift = np.mean(energies - exact) * db_per_nat(config.preprocessing.dimensions)
        rho = spearmanr(energies, exact).statistic
        print(f"| {name} | {losses} | {rho:.4f} | {shift:+.2f} |", flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    typer.run(main)
