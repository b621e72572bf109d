"""pELD against the sample's size, with the floor; and raw ELD against pELD.

python -m experiments.stability

The paper draws without replacement, so its band closes when a draw is the whole set. These draws
are with replacement, which keeps the noise that a sample of that size really has.
"""

import numpy as np
from matplotlib.figure import Figure

import eld_jax
from experiments import atlas
from experiments.common import Study, command, correlation, generated, table

_SET, _DRAWS = "spectrum-color-wmm", 50
_SIZES = (50, 100, 250, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000)


def main(study: Study) -> None:
    name, n = study.by_scale(("spectrum", 64), (_SET, 2000), (_SET, 50_000))
    (whole,) = eld_jax.compare(
        atlas.scored(study, generated(study, name, n), f"{name}-{n}"), scorer=study.scorer
    )
    x, y = whole.scored.candidate.energies, whole.scored.reference.energies
    rng, sizes = np.random.default_rng(study.seed), [size for size in _SIZES if size <= n]

    def spread(energies: np.ndarray, size: int) -> list[float]:
        draws = [
            eld_jax.peld(rng.choice(energies, size), reference=rng.choice(y, size))
            for _ in range(_DRAWS)
        ]
        return [float(np.mean(draws)), *np.quantile(draws, [0.05, 0.95])]

    own, null = (np.array([spread(energies, size) for size in sizes]) for energies in (x, y))
    floors = [
        eld_jax.peld_floor(size, reference=np.arange(size), seed=study.seed) for size in sizes
    ]
    cells = (
        [
            f"{size:,}",
            "{:.3f} ({:.3f}-{:.3f})".format(*mine),
            "{:.3f} ({:.3f}-{:.3f})".format(*real),
            f"{floor:.3f}",
        ]
        for size, mine, real, floor in zip(sizes, own, null, floors, strict=True)
    )
    rows = atlas.comparisons(study)
    pelds, elds = [row.peld for row in rows], [row.eld for row in rows]
    study.publish(
        "stability",
        table(["Images a side", f"{name}: mean (5-95%)", "Real against real", "Floor"], cells),
        f"All {n:,} give {whole.peld:.3f}. Over the atlas's {len(rows)} sets, Spearman between ELD "
        f"and pELD is {correlation(elds, pelds, study.seed)}.",
    )

    figure = Figure(figsize=(8.5, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    for label, (mean, low, high) in ((name, own.T), ("real against real", null.T)):
        left.semilogx(sizes, mean, "o-", ms=3, label=label)
        left.fill_between(sizes, low, high, alpha=0.2)
    left.plot(sizes, floors, "k:", label="floor")
    left.set(xlabel="images a side", ylabel="pELD", ylim=(0, None))
    left.legend(frameon=False)
    right.plot(elds, pelds, "o")
    right.set(xlabel="ELD (dB/dim)", ylabel="pELD")
    study.draw("stability", figure)


if __name__ == "__main__":
    command(main)
