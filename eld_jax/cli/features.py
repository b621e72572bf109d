"""`eld features`."""

from typing import Annotated

import typer

from eld_jax.cli import flags


def features(
    candidates: Annotated[
        list[str], typer.Argument(help="Images, score tables, or .npy features.")
    ],
    reference: Annotated[str, typer.Option(help="Real images, or their features.")],
    resnet: flags.ResNet = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="DINOv2 or a ResNet, in place of --resnet.")
    ] = None,
    size: Annotated[
        int | None, typer.Option(min=32, max=1024, help="The network's input. [default: its own]")
    ] = None,
    reference_labels: Annotated[
        str | None,
        typer.Option(help="A .npy with a class for each row of the reference's features."),
    ] = None,
    limit: Annotated[
        int, typer.Option(min=4, max=100_000, help="The sample of each set.")
    ] = 10_000,
    as_json: flags.Json = False,
    seed: flags.Seed = 0,
    *,
    reading: flags.BothSides,
) -> None:
    """Give the ELD paper's feature metrics. For FD-DINOv2, use compare --content."""
    from eld_jax.analysis.diagnostics import feature_diagnostics
    from eld_jax.report import terminal

    rows = feature_diagnostics(
        candidates,
        reference=reference,
        resnet=resnet,
        encoder=encoder,
        size=size,
        reference_labels=reference_labels,
        limit=limit,
        seed=seed,
        **vars(reading),
    )
    (terminal.print_json if as_json else terminal.print_features)(rows)
