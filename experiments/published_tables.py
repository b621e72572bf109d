"""What the ELD paper's own figures show: its table 2, and rank correlations with their uncertainty.

python -m experiments.published_tables

The figures are from tables 1 and 3 of Choi, Torralba, Isola and Jegelka, "Shaping Useful Noise".
"""

from collections.abc import Sequence
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
from scipy import stats

from experiments.common import Study, command, correlation, table


class Published(NamedTuple):
    """Four metrics of a set, then four accuracies after pretraining on it."""

    peld: float
    fid: float
    lpips: float
    recall: float
    linear: float
    fine_tuned: float
    corrupted: float
    adversarial: float


METRICS, TARGETS = Published._fields[:4], Published._fields[4:]
Families = dict[str, dict[str, Published]]

DINO: Families = {
    "noise-like": {
        "fractaldb": Published(0.426, 1254, 0.260, 0.018, 23.91, 56.66, 18.70, 10.30),
        "perlin noise": Published(0.427, 1922, 0.208, 0.000, 21.53, 55.38, 16.79, 9.11),
        "gaussian noise": Published(0.500, 2145, 0.237, 0.000, 20.26, 52.26, 15.53, 5.01),
    },
    "over-concentrated": {
        "diffusion high cfg": Published(0.138, 481, 0.342, 0.020, 28.18, 59.34, 21.41, 10.84),
    },
    "broad-shifted": {
        "stylegan3": Published(0.309, 1148, 0.305, 0.001, 24.71, 57.49, 18.34, 10.59),
        "biggan": Published(0.112, 566, 0.303, 0.101, 28.36, 58.97, 18.10, 10.35),
        "diffusion mid cfg": Published(0.088, 459, 0.338, 0.030, 29.17, 59.57, 21.44, 12.35),
        "diffusion low cfg": Published(0.153, 1129, 0.297, 0.022, 28.67, 59.60, 21.38, 11.99),
    },
    "mixture": {
        "uniform mixture": Published(0.112, 616, 0.294, 0.023, 27.45, 57.61, 20.80, 11.07),
    },
}
LEARNING_TO_SEE: Families = {
    "dead leaves": {
        "dead leaves squares": Published(0.393, 1480, 0.316, 0.005, 38.60, 67.52, 27.23, 3.24),
        "dead leaves oriented": Published(0.319, 1390, 0.299, 0.035, 40.90, 68.48, 25.12, 3.97),
        "dead leaves mixed": Published(0.310, 1310, 0.301, 0.074, 40.84, 68.86, 25.00, 3.82),
        "dead leaves textures": Published(0.261, 1340, 0.241, 0.084, 41.00, 68.20, 27.93, 3.83),
    },
    "statistical": {
        "spectrum": Published(0.314, 1560, 0.159, 0.003, 30.70, 62.20, 24.57, 3.68),
        "wmm": Published(0.172, 1520, 0.152, 0.003, 34.08, 63.30, 16.90, 3.53),
        "spectrum color": Published(0.251, 1290, 0.258, 0.001, 37.88, 65.18, 27.82, 4.12),
        "spectrum color wmm": Published(0.049, 1210, 0.228, 0.010, 38.84, 65.62, 30.28, 4.56),
    },
    "stylegan": {
        "stylegan random": Published(0.479, 1420, 0.279, 0.000, 35.30, 64.82, 29.10, 4.41),
        "stylegan highfreq": Published(0.085, 1320, 0.268, 0.002, 39.62, 66.21, 29.84, 4.38),
        "stylegan sparse": Published(0.278, 1240, 0.305, 0.001, 38.76, 66.16, 27.23, 3.24),
        "stylegan oriented": Published(0.355, 903, 0.272, 0.007, 39.08, 65.84, 27.70, 3.38),
    },
    "feature vis": {
        "feature vis random": Published(0.402, 1590, 0.252, 0.000, 35.26, 66.22, 22.89, 2.65),
        "feature vis dead leaves": Published(0.365, 1400, 0.223, 0.001, 38.70, 68.00, 32.04, 4.71),
    },
}


def _sets(families: Families, without: str = "") -> list[Published]:
    return [
        each for name, family in families.items() if name != without for each in family.values()
    ]


def _column(sets: Sequence[Published], name: str) -> list[float]:
    return [getattr(each, name) for each in sets]


def leave_one_out_errors(metric: str, without: str = "") -> np.ndarray:
    """Of a straight line from the metric to DINO's linear accuracy, for each set held out."""
    x, y = (np.array(_column(_sets(DINO, without), name)) for name in (metric, "linear"))
    lines = (np.polyfit(np.delete(x, i), np.delete(y, i), 1) for i in range(len(x)))
    return np.abs([np.polyval(line, held_out) for line, held_out in zip(lines, x, strict=True)] - y)


def within_families(families: Families, metric: str, target: str) -> tuple[float, float]:
    """The correlation of ranks taken within each family, and its exact two-sided p-value."""

    def ranks(family: dict[str, Published], name: str) -> np.ndarray:
        return stats.rankdata(_column([*family.values()], name)) - (len(family) + 1) / 2

    x, y = ([ranks(family, name) for family in families.values()] for name in (metric, target))
    shuffled = ([a @ order for order in permutations(b)] for a, b in zip(x, y, strict=True))
    sums = np.array([*map(sum, product(*shuffled))])
    scale = np.linalg.norm(np.concatenate(x)) * np.linalg.norm(np.concatenate(y))
    return float(sums[0] / scale), float(np.mean(np.abs(sums) >= abs(sums[0]) - 1e-9))


def main(study: Study) -> None:
    errors = [
        [sets, *(f"{leave_one_out_errors(metric, without).mean():.3f}" for metric in METRICS)]
        for sets, without in (("All nine", ""), ("The six without noise", "noise-like"))
    ]
    gaps = leave_one_out_errors("peld") - leave_one_out_errors("fid")
    flips = np.abs(np.array([*product((-1, 1), repeat=len(gaps))]) @ gaps)
    overall, within = [], []
    for (name, families), metric in product(
        {"DINO": DINO, "Learning-to-See": LEARNING_TO_SEE}.items(), METRICS[:2]
    ):
        x, *ys = (_column(_sets(families), each) for each in (metric, *TARGETS))
        overall.append([name, metric, *(correlation(x, y, study.seed) for y in ys)])
        pooled = (within_families(families, metric, target) for target in TARGETS)
        within.append([name, metric, *(f"{rho:+.2f} (p = {p:.2f})" for rho, p in pooled)])
    study.publish(
        "published_tables",
        table(["Leave-one-out error", *METRICS], errors),
        f"pELD's error is under FID's on {np.sum(gaps < 0)} of {len(gaps)} sets "
        f"(sign-flip p = {np.mean(flips >= abs(gaps.sum()) - 1e-9):.2f}).",
        table(["Spearman (95%)", "Metric", *TARGETS], overall),
        table(["Within families", "Metric", *TARGETS], within),
    )


if __name__ == "__main__":
    command(main)
