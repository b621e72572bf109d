"""python -m experiments.benchmarks.export --photographs FOLDER"""

import dataclasses
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, get_args

import numpy as np
import typer

import eld_jax
from eld_jax.curation.selecting import Selection
from eld_jax.options import ExportFormat
from experiments.benchmarks import timing
from experiments.benchmarks.inputs import Inputs, write_files, write_tars

_SMALL, _PHOTOGRAPHS, _SHARDS = 40_000, 10_000, 4
_CONTAINERS = {"loose files": write_files, "tar shards": write_tars}


def everything(inputs: Inputs, source: Path) -> Selection:
    """The images repeat, and a real selection would leave the copies out."""
    score = partial(eld_jax.score_to_table, source, progress=False)
    table = inputs.made(f"{source.name}-scores", score)
    one = eld_jax.select_images(table, 1, method="uniform")
    chosen = np.ones_like(one.chosen)
    counts = dict.fromkeys(one.per_source, len(chosen))
    return dataclasses.replace(one, n=len(chosen), chosen=chosen, per_source=counts)


def cost(write: Callable[[Path], object], output: Path) -> tuple[float, float]:
    """Seconds by the clock and of the processor. Neither waits for the disk to take the bytes."""
    shutil.rmtree(output, ignore_errors=True)
    before = time.process_time()
    return timing.seconds(lambda: write(output)), time.process_time() - before


def compare(title: str, source: Path, selection: Selection, scratch: Path, repeats: int) -> None:
    """A copy of the source has the same images, and a copy of the export the same files too."""
    export, other = scratch / "export", scratch / "copy"
    copy = partial(shutil.copytree, copy_function=shutil.copyfile)
    for kind in get_args(ExportFormat):
        options = {"format": kind, "shard_size": -(-selection.n // _SHARDS), "progress": False}
        jobs = [
            (partial(copy, source), export),
            (partial(eld_jax.export_selection, selection, **options), export),
            (partial(copy, export), other),
        ]
        rounds = [[cost(*job) for job in jobs] for _ in range(repeats + 1)]
        of_source, ours, of_export = np.median(rounds[1:], axis=0)
        megabytes = sum(path.stat().st_size for path in export.rglob("*") if path.is_file()) / 1e6
        figures = (
            f"{selection.n / ours[0]:,.0f} images/s, {megabytes / ours[0]:,.0f} MB/s; "
            f"{of_source[1] / ours[1]:.0%} by CPU time; "
            f"{of_export[0] / ours[0]:.0%} of a copy of the export"
        )
        timing.row(f"{title}, to `{kind}`", figures, f"{of_source[0] / ours[0]:.0%}", "70%")


def main(
    photographs: Annotated[Path | None, typer.Option(help="A folder of JPEGs.")] = None,
    work: Annotated[Path | None, typer.Option(help="Keep the inputs here: about 4 GB.")] = None,
    scale: Annotated[float, typer.Option(min=1e-6, help="Multiplies every size.")] = 1.0,
    repeats: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """Each format's rate as a share of that of a plain copy of its source, on an idle machine."""
    if work:
        work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as name:  # The outputs share the inputs' disk.
        scratch = Path(name)
        inputs = Inputs.kept_in(work, scratch, photographs)
        small, large = (max(20, round(scale * count)) for count in (_SMALL, _PHOTOGRAPHS))
        jpegs = inputs.some_jpegs()
        sets = [("PNGs of 64x64", inputs.pngs, small, "png"), ("photographs", jpegs, large, "jpg")]
        timing.header()
        for what, contents, count, suffix in sets:
            for container, write in _CONTAINERS.items():
                make = partial(write, contents=contents, count=count, suffix=suffix)
                source = inputs.made(f"export-{write.__name__}-{suffix}-{count}", make)
                title = f"{count:,} {what} in {container}"
                compare(title, source, everything(inputs, source), scratch, repeats)


if __name__ == "__main__":
    typer.run(main)
