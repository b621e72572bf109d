"""How closely `fast` follows `builtin`: on photographs, on the atlas, and in its gradient.

python -m experiments.fast_agreement
"""

import numpy as np
from scipy.stats import spearmanr

import eld_jax
from experiments import atlas, shape_noise
from experiments.builtin_agreement import DB_PER_NAT
from experiments.common import Study, command, table


def _photographs(study: Study, scorers: list[eld_jax.Scorer]) -> str:
    fast, builtin = (eld_jax.score(study.real_images, each) * DB_PER_NAT for each in scorers)
    errors = np.quantile(np.abs(fast - builtin), [0.5, 0.99, 1])
    cells = [len(fast), f"{spearmanr(fast, builtin).statistic:.4f}", *(f"{e:.2f}" for e in errors)]
    return table(["Photographs", "Spearman", "Median error", "99th percentile", "Largest"], [cells])


def _sets(study: Study, scorers: list[eld_jax.Scorer]) -> str:
    sets = atlas.generated_sets(study) | atlas.procedural_sets(study)
    rows = eld_jax.compare(sets, scorer=[*scorers])
    cells = (
        [fast.name, f"{fast.peld:.3f}", f"{builtin.peld:.3f}", f"{fast.peld - builtin.peld:+.3f}"]
        for fast, builtin in zip(rows[::2], rows[1::2], strict=True)
    )
    return table(["pELD", "`fast`", "`builtin`", "Difference"], cells)


def _gradient(study: Study, scorers: list[eld_jax.Scorer]) -> str:
    """Half of the reference guides `fast`'s tuning. Each scorer judges by the other half."""
    assert scorers[0].reference is not None
    tuned = shape_noise.tune(study, scorers[0], scorers[0].reference[::2])

    def pelds(settings: shape_noise.Settings) -> list[str]:
        images = eld_jax.generate("spectrum", study.by_scale(32, 2000, 2000), **settings)  # type: ignore[arg-type]
        halves = (np.asarray(each.reference)[1::2] for each in scorers)
        return [
            f"{eld_jax.peld(eld_jax.score(images, each), reference=half):.3f}"
            for each, half in zip(scorers, halves, strict=True)
        ]

    cells = [["As specified", *pelds(shape_noise.START)], ["Tuned through `fast`", *pelds(tuned)]]
    return table(["`spectrum`", "pELD by `fast`", "By `builtin`"], cells)


def main(study: Study) -> None:
    scorers = [eld_jax.load_scorer("fast"), eld_jax.load_scorer("builtin")]
    study.publish(
        "fast_agreement", *(part(study, scorers) for part in (_photographs, _sets, _gradient))
    )


if __name__ == "__main__":
    command(main)
