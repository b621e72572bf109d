"""The ELD paper's table 5, for all five selection methods, on the public generated sets.

python -m experiments.selection_methods
"""

import io
from typing import Any

import numpy as np

import eld_jax
from eld_jax.files.writing import write_atomically
from eld_jax.options import SelectionMethod
from experiments import atlas
from experiments.common import Study, command, table

METHODS: tuple[SelectionMethod, ...] = ("uniform", "top-likelihood", "fid", "histogram", "quantile")
_MOST_REAL, _SEEDS = 10_000, 3


def _features(study: Study, name: str, images: object) -> np.ndarray:
    path = study.root / "features" / f"{name}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        size = study.by_scale(None, 128, None)
        np.save(stream := io.BytesIO(), eld_jax.extract_features(images, study.resnet, size=size))
        write_atomically(path, stream.getvalue())
    return np.load(path)


def main(study: Study) -> None:
    tables = atlas.generated_tables(study)
    pools = [
        _features(study, name, path)
        for name, path in zip(tables, sorted(study.data.glob("generated/*")), strict=True)
    ]
    images = (
        image
        for image, _ in eld_jax.read_images(
            study.real_images, study.by_scale(64, 64, 256), limit=_MOST_REAL
        )
    )
    real = _features(study, "real", images)
    classes = eld_jax.classify_features(real, study.resnet)
    features = np.concatenate(pools)

    def measure(method: SelectionMethod, seed: int) -> list[float]:
        guide: dict[str, Any] = (
            {"features": pools, "reference_features": real} if method == "fid" else {}
        )
        selection = eld_jax.select_images(
            tables,
            len(features) // 2,
            method=method,
            scorer=study.scorer,
            keep_copies=True,
            seed=seed,
            **guide,
        )
        (row,) = eld_jax.feature_diagnostics(
            features[selection.chosen], reference=real, reference_labels=classes
        )
        return [
            selection.peld_after_fresh,
            row.fid,
            row.nn_mean,
            row.effective_classes or 0,
            row.effective_rank,
        ]

    rows = []
    for method in METHODS:
        runs = np.array(
            [
                measure(method, _SEEDS * study.seed + i)
                for i in range(study.by_scale(1, _SEEDS, _SEEDS))
            ]
        )
        figures = zip(runs.mean(axis=0), runs.std(axis=0), (3, 1, 3, 1, 1), strict=True)
        rows.append(
            [method, *(f"{mean:.{digits}f} ± {sd:.{digits}f}" for mean, sd, digits in figures)]
        )
    headers = [
        f"{len(features) // 2:,} of {len(features):,}",
        "pELD",
        "FID",
        "NN mean",
        "Effective classes",
        "Effective rank",
    ]
    study.publish(
        "selection_methods", table(headers, rows), "The real images' classes are model-labelled."
    )


if __name__ == "__main__":
    command(main)
