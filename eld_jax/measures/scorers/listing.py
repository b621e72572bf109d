"""What `eld scorers` shows. It downloads nothing."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.scorers import packaged
from eld_jax.measures.scorers.loading import load_scorer
from eld_jax.measures.scorers.published.named import PUBLISHED, REFERENCE
from eld_jax.models.base import DataSummary, ModelConfig
from eld_jax.models.dual_score_matching import UNetConfig
from eld_jax.nn.layers import FLOAT32


class Listing(NamedTuple):
    name: str
    preprocessing: Preprocessing
    flops: float
    reference: str
    weights: str


def flops(config: ModelConfig, image_shape: tuple[int, int, int]) -> float:
    """Floating-point operations per image, as XLA counts them."""
    data = DataSummary(image_shape)
    energy = jax.eval_shape(lambda: config.build(data, nnx.Rngs(0)).energy_function(FLOAT32))
    image = jax.ShapeDtypeStruct((1, *image_shape), jnp.float32)
    lowered = jax.jit(lambda energy, x: energy(x)).lower(energy, image)
    costs = lowered.cost_analysis() or lowered.compile().cost_analysis()
    assert costs is not None
    return costs["flops"]


def list_scorers() -> Iterator[Listing]:
    for scorer in map(load_scorer, packaged.FINGERPRINTS):
        assert scorer.reference is not None
        reference = f"{len(scorer.reference):,} from {scorer.provenance['reference']}"
        cost = flops(scorer.config, scorer.image_shape)
        yield Listing(scorer.name, scorer.preprocessing, cost, reference, "in the package")
    for model in PUBLISHED.values():
        cost = flops(UNetConfig(), model.preprocessing.image_shape)
        reference = f"50,000 from {REFERENCE}" if model.energies else "none: give --reference"
        weights = "cached" if model.is_cached else "35 MB download"
        yield Listing(model.name, model.preprocessing, cost, reference, weights)
