"""The speed of scoring and of pELD, as ratios from one run. Run it on an idle machine.

python -m experiments.benchmark_scoring
"""

import shutil
import tempfile
from collections import deque
from pathlib import Path

import jax
import numpy as np
import typer
from flax import nnx
from PIL import Image
from scipy.stats import wasserstein_distance

import eld_jax
from eld_jax.scorers.base import DataSummary
from eld_jax.scorers.dual_score_matching import UNetConfig
from eld_jax.sources.images import open_images
from eld_jax.sources.workers import decode_source
from experiments import timing


def networks(scorer: eld_jax.Scorer, count: int, repeats: int) -> None:
    config = UNetConfig()
    model = config.build(DataSummary(scorer.image_shape), nnx.Rngs(0))
    published = eld_jax.Scorer("published", config, model, scorer.preprocessing)
    builtin = eld_jax.load_scorer(precision="float32")
    size = published.compiled.batch_size
    few = size * max(1, count // (16 * size))
    images = np.random.default_rng(0).integers(256, size=(16 * few, 64, 64, 1), dtype=np.uint8)
    seconds = timing.median_seconds(
        {"builtin": lambda: builtin(images), "published": lambda: published(images[:few])}, repeats
    )
    fast, slow = len(images) / seconds["builtin"], few / seconds["published"]
    figures = f"{fast:,.0f} and {slow:,.1f} images/s"
    timing.row(
        "Built-in scorer against the published network", figures, f"{fast / slow:.1f}x", "10x"
    )


def write_jpegs(folder: Path, count: int) -> Path:
    """500x375 at quality 90, like ImageNet's, with edges and fine texture."""
    folder.mkdir()
    shapes, grain = (eld_jax.generate(name, 32) for name in ("dead-leaves", "gaussian"))
    for index in range(count):
        path = folder / f"{index:06d}.jpg"
        if index >= len(shapes):
            shutil.copy(folder / f"{index % len(shapes):06d}.jpg", path)
            continue
        smooth = Image.fromarray(shapes[index]).resize((500, 375), Image.Resampling.BICUBIC)
        texture = Image.fromarray(np.tile(grain[index], (6, 8, 1))[:375, :500])
        Image.blend(smooth, texture, 0.2).save(path, quality=90)
    return folder


def pipeline(scorer: eld_jax.Scorer, count: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name, "jpegs"), Path(name, "table")
        write_jpegs(folder, count)
        source = open_images(folder)
        pixels = np.random.default_rng(0).integers(256, size=(count, 64, 64, 1), dtype=np.uint8)

        jobs = {
            "decode": lambda: deque(decode_source(source, scorer.preprocessing), maxlen=0),
            "score": lambda: scorer(pixels),
            "command": lambda: timing.score(folder, table),
        }
        rate = {
            job: count / seconds for job, seconds in timing.median_seconds(jobs, repeats).items()
        }
    if jax.default_backend() == "cpu":  # Decoding and scoring share the cores.
        ideal = 1 / (1 / rate["decode"] + 1 / rate["score"])
    else:
        ideal = min(rate["decode"], rate["score"])
    figures = "{command:,.0f} images/s; decoding alone {decode:,.0f}, scoring alone {score:,.0f}"
    measure = f"`eld score` on {count:,} JPEGs against its parts"
    timing.row(measure, figures.format(**rate), f"{rate['command'] / ideal:.0%}", "85%")


def distances(dtype: str, repeats: int) -> None:
    rng = np.random.default_rng(0)
    x, y = (rng.normal(-9000, 3000, size).astype(dtype) for size in (1_000_000, 50_000))
    seconds = timing.median_seconds(
        {"ours": lambda: eld_jax.peld(x, reference=y), "scipy": lambda: wasserstein_distance(x, y)},
        repeats,
    )
    figures = f"{seconds['ours'] * 1e3:.0f} and {seconds['scipy'] * 1e3:.0f} ms"
    measure = f"pELD of 1M against 50k in {dtype}, against SciPy's distance"
    timing.row(measure, figures, f"{seconds['scipy'] / seconds['ours']:.1f}x", "3x")


def main(images: int = 10_000, repeats: int = 3) -> None:
    scorer = eld_jax.load_scorer()
    timing.header()
    networks(scorer, images // 10, repeats)
    pipeline(scorer, images, repeats)
    for dtype in ("float32", "float64"):
        distances(dtype, 3 * repeats)


if __name__ == "__main__":
    typer.run(main)
