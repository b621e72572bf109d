"""Draw images or text from a scorer's model: what `eld sample` does."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import UInt8

from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.models.base import Sampler
from eld_jax.models.registry import model_name

_CPU_BATCH, _ACCELERATOR_BATCH = 16, 256


def sample_batches(
    scorer: Scorer, n: int, steps: int, seed: int
) -> Iterator[UInt8[np.ndarray, "n h w c"]]:
    """Refuses at once, and draws when iterated."""
    model = scorer.model
    if not isinstance(model, Sampler):
        kind = model_name(scorer.config)
        raise InputError(
            f"{scorer.name} is a {kind} model, which has no sampler; the bfn models do"
        )
    if n < 1:
        raise InputError(f"n must be at least 1, not {n}")
    size = min(n, _CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH)
    return (
        np.asarray(model.sample(jax.random.fold_in(jax.random.key(seed), start), size, steps))[
            : n - start
        ]
        for start in range(0, n, size)
    )


@checked
def sample(
    scorer: Scorer, n: int, *, steps: int = 100, seed: int = 0
) -> UInt8[np.ndarray, "n h w c"] | list[str]:
    """Images, or passages from a model of text."""
    drawn = np.concatenate([*sample_batches(scorer, n, steps, seed)])
    return scorer.preprocessing.medium.for_people(drawn)
