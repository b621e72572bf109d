"""A trained density model with everything needed to use it."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Float32, UInt8

from eld_jax.errors import InputError
from eld_jax.nn.cpu_convolutions import for_scoring
from eld_jax.nn.layers import EXACT, Arithmetic, direct
from eld_jax.scorers.base import DataSummary, DensityModel, EnergyFunction, Images, ModelConfig
from eld_jax.scorers.bounds import StochasticConfig
from eld_jax.scorers.compiled import CompiledEnergy
from eld_jax.scorers.precision import TOLERANCE_DB
from eld_jax.scorers.registry import model_name
from eld_jax.sources.preprocess import LUMA, Preprocessing
from eld_jax.units import db_per_nat

_CHECKED_PER_CALL = 16
_LEVEL_BLUR = (0.5 / 255) ** 2


def named_weights(model: DensityModel) -> dict[str, nnx.Variable]:
    variables = nnx.iter_graph(model)
    return {".".join(map(str, path)): v for path, v in variables if isinstance(v, nnx.Variable)}


@dataclass(frozen=True, eq=False)
class Scorer:
    """Gives each image an energy, `-log p(image)`, in nats. Get one from `load_scorer`.

    Attributes:
        reference: Energies of real images that the model was not trained on, or None.
        reference_side: The median shorter side of the pictures that the reference was made from.
        precision_errors: Each half precision's largest error on these weights, in dB/dim.
        provenance: How the scorer was made.
        checks_precision: Whether `precision` has to pass a check on the images that are scored.
    """

    name: str
    config: ModelConfig
    model: DensityModel = field(repr=False)
    preprocessing: Preprocessing
    reference: Float32[np.ndarray, " m"] | None = field(default=None, repr=False)
    reference_side: int | None = None
    precision_errors: Mapping[str, float] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict, repr=False)
    precision: str = "float32"
    checks_precision: bool = False
    batch_size: int | None = None

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.preprocessing.image_shape

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the architecture and weights, which with the pixels decide an energy."""
        settings = {"model": model_name(self.config), **dataclasses.asdict(self.config)}  # type: ignore[call-overload]
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for _, variable in sorted(named_weights(self.model).items()):
            digest.update(np.asarray(variable[...]).tobytes())
        return digest.hexdigest()[:32]

    def with_draws(self, *, budget: int | None = None, seed: int | None = None) -> "Scorer":
        """A stochastic scorer with other draws. Its energies differ, so it has no reference."""
        if not isinstance(self.config, StochasticConfig):
            raise InputError(f"the scorer {self.name} makes no random draws")
        changes = {"budget": budget, "draw_seed": seed}
        config = dataclasses.replace(
            self.config, **{k: v for k, v in changes.items() if v is not None}
        )
        data = DataSummary(self.image_shape, is_text=self.preprocessing.is_text)
        model = nnx.eval_shape(lambda: config.build(data, nnx.Rngs(0)))
        nnx.update(model, nnx.state(self.model))
        return dataclasses.replace(self, config=config, model=model, reference=None)

    @cached_property
    def _pure_core(self) -> EnergyFunction:
        arithmetic = Arithmetic.named(self.precision)
        # The first use may be inside a caller's trace, and what is cached must outlive it.
        with jax.core.eval_context():
            exact, smooth = (self.model.energy_function(arithmetic, t) for t in (0.0, _LEVEL_BLUR))

        # A well-trained model knows that pixels come in 256 levels. Its energy is several dB/dim
        # higher between them, and its slope at them says little. Half a level of blur hides them.
        @jax.custom_jvp
        def energy(images: Images) -> Float[Array, " n"]:
            return exact(jnp.round(images * 255) / 255)

        @energy.defjvp
        def slope(primals: tuple[Images], tangents: tuple[Images]) -> tuple[Array, Array]:
            return energy(*primals), jax.jvp(smooth, primals, tangents)[1]

        return energy

    @cached_property
    def compiled(self) -> CompiledEnergy:
        convolution = for_scoring if jax.default_backend() == "cpu" else direct
        energy = self.model.energy_function(Arithmetic.named(self.precision, convolution))
        return CompiledEnergy(energy, self.image_shape, self.batch_size)

    def __call__(self, images: UInt8[ArrayLike, "n h w c"]) -> Float32[np.ndarray, " n"]:
        """Score 8-bit images of shape `image_shape`. `eld_jax.score` takes any others."""
        pixels = np.asarray(images)
        if pixels.dtype != np.uint8 or pixels.shape[1:] != self.image_shape:
            raise InputError(
                f"a scorer takes uint8 [n, {str(self.image_shape)[1:-1]}], not {pixels.dtype} "
                f"{list(pixels.shape)}; eld_jax.score(images, scorer) converts and resizes"
            )
        if self.checks_precision and len(pixels):
            self.check_precision(pixels[:: -(-len(pixels) // _CHECKED_PER_CALL)])
        return self.compiled(pixels)

    def check_precision(self, images: UInt8[np.ndarray, "n h w c"]) -> float:
        """The largest difference from float32 on `images`, in dB/dim. Refuses a large one."""
        exact = self._in_float32.compiled(images)
        try:
            error = float(np.abs(self.compiled(images) - exact).max())
        except InputError:  # It overflowed.
            error = np.inf
        error *= db_per_nat(self.preprocessing.dimensions)
        if error > TOLERANCE_DB:
            raise InputError(
                f"{self.precision} is off by up to {error:.2g} dB/dim on these images, past the "
                f"bound of {TOLERANCE_DB}; use --precision float32"
            )
        return error

    @cached_property
    def _in_float32(self) -> "Scorer":
        return dataclasses.replace(self, precision="float32", checks_precision=False)

    def energy_fn(self, images: Float[ArrayLike, "*batch h w c"]) -> Float[Array, "*batch"]:
        """The pure core, for `jit`, `vmap` and `grad`: floats in [0, 1] at `image_shape`.

        The value is that of the images rounded to 8 bits, as if they had been saved. The gradient
        is that of the density blurred by half a level, which follows the trend across levels.
        """
        pixels = _as_floats(images)
        if pixels.shape[-3:] != self.image_shape:
            raise InputError(
                f"energy_fn takes images of shape {self.image_shape}, not {pixels.shape[-3:]}; "
                "scorer.preprocess resizes them"
            )
        return self._pure_core(pixels.reshape(-1, *self.image_shape)).reshape(pixels.shape[:-3])

    def preprocess(self, images: Float[ArrayLike, "*batch H W C"]) -> Float[Array, "*batch h w c"]:
        """Resize gray or RGB floats on the device, with the filter that files get."""
        pixels = _as_floats(images)
        if pixels.ndim < 3 or pixels.shape[-1] not in (1, 3):
            raise InputError(f"preprocess takes [..., h, w, 1 or 3], not {list(pixels.shape)}")
        height, width, channels = self.image_shape
        if pixels.shape[-1] > channels:
            pixels = jnp.matmul(pixels, jnp.array(LUMA)[:, None], precision=EXACT)
        rows = self.preprocessing.resize_weights(pixels.shape[-3], height)
        columns = self.preprocessing.resize_weights(pixels.shape[-2], width)
        pixels = jnp.einsum("...hwc,ih,jw->...ijc", pixels, rows, columns, precision=EXACT)
        if self.preprocessing.resize == "bicubic":  # It overshoots at edges.
            pixels = pixels.clip(0, 1)
        return jnp.broadcast_to(pixels, (*pixels.shape[:-1], channels))


def _as_floats(images: ArrayLike) -> Array:
    pixels = jnp.asarray(images)
    if not jnp.issubdtype(pixels.dtype, jnp.floating):
        raise InputError(f"expected floats in [0, 1], not {pixels.dtype}; divide by 255")
    return pixels.astype(jnp.float32)
