"""The loss of a model that learns a teacher's energies."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from eld_jax.models.base import LossTerms

# Errors over this many of the teacher's SDs count in proportion, so extremes do not swamp the rest.
_SMALL_ERROR = 0.05


def student_loss(error: Float[Array, " n"]) -> LossTerms:
    """The pseudo-Huber loss of errors that are given in the teacher's SDs."""
    return {"error": jnp.hypot(error, _SMALL_ERROR) - _SMALL_ERROR}
