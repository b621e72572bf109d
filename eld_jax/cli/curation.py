"""`eld select`, `eld mix` and `eld features`."""

import re
from functools import partial
from typing import Annotated, Any

import typer

from eld_jax.cli import options as opt
from eld_jax.cli.runner import check_report, finish
from eld_jax.errors import InputError
from eld_jax.options import ExportFormat, SelectionMethod

Pools = Annotated[list[str], typer.Argument(help="Image sources, score tables or plain scores.")]
By = Annotated[
    str | None, typer.Option(help="Split each pool into sources by label, folder or a column.")
]
ResNet = Annotated[
    str | None,
    typer.Option(help="timm's ResNet-18 or 50: a hub name or a folder. [default: the paper's]"),
]


def select(
    pools: Pools,
    n: Annotated[int, typer.Option("-n", min=1, help="How many images to pick.")],
    output: Annotated[str, typer.Option("--output", "-o", help="The manifest: .parquet or .csv.")],
    method: Annotated[
        SelectionMethod, typer.Option(help="quantile gives the least pELD.")
    ] = "quantile",
    export: Annotated[str | None, typer.Option(help="Copy the images to this new folder.")] = None,
    export_format: Annotated[
        ExportFormat, typer.Option(help="Loose files, or tar shards.")
    ] = "folder",
    shard_size: Annotated[int, typer.Option(min=1, help="Images in each exported shard.")] = 10_000,
    by: By = None,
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
    keep_blanks: Annotated[bool, typer.Option("--keep-blanks", help="Allow blank frames.")] = False,
    features: Annotated[
        list[str] | None, typer.Option(help="For fid: a .npy of features, once for each pool.")
    ] = None,
    reference_features: Annotated[
        str | None, typer.Option(help="For fid: real images, or a .npy. [default: --reference]")
    ] = None,
    resnet: ResNet = None,
    reference: opt.Reference = None,
    scorer: opt.ScorerOption = None,
    as_json: opt.Json = False,
    report: opt.Report = None,
    limit: opt.Limit = None,
    source_root: opt.SourceRoots = None,
    score_kind: opt.ScoreKindOption = None,
    candidate_column: opt.CandidateColumn = None,
    reference_column: opt.ReferenceColumn = None,
    value_range: opt.ValueRangeOption = None,
    resize: opt.ResizeOption = None,
    precision: opt.PrecisionOption = "auto",
    batch_size: opt.BatchSize = None,
    seed: opt.Seed = 0,
) -> None:
    """Pick the images that best cover real images' energies."""
    from eld_jax.curation.export import export_selection
    from eld_jax.curation.manifest import check_manifest_path, write_manifest
    from eld_jax.curation.selecting import select_images
    from eld_jax.files import require_vacant
    from eld_jax.report import tables, terminal, verdicts
    from eld_jax.scorers.loading import load_scorer
    from eld_jax.sources.locate import as_output

    check_manifest_path(output)
    check_report(report)
    if export is not None:
        require_vacant(as_output(export))
    is_equal = [each.strip().lower() for each in quota or []] == ["equal"]
    selection = select_images(
        pools,
        n,
        method=method,
        scorer=partial(
            load_scorer, scorer, precision=precision, resize=resize, batch_size=batch_size
        ),
        by=by,
        cap=_amounts("--cap", cap),
        quota="equal" if is_equal else _amounts("--quota", quota),
        quota_column=quota_column,
        keep_blanks=keep_blanks,
        features=features or (),
        reference_features=reference_features,
        resnet=resnet,
        seed=seed,
        reference=reference,
        limit=limit,
        source_root=source_root,
        score_kind=score_kind,
        candidate_column=candidate_column,
        reference_column=reference_column,
        value_range=value_range,
    )
    if export is not None:  # First, as the manifest may be asked for in the same folder.
        export_selection(selection, export, format=export_format, shard_size=shard_size, seed=seed)
    write_manifest(selection.manifest(), output)
    if as_json:
        terminal.print_json(selection)
    else:
        terminal.print_table(tables.selected(selection), "", *verdicts.about_selection(selection))
    finish(selection, report, seed, selection.pool.failures)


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


def mix(
    pools: Pools,
    n: Annotated[
        int | None, typer.Option("-n", min=1, help="Images wanted, so that no source runs out.")
    ] = None,
    by: By = None,
    reference: opt.Reference = None,
    scorer: opt.ScorerOption = None,
    as_json: opt.Json = False,
    report: opt.Report = None,
    limit: opt.Limit = None,
    source_root: opt.SourceRoots = None,
    score_kind: opt.ScoreKindOption = None,
    candidate_column: opt.CandidateColumn = None,
    reference_column: opt.ReferenceColumn = None,
    value_range: opt.ValueRangeOption = None,
    resize: opt.ResizeOption = None,
    precision: opt.PrecisionOption = "auto",
    batch_size: opt.BatchSize = None,
    seed: opt.Seed = 0,
) -> None:
    """Find the weights of the sources that give the least pELD."""
    from eld_jax.curation.mixing import mix_sources
    from eld_jax.report import tables, terminal, verdicts
    from eld_jax.scorers.loading import load_scorer

    check_report(report)
    mixture = mix_sources(
        pools,
        n,
        scorer=partial(
            load_scorer, scorer, precision=precision, resize=resize, batch_size=batch_size
        ),
        by=by,
        seed=seed,
        reference=reference,
        limit=limit,
        source_root=source_root,
        score_kind=score_kind,
        candidate_column=candidate_column,
        reference_column=reference_column,
        value_range=value_range,
    )
    if as_json:
        terminal.print_json(mixture)
    else:
        terminal.print_table(tables.weights(mixture), "", *verdicts.about_mixture(mixture))
    finish(mixture, report, seed, mixture.pool.failures)


def features(
    candidates: Annotated[
        list[str], typer.Argument(help="Images, score tables, or .npy features.")
    ],
    reference: Annotated[str, typer.Option(help="Real images, or their features.")],
    resnet: ResNet = None,
    size: Annotated[
        int | None, typer.Option(min=32, max=1024, help="The ResNet's input. [default: its own]")
    ] = None,
    reference_labels: Annotated[
        str | None,
        typer.Option(help="A .npy with a class for each row of the reference's features."),
    ] = None,
    limit: Annotated[
        int, typer.Option(min=4, max=100_000, help="The sample of each set.")
    ] = 10_000,
    value_range: opt.ValueRangeOption = None,
    as_json: opt.Json = False,
    seed: opt.Seed = 0,
) -> None:
    """Measure FID, precision, recall and diversity on ResNet features, or on your own."""
    from eld_jax.curation.diagnostics import feature_diagnostics
    from eld_jax.report import terminal

    rows = feature_diagnostics(
        candidates,
        reference=reference,
        resnet=resnet,
        size=size,
        reference_labels=reference_labels,
        limit=limit,
        seed=seed,
        value_range=value_range,
    )
    (terminal.print_json if as_json else terminal.print_features)(rows)
