"""A scorer as one serialised function, for programs that have JAX and not this package."""

import os

import jax
import jax.numpy as jnp

from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.files.writing import as_output, write_atomically
from eld_jax.measures.scorers.scorer import Scorer

PLATFORMS = ("cpu", "cuda", "tpu")


@checked
def export_scorer(scorer: Scorer, output: str | os.PathLike[str]) -> None:
    """Write `scorer.energy_fn`, with its weights and gradient, for any batch size and platform.

    An earlier export is replaced. Any other file is refused.
    """
    path = as_output(output)
    if path.exists():
        try:
            jax.export.deserialize(bytearray(path.read_bytes()))
        except Exception:  # Flatbuffers raises many types on other bytes.
            raise InputError(f"{path} exists and is not an export; choose another output") from None
    (batch,) = jax.export.symbolic_shape("batch")
    images = jax.ShapeDtypeStruct((batch, *scorer.image_shape), jnp.float32)
    exported = jax.export.export(jax.jit(scorer.energy_fn), platforms=PLATFORMS)(images)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, memoryview(exported.serialize(vjp_order=1)))
