"""`eld duplicates`."""

from typing import Annotated

import typer

from eld_jax.cli import flags
from eld_jax.cli.output import Output
from eld_jax.errors import InputError
from eld_jax.files.locations import as_location, within


def duplicates(
    sources: Annotated[list[str], typer.Argument(help="Image sources or score tables.")],
    *,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="A test set, whose copies are wanted. Repeatable."),
    ] = None,
    listing: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="List every copy: .parquet or .csv."),
    ] = None,
    content: flags.Content,
    output: Output,
    source_root: flags.SourceRoots = None,
    reading: flags.OneSource,
) -> None:
    """Find exact and near copies, within and across sources, and of a test set."""
    from eld_jax.analysis.duplicates import COLUMNS, find_duplicates
    from eld_jax.curation.manifest import check_manifest_path, write_manifest
    from eld_jax.report.terminal import print_duplicates

    if listing is not None:
        check_manifest_path(listing, COLUMNS)
        if (
            output.report is not None
            and within(as_location(listing), as_location(output.report)) == ""
        ):
            raise InputError(f"{listing} cannot be both the list and the report")
    found = find_duplicates(
        sources, against=against or None, source_root=source_root, **vars(content), **vars(reading)
    )
    if listing is not None:
        write_manifest(found.table(), listing)
    output.finish(found, print_duplicates, 0, found.failures)
