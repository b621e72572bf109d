"""How time and memory grow with the data, and decoding with the cores. Linux only.

python -m experiments.benchmark_scale

Scoring uses a tiny network, so that it is reading, decoding and the table that are measured.
"""

import dataclasses
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections import deque
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
import typer
from flax import nnx
from PIL import Image

import eld_jax
from eld_jax.scorers.base import DataSummary
from eld_jax.scorers.dual_score_matching import SmallConfig
from eld_jax.scorers.loading import BUILTIN_FOLDER
from eld_jax.scorers.storage import write_scorer
from eld_jax.scoring import table
from eld_jax.scoring.rows import SCHEMA
from eld_jax.scoring.scores import Origin
from eld_jax.sources import workers
from eld_jax.sources.base import Source
from eld_jax.sources.images import open_images
from eld_jax.sources.preprocess import Preprocessing
from experiments import timing
from experiments.benchmark_scoring import write_jpegs

_SIDE = 16
_PER_SHARD = 5000
# A child's `ru_maxrss` starts from its parent's, so each reports its own high-water mark.
_WITH_PEAK = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
"""
ELD = "from eld_jax.cli.main import main; main()"
_ELD_TRAIN = "from train_scorer.command import main; main()"
_SCIPY = """
import pyarrow.parquet, safetensors.numpy, scipy.stats
energies = pyarrow.parquet.read_table(sys.argv[1], columns=["energy"])["energy"].to_numpy()
scipy.stats.wasserstein_distance(energies, safetensors.numpy.load_file(sys.argv[2])["energy"])
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cost(program: str, *arguments: object) -> Cost:
    """Of a whole process, imports included."""
    command = [sys.executable, "-c", _WITH_PEAK + program, *map(str, arguments)]
    done: list[subprocess.CompletedProcess] = []
    seconds = timing.seconds(
        lambda: done.append(subprocess.run(command, capture_output=True, check=True))
    )
    return Cost(seconds, int(done[0].stdout.split()[-1]) * 1024 / 1e6)


def noise(count: int, side: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)


def write_source(folder: Path, kind: str, count: int, side: int = _SIDE) -> Path:
    folder.mkdir()
    if kind == "npy":
        np.save(folder / "x.npy", noise(count, side))
        return folder
    streams = [io.BytesIO() for _ in range(100)]
    for stream, image in zip(streams, noise(100, side), strict=True):
        Image.fromarray(image).save(stream, "PNG")
    for start in range(0, count, _PER_SHARD):
        rows = range(start, min(start + _PER_SHARD, count))
        members = ((f"{row:08d}.png", streams[row % 100].getvalue()) for row in rows)
        if kind == "files":
            (folder / str(start)).mkdir()
            for name, content in members:
                (folder / str(start) / name).write_bytes(content)
            continue
        with tarfile.open(folder / f"{start:08d}.tar", "w") as archive:
            for name, content in members:
                header = tarfile.TarInfo(name)
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))
    return folder


def growth(measure: str, small: Cost, large: Cost, *, with_time: bool = True) -> None:
    if with_time:
        figures = f"{small.seconds:.0f} and {large.seconds:.0f} s"
        timing.row(f"{measure}: time", figures, f"{large.seconds / small.seconds:.1f}x", "10x")
    figures = f"{small.megabytes:,.0f} and {large.megabytes:,.0f} MB"
    timing.row(
        f"{measure}: memory", figures, f"{large.megabytes / small.megabytes - 1:+.0%}", "+20%"
    )


