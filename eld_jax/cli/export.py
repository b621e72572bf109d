"""`eld export`."""

from typing import Annotated, Literal

import typer

from eld_jax.cli import flags
from eld_jax.files.writing import as_output
from eld_jax.progress import inert


def export(
    output: Annotated[str, typer.Option("--output", "-o", help="The file to write.")],
    scorer: flags.ScorerOption = None,
    precision: Annotated[
        Literal["float32", "float16", "bfloat16"], typer.Option(help="The network's arithmetic.")
    ] = "float32",
) -> None:
    """Write a scorer as a jax.export function, for any batch size, on CPU, CUDA and TPU."""
    from eld_jax.measures.scorers.exporting import export_scorer
    from eld_jax.measures.scorers.loading import load_scorer

    as_output(output)
    loaded = load_scorer(scorer, precision=precision)
    export_scorer(loaded, output)
    shape = ", ".join(map(str, loaded.image_shape))
    print(inert(f"{output}: float32[batch, {shape}] in [0, 1] to float32[batch] in nats"))
