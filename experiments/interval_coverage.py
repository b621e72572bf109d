"""How often pELD's 95% interval covers the true value, and how wide it is.

python -m experiments.interval_coverage
"""

from typing import NamedTuple

import numpy as np
import typer
from scipy import stats

import eld_jax


class Case(NamedTuple):
    """Candidates from N(shift, scale^2), against a reference from N(0, 1).

    The candidates of one group share half of their variance.
    """

    shift: float
    scale: float
    n: int
    m: int
    per_group: int = 1


class Outcome(NamedTuple):
    truth: float
    coverage: float
    width_in_sds: float
    matched: float


CASES = [
    *(Case(0, 1, n, m) for n, m in [(1, 2500), (20, 20), (200, 2500), (50_000, 2500)]),
    *(Case(shift, 1, 200, 2500) for shift in (0.05, 0.15, 0.4, 1, 2, 3, 4)),
    *(Case(0, scale, 200, 2500) for scale in (0.1, 0.4, 0.8, 1.3, 2.5, 10)),
    *(Case(-0.3, 0.4, n, m) for n, m in [(30, 2500), (1000, 500), (50_000, 2500)]),
    *(Case(0, 3, n, m) for n, m in [(50, 2500), (500, 500)]),
    *(Case(1, 1, n, m) for n, m in [(1, 2500), (5, 2500), (30, 30), (2500, 100)]),
]
GROUPED_CASES = [
    Case(shift, 1, n, 2500, per_group)
    for shift in (0, 0.4)
    for n, per_group in [(200, 20), (1000, 25), (4000, 4)]
]


def true_peld(case: Case) -> float:
    ranks = (np.arange(200_000) + 0.5) / 200_000
    return np.abs(stats.norm.cdf(stats.norm.ppf(ranks), case.shift, case.scale) - ranks).mean()


def simulate(case: Case, trials: int, seed: int = 0, use_groups: bool = True) -> Outcome:
    rng = np.random.default_rng(seed)
    truth = true_peld(case) if (case.shift, case.scale) != (0, 1) else 0.0
    results = []
    for trial in range(trials):
        draws, groups = rng.normal(size=case.n), np.arange(case.n) // case.per_group
        if case.per_group > 1:
            draws = (draws + rng.normal(size=case.n)[groups]) / np.sqrt(2)
        energies = (case.shift + case.scale * draws).astype(np.float32)
        reference = rng.normal(size=case.m).astype(np.float32)
        told = groups if use_groups and case.per_group > 1 else None
        summary = eld_jax.summarise(energies, reference=reference, groups=told, seed=trial)
        results.append([summary.peld, *np.asarray(summary.peld_interval), summary.peld_floor])
    peld, lower, upper, floor = np.array(results).T
    covered = (lower <= truth) & (truth <= upper)
    return Outcome(
        truth, covered.mean(), (upper - lower).mean() / peld.std(), (peld <= floor).mean()
    )


def print_grouped(trials: int, seed: int) -> None:
    print("| Shift | Groups | Images each | Covered | Width, SDs | Matched | Covered, ungrouped |")
    print("|---|---|---|---|---|---|---|")
    for case in GROUPED_CASES:
        result, ignoring = (simulate(case, trials, seed, use) for use in (True, False))
        print(
            f"| {case.shift} | {case.n // case.per_group:,} | {case.per_group} "
            f"| {result.coverage:.1%} | {result.width_in_sds:.1f} | {result.matched:.1%} "
            f"| {ignoring.coverage:.1%} |",
            flush=True,
        )


def main(trials: int = 1000, seed: int = 0, grouped: bool = False) -> None:
    if grouped:
        print_grouped(trials, seed)
        return
    print("| Shift | Scale | n | Reference | True pELD | Covered | Width, SDs | Matched |")
    print("|---|---|---|---|---|---|---|---|")
    for case in CASES:
        result = simulate(case, trials, seed)
        print(
            f"| {case.shift} | {case.scale} | {case.n:,} | {case.m:,} | {result.truth:.3f} "
            f"| {result.coverage:.1%} | {result.width_in_sds:.1f} | {result.matched:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
