"""Tune the `spectrum` generator to cover real images' energies, by gradient through the scorer.

python -m experiments.shape_noise
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

import eld_jax
from experiments.common import Study, command, table
from experiments.small_scorer import judge

Settings = dict[str, tuple[float, float]]

START: Settings = {"slopes": (0.5, 3.5), "contrasts": (0.2, 0.2)}
_BATCH, _RATE = 64, 0.1


def _settings(parameters: Float[Array, "2 2"]) -> dict[str, Array]:
    return {"slopes": parameters[0], "contrasts": jnp.exp(parameters[1])}


def tune(study: Study, scorer: eld_jax.Scorer, guide: np.ndarray) -> Settings:
    """pELD's ranks have no gradient, so they are read off a piecewise-linear CDF of the guide."""
    steps, levels = study.by_scale(2, 80, 500), np.linspace(0, 1, 21, dtype=np.float32)
    quantiles = np.quantile(guide, levels).astype(np.float32)
    optimiser = optax.adam(optax.cosine_decay_schedule(_RATE, steps))

    def loss(parameters: Array, key: Array) -> Array:
        def image(key: Array) -> Array:
            return eld_jax.GENERATORS["spectrum"](
                key, scorer.image_shape[0], **_settings(parameters)
            )

        energies = scorer.energy_fn(
            scorer.preprocess(jax.vmap(image)(jax.random.split(key, _BATCH)))
        )
        ranks = jnp.interp(energies, quantiles, levels, left="extrapolate", right="extrapolate")
        return eld_jax.eld(ranks, reference=(np.arange(_BATCH, dtype=np.float32) + 0.5) / _BATCH)

    @jax.jit
    def step(parameters: Array, state: optax.OptState, key: Array) -> tuple[Array, optax.OptState]:
        updates, state = optimiser.update(jax.grad(loss)(parameters, key), state)
        return parameters + updates, state

    parameters = jnp.array([START["slopes"], np.log(START["contrasts"])], jnp.float32)
    state = optimiser.init(parameters)
    for key in jax.random.split(jax.random.key(1000 + study.seed), steps):
        parameters, state = step(parameters, state, key)
    return {name: tuple(value.tolist()) for name, value in _settings(parameters).items()}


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
