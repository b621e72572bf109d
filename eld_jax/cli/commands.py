"""The subcommands of `eld` that score, compare and use a scorer."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from eld_jax.cli import options as opt
from eld_jax.cli.runner import check_report, finish, join_hosts
from eld_jax.errors import InputError

if TYPE_CHECKING:
    from eld_jax.scoring.comparison import Comparison


def demo(
    n: Annotated[int, typer.Option("-n", min=1, max=100_000, help="Images per set.")] = 256,
    seed: opt.Seed = 0,
    as_json: opt.Json = False,
    report: opt.Report = None,
) -> None:
    """Make five procedural sets and compare them with real photographs."""
    from eld_jax.progress import track
    from eld_jax.scoring import comparison
    from eld_jax.synthetic import BASIC, generate

    check_report(report)
    sets = {}
    with track("Generating", len(BASIC) * n) as advance:
        for name in BASIC:
            sets[name] = generate(name, n, seed=seed)
            advance(n)
    _show(comparison.compare(sets, seed=seed), as_json, report, seed)


def score(
    sources: Annotated[
        list[str],
        typer.Argument(help="A folder, file, pattern, URL or tfds:NAME. Several make one source."),
    ],
    output: Annotated[str, typer.Option("--output", "-o", help="The score table: a folder.")],
    scorer: opt.ScorerOption = None,
    limit: opt.Limit = None,
    seed: opt.Seed = 0,
    source_root: Annotated[
        str | None, typer.Option(help="Where the table's data has moved to.")
    ] = None,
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
        sources,
        output,
        load,
        limit=limit,
        seed=seed,
        value_range=value_range,
        column=column,
        source_root=source_root,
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
    reference: opt.Reference = None,
    scorer: Annotated[
        list[str] | None,
        typer.Option(help="A name, an eld-train run or a .pth.tar. Repeat it to compare scorers."),
    ] = None,
    as_json: opt.Json = False,
    report: opt.Report = None,
    by: Annotated[
        str | None, typer.Option(help="A row for each label, folder, shard or value of a column.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="A column whose equal values are resampled together.")
    ] = None,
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
    """Measure how well each set covers real images' energies."""
    from eld_jax.scorers.loading import load_scorer
    from eld_jax.scoring import comparison

    check_report(report)
    load = partial(load_scorer, precision=precision, resize=resize, batch_size=batch_size)
    rows = comparison.compare(
        candidates,
        reference=reference,
        scorer=[partial(load, each) for each in scorer or [None]],  # type: ignore[list-item]
        source_root=source_root,
        by=by,
        group=group,
        limit=limit,
        score_kind=score_kind,
        candidate_column=candidate_column,
        reference_column=reference_column,
        value_range=value_range,
        seed=seed,
    )
    _show(rows, as_json, report, seed)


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
    from eld_jax.report import tables, terminal
    from eld_jax.scorers.listing import list_scorers

    terminal.print_table(tables.scorers(list_scorers()))


def generate(
    name: Annotated[
        str, typer.Argument(help="A generator, such as dead-leaves-mixed or stylegan.")
    ],
    output: Annotated[str, typer.Option("--output", "-o", help="A new folder, for PNGs.")],
    n: Annotated[int, typer.Option("-n", min=1, help="How many images.")] = 1000,
    size: Annotated[int, typer.Option(help="Their side.")] = 64,
    seed: opt.Seed = 0,
) -> None:
    """Write procedural images."""
    from eld_jax.progress import inert
    from eld_jax.sources.saving import save_images
    from eld_jax.synthetic import generate_batches

    save_images(
        generate_batches(name.lower().replace("_", "-"), n, seed=seed, size=size), n, output
    )
    print(inert(f"{output}: {n:,} images"))


def sample(
    run: Annotated[str, typer.Argument(help="A finished eld-train run of a bfn model.")],
    n: Annotated[int, typer.Option("-n", min=1, help="How many images or passages.")] = 16,
    steps: Annotated[int, typer.Option(min=1, max=1_000_000, help="Steps of the sampler.")] = 100,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", help="A new folder or text file. [default: samples, or print text]"
        ),
    ] = None,
    seed: opt.Seed = 0,
) -> None:
    """Draw images or text from a Bayesian Flow Network."""
    from eld_jax.files import write_atomically
    from eld_jax.progress import inert
    from eld_jax.scorers.loading import load_scorer
    from eld_jax.scorers.sampling import sample_batches
    from eld_jax.sources.alphabet import to_text
    from eld_jax.sources.locate import as_output
    from eld_jax.sources.saving import save_images

    scorer = load_scorer(run)
    batches = sample_batches(scorer, n, steps, seed)
    if not scorer.preprocessing.is_text:
        save_images(batches, n, output := "samples" if output is None else output)
        print(inert(f"{output}: {n:,} images"))
        return
    lines = (f"{to_text(passage)}\n" for batch in batches for passage in batch)
    if output is None:
        sys.stdout.writelines(lines)
    elif (path := as_output(output)).exists():
        raise InputError(f"{path} exists; choose another output")
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, "".join(lines).encode())
        print(inert(f"{path}: {n:,} passages"))


def _show(rows: "list[Comparison]", as_json: bool, report: str | None, seed: int) -> None:
    from eld_jax.report.terminal import print_comparisons, print_json

    (print_json if as_json else print_comparisons)(rows)
    finish(rows, report, seed, (failure for row in rows for failure in row.failures))
