"""Does pELD predict what pretraining on a set gives, and does selecting by it help?

python -m experiments.does_it_help
"""

from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

import eld_jax
from experiments.common import Study, command, correlation, generated, stored_pixels, table
from experiments.pretrain import MEASURES, accuracies, real_images, seeds, with_spread
from experiments.pretraining.evaluation import Accuracies
from experiments.pretraining.recipes import RECIPES, Recipe
from experiments.pretraining.views import View
from experiments.shape_noise import tuned_settings
from experiments.small_scorer import judge

_GENERATORS = (
    *("gaussian", "spectrum", "value-noise", "fractal", "spectrum-color-wmm"),
    *("dead-leaves-mixed", "dead-leaves-textures", "stylegan"),
)
_SELECTIONS = ("quantile", "uniform", "top-likelihood")
_CONTROL, _TUNED, _REAL = "matched white noise", "tuned spectrum", "real"
_AMPLITUDES, _PER_AMPLITUDE = np.geomspace(0.2, 250, 48), 8


class Metrics(NamedTuple):
    peld: float
    fid: float
    recall: float
    crop_variation: float


def _white_noise(amplitudes: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    return np.stack(
        [
            rng.normal(128, a, (side, side, 3)).round().clip(0, 255).astype(np.uint8)
            for a in amplitudes
        ]
    )


def matched_noise(
    scorer: eld_jax.Scorer, guide: np.ndarray, n: int, side: int, seed: int
) -> np.ndarray:
    """White noise whose amplitudes give it the energies of real images, and nothing more."""
    rng = np.random.default_rng(seed)
    trial = eld_jax.score(_white_noise(_AMPLITUDES.repeat(_PER_AMPLITUDE), side, rng), scorer)
    rising = np.maximum.accumulate(trial.reshape(len(_AMPLITUDES), -1).mean(axis=1))
    wanted = np.quantile(guide, (rng.permutation(n) + 0.5) / n)
    return _white_noise(np.exp(np.interp(wanted, rising, np.log(_AMPLITUDES))), side, rng)


def _sources(study: Study, recipe: Recipe) -> dict[str, np.ndarray]:
    n, side = recipe.images, recipe.side
    names = _GENERATORS[: study.by_scale(2, None, None)]
    sources = {name: np.load(generated(study, name, n, side), "r") for name in names}
    sources["cifake"] = stored_pixels(
        study.data / "small/cifake-jpeg.parquet", side, study.root / "pixels", n
    )[0]
    sources[_TUNED] = np.load(generated(study, "spectrum", n, side, **tuned_settings(study)), "r")
    noise = matched_noise(*judge(study)[:2], n, side, study.seed)
    return sources | {_CONTROL: noise, _REAL: real_images(study, recipe)}


class _Measurer:
    def __init__(self, study: Study, recipe: Recipe):
        self._study, self._side = study, recipe.side
        self._count, self._size = study.by_scale((32, None), (1000, 64), (10_000, None))
        self._real: np.ndarray | None = None

    def energies(self, name: str, images: np.ndarray) -> np.ndarray:
        scorer = judge(self._study).scorer
        found = self._study.remember(
            f"energies-{name}", lambda: eld_jax.score(images, scorer).tolist(), scorer.fingerprint
        )
        return np.array(found, np.float32)

    def metrics(self, name: str, images: np.ndarray) -> Metrics:
        peld = eld_jax.peld(self.energies(name, images), reference=judge(self._study).reference)
        return Metrics(
            float(peld),
            *self._study.remember(f"features-{name}", lambda: self._of_features(images)),
        )

    def _features(self, images: np.ndarray) -> np.ndarray:
        return eld_jax.extract_features(images, self._study.resnet, size=self._size)

    def _of_features(self, images: np.ndarray) -> list[float]:
        """Crop variation is one minus the cosine between the features of two crops of one image."""
        study, count = self._study, self._count
        if self._real is None:
            self._real = self._features(
                stored_pixels(study.real_images, self._side, study.root / "pixels", count)[0]
            )
        sample = images[np.sort(np.random.default_rng(study.seed).permutation(len(images))[:count])]
        (row,) = eld_jax.feature_diagnostics(self._features(sample), reference=self._real)
        view, keys = View(min(self._side, 64)), jax.random.split(jax.random.key(study.seed))
        crops = (jax.jit(view.__call__)(key, sample[::4] / np.float32(255)) for key in keys)
        first, second = np.split(self._features(np.concatenate([*crops])), 2)
        cosines = np.vecdot(first, second) / np.prod(
            np.linalg.norm([first, second], axis=2), axis=0
        )
        return [row.fid, row.recall, float(1 - cosines.mean())]


def _selections(
    study: Study, recipe: Recipe, pool: dict[str, np.ndarray], measurer: _Measurer
) -> str:
    _, guide, reference = judge(study)
    energies, rows = {name: measurer.energies(name, images) for name, images in pool.items()}, []
    for method in _SELECTIONS:
        runs, pelds = [], []
        for run in seeds(study):
            options = {
                "method": method,
                "reference": guide,
                "seed": 100 * study.seed + run,
                "keep_blanks": True,
            }
            selection = eld_jax.select_images(energies, recipe.images, **options)  # type: ignore[arg-type]
            masks = np.split(selection.chosen, np.cumsum([*map(len, pool.values())])[:-1])
            images = np.concatenate(
                [each[mask] for each, mask in zip(pool.values(), masks, strict=True)]
            )
            runs.append(accuracies(study, recipe, f"selection-{method}", images, run))
            pelds.append(
                eld_jax.peld(np.asarray(selection.manifest()["energy"]), reference=reference)
            )
        largest = sorted(selection.per_source.items(), key=lambda each: -each[1])[:3]
        shares = ", ".join(f"{name} {count / recipe.images:.0%}" for name, count in largest)
        rows.append([method, f"{np.mean(pelds):.3f}", *with_spread(runs), shares])
    return table(["Selection", "pELD", *MEASURES, "Largest sources"], rows)


def _draw(
    study: Study, metrics: dict[str, Metrics], linear: dict[str, float], untrained: float
) -> None:
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    titles = "pELD", "FID", "recall", "crop variation"
    for column, axes in enumerate(figure.subplots(1, 4, sharey=True)):
        axes.axhline(untrained, color="gray", ls=":", label="untrained")
        for index, (name, own) in enumerate(metrics.items()):
            marker = {_REAL: "*", _CONTROL: "X", _TUNED: "s"}.get(name, "o")
            axes.plot(own[column], linear[name], marker, color=f"C{index}", ms=8, label=name)
        axes.set_xlabel(titles[column])
    figure.axes[0].set_ylabel("linear probe, %")
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", frameon=False, fontsize="small")
    study.draw("does_it_help", figure)


def main(study: Study) -> None:
    recipe = RECIPES[study.scale]["dino" if study.scale == "full" else "align-uniform"]
    sources, measurer = _sources(study, recipe), _Measurer(study, recipe)
    metrics = {name: measurer.metrics(name, images) for name, images in sources.items()}
    runs: dict[str, list[Accuracies]] = {
        name: [
            accuracies(study, recipe, name, images, run)
            for run in (seeds(study) if is_end else [0])
        ]
        for name, images in {"untrained": None, **sources}.items()
        for is_end in [name in ("untrained", _REAL)]
    }
    linear = {name: float(np.mean([run.linear for run in own])) for name, own in runs.items()}

    def cells(name: str) -> list[str]:
        figures = (
            "{:.3f} {:.0f} {:.3f} {:.3f}".format(*metrics[name]).split()
            if name in metrics
            else ["-"] * 4
        )
        return [name, *figures, *with_spread(runs[name])]

    def correlations(title: str, names: list[str]) -> list[str]:
        columns = np.transpose([metrics[name] for name in names])
        accuracy = [linear[name] for name in names]
        return [
            f"{title} ({len(names)})",
            *(correlation(each, accuracy, study.seed) for each in columns),
        ]

    plain = [name for name in sources if name not in (_TUNED, _CONTROL, _REAL)]
    titles = ["pELD", "FID", "Recall", "Crop variation"]
    study.publish(
        "does_it_help",
        table(
            ["Pretrained on", *titles, *MEASURES], map(cells, sorted(runs, key=linear.__getitem__))
        ),
        table(
            ["Spearman with the linear probe (95%)", *titles],
            [correlations("Sets not made to match", plain), correlations("Every set", [*sources])],
        ),
        _selections(study, recipe, {name: sources[name] for name in plain}, measurer),
    )
    _draw(study, metrics, linear, linear["untrained"])


if __name__ == "__main__":
    command(main)
