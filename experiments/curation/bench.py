"""Does a selection pretrain a better network than a uniform sample, or than other methods' picks?

python -m experiments.curation.bench
"""

from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np
from scipy import stats

import eld_jax
from experiments.common import Study, command, correlation, table
from experiments.curation import pools
from experiments.curation.methods import BOTH, METHODS, UNIFORM, VIEWS, Prepared, digest, uniform
from experiments.curation.probes import PROBES
from experiments.curation.runs import trained, trainers

_SEEDS, _MOST_TIMES = 5, 4


class Figures(NamedTuple):
    mismatch: float
    pELD: float
    FID: float
    FD: float
    Vendi: float


class Runs(NamedTuple):
    """A method on a pool, for each seed."""

    pending: list[Future]
    figures: list[Figures]

    @property
    def by_probe(self) -> np.ndarray:
        return np.array([each.result() for each in self.pending])

    @property
    def accuracy(self) -> np.ndarray:
        return self.by_probe.mean(axis=1)


Results = dict[str, dict[str, Runs]]


def with_interval(gains: np.ndarray) -> str:
    """The mean of paired differences, with Student's 95% interval."""
    half = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains) if len(gains) > 1 else np.nan
    return f"{gains.mean():+.2f} ± {half:.2f}"


def images_needed(sizes: list[int], accuracies: list[float], wanted: float) -> str:
    """Accuracy is taken to rise with the logarithm of the size, between those that were run."""
    if wanted <= accuracies[0]:
        return f"{sizes[0]:,} or fewer"
    if wanted > max(accuracies):
        return f"over {sizes[-1]:,}"
    size = np.exp(np.interp(wanted, np.maximum.accumulate(accuracies), np.log(sizes)))
    return f"{round(size, -2):,.0f}"


class _Bench:
    def __init__(self, study: Study, executor: Executor):
        self._study, self._executor = study, executor
        self.real = Prepared(study, {"reference": pools.pixels(study, study.real_images)})
        self.seeds = range(
            _SEEDS * study.seed, _SEEDS * study.seed + study.by_scale(1, _SEEDS, _SEEDS)
        )

    def train(self, images: np.ndarray | None, seed: int) -> Future:
        return self._executor.submit(trained, self._study, images, seed)

    def runs(self, pool: Prepared, picks: list[np.ndarray]) -> Runs:
        pending = [
            self.train(pool.images[np.sort(r)], s) for r, s in zip(picks, self.seeds, strict=False)
        ]
        return Runs(pending, [self._figures(pool, np.sort(rows)) for rows in picks])

    def _figures(self, pool: Prepared, rows: np.ndarray) -> Figures:
        def compute() -> list[float]:
            (row,) = eld_jax.compare(pool.images[rows], reference=self.real.tables["reference"])
            features, real = (
                np.concatenate(pool.resnet_features)[rows],
                self.real.resnet_features[0],
            )
            (of_resnet,) = eld_jax.feature_diagnostics(features, reference=real)
            own = pool.embeddings[rows]
            fd, vendi = eld_jax.fid(own, reference=self.real.embeddings), eld_jax.vendi(own)
            return [row.mismatch or 0, row.peld, of_resnet.fid, float(fd), float(vendi)]

        name = f"figures-{digest(pool.images[rows])}"
        return Figures(*self._study.remember(name, compute, digest(self.real.images)))

    def methods(self, pool: Prepared) -> dict[str, Runs]:
        return {
            name: self.runs(pool, [method(pool, self.real, seed) for seed in self.seeds])
            for name, method in METHODS.items()
        }

    def sources(self, pool: Prepared) -> dict[str, Runs]:
        """Each that is large enough, with one seed."""
        sizes, n = np.array([*map(len, pool.sources.values())]), pools.picked(self._study)
        spans = zip(pool.sources, sizes.cumsum() - sizes, sizes, strict=True)
        return {k: self.runs(pool, [start + np.arange(n)]) for k, start, size in spans if size >= n}

    def uniform_needs(self, pool: Prepared, results: dict[str, Runs]) -> list[str]:
        """Larger uniform samples get as many epochs, and so more steps."""
        wanted = [results[name].accuracy.mean() for name in (VIEWS, BOTH)]
        multiples, accuracies = [1], [results[UNIFORM].accuracy.mean()]
        while accuracies[-1] < max(wanted) and (times := 2 * multiples[-1]) <= _MOST_TIMES:
            samples = (np.sort(uniform(pool, self.real, seed, times)) for seed in self.seeds)
            pending = [*map(self.train, (pool.images[rows] for rows in samples), self.seeds)]
            multiples.append(times)
            accuracies.append(Runs(pending, []).accuracy.mean())
        sizes = [times * pools.picked(self._study) for times in multiples]
        gains = (
            f"{s:,}: {a - accuracies[0]:+.2f}"
            for s, a in zip(sizes[1:], accuracies[1:], strict=True)
        )
        return [
            *(images_needed(sizes, accuracies, each) for each in wanted),
            ", ".join(gains) or "-",
        ]