def scoring(root: Path, count: int) -> None:
    config, preprocessing = SmallConfig(widths=(1,)), Preprocessing(_SIDE, _SIDE)
    model = config.build(DataSummary(preprocessing.image_shape), nnx.Rngs(0))
    write_scorer(eld_jax.Scorer("tiny", config, model, preprocessing), root / "scorer")
    for kind in ("files", "tar", "npy"):
        sources = [write_source(root / f"{kind}{n}", kind, n) for n in (count // 10, count)]
        costs = (
            cost(ELD, "score", s, "-o", f"{s}.table", "--scorer", root / "scorer") for s in sources
        )
        growth(f"Scoring {count // 10:,} and {count:,} ({kind})", *costs)


def training(root: Path, count: int) -> None:
    sources = [write_source(root / f"train{n}", "npy", n, 64) for n in (count // 10, count)]
    flags = ("--steps", 100, "--set", "model.widths=4", "--set", "max_held_out=100")
    costs = (cost(_ELD_TRAIN, source, "-o", f"{source}.run", *flags) for source in sources)
    growth(f"Training on {count // 10:,} and {count:,} at 64x64", *costs, with_time=False)


def write_table(folder: Path, count: int) -> None:
    """With the built-in scorer's origin, and one row in a hundred a duplicate."""
    folder.mkdir()
    rng, size = np.random.default_rng(0), min(count, 50_000)
    constant = {
        "contrast": 40,
        "width": 64,
        "height": 64,
        "format": "PNG",
        "label": None,
        "size": 1,
        "stamp": "1",
    }
    columns = {
        name: pa.array([value] * size, SCHEMA.field(name).type) for name, value in constant.items()
    }
    columns |= {"id": pa.array(map(str, range(size))), "offset": pa.array(range(size))}
    for number in range(count // size):
        hashes = rng.integers(256, size=(size, 16), dtype=np.uint8)
        hashes[: size // 100] = hashes[-(size // 100) :]
        columns["hash"] = pa.Array.from_buffers(pa.binary(16), size, [None, pa.py_buffer(hashes)])
        columns["energy"] = np.float32(rng.normal(-9000, 3000, size))
        columns["shard"] = pa.repeat(f"{number}.tar", size)
        table.write_part(table.part_path(folder, number, 0), pa.table(columns, SCHEMA))
    origin = Origin.of(eld_jax.load_scorer())
    options = {"column": None, "value_range": None}
    description = table.Description([], "", options, origin, "float32", None, 0, count // size)
    table.write_skipped(folder, [])
    table.write_description(folder, dataclasses.replace(description, rows=count // size * size))


def comparing(root: Path, count: int) -> None:
    write_table(root / "table", count)
    reference = BUILTIN_FOLDER / "reference.safetensors"
    pairs = [
        (cost(ELD, "compare", root / "table"), cost(_SCIPY, root / "table", reference))
        for _ in range(3)
    ]
    (seconds, megabytes), (baseline, _) = np.median(pairs, axis=0)
    measure = f"Comparing {count:,} rows"
    figures = f"{seconds:.1f} and {baseline:.1f} s"
    timing.row(
        f"{measure}, against reading them for SciPy", figures, f"{seconds / baseline:.1f}x", "3x"
    )
    timing.row(f"{measure}: memory", "", f"{megabytes:,.0f} MB", "2,000 MB")


def decoding(root: Path, count: int) -> None:
    cores = os.sched_getaffinity(0)
    sources = {"64x64 PNGs": write_source(root / "pngs", "files", 8 * count, 64)}
    sources["500x375 JPEGs"] = write_jpegs(root / "jpegs", count)
    for name, folder in sources.items():
        source = open_images(folder)

        def rate(allowed: set[int], processes_from: int, source: Source = source) -> float:
            os.sched_setaffinity(0, allowed)
            with (
                mock.patch.object(workers, "MIN_CORES_FOR_PROCESSES", processes_from),
                mock.patch.object(workers, "IMAGES_BEFORE_PROCESSES", 0),
            ):
                decoded = workers.decode_source(source, Preprocessing())
                return (source.count or 0) / timing.seconds(lambda: deque(decoded, maxlen=0))

        one, threads, processes = rate({min(cores)}, 2), rate(cores, len(cores) + 1), rate(cores, 1)
        figures = f"{one:,.0f}; {threads:,.0f} on threads, {processes:,.0f} on processes"
        ratios = f"{threads / one:.1f}x, {processes / one:.1f}x"
        timing.row(f"Decoding {name} a second, on 1 and {len(cores)} cores", figures, ratios, "")


def main(images: int = 200_000, rows: int = 10_000_000) -> None:
    timing.header()
    with tempfile.TemporaryDirectory() as name:
        scoring(Path(name), images)
        training(Path(name), images // 2)
        comparing(Path(name), rows)
        decoding(Path(name), images // 40)


if __name__ == "__main__":
    typer.run(main)
