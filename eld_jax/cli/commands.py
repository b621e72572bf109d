"""The subcommands of `eld`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from eld_jax.cli import options as opt
from eld_jax.cli.runner import join_hosts
from eld_jax.errors import InputError
from eld_jax.options import ScoreKind

if TYPE_CHECKING:
    from eld_jax.scoring.comparison import Comparison


def demo(
    n: Annotated[int, typer.Option("-n", min=1, max=100_000, help="Images per set.")] = 256,
    seed: opt.Seed = 0,
    as_json: opt.Json = False,
) -> None:
    """Make five procedural sets and compare them with real photographs."""
    from eld_jax.progress import track
    from eld_jax.scoring import comparison
    from eld_jax.synthetic import GENERATORS, generate

    sets = {}
    with track("Generating", len(GENERATORS) * n) as advance:
        for name in GENERATORS:
            sets[name] = generate(name, n, seed=seed)
            advance(n)
    _show(comparison.compare(sets, seed=seed), as_json)


def score(
    sources: Annotated[
        list[str],
        typer.Argument(help="A folder, file, pattern, URL or tfds:NAME. Several make one source."),
    ],
    output: Annotated[str, typer.Option("--output", "-o", help="The score table: a folder.")],
    scorer: opt.ScorerOption = None,
    limit: opt.Limit = None,
    seed: opt.Seed = 0,
    column: opt.Column = None,
    value_range: opt.ValueRangeOption = None,
    resize: opt.ResizeOption = None,
    precision: opt.PrecisionOption = "auto",
    batch_size: opt.BatchSize = None,
    distributed: opt.Distributed = False,
    coordinator: opt.Coordinator = None,
    host_count: opt.HostCount = None,
    host_index: opt.HostIndex = None,
) -> None:
    """Write one energy per image. A rerun scores only what is missing or changed."""
    join_hosts(distributed, coordinator, host_count, host_index)

    from eld_jax.progress import inert
    from eld_jax.scorers.loading import load_scorer
    from eld_jax.scoring.table import SKIPPED
    from eld_jax.scoring.update import score_to_table

    load = partial(load_scorer, scorer, precision=precision, resize=resize, batch_size=batch_size)
    update = score_to_table(
        sources, output, load, limit=limit, seed=seed, value_range=value_range, column=column
    )
    summary = (
        f"{output}: {update.scored + update.kept:,} rows; {update.scored:,} scored, "
        f"{update.kept:,} kept, {update.dropped:,} dropped, {len(update.skipped):,} skipped"
    )
    listing = f" (listed in {Path(output, SKIPPED)})" if update.skipped else ""
    print(inert(summary + listing + (f"; limited by {update.limit}" if update.limit else "")))
    if update.failure:
        raise InputError(f"{update.failure}; the rest are in the table")


def compare(
    candidates: Annotated[
        list[str], typer.Argument(help="Image sources, score tables or files of plain scores.")
    ],
    reference: Annotated[
        str | None, typer.Option(help="Real images, or their scores. [default: the scorer's own]")
    ] = None,
    scorer: opt.ScorerOption = None,
    as_json: opt.Json = False,
    by: Annotated[
        str | None, typer.Option(help="A row for each label, folder, shard or value of a column.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="A column whose equal values are resampled together.")
    ] = None,
    limit: opt.Limit = None,
    score_kind: Annotated[
        ScoreKind | None,
        typer.Option(help="What plain scores are, where their column's name does not say."),
    ] = None,
    candidate_column: Annotated[
        str | None, typer.Option(help="The candidates' column or .npz key.")
    ] = None,
    reference_column: Annotated[
        str | None, typer.Option(help="The reference's column or .npz key.")
    ] = None,
    value_range: opt.ValueRangeOption = None,
    resize: opt.ResizeOption = None,
    precision: opt.PrecisionOption = "auto",
    batch_size: opt.BatchSize = None,
    seed: opt.Seed = 0,
) -> None:
    """Measure how well each set covers real images' energies."""
    from eld_jax.scorers.loading import load_scorer
    from eld_jax.scoring import comparison

    load = partial(load_scorer, scorer, precision=precision, resize=resize, batch_size=batch_size)
    rows = comparison.compare(
        candidates,
        reference=reference,
        scorer=load,
        by=by,
        group=group,
        limit=limit,
        score_kind=score_kind,
        candidate_column=candidate_column,
        reference_column=reference_column,
        value_range=value_range,
        seed=seed,
    )
    _show(rows, as_json)


def export(
    output: Annotated[str, typer.Option("--output", "-o", help="The file to write.")],
    scorer: opt.ScorerOption = None,
    precision: Annotated[
        Literal["float32", "float16", "bfloat16"], typer.Option(help="The network's arithmetic.")
    ] = "float32",
) -> None:
    """Write a scorer as a jax.export function, for any batch size, on CPU, CUDA and TPU."""
    from eld_jax.progress import inert
    from eld_jax.scorers.exporting import export_scorer
    from eld_jax.scorers.loading import load_scorer

    loaded = load_scorer(scorer, precision=precision)
    export_scorer(loaded, output)
    shape = ", ".join(map(str, loaded.image_shape))
    print(inert(f"{output}: float32[batch, {shape}] in [0, 1] to float32[batch] in nats"))


def scorers() -> None:
    """List the named scorers, with their input, cost and reference."""
    from eld_jax.report.terminal import print_scorers
    from eld_jax.scorers.listing import list_scorers

    print_scorers(list_scorers())


def _show(rows: "list[Comparison]", as_json: bool) -> None:
    from eld_jax.report.terminal import print_comparisons, print_json

    (print_json if as_json else print_comparisons)(rows)
    if failures := dict.fromkeys(failure for row in rows for failure in row.failures):
        raise InputError("; ".join(failures))
