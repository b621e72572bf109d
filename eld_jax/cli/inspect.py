"""`eld inspect`."""

from typing import Annotated

import typer

from eld_jax.cli import flags


def inspect(
    sources: Annotated[
        list[str],
        typer.Argument(help="A folder, file, list, pattern, URL or tfds:NAME. Several make one."),
    ],
    *,
    as_json: flags.Json = False,
    reading: flags.OneSource,
) -> None:
    """Say what would be read from a source, and what left out. It loads no model."""
    from eld_jax.analysis.inspection import inspect_source
    from eld_jax.report import inspection, terminal

    found = inspect_source(sources, **vars(reading))
    (terminal.print_json if as_json else inspection.print_inspection)(found)
