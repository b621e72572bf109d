"""`eld compare`."""

from typing import Annotated

import typer

from eld_jax.cli import flags
from eld_jax.cli.output import Output


def compare(
    candidates: Annotated[
        list[str], typer.Argument(help="Image sources, score tables or files of plain scores.")
    ],
    *,
    scorer: Annotated[
        list[str] | None,
        typer.Option(
            help="A name, an eld-train run or a .pth.tar. Repeat it to compare scorers. "
            "[default: a table's own, or fast]"
        ),
    ] = None,
    by: Annotated[
        str | None, typer.Option(help="A row for each label, folder, shard or value of a column.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="A column whose equal values are resampled together.")
    ] = None,
    series: Annotated[
        bool, typer.Option("--series", help="The sets are checkpoints: give their trend.")
    ] = False,
    content: flags.Content,
    output: Output,
    reading: flags.Reading,
    scoring: flags.Scoring,
) -> None:
    """Say whether each set matches real images in every view, and why not."""
    from eld_jax.analysis import comparison
    from eld_jax.report.terminal import print_comparisons

    scorers = list(map(scoring.of, scorer or [None]))  # type: ignore[list-item]
    rows = comparison.compare(
        candidates,
        scorer=[*scorers],
        by=by,
        group=group,
        series=series,
        **vars(content),
        **vars(reading),
    )
    output.finish(rows, print_comparisons, reading.seed, (f for row in rows for f in row.failures))
