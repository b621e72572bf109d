"""The atlas and the regimes, on the public generated sets and the procedural ones.

python -m experiments.atlas
"""

from pathlib import Path

from matplotlib.figure import Figure

import eld_jax
from eld_jax.table.views import WHOLE
from experiments.common import Study, command, generated, table


def scored(study: Study, source: str | Path, name: str) -> Path:
    """A score table, which resumes and is shared between experiments."""
    eld_jax.score_to_table(source, output := study.root / "tables" / name, study.scorer)
    return output


def generated_sets(study: Study) -> dict[str, Path]:
    return {path.name.partition(".")[0]: path for path in sorted(study.data.glob("generated/*"))}


def generated_tables(study: Study) -> dict[str, Path]:
    return {name: scored(study, path, name) for name, path in generated_sets(study).items()}


def procedural_sets(study: Study) -> dict[str, Path]:
    names, n = (
        [*eld_jax.GENERATORS][: study.by_scale(3, None, None)],
        study.by_scale(32, 256, 50_000),
    )
    return {name: generated(study, name, n) for name in names}


def comparisons(study: Study) -> list[eld_jax.Comparison]:
    procedural = {name: scored(study, path, name) for name, path in procedural_sets(study).items()}
    return eld_jax.compare(
        generated_tables(study) | procedural, scorer=study.scorer, seed=study.seed
    )


def main(study: Study) -> None:
    rows = comparisons(study)
    cells = (
        [
            *(row.name, row.n, f"{row.peld:.3f}", "{:.3f}-{:.3f}".format(*row.peld_interval)),
            *(f"{row.shift:+.1f}", f"{row.spread_ratio:.2f}"),
            row.views[WHOLE].regime if WHOLE in row.views else "-",
            *(f"{row.mismatch:.3f}", row.worst_view),
        ]
        for row in rows
    )
    headers = ["Set", "n", "pELD", "95%", "Shift, dB/dim", "Spread", "Regime of `whole`"]
    study.publish("atlas", table([*headers, "Mismatch", "Worst view"], cells))
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    sets = {row.name: row.scored.candidate.energies for row in rows}
    eld_jax.plot_atlas(figure.subplots(), sets, reference=rows[0].scored.reference.energies)
    study.draw("atlas", figure)
    eld_jax.write_report(rows, study.root / "atlas.html", seed=study.seed)


if __name__ == "__main__":
    command(main)
