"""python -m experiments.buckets"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from experiments.benchmarks import timing
from experiments.benchmarks.inputs import Inputs, write_tars
from experiments.benchmarks.processes import PROJECT, Version
from experiments.buckets import server
from experiments.buckets.relay import relaying

_DELAY, _IN_TURN = 0.05, 40
_SMALL, _PHOTOGRAPHS, _LOOSE = 100_000, 10_000, 10_000


def main(
    photographs: Annotated[Path | None, typer.Option(help="A folder of JPEGs.")] = None,
    work: Annotated[Path | None, typer.Option(help="Keep the inputs here: about 5 GB.")] = None,
    scale: Annotated[float, typer.Option(min=1e-3, help="Multiplies every size.")] = 1.0,
    repeats: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """`eld score` from SeaweedFS on loopback, with 50 ms added to each request."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        inputs, ours = Inputs.kept_in(work, scratch, photographs), Version(PROJECT, scratch)
        with server.serving(scratch) as store, relaying(store.port) as relay:
            os.environ.update(server.environment(relay.port))
            relay.delay = _DELAY

            def uploaded(folder: Path) -> str:
                url = f"s3://{server.BUCKET}/{folder.name}"
                store.files.put(str(folder), url, recursive=True, batch_size=8)
                return url

            def seconds(source: object) -> float:
                relay.answered_bytes = 0
                return ours.eld("score", source, "-o", ours.output).seconds

            timing.header()
            for title, make in _shards(inputs, scale).items():
                url = uploaded(folder := make())
                here, there = np.median(
                    [[seconds(folder), seconds(url)] for _ in range(repeats)], 0
                )
                share = relay.answered_bytes / sum(each.stat().st_size for each in folder.iterdir())
                figures = f"{there:.1f} s, and {here:.1f} s from the disk; {share:.3f} of its bytes"
                timing.row(title, figures, f"{here / there:.0%}", "80%, 1.1")
                store.files.rm(url, recursive=True)

            url = uploaded(inputs.small_images("files", count := round(scale * _LOOSE)))
            rate = count / np.median([seconds(url) for _ in range(repeats)])
            client, start = server.client(relay.port), time.perf_counter()
            for key in (keys := store.files.find(url)[:_IN_TURN]):
                client.cat_file(key, max_concurrency=1)
            in_turn = len(keys) / (time.perf_counter() - start)
            figures = f"{rate:,.0f} images/s, and {in_turn:.1f} requests/s in turn"
            timing.row(f"{count:,} loose PNGs", figures, f"{rate / in_turn:.1f}x", "20x")


def _shards(inputs: Inputs, scale: float) -> dict[str, Callable[[], Path]]:
    small, large = round(scale * _SMALL), round(scale * _PHOTOGRAPHS)
    jpegs = inputs.some_jpegs()
    write = partial(write_tars, contents=jpegs, count=large, suffix="jpg")
    return {
        f"{large:,} photographs in `tar`": partial(inputs.made, f"tar-of-jpegs-{large}", write),
        **{
            f"{small:,} images of 64x64 in `{kind}`": partial(inputs.small_images, kind, small)
            for kind in ("tar", "parquet", "zip", "npy")
        },
    }


if __name__ == "__main__":
    typer.run(main)
