"""Tune the `spectrum` generator to cover real images' energies, by gradient through the scorer.

python -m experiments.shape_noise
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import eld_jax
from experiments import tuning
from experiments.common import Study, command, table
from experiments.small_scorer import judge
from experiments.tuning import Parameters

Settings = dict[str, tuple[float, float]]

START: Settings = {"slopes": (0.5, 3.5), "contrasts": (0.2, 0.2)}


def as_parameters(settings: Settings) -> Parameters:
    return jnp.array([settings["slopes"], np.log(settings["contrasts"])], jnp.float32)


def settings_of(parameters: Parameters) -> dict[str, Array]:
    return {"slopes": parameters[0], "contrasts": jnp.exp(parameters[1])}


def tune(study: Study, scorer: eld_jax.Scorer, guide: np.ndarray) -> Settings:
    def energies(parameters: Parameters, keys: Array) -> dict[str, Array]:
        image = partial(
            eld_jax.GENERATORS["spectrum"], size=scorer.image_shape[0], **settings_of(parameters)
        )
        return {"energy": scorer.energy_fn(scorer.preprocess(jax.vmap(image)(keys)))}

    steps = study.by_scale(2, 80, 500)
    found = tuning.tune(energies, as_parameters(START), {"energy": guide}, steps, study.seed)
    return {name: tuple(value.tolist()) for name, value in settings_of(found).items()}


def tuned_settings(study: Study) -> Settings:
    scorer, guide, _ = judge(study)
    found = study.remember("tuned-spectrum", lambda: tune(study, scorer, guide), scorer.fingerprint)
    return {name: (low, high) for name, (low, high) in found.items()}


def main(study: Study) -> None:
    scorer, _, reference = judge(study)
    rows = []
    for name, settings in (("As specified", START), ("Tuned", tuned_settings(study))):
        n, size = study.by_scale(32, 2000, 50_000), scorer.image_shape[0]
        energies = eld_jax.score(
            eld_jax.generate("spectrum", n, seed=study.seed, size=size, **settings), scorer
        )
        summary = eld_jax.summarise(energies, reference=reference, seed=study.seed)
        ranges = ("{:.2f} to {:.2f}".format(*sorted(each)) for each in settings.values())
        rows.append(
            [name, *ranges, f"{summary.peld:.3f}", "{:.3f}-{:.3f}".format(*summary.peld_interval)]
        )
    study.publish("shape_noise", table(["`spectrum`", "Slopes", "Contrasts", "pELD", "95%"], rows))


if __name__ == "__main__":
    command(main)
