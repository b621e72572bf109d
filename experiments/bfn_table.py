"""Bayesian Flow Networks on the paper's three tasks: loss against steps, samples, and text's pELD.

python -m experiments.bfn_table
"""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import eld_jax
from eld_jax.models.bayesian_flows import BayesianFlowModel
from eld_jax.sources.formats.text import cut_for
from eld_jax.sources.images import open_images
from experiments import bfn_baselines, bfn_figures
from experiments.common import Study, command, table
from train_scorer.config import TrainConfig
from train_scorer.data.pixel_cache import ImageSet, write_cache
from train_scorer.data.split import split
from train_scorer.presets import make_config
from train_scorer.run import train

STEPS = (10, 25, 50, 100, 1000, None)
_BATCH, _BASELINE_EXAMPLES = 20, 50_000
_TINY = {"steps": 2, "batch_size": 2, "model.widths": (4,), "model.blocks": 1, "model.budget": 2}


class Task(NamedTuple):
    """`passes` is how often each held-out example is drawn, and `unit` converts from bits/dim."""

    data: str
    config: TrainConfig
    baseline: Callable[[np.ndarray, np.ndarray], float]
    passes: int
    unit: float = 1.0


def tasks(study: Study) -> dict[str, Task]:
    def config(preset: str, model: str, steps: int, **settings: Any) -> TrainConfig:
        if study.scale == "full":
            return make_config(preset, model, seed=study.seed, **settings)
        settings |= (
            _TINY | {"optimiser": "adam", "crop": None}
            if study.scale == "quick"
            else {"steps": steps}
        )
        return make_config(f"{preset}-small", model, seed=study.seed, **settings)

    small, is_full = study.data / "small", study.scale == "full"
    mnist = "tfds:mnist" if is_full else str(small / "t10k-images-idx3-ubyte.gz")
    cifar = "tfds:cifar10" if is_full else str(small / "cifar10-lossless.npz")
    listed = {
        "MNIST": Task(
            mnist,
            config("mnist", "bfn-discrete", 4000, holdout=0.05),
            bfn_baselines.independent_pixel_bits,
            10,
            784 * math.log(2),
        ),
        "Text": Task(
            f"text:{small / ('text8' if is_full else 'text8-like.txt.gz')}",
            config("text8", "bfn-discrete", 4000),
            bfn_baselines.bigram_bits,
            4,
        ),
    }
    for bins in (256, 16):
        for kind in ("continuous", "discretised"):
            baseline = (
                partial(bfn_baselines.histogram_bits, bins=bins)
                if bins < 256
                else lambda _, x: bfn_baselines.png_bits(x)
            )
            listed[f"CIFAR {kind} {bins}"] = Task(
                cifar, config("cifar10", f"bfn-{kind}", 2500, **{"model.bins": bins}), baseline, 4
            )
    return {
        name: task
        for name, task in listed.items()
        if study.scale != "quick" or name in ("MNIST", "Text", "CIFAR discretised 16")
    }


