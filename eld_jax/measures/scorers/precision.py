"""Which arithmetic a scorer uses, and the check that earns it a lower one."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float32, UInt8

from eld_jax.measures.compiled import Compiled, NotFinite
from eld_jax.models.base import DensityModel
from eld_jax.nn.layers import Arithmetic
from eld_jax.units import db_per_nat

HALF_PRECISIONS = ("float16", "bfloat16")
TOLERANCE_DB = 0.02

# Fastest first. TPUs have no float16 units, and CPUs emulate both kinds.
_FASTER_THAN_FLOAT32 = {"gpu": HALF_PRECISIONS, "tpu": ("bfloat16",)}


def default_precision(errors_db: Mapping[str, float], platform: str) -> str:
    """The fastest precision whose measured error leaves room for worse images than were tried."""
    candidates = _FASTER_THAN_FLOAT32.get(platform, ())
    return next((p for p in candidates if errors_db.get(p, np.inf) <= TOLERANCE_DB / 2), "float32")


def half_precision(platform: str) -> str:
    """float16 keeps three more bits than bfloat16, at the same speed where a device has both."""
    return "bfloat16" if platform == "tpu" else "float16"


def round_matrices(model: DensityModel) -> None:
    """To float16's digits, in place. Their rounding is otherwise most of that precision's error."""
    for _, weight in nnx.iter_graph(model):
        if isinstance(weight, nnx.Param) and weight.ndim == 2:
            fraction, exponent = np.frexp(np.asarray(weight[...]))
            weight.set_value(jnp.asarray(np.ldexp(np.float32(np.float16(fraction)), exponent)))


def measure_precision_errors(
    model: DensityModel, images: UInt8[np.ndarray, "n h w c"], batch_size: int = 8
) -> dict[str, float]:
    """Each half precision's largest error in dB/dim, on `images` and on flat and noisy ones.

    A precision that overflows is left out.
    """
    shape = images.shape[1:]
    flat = np.broadcast_to(np.array([0, 64, 128, 255], np.uint8).reshape(4, 1, 1, 1), (4, *shape))
    noise = np.random.default_rng(0).integers(256, size=(4, *shape), dtype=np.uint8)
    images = np.concatenate([images, flat, noise])

    def compiled(precision: str) -> Compiled:
        return Compiled(model.energy_function(Arithmetic.named(precision)), "energy", batch_size)

    exact = compiled("float32")(images)
    errors = {each: largest_error(compiled(each), images, exact) for each in HALF_PRECISIONS}
    return {precision: error for precision, error in errors.items() if np.isfinite(error)}


def largest_error(
    energy: Compiled, images: UInt8[np.ndarray, "n h w c"], exact: Float32[np.ndarray, " n"]
) -> float:
    """In dB/dim. It is infinite if the arithmetic overflows."""
    try:
        return float(np.abs(energy(images) - exact).max()) * db_per_nat(images[0].size)
    except NotFinite:
        return np.inf
