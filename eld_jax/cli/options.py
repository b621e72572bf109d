"""Options that several commands share."""

from typing import Annotated

import typer

from eld_jax.options import Precision, Resize, ValueRange

ScorerOption = Annotated[
    str | None,
    typer.Option("--scorer", help="A name from `eld scorers`, an eld-train run, or a .pth.tar."),
]
PrecisionOption = Annotated[
    Precision,
    typer.Option(help="auto: float32 on a CPU; elsewhere the fastest that passed its check."),
]
ResizeOption = Annotated[
    Resize | None,
    typer.Option(help="bicubic is the official release's filter, and needs its own --reference."),
]
BatchSize = Annotated[int | None, typer.Option(min=1, help="Images per step, over all devices.")]
Column = Annotated[str | None, typer.Option(help="The Parquet column or .npz key of the images.")]
ValueRangeOption = Annotated[
    ValueRange | None,
    typer.Option(metavar="BLACK WHITE", help="The range of arrays' values, such as -1 1."),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seeds every random draw.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
