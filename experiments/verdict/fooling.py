"""Tune `spectrum` against all the views. Does it pass, and what does training on it give?

python -m experiments.verdict.fooling
"""

import dataclasses
from collections.abc import Sequence
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

import eld_jax
from eld_jax.decode.preprocess import LUMA, Preprocessing
from eld_jax.table.views import VIEWS, WHOLE
from experiments.common import Study, command, table
from experiments.pretrain import MEASURES, accuracies, real_images, seeds, with_spread
from experiments.pretraining.recipes import RECIPES
from experiments.shape_noise import START, as_parameters, settings_of
from experiments.tuning import Parameters, tune

_SIDE = 64
ALL_VIEWS = [name for name, view in VIEWS.items() if view.needs <= 1 and not view.replaces]
# Ranges of the logs of a gain on both chroma planes and on their ratio, of brightness, and of tint.
_PLAIN_COLOURS = np.array([[-0.1, 0.1]] * 4, np.float32)
_TO_CHROMA = np.array(
    [LUMA, np.subtract((0, 0, 1), LUMA), np.subtract((1, 0, 0), LUMA)], np.float32
)


def image(parameters: Parameters, key: Array) -> Float[Array, "h w 3"]:
    """With more than two rows of parameters, the noise is also recoloured."""
    pixels = eld_jax.GENERATORS["spectrum"](key, _SIDE, **settings_of(parameters))
    if len(parameters) == len(START):
        return pixels
    low, high = parameters[len(START) :].T
    gain, ratio, light, tint = low + (high - low) * jax.random.uniform(
        jax.random.fold_in(key, 1), (4,)
    )
    gains = jnp.exp(2 * jnp.array([0, gain + ratio, gain - ratio]))
    offsets = jnp.array([light / 4, -tint / 8, tint / 8])
    planes = pixels @ _TO_CHROMA.T * gains[None, None] + offsets[None, None]
    return (planes @ np.linalg.inv(_TO_CHROMA).T).clip(0, 1)


def images_of(parameters: Parameters, n: int, seed: int) -> UInt8[np.ndarray, "n h w 3"]:
    keys = jax.random.split(jax.random.key(seed), n)
    drawn = jax.lax.map(lambda key: image(parameters, key), keys, batch_size=min(n, 100))
    return np.asarray(jnp.round(drawn * 255), np.uint8)


@cache
def halves() -> tuple[eld_jax.Scorer, ...]:
    """`fast` with half of its reference, which guides, and with the other half, which judges."""
    scorer = eld_jax.load_scorer(precision="float32")
    assert scorer.reference is not None
    return tuple(
        dataclasses.replace(
            scorer,
            reference=scorer.reference[rows],
            reference_columns={name: each[rows] for name, each in scorer.reference_columns.items()},
        )
        for rows in np.array_split(np.random.default_rng(0).permutation(len(scorer.reference)), 2)
    )


def tuned(views: Sequence[str], steps: int, seed: int, *, with_colours: bool = False) -> Parameters:
    guide, start = halves()[0], as_parameters(START)
    return tune(
        lambda parameters, keys: guide.views_fn(jax.vmap(image, (None, 0))(parameters, keys)),
        jnp.concatenate([start, _PLAIN_COLOURS]) if with_colours else start,
        {name: guide.view_references[name] for name in views},
        steps,
        seed,
    )


def main(study: Study) -> None:
    recipe, steps = RECIPES[study.scale]["align-uniform"], study.by_scale(2, 400, 400)
    attempts = {
        "As specified": as_parameters(START),
        "Tuned on the whole image": tuned([WHOLE], steps, study.seed),
        "Tuned on all views": tuned(ALL_VIEWS, steps, study.seed),
        "The same, with colour settings": tuned(ALL_VIEWS, steps, study.seed, with_colours=True),
    }
    sets = {name: images_of(each, recipe.images, study.seed) for name, each in attempts.items()}
    verdicts = [
        [row.name, row.regime, f"{row.mismatch:.3f}"]
        + [f"**{v.peld:.3f}**" if v.differs else f"{v.peld:.3f}" for v in row.views.values()]
        for row in eld_jax.compare(sets, scorer=halves()[1], seed=study.seed)
    ]
    resized = Preprocessing(recipe.side, recipe.side, 3).of_stack
    training = {"untrained": None, "real": real_images(study, recipe)}
    training |= {name: resized(each) for name, each in sets.items()}
    results = (
        [name, *with_spread([accuracies(study, recipe, name, each, run) for run in seeds(study)])]
        for name, each in training.items()
    )
    study.publish(
        "fooling",
        table(["`spectrum`", "Regime", "Mismatch", *ALL_VIEWS], verdicts),
        table(["Pretrained on", *MEASURES], results),
    )


if __name__ == "__main__":
    command(main)
