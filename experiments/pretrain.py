"""Both pretraining methods on real images, against the networks as they start.

python -m experiments.pretrain
"""

from functools import cache

import numpy as np

from experiments.common import Study, command, stored_pixels, table
from experiments.pretraining.benchmark import open_benchmark
from experiments.pretraining.evaluation import Accuracies, pretrain_and_evaluate
from experiments.pretraining.recipes import RECIPES, Recipe

MEASURES = ["Linear probe", "Fine-tuned", "Corrupted"]

_benchmark = cache(open_benchmark)


def real_images(study: Study, recipe: Recipe) -> np.ndarray:
    source = (
        "tfds:imagenet2012@train"
        if study.scale == "full"
        else study.data / "real/train-rgb64.parquet"
    )
    return stored_pixels(source, recipe.side, study.root / "pixels", recipe.images)[0]


def seeds(study: Study) -> range:
    return range(study.by_scale(1, 3, 3))


def accuracies(
    study: Study, recipe: Recipe, name: str, images: np.ndarray | None, run: int
) -> Accuracies:
    def compute() -> Accuracies:
        checkpoints = study.root / "checkpoints" / step
        return pretrain_and_evaluate(
            images, _benchmark(study, recipe), recipe, 100 * study.seed + run, checkpoints
        )

    step = f"{recipe.method}-{name}-{run}"
    content = (
        None if images is None else int(images[:: max(1, len(images) // 1000)].sum(dtype=np.int64))
    )
    return Accuracies(*study.remember(step, compute, (recipe, content)))


def with_spread(runs: list[Accuracies]) -> list[str]:
    """The mean, and the SD over the seeds."""
    return [
        f"{np.mean(values):.1f}" + (f" ± {np.std(values, ddof=1):.1f}" if len(runs) > 1 else "")
        for values in zip(*runs, strict=True)
    ]


def main(study: Study) -> None:
    rows = []
    for method, recipe in RECIPES[study.scale].items():
        for name, images in (("untrained", None), ("real", real_images(study, recipe))):
            runs = [accuracies(study, recipe, name, images, run) for run in seeds(study)]
            rows.append([method, name, *with_spread(runs)])
    study.publish("pretrain", table(["Method", "Pretrained on", *MEASURES], rows))


if __name__ == "__main__":
    command(main)