def _gains(results: Results) -> str:
    rows = [[f"{UNIFORM}, %", *(f"{own[UNIFORM].accuracy.mean():.2f}" for own in results.values())]]
    rows[0] += [f"{np.mean([own[UNIFORM].accuracy for own in results.values()]):.2f}"]
    rows[0] += [
        f"{each:.2f}"
        for each in np.mean([own[UNIFORM].by_probe for own in results.values()], (0, 1))
    ]
    for name in [*METHODS][1:]:
        gains = np.array([own[name].by_probe - own[UNIFORM].by_probe for own in results.values()])
        overall = [with_interval(each) for each in (gains.mean((0, 2)), *gains.mean(0).T)]
        rows.append([name, *map(with_interval, gains.mean(2)), *overall])
    return table(["Gain in points", *results, "Mean", *PROBES], rows)


def _of_pool(title: str, results: dict[str, Runs]) -> str:
    rows = (
        [
            name,
            f"{runs.accuracy.mean() - results[UNIFORM].accuracy.mean():+.2f}",
            *"{:.3f} {:.3f} {:.0f} {:.0f} {:.0f}".format(*np.mean(runs.figures, axis=0)).split(),
        ]
        for name, runs in results.items()
    )
    return table([title, "Gain", *Figures._fields], rows)


def _predictions(groups: dict[str, list[Runs]], seed: int) -> str:
    rows = []
    for title, sets in groups.items():
        columns = np.transpose([np.mean(each.figures, axis=0) for each in sets])
        accuracy = [each.accuracy.mean() for each in sets]
        rows.append([f"{title} ({len(sets)})", *(correlation(x, accuracy, seed) for x in columns)])
    return table(["Spearman with accuracy (95%)", *Figures._fields], rows)


def main(study: Study) -> None:
    results: Results = {}
    alone: dict[str, Runs] = {}
    with trainers(study) as executor:
        bench = _Bench(study, executor)
        samples = [uniform(bench.real, bench.real, seed) for seed in bench.seeds]
        ends = {"No pretraining": Runs([bench.train(None, seed) for seed in bench.seeds], [])}
        ends["The reference's own images"] = bench.runs(bench.real, samples)
        prepared = {name: Prepared(study, make(study)) for name, make in pools.POOLS.items()}
        for name, pool in prepared.items():
            results[name] = bench.methods(pool)
            alone |= bench.sources(pool) if name in ("synthetic", pools.SET_ASIDE) else {}
        needs = [[name, *bench.uniform_needs(prepared[name], own)] for name, own in results.items()]
        selections = [runs for own in results.values() for runs in own.values()]
        study.publish(
            "curation",
            _gains(results),
            table(
                ["Pretrained on", "%"], ([k, f"{v.accuracy.mean():.2f}"] for k, v in ends.items())
            ),
            table(["Images that uniform needs", VIEWS, BOTH, "Uniform's gain by size"], needs),
            _predictions(
                {"Selections": selections, "Single sources": [*alone.values()]}, study.seed
            ),
            *(_of_pool(name, own) for name, own in results.items()),
        )


if __name__ == "__main__":
    command(main)
