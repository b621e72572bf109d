"""python -m experiments.benchmarks.selection"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import typer

from eld_jax.stats.copies.signatures import SIDE
from eld_jax.table import embeddings
from eld_jax.table import folder as table
from eld_jax.table.clusters import keep_clusters
from eld_jax.table.reader import open_store
from experiments.benchmarks import timing
from experiments.benchmarks.inputs import Inputs, random_signatures, write_table
from experiments.benchmarks.processes import PROJECT, Cost, Version

_WIDTH, _KINDS, _PER_PART, _REAL = 384, 1000, 12_000, 10_000
_ENCODER = embeddings.EncoderOrigin("made-up", "made-up", "0" * 32, _WIDTH)
# It prints its own time, without its imports.
_ONE_PASS = """
import pathlib, sys, time, pyarrow.parquet as pq
start = time.perf_counter()
for part in pathlib.Path(sys.argv[1]).glob("_embeddings/*/*.parquet"):
    for chunk in pq.ParquetFile(part).read(["embedding"])["embedding"].chunks:
        chunk.flatten().to_numpy().sum()
print(time.perf_counter() - start)
"""


def _vectors(count: int, rng: np.random.Generator, *, is_skewed: bool) -> np.ndarray:
    centres = np.random.default_rng(0).standard_normal((_KINDS, _WIDTH), np.float32)
    kinds = (_KINDS * rng.random(count) ** (3 if is_skewed else 1)).astype(int)
    return centres[kinds] + rng.standard_normal((count, _WIDTH), np.float32)


def write_embedded_table(folder: Path, count: int) -> None:
    """A few kinds of content make up most of it."""
    write_table(folder, count, signatures=random_signatures)
    store, rng = open_store(folder, table.read_description(folder)), np.random.default_rng(1)
    keep_clusters(folder, store)
    embeddings.begin(folder, _ENCODER)
    ids = pa.Table.from_batches(store.read(["id"]))["id"].combine_chunks()
    for number, start in enumerate(range(0, count, _PER_PART)):
        own = ids[start : start + _PER_PART]
        pixels = np.zeros((len(own), SIDE, SIDE), np.uint8)
        rows = embeddings.as_rows(own, _vectors(len(own), rng, is_skewed=True), pixels)
        part = table.part_path(embeddings.folders(folder)[_ENCODER], number, 0)
        table.write_part(part, pa.Table.from_batches([rows]))


def main(
    work: Annotated[Path | None, typer.Option(help="Keep the inputs here: about 4 GB.")] = None,
    scale: Annotated[float, typer.Option(min=1e-5, help="Multiplies every size.")] = 1.0,
    repeats: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """The time of the coverage method as a multiple of another job's, on an idle machine."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        inputs, ours = Inputs.kept_in(work, scratch), Version(PROJECT, scratch)
        np.save(
            real := scratch / "real.npy", _vectors(_REAL, np.random.default_rng(2), is_skewed=False)
        )

        def select(pool: Path, count: int, *options: object) -> Cost:
            return ours.eld(
                "select", pool, "-n", count // 10, "-o", f"{ours.output}.parquet", *options
            )

        def one_pass(pool: Path) -> Cost:
            cost = ours.python(_ONE_PASS, pool)
            return cost._replace(seconds=float(cost.output))

        def row(title: str, job: partial, other: partial, target: str) -> None:
            rounds = [(job(), other()) for _ in range(repeats)]
            own, against = (sorted(each)[repeats // 2] for each in zip(*rounds, strict=True))
            figures = f"{own.seconds:.1f} s and {own.megabytes:,.0f} MB; {against.seconds:.2f} s"
            timing.row(title, figures, f"{own.seconds / against.seconds:.1f}x", target)

        timing.header()
        limits = "--by", "shard", "--cap", "2.5%", "--quota", "equal"
        for title, size, pairs, options, target in (
            ("", 10_000_000, (1, 1), (), "3x, 3,000 MB"),
            (", with caps and quotas over 5,000 pairs", 2_000_000, (50, 100), limits, "None"),
        ):
            count = round(size * scale)
            job = partial(select, inputs.table(count, pairs, with_views=True), count, *options)
            title = f"{count // 10:,} of {count:,}{title}, against `quantile`"
            row(title, job, partial(job, "--method", "quantile"), target)
        for size, target in ((250_000, "None"), (1_000_000, "30x")):
            count = round(size * scale)
            pool = inputs.made(f"embedded-{count}", partial(write_embedded_table, count=count))
            job = partial(select, pool, count, "--content", "--reference", real)
            title = f"{count // 10:,} of {count:,} with content, against one pass over it"
            row(title, job, partial(one_pass, pool), target)


if __name__ == "__main__":
    typer.run(main)
