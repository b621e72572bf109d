"""`eld select`."""

import logging
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from eld_jax.cli import flags
from eld_jax.cli.output import Output
from eld_jax.errors import InputError
from eld_jax.files.locations import as_location, within
from eld_jax.options import ExportFormat, SelectionMethod

log = logging.getLogger(__name__)


def select(
    pools: flags.Pools,
    n: Annotated[int, typer.Option("-n", min=1, help="How many images to pick.")],
    manifest: Annotated[
        str, typer.Option("--output", "-o", help="The manifest: .parquet or .csv.")
    ],
    *,
    method: Annotated[
        SelectionMethod | None,
        typer.Option(
            help="coverage matches every view, and quantile only the whole image's energy. "
            "[default: coverage if there are views, or quantile]"
        ),
    ] = None,
    content: flags.Content,
    export: Annotated[str | None, typer.Option(help="Copy the images to this new folder.")] = None,
    export_format: Annotated[
        ExportFormat, typer.Option(help="Loose files, or shards of one of these kinds.")
    ] = "folder",
    export_size: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Shrink each exported image's short side to this."),
    ] = None,
    shard_size: Annotated[int, typer.Option(min=1, help="Images in each exported shard.")] = 10_000,
    by: flags.By = None,
    cap: Annotated[
        list[str] | None,
        typer.Option(metavar="[SOURCE=]N|P%", help="The most from a source. Repeatable."),
    ] = None,
    quota: Annotated[
        list[str] | None,
        typer.Option(
            metavar="equal|[LABEL=]N|P%", help="Exactly this many of a label. Repeatable."
        ),
    ] = None,
    quota_column: Annotated[str, typer.Option(help="The column that quotas count.")] = "label",
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Leave out copies of these images. Repeatable."),
    ] = None,
    keep_copies: Annotated[
        bool, typer.Option("--keep-copies", help="Allow near copies, such as a video's frames.")
    ] = False,
    keep_blanks: Annotated[bool, typer.Option("--keep-blanks", help="Allow blank frames.")] = False,
    features: Annotated[
        list[str] | None, typer.Option(help="For fid: a .npy or .npz of features for each pool.")
    ] = None,
    reference_features: Annotated[
        str | None, typer.Option(help="For fid: real images, or a .npy. [default: --reference]")
    ] = None,
    resnet: flags.ResNet = None,
    scorer: flags.ScorerOption = None,
    output: Output,
    reading: flags.Reading,
    scoring: flags.Scoring,
) -> None:
    """Pick the images that together are most like real ones."""
    from eld_jax.curation.manifest import check_manifest_path, write_manifest
    from eld_jax.curation.selecting import select_images
    from eld_jax.report.terminal import print_selection

    check_manifest_path(manifest)
    if export is not None:
        from eld_jax.files.filling import require_vacant
        from eld_jax.files.writing import as_output

        require_vacant(as_output(export, is_folder=True))
        for file in filter(None, (manifest, output.report)):
            if within(as_location(export), as_location(file)) is not None:
                raise InputError(f"{file} cannot be both a file and the folder of the export")
    elif export_size is not None:
        raise InputError("--export-size needs --export, the folder to which the images are copied")
    elif export_format != "folder":
        log.warning("--export-format does nothing without --export")
    if quota_column != "label" and not quota:
        log.warning("--quota-column does nothing without --quota")
    is_equal = [each.strip().lower() for each in quota or []] == ["equal"]
    selection = select_images(
        pools,
        n,
        method=method,
        scorer=scoring.of(scorer),
        by=by,
        cap=_amounts("--cap", cap),
        quota="equal" if is_equal else _amounts("--quota", quota),
        quota_column=quota_column,
        exclude=exclude,
        keep_copies=keep_copies,
        keep_blanks=keep_blanks,
        features=features or (),
        reference_features=reference_features,
        resnet=resnet,
        **vars(content),
        **vars(reading),
    )
    with ExitStack() as at_end:
        place: Callable[[str], str | Path] = str
        if export is not None:  # It appears last, so that a stopped command can be run again.
            from eld_jax.curation.export import ExportOptions, exporting

            how = ExportOptions(export_format, export_size, shard_size, reading.seed)
            waiting = exporting(selection, export, how)
            place = partial(_while_waiting, export, at_end.enter_context(waiting))
        write_manifest(selection.manifest(), place(manifest))
        output.write_report(selection, reading.seed, place)
    if export is not None:
        log.info("The export is in %s", as_location(export))
    output.print(selection, print_selection, selection.pool.failures)


def _while_waiting(export: str, waiting: Path, name: str) -> str | Path:
    """Where a file goes that may have been asked for inside the export."""
    inner = within(as_location(name), as_location(export))
    return name if inner is None else waiting / inner


def _amounts(option: str, texts: list[str] | None) -> Any:
    amounts: dict[str | None, int | float] = {}
    for text in texts or []:
        name, equals, amount = text.rpartition("=")
        key, amount = name if equals else None, amount.strip()
        if key in amounts:
            raise InputError(f"{option} is given twice for {key or 'all'}")
        if re.fullmatch(r"\d{1,12}|\d{1,3}([,_]\d{3}){1,3}", amount):
            amounts[key] = int(re.sub("[,_]", "", amount))
        elif (match := re.fullmatch(r"(\d{1,3}(?:\.\d+)?) ?%", amount)) and float(match[1]) <= 100:
            amounts[key] = float(match[1]) / 100
        elif re.fullmatch(r"0?\.\d+", amount):
            amounts[key] = float(amount)
        else:
            raise InputError(
                f"{option} takes a count or a share, as in 500, 30% or NAME=500, not {text!r}"
            )
    return amounts or None
