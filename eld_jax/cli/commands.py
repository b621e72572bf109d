"""The subcommands of `eld`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eld_jax.cli import options as opt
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
    source: Annotated[
        str, typer.Argument(help="A folder, an image, .npy, .npz, .parquet or tfds:NAME.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The score table: a folder.")],
    scorer: opt.ScorerOption = None,
    column: opt.Column = None,
    value_range: opt.ValueRangeOption = None,
    resize: opt.ResizeOption = None,
    precision: opt.PrecisionOption = "auto",
    batch_size: opt.BatchSize = None,
) -> None:
    """Write one energy per image. A rerun scores only what is missing or changed."""
    from eld_jax.sources.base import ReadOptions
    from eld_jax.sources.images import open_images

    images = open_images(source, ReadOptions(column, value_range))

    from eld_jax.progress import inert
    from eld_jax.scorers.loading import load_scorer
    from eld_jax.scoring.table import SKIPPED
    from eld_jax.scoring.update import update_table

    loaded = load_scorer(scorer, precision=precision, resize=resize, batch_size=batch_size)
    update = update_table(images, output, loaded)
    listing = f" (listed in {output / SKIPPED})" if update.skipped else ""
    summary = (
        f"{output}: {update.scored + update.kept:,} rows; {update.scored:,} scored, "
        f"{update.kept:,} kept, {update.dropped:,} dropped, {len(update.skipped):,} skipped"
    )
    print(inert(summary + listing))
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
        score_kind=score_kind,
        candidate_column=candidate_column,
        reference_column=reference_column,
        value_range=value_range,
        seed=seed,
    )
    _show(rows, as_json)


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
