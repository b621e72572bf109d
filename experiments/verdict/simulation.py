"""How often two samples of one distribution are matched, and whether the intervals hold.

python -m experiments.verdict.simulation

The simulated images have the views of the packaged reference: their distributions, their ties and
their rank correlations. They go through the same code as scored ones.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import typer
from scipy import stats

from eld_jax import Comparison, contrast, trend
from eld_jax.analysis.comparison import summarise_set
from eld_jax.analysis.sets import Scored
from eld_jax.measures.scorers import packaged
from eld_jax.table.columns import Column
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Store
from eld_jax.table.views import STORED, VIEWS
from experiments.common import table

ORIGIN, _REAL = packaged.origin_and_reference(packaged.DEFAULT)
_SIDES = np.array([24, 48, 100, 300, 600])


class Draw(NamedTuple):
    """
    Attributes:
        per_group: The images of a group share half of their variance.
        is_mixed: Sizes run from 24 to 600 pixels, and noisier images tend to be larger.
        shift: In SDs, of the first `shifted` views.
    """

    n: int
    per_group: int = 1
    is_mixed: bool = False
    shift: float = 0.0
    shifted: int = len(VIEWS)


NULL_CASES = [
    *((Draw(n), Draw(m)) for n, m in [(20, 2500), (100, 100), (100, 2500), (1000, 2500)]),
    *((Draw(50_000), Draw(m)) for m in (2500, 50_000)),
    *((Draw(n, is_mixed=True),) * 2 for n in (100, 2000, 50_000)),
    *((Draw(n, each), Draw(2500)) for n, each in [(100, 4), (1000, 25), (50_000, 10)]),
    *((Draw(n, each, is_mixed),) * 2 for n, each, is_mixed in [(1000, 5, False), (5000, 10, True)]),
]
SHIFTED = [
    *(Draw(n, shift=shift) for n in (100, 5000) for shift in (0.1, 1)),
    *(Draw(300, shift=shift, shifted=1) for shift in (0.3, 1)),
    Draw(1000, 10, shift=0.4),
]


@cache
def _population() -> tuple[np.ndarray, np.ndarray]:
    """Each view's sorted values, and a factor of their correlations."""
    assert _REAL is not None
    values = np.array([_REAL.energies, *(_REAL.columns[VIEWS[name].column] for name in STORED)])
    values = values[:, np.isfinite(values).all(axis=0)]
    normal = stats.norm.ppf(stats.rankdata(values, axis=1) / (values.shape[1] + 1))
    return np.sort(values), np.linalg.cholesky(np.corrcoef(normal))


def simulated(draw: Draw, rng: np.random.Generator) -> ScoredSet:
    values, factor = _population()
    groups, latent = np.arange(draw.n) // draw.per_group, rng.normal(size=(len(values) + 1, draw.n))
    if draw.per_group > 1:
        latent = (latent + rng.normal(size=latent.shape)[:, groups]) / np.sqrt(2)
    views = factor @ latent[1:]
    size = stats.norm.cdf((latent[0] + views[0]) / np.sqrt(2))
    sides = _SIDES[(size * len(_SIDES)).astype(int)] if draw.is_mixed else np.full(draw.n, 600)
    views[: draw.shifted] += draw.shift
    levels = np.linspace(0, 1, values.shape[1])
    names = ["energy", *(VIEWS[name].column for name in STORED)]
    columns = {
        name: np.interp(stats.norm.cdf(own), levels, real).astype(np.float32)
        for name, own, real in zip(names, views, values, strict=True)
    }
    store = Store.of(pa.table({**columns, "width": sides, "height": sides}))
    texts = {"group": Column(groups.astype(np.int32), [""] * draw.n)} if draw.per_group > 1 else {}
    return ScoredSet("simulated", store, origin=ORIGIN, views=STORED, columns=texts)


def compared(draw: Draw, real: ScoredSet, rng: np.random.Generator, seed: int = 0) -> Comparison:
    scored = Scored("simulated", simulated(draw, rng), real, 1.0, "nats")
    return summarise_set(scored, seed, "group" if draw.per_group > 1 else None)


def matched_share(own: Draw, real: Draw, trials: int, rng: np.random.Generator) -> float:
    rows = (compared(own, simulated(real, rng), rng, trial // 50) for trial in range(trials))
    return sum(row.regime == "matched" for row in rows) / trials


class Coverage(NamedTuple):
    """The shares of trials in which each interval held the true value."""

    truth: float
    mismatch: float
    difference: float
    trend: float


def coverage(draw: Draw, trials: int, rng: np.random.Generator) -> Coverage:
    """The other three sets are of the same distribution, and one is three times as large."""
    whole = Draw(400_000, shift=draw.shift, shifted=draw.shifted)
    truth = compared(whole, simulated(Draw(400_000), rng), rng).mismatch
    assert truth is not None
    held = []
    for trial in range(trials):
        real = simulated(Draw(2500), rng)
        sizes = draw, draw._replace(n=3 * draw.n), draw, draw
        rows = [compared(each, real, rng, trial // 50) for each in sizes]
        low, high = rows[0].mismatch_interval or (0, 0)
        gaps = contrast(rows[0], rows[1]).interval, trend(rows).interval
        held.append([low <= truth <= high, *(low <= 0 <= high for low, high in gaps)])
    return Coverage(truth, *np.mean(held, axis=0))


def _groups(draw: Draw) -> str:
    return f"{draw.n:,}" + (f" in groups of {draw.per_group}" if draw.per_group > 1 else "")


def main(trials: int = 1000, seed: int = 0, intervals: bool = False) -> None:
    rng = np.random.default_rng(seed)
    if intervals:
        rows = (
            [
                _groups(draw),
                f"{draw.shift} in {'one' if draw.shifted == 1 else 'all'}",
                f"{truth:.3f}",
            ]
            + [f"{share:.1%}" for share in shares]
            for draw in SHIFTED
            for truth, *shares in [coverage(draw, trials, rng)]
        )
        print(
            table(["Images", "Shift, SDs", "True mismatch", "Covered", "Difference", "Trend"], rows)
        )
        return
    rows = (
        [
            _groups(own),
            _groups(real),
            "mixed" if own.is_mixed else "one",
            f"{matched_share(own, real, trials, rng):.1%}",
        ]
        for own, real in NULL_CASES
    )
    print(table(["Candidate", "Reference", "Sizes", "Matched"], rows))


if __name__ == "__main__":
    typer.run(main)
