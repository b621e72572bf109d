"""`builtin` against the published network, and pELD against SciPy, on an idle machine.

python -m experiments.benchmark_scoring
"""

import numpy as np
import typer
from flax import nnx
from scipy.stats import wasserstein_distance

import eld_jax
from eld_jax.models.base import DataSummary
from eld_jax.models.dual_score_matching import UNetConfig
from experiments.benchmarks import timing


def networks(scorer: eld_jax.Scorer, count: int, repeats: int) -> None:
    config = UNetConfig()
    model = config.build(DataSummary(scorer.image_shape), nnx.Rngs(0))
    published = eld_jax.Scorer("published", config, model, scorer.preprocessing)
    builtin = eld_jax.load_scorer("builtin", precision="float32")
    size = published.compiled.batch_size
    few = size * max(1, count // (16 * size))
    images = np.random.default_rng(0).integers(256, size=(16 * few, 64, 64, 1), dtype=np.uint8)
    seconds = timing.median_seconds(
        {"builtin": lambda: builtin(images), "published": lambda: published(images[:few])}, repeats
    )
    fast, slow = len(images) / seconds["builtin"], few / seconds["published"]
    figures = f"{fast:,.0f} and {slow:,.1f} images/s"
    timing.row("`builtin` against the published network", figures, f"{fast / slow:.1f}x", "10x")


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
    for dtype in ("float32", "float64"):
        distances(dtype, 3 * repeats)


if __name__ == "__main__":
    typer.run(main)
