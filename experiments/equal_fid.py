"""The ELD paper's figure 1: two sets of equal FID that ELD tells apart.

python -m experiments.equal_fid

Both are noise with one spectrum. One has a single contrast, and the other two whose mean square is
the same. Linear features, here the pixels at 8x8, then have equal means and covariances.
"""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import eld_jax
from eld_jax.units import db_per_nat
from experiments.common import Study, command, table

_SLOPE, _CONTRAST, _FAINT_SHARE = 1.3, 0.12, 0.3


def _features(images: np.ndarray) -> np.ndarray:
    return images.mean(axis=3).reshape(-1, 8, 8, 8, 8).mean(axis=(2, 4)).reshape(-1, 64) / 255


def main(study: Study) -> None:
    n = study.by_scale(32, 1000, 50_000)

    def noise(count: int, share: float, stream: int) -> np.ndarray:
        settings: dict[str, Any] = {"slopes": (_SLOPE,) * 2, "contrasts": (share * _CONTRAST,) * 2}
        return eld_jax.generate("spectrum", count, seed=4 * study.seed + stream, **settings)

    strong_share = (2 - _FAINT_SHARE**2) ** 0.5
    sets = {
        "One level": noise(n, 1, 0),
        "One level, drawn again": noise(n, 1, 1),
        "Two levels": np.concatenate(
            [noise(n // 2, _FAINT_SHARE, 2), noise(n // 2, strong_share, 3)]
        ),
    }
    real = _features(
        np.stack([image for image, _ in eld_jax.read_images(study.real_images, limit=n)])
    )
    features = {name: _features(images) for name, images in sets.items()}

    def score(name: str) -> np.ndarray:
        return np.array(
            study.remember(
                f"equal-fid-{name}", lambda: eld_jax.score(sets[name], study.scorer).tolist(), n
            )
        )

    energies = {name: score(name) for name in sets}
    to_db, reference = db_per_nat(64 * 64), study.reference
    rows = [
        [
            name,
            *(
                f"{eld_jax.fid(features[name], reference=each):.3f}"
                for each in (features["One level"], real)
            ),
            *(
                f"{eld_jax.eld(energies[name], reference=each) * to_db:.2f}"
                for each in (energies["One level"], reference)
            ),
            f"{eld_jax.peld(energies[name], reference=reference):.3f}",
        ]
        for name in sets
    ]
    headers = ["Set", "FID to one level", "FID to real", "ELD to one level", "ELD to real", "pELD"]
    study.publish("equal_fid", table(headers, rows))

    figure = Figure(figsize=(8.5, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    axes = np.linalg.eigh(np.cov(features["One level"].T))[1][:, -2:]
    bins = np.histogram_bin_edges(np.concatenate([*energies.values()]) * to_db, 60)
    for name in ("One level", "Two levels"):
        left.plot(
            *((features[name][:: max(1, n // 500)] - 0.5) @ axes).T,
            ".",
            ms=3,
            alpha=0.6,
            label=name,
        )
        right.hist(energies[name] * to_db, bins, alpha=0.7, label=name)
    left.set(title="Features: one mean and covariance", xlabel="component 1", ylabel="component 2")
    right.set(title="Energies", xlabel="dB/dim", ylabel="images")
    right.legend(frameon=False)
    study.draw("equal_fid", figure)


if __name__ == "__main__":
    command(main)
