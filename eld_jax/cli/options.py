"""Options that several commands share."""

from typing import Annotated

import typer

from eld_jax.options import Precision, Resize, ScoreKind, ValueRange

ScorerOption = Annotated[
    str | None,
    typer.Option("--scorer", help="A name from `eld scorers`, an eld-train run, or a .pth.tar."),
]
PrecisionOption = Annotated[
    Precision,
    typer.Option(help="auto: the fastest known to be right. half: checked on your images."),
]
ResizeOption = Annotated[
    Resize | None,
    typer.Option(help="bicubic is the official release's filter, and needs its own --reference."),
]
BatchSize = Annotated[int | None, typer.Option(min=1, help="Images per step, over all devices.")]
Column = Annotated[str | None, typer.Option(help="The column, key or suffix of the images.")]
ValueRangeOption = Annotated[
    ValueRange | None,
    typer.Option(metavar="BLACK WHITE", help="The range of arrays' values, such as -1 1."),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seeds every random draw.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Use a seeded uniform sample of this many.")]
Report = Annotated[str | None, typer.Option(metavar="FILE", help="Write an HTML report.")]

Reference = Annotated[
    str | None, typer.Option(help="Real images, or their scores. [default: the scorer's own]")
]
ScoreKindOption = Annotated[
    ScoreKind | None,
    typer.Option(help="What plain scores are, where their column's name does not say."),
]
CandidateColumn = Annotated[str | None, typer.Option(help="The candidates' column or .npz key.")]
ReferenceColumn = Annotated[str | None, typer.Option(help="The reference's column or .npz key.")]
SourceRoots = Annotated[
    list[str] | None,
    typer.Option(help="Where the tables' data has moved to: once for all, or once for each."),
]

Distributed = Annotated[
    bool, typer.Option("--distributed", help="Join the hosts of a Slurm job or a TPU pod.")
]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Join by hand: host 0's address.")
]
HostCount = Annotated[
    int | None, typer.Option("--hosts", min=1, help="Join by hand: how many hosts.")
]
HostIndex = Annotated[int | None, typer.Option(min=0, help="Join by hand: this host, from 0.")]
