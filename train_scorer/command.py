"""`eld-train`."""

from pathlib import Path
from typing import Annotated

import typer

from eld_jax.cli.options import Column, ValueRangeOption
from eld_jax.cli.runner import make_app, run

app = make_app()


@app.command(no_args_is_help=True)
def train(
    data: Annotated[Path, typer.Argument(help="Real images: a folder, .npy, .npz or .parquet.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder for the scorer.")],
    model: Annotated[
        str | None, typer.Option(help="dsm-small, or dsm-unet for the published network.")
    ] = None,
    preset: Annotated[str, typer.Option(help="small, builtin or paper.")] = "small",
    steps: Annotated[int | None, typer.Option(help="Training steps.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Crops per step.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The peak rate.")] = None,
    size: Annotated[int | None, typer.Option(help="The side that images are squashed to.")] = None,
    color: Annotated[bool, typer.Option("--color", help="Model RGB, not gray.")] = False,
    holdout: Annotated[float | None, typer.Option(help="The share never trained on.")] = None,
    group: Annotated[
        str | None, typer.Option(help="A Parquet column: equal values are held out together.")
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(help="Real images for the reference, in place of the held-out.")
    ] = None,
    column: Column = None,
    value_range: ValueRangeOption = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the split, weights and batches.")] = None,
) -> None:
    """Train a density model on real images. The output then works as --scorer."""
    from eld_jax.sources.base import ReadOptions
    from train_scorer import run
    from train_scorer.config import make_config

    config = make_config(
        preset,
        model,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        size=size,
        color=color,
        holdout=holdout,
        seed=seed,
    )
    options = ReadOptions(column, value_range, group)
    run.train(data, output, config, reference=reference, options=options)
    print(f"Saved a scorer. Use it with: eld compare IMAGES --scorer {output}")


def main() -> None:
    run(app, "eld-train")
