"""What is computed on both the CPU and the accelerator, and how far the two may differ."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from PIL import Image

import eld_jax
from eld_jax.measures.encoders import Encoder
from eld_jax.measures.scorers.precision import TOLERANCE_DB, half_precision
from eld_jax.measures.scorers.storage import write_scorer
from eld_jax.measures.scorers.views import named_views
from eld_jax.measures.shrinking import shrink
from eld_jax.models.base import DataSummary, Fitted
from eld_jax.models.registry import MODELS
from eld_jax.units import db_per_nat
from experiments.stand_ins import write_random_dinov2, write_random_resnet
from train_scorer.data.batches import Batch
from train_scorer.loop.step import Trainer
from train_scorer.presets import make_config

ENCODER, ON_CPU = "encoder", "on-cpu.npz"

_IMAGES, _FITTED_IMAGES, _SIDE, _LARGE_SIDE = 8, 256, 16, 256
_PACKAGED = "fast", "builtin"


class Check(NamedTuple):
    """`compute` is told whether it runs on the CPU as the truth. `bound` is on any one value."""

    compute: Callable[[bool], Any]
    bound: float
    unit: str
    has_random_weights: bool = False

    def bound_for(self, truth: np.ndarray) -> float:
        """Random weights can give energies so close together that `bound` would pass anything."""
        finest = max(0.01 * np.ptp(truth), 1e-4 * np.abs(truth).max())
        return min(self.bound, finest) if self.has_random_weights else self.bound


def prepare(folder: Path) -> None:
    """Images, and a small model of every kind with random weights, which both sides then read."""
    rng = np.random.default_rng(0)
    images = eld_jax.generate("dead-leaves-textures", _IMAGES, size=_LARGE_SIDE)
    np.save(folder / "images.npy", images)
    write_random_dinov2(folder / ENCODER, is_small=True)
    patches = images[..., :1].reshape(_IMAGES, -1, _SIDE, _LARGE_SIDE // _SIDE, _SIDE, 1)
    patches = patches.swapaxes(2, 3).reshape(-1, _SIDE, _SIDE, 1)
    np.save(folder / "patches.npy", patches := rng.permutation(patches)[:_FITTED_IMAGES])
    for name in MODELS:
        settings: dict[str, Any] = {"height": _SIDE, "width": _SIDE, "color": False, "crop": None}
        if name == "resnet-gaussian":
            settings["model.weights"] = str(write_random_resnet(folder / "resnet"))
        elif name.startswith("dct"):
            settings["model.coefficients"] = 64
        config = make_config("small", name, **settings)
        if hasattr(config.model, "budget"):
            config = config.override({"model.budget": 2})
        model = _with_random_weights(config, rng)
        if isinstance(model, Fitted):
            model.fit(lambda: iter([patches / np.float32(255)]), 0)  # type: ignore[list-item]
        write_scorer(eld_jax.Scorer(name, config.model, model, config.preprocessing), folder / name)


def _with_random_weights(config: Any, rng: np.random.Generator) -> Any:
    """Last layers start at zero, which would hide every fault before them."""
    summary = DataSummary(config.preprocessing.image_shape)
    model = config.model.build(summary, nnx.Rngs(0))
    for _, weight in nnx.iter_graph(model):
        if isinstance(weight, nnx.Param) and weight.ndim > 1:
            noise = rng.normal(0, 0.1 / np.sqrt(weight.shape[0]), weight.shape)
            weight.set_value(jax.device_put(np.asarray(weight[...]) + np.float32(noise)))
    return model


def checks(folder: Path) -> Iterator[tuple[str, Check]]:
    images, patches = np.load(folder / "images.npy"), np.load(folder / "patches.npy")
    half = half_precision(jax.default_backend())
    for name in _PACKAGED:
        for precision, bound in (("float32", TOLERANCE_DB / 2), ("half", 2 * TOLERANCE_DB)):
            views = partial(_views, name, half if precision == "half" else precision, images)
            yield f"`{name}`, every view, in {precision}", Check(views, bound, "dB/dim")
    for name in MODELS:
        energies = partial(_energies, folder / name, patches[:_IMAGES])
        yield f"A `{name}` model", Check(energies, TOLERANCE_DB / 2, "dB/dim", True)
    for precision, suffix, bound in (("float32", "", 1e-3), ("half", f"@{half}", 0.3)):
        embeddings = partial(_embeddings, folder / ENCODER, suffix, images)
        yield f"DINOv2 in {precision}", Check(embeddings, bound, "in a feature")
    yield "Shrinking arrays", Check(partial(_shrunk, images), 0, "levels")
    yield "The losses of two training steps", Check(partial(_losses, patches), 1e-3, "in their log")
    for name, (function, samples) in _statistics().items():
        yield f"`{name}` under `jit`", Check(partial(_statistic, function, samples), 1e-3, "")


def _views(name: str, precision: Any, images: np.ndarray, is_truth: bool) -> np.ndarray:
    scorer = eld_jax.load_scorer(
        name, precision="float32" if is_truth else precision, batch_size=_IMAGES
    )
    whole, detail, coarse = (
        each.function(np.stack([each.preparation(picture) for picture in _pictures(images)]))  # type: ignore[operator]
        for each in (scorer.measure, *scorer.view_measures)
    )
    return np.stack([*named_views(whole, detail, coarse, scorer.preprocessing.dimensions).values()])


def _pictures(images: np.ndarray) -> list[Image.Image]:
    return [*map(Image.fromarray, images)]


def _energies(folder: Path, images: np.ndarray, _: bool) -> np.ndarray:
    scorer = eld_jax.load_scorer(folder, precision="float32", batch_size=_IMAGES)
    return scorer(images) * db_per_nat(scorer.preprocessing.dimensions)


def _embeddings(folder: Path, suffix: str, images: np.ndarray, is_truth: bool) -> np.ndarray:
    measure = Encoder(f"{folder}{'' if is_truth else suffix}").measure
    return measure.function(np.stack([*map(measure.preparation, _pictures(images))]))  # type: ignore[operator]


def _shrunk(images: np.ndarray, is_truth: bool) -> np.ndarray:
    if is_truth:
        return np.array([each.resize((60, 60), Image.Resampling.BOX) for each in _pictures(images)])
    return np.asarray(shrink(images, (60, 60)), float)


def _losses(patches: np.ndarray, _: bool) -> np.ndarray:
    """The second depends on the gradient of the first."""
    config = make_config(height=_SIDE, width=_SIDE, crop=None, warmup_steps=0, precision="float32")
    trainer = Trainer(_with_random_weights(config, np.random.default_rng(0)), config)
    state, losses = trainer.first_state(jax.random.key(0)), []
    for _step in range(2):
        state, terms = trainer.step(state, Batch(patches[:32], np.arange(32, dtype=np.int32), 32))
        losses.append([*terms.values()])
    return np.log(losses)


def _statistics() -> dict[str, tuple[Callable, tuple]]:
    rng = np.random.default_rng(0)
    vectors = np.float32(rng.normal(0.3, 1.2, 5000)), np.float32(rng.normal(size=2000))
    features = tuple(np.float32(rng.normal(mean, 0.3, (500, 16))) for mean in (0.05, 0))

    def chosen(x: Any, reference: Any) -> Any:
        return eld_jax.peld(x[eld_jax.select(x, 500, reference=reference)], reference=reference)

    def mixed(x: Any, reference: Any) -> Any:
        return eld_jax.mix([x - 1, x + 1], reference=reference)

    of_vectors: dict[str, Callable] = {
        "summarise": eld_jax.summarise,
        "select": chosen,
        "mix": mixed,
    }
    named = {name: (function, vectors) for name, function in of_vectors.items()}
    return named | {"content_metrics": (eld_jax.content_metrics, features)}


def _statistic(function: Callable, samples: tuple, is_truth: bool) -> np.ndarray:
    """The truth is that of NumPy."""

    def call(own: Any, real: Any) -> Any:
        return function(own, reference=real)

    leaves = jax.tree.leaves((call if is_truth else jax.jit(call))(*samples))
    return np.concatenate([np.ravel(each) for each in leaves], dtype=float)


def write_truth(folder: Path) -> None:
    prepare(folder)
    found = {name: check.compute(True) for name, check in checks(folder)}
    np.savez(folder / ON_CPU, **found)


if __name__ == "__main__":
    write_truth(Path(sys.argv[1]))