def _examples(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The trainer's own split."""
    preprocessing = task.config.preprocessing
    with tempfile.TemporaryDirectory() as name:
        contents = write_cache(
            cut_for(open_images(task.data), preprocessing), preprocessing, Path(name)
        )
        parts = split(ImageSet.open(Path(name), contents, preprocessing), None, task.config)
        return parts.training.sample(_BASELINE_EXAMPLES).read(), parts.held_out.read()


@partial(jax.jit, static_argnames="kind")
def _loss(model: BayesianFlowModel, pixels: Any, t: Any, steps: Any, key: Any, kind: str) -> Any:
    keys, flow, network = jax.random.split(key, 3), model.flow, model.predictor()
    x = model.encode(pixels / np.float32(255), jax.random.uniform(keys[0], pixels.shape))
    noise = jax.random.normal(keys[1], flow.noise_shape(pixels.shape))
    if kind == "final":
        return flow.final_loss(network, x, noise)
    if kind == "continuous":
        return flow.loss_at(network, x, t, noise)
    return flow.loss_of_step(network, x, jax.numpy.floor(t * steps) + 1, steps, noise, keys[2])


def losses(model: BayesianFlowModel, images: np.ndarray, passes: int, seed: int) -> dict[str, Any]:
    """In bits/dim. Times are stratified over the passes and the examples, alike for every count."""
    count = len(images) // min(_BATCH, len(images))
    images = images[: count * min(_BATCH, len(images))]
    places = (np.random.default_rng(seed).permutation(len(images)) + 0.5) / len(images)
    times = ((np.arange(passes)[:, None] + places) / passes).astype(np.float32)

    def each(kind: str, steps: int, times: np.ndarray) -> np.ndarray:
        batches = zip(
            np.split(images, count) * len(times),
            np.split(times.ravel(), count * len(times)),
            strict=True,
        )
        keys = jax.random.split(jax.random.key(seed), count * len(times))
        nats = [
            _loss(model, *batch, steps, key, kind) for batch, key in zip(batches, keys, strict=True)
        ]
        return np.reshape(nats, times.shape) / (images[0].size * math.log(2))

    final, rows = each("final", 0, times[:1])[0], []
    for steps in STEPS:
        sending = each("stepped" if steps else "continuous", steps or 0, times)
        totals = sending.mean(axis=0) + final
        rows.append([float(totals.mean()), float(totals.std() / len(totals) ** 0.5)])
    by_time = sending.ravel()[np.argsort(times.ravel())]
    curve = [float(part.mean()) for part in np.array_split(by_time, min(25, by_time.size))]
    return {"rows": rows, "reconstruction": float(final.mean()), "curve": curve}


def text_pelds(scorer: eld_jax.Scorer, held_out: np.ndarray, seed: int) -> list[list[str]]:
    """Half of the held-out passages are the reference, and the other half is spoilt."""
    rng = np.random.default_rng(seed)
    real, own = np.array_split(rng.permutation(held_out), 2)
    length = own.shape[2]
    sets = {
        "Held-out": own,
        "Characters shuffled": rng.permuted(own, axis=2),
        "Its first 8 characters, repeated": own[:, :, np.arange(length) % 8],
        "Its commonest word, repeated": np.stack([_commonest_word(each, real) for each in own]),
    }
    rows = eld_jax.compare(
        {name: scorer(each) for name, each in sets.items()}, reference=scorer(real)
    )
    bits = length * math.log(2)
    return [
        [r.name, f"{r.peld:.3f}", f"{r.peld_floor:.3f}", f"{r.shift / bits:+.2f}", r.regime]
        for r in rows
    ]


def _commonest_word(passage: np.ndarray, corpus: np.ndarray) -> np.ndarray:
    text = corpus.tobytes()
    word = max(
        passage.tobytes().split(b"\0"),
        key=lambda each: bool(each) and text.count(b"\0" + each + b"\0"),
    )
    return np.resize(np.frombuffer(word + b"\0", np.uint8), passage.shape)


def main(study: Study) -> None:
    results, scorers, held_out, listed = {}, {}, {}, tasks(study)
    for name, task in listed.items():
        key = name.lower().replace(" ", "-")
        scorers[name] = scorer = train(task.data, study.root / "runs" / key, task.config)
        training, held_out[name] = _examples(task)
        compute = partial(losses, scorer.model, held_out[name], task.passes, study.seed)  # type: ignore[arg-type]
        results[name] = study.remember(f"bfn-{key}", compute, scorer.fingerprint)
        results[name]["baseline"] = task.baseline(training, held_out[name])

    def column(name: str) -> list[str]:
        result, unit = results[name], listed[name].unit
        cells = [*result["rows"], [result["reconstruction"]], [result["baseline"]]]
        return [" ± ".join(f"{value * unit:.2f}" for value in cell) for cell in cells]

    titles = [*STEPS[:-1], "Continuous", "Of which reconstruction", "Baseline"]
    rows = zip(titles, *map(column, listed), strict=True)
    text = scorers.pop("Text")
    pelds = study.remember(
        "text-pelds", lambda: text_pelds(text, held_out["Text"], study.seed), text.fingerprint
    )
    steps = study.by_scale(2, 100, 1000)
    study.publish(
        "bfn_table",
        table(["Steps", *listed], rows),
        table(["Passages", "pELD", "Floor", "Shift, bits/character", "Regime"], pelds),
        "\n".join(["```text", *eld_jax.sample(text, 4, steps=10 * steps, seed=study.seed), "```"]),
    )
    curve = np.multiply(results["MNIST"]["curve"], listed["MNIST"].unit)
    study.draw("bfn", bfn_figures.draw(scorers, curve, steps, study.seed))


if __name__ == "__main__":
    command(main)
