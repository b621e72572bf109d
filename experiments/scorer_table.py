"""Train every kind of scorer on the same photographs, and compare what they say.

python -m experiments.scorer_table

The speeds are measured last, and need an idle machine.
"""

import dataclasses
import math
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import spearmanr

import eld_jax
from experiments import atlas
from experiments.benchmarks import timing
from experiments.bfn_baselines import png_bits
from experiments.common import Study, command, table
from train_scorer.presets import make_config
from train_scorer.run import train

# Steps on a CPU. The full scale takes twenty times as many.
STEPS = {
    "diffusion-vlb": 9000,
    "flow": 4000,
    "bfn-continuous": 6000,
    "distilled": 3000,
    "dct-gaussian": None,
    "dct-gmm": None,
    "resnet-gaussian": None,
}
_BOUNDS = ("diffusion-vlb", "flow", "bfn-continuous")
_DRAW_SEEDS, _NOISE_IMAGES = 5, 32


def trained(study: Study) -> dict[str, eld_jax.Scorer]:
    builtin = eld_jax.load_scorer("builtin")
    real = study.remember(
        "builtin-real", lambda: eld_jax.score(study.real_images, builtin).tolist()
    )
    scorers = {"builtin": dataclasses.replace(builtin, reference=np.array(real, np.float32))}
    for name, steps in STEPS.items():
        if study.scale == "quick" and not name.startswith("dct"):
            continue
        settings: dict[str, Any] = {"holdout": 0.05, "seed": study.seed}
        options: dict[str, Any] = {"group": "photo", "reference": study.real_images}
        data = study.data / "real/train-gray64"
        if steps:
            settings["steps"] = steps * study.by_scale(1, 1, 20)
        if name == "distilled":
            settings["lessons"], options["teacher"] = (
                study.by_scale(0, 5000, 50_000),
                scorers["diffusion-vlb"],
            )
        if name == "resnet-gaussian":
            data, options["group"] = study.data / "real/train-rgb64.parquet", None
        scorers[name] = train(
            data, study.root / "runs" / name, make_config("small", name, **settings), **options
        )
    return scorers


def _seed_noise(scorer: eld_jax.Scorer, images: np.ndarray) -> float:
    """An image's SD from seed to seed, with the shift that all share, over the reference's SD."""
    energies = [scorer.with_draws(seed=seed)(images) for seed in range(_DRAW_SEEDS)]
    return float(np.var(energies, axis=0, ddof=1).mean() ** 0.5 / np.std(scorer.reference))  # type: ignore[arg-type]


def _published_agreement(study: Study, scorer: eld_jax.Scorer) -> str:
    if not (path := study.data / "published/labelled-images.npz").exists():
        return "-"
    with np.load(path) as data:
        ours, theirs = eld_jax.score(data["images"], scorer), data["energy"]
        even = data["group"] == "quantiles"
    return f"{spearmanr(ours[even], theirs[even])[0]:.3f}, {spearmanr(ours, theirs)[0]:.3f}"


def _across_sets(study: Study, scorers: dict[str, eld_jax.Scorer]) -> list[list[Any]]:
    sets = {path.name.partition(".")[0]: path for path in sorted(study.data.glob("generated/*"))}
    sets |= atlas.procedural_sets(study)
    rows = eld_jax.compare(
        sets, scorer=[*scorers.values()], limit=study.by_scale(32, 100, None), seed=study.seed
    )
    count = len(scorers)
    return [
        [rows[i].name, *(row.peld for row in rows[i : i + count])]
        for i in range(0, len(rows), count)
    ]


def _speeds(scorers: dict[str, eld_jax.Scorer]) -> dict[str, float]:
    def rate(scorer: eld_jax.Scorer) -> float:
        batch = np.zeros((scorer.compiled.batch_size, *scorer.image_shape), np.uint8)
        scorer(batch)
        pixels = np.concatenate([batch] * math.ceil(1 / timing.seconds(lambda: scorer(batch))))
        return len(pixels) / timing.median_seconds({"": lambda: scorer(pixels)}, 2)[""]

    return {name: rate(scorer) for name, scorer in scorers.items()}


def main(study: Study) -> None:
    scorers = trained(study)
    prints = [scorer.fingerprint for scorer in scorers.values()]
    real = np.stack(
        [image for image, _ in eld_jax.read_images(study.real_images, color=False, limit=2500)]
    )

    def about(name: str) -> list[str]:
        scorer, bits, noise = scorers[name], "-", "-"
        if name in _BOUNDS:
            bits = f"{np.mean(scorer.reference) / real[0].size / math.log(2) + math.log2(255):.2f}"  # type: ignore[arg-type]
            noise = f"{_seed_noise(scorer, real[:: len(real) // _NOISE_IMAGES]):.3f}"
        return [bits, noise, _published_agreement(study, scorer)]

    described = {
        name: study.remember(f"about-{name}", partial(about, name), s.fingerprint)
        for name, s in scorers.items()
    }
    pelds = study.remember("scorer-pelds", lambda: _across_sets(study, scorers), prints)
    by_set, by_image = (
        np.array([row[1:] for row in pelds]),
        np.transpose([s.reference for s in scorers.values()]),
    )
    matrix = np.where(np.tri(len(scorers)), spearmanr(by_image)[0], spearmanr(by_set)[0])
    speeds = study.remember("scorer-speeds", lambda: _speeds(scorers), prints)
    headers = ["Scorer", "Bits/dim", "Seed noise", "Spearman with the published model", "Images/s"]
    study.publish(
        "scorer_table",
        table(
            headers, ([name, *cells, f"{speeds[name]:,.0f}"] for name, cells in described.items())
        ),
        f"PNG takes {png_bits(real):.2f} bits/dim on the same {len(real):,} images.",
        table(
            ["pELD", *scorers], ([name, *(f"{each:.3f}" for each in row)] for name, *row in pelds)
        ),
        "Spearman: over the sets' pELDs above the diagonal, and over the real images below it.",
        table(
            ["", *scorers],
            (
                [name, *(f"{each:.3f}" for each in row)]
                for name, row in zip(scorers, matrix, strict=True)
            ),
        ),
    )


if __name__ == "__main__":
    command(main)
