"""The scorer that judges the pretraining sets, at their size. It never sees the probe's images."""

from functools import cache
from typing import NamedTuple

import numpy as np

import eld_jax
from experiments.common import Study
from train_scorer.presets import make_config
from train_scorer.run import train


class Judge(NamedTuple):
    """Half of the scorer's reference guides tuning and selection, and the other half judges."""

    scorer: eld_jax.Scorer
    guide: np.ndarray
    reference: np.ndarray


@cache
def judge(study: Study) -> Judge:
    scorer = study.scorer
    if study.scale != "full":
        tiny = {"steps": 2, "model.widths": (2,), "optimiser": "adam"}
        config = make_config(
            "small",
            height=32,
            width=32,
            seed=study.seed,
            **study.by_scale(tiny, {"steps": 2500}, {}),
        )  # type: ignore[arg-type]
        data, run = study.data / "real/train-gray64", study.root / "scorer-32"
        scorer = train(data, run, config, reference=study.real_images, group="photo")
    assert scorer.reference is not None
    return Judge(scorer, *np.array_split(np.random.default_rng(0).permutation(scorer.reference), 2))
