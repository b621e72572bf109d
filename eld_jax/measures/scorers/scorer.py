"""A trained density model with everything needed to use it."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Float32, UInt8

from eld_jax.arguments import as_array
from eld_jax.decode.preprocess import LUMA, Preprocessing
from eld_jax.decode.views import Detail, Halved
from eld_jax.errors import InputError
from eld_jax.measures.base import DeviceMeasure
from eld_jax.measures.compiled import Compiled
from eld_jax.measures.forks import CompiledElsewhere, Twin, is_forked, on_device
from eld_jax.measures.scorers import views
from eld_jax.measures.scorers.description import RENAMED_SINCE_FORMAT_1
from eld_jax.measures.scorers.floats import as_floats, as_pictures, at_levels, nan_unless_in_range
from eld_jax.measures.scorers.precision import TOLERANCE_DB, largest_error
from eld_jax.measures.shrinking import device_shrink
from eld_jax.models.base import DataSummary, DensityModel, EnergyFunction, ModelConfig
from eld_jax.models.bounds import StochasticConfig
from eld_jax.models.registry import model_name
from eld_jax.narrowing import in_32_bits
from eld_jax.nn.cpu_convolutions import for_scoring
from eld_jax.nn.layers import EXACT, Arithmetic, direct
from eld_jax.stats.arrays import is_traced
from eld_jax.table.reference import Reference
from eld_jax.table.schema import Origin
from eld_jax.table.views import DETAIL, VIEWS, WHOLE
from eld_jax.threads import available_cores
from eld_jax.units import db_per_nat

_ARRAYS = ("model", "reference", "reference_columns")
_CHECKED_PER_CALL = 16
_LEVEL_BLUR = (0.5 / 255) ** 2
# Batch sizes are for 64x64 images. A CPU is fastest while a batch's activations stay in its cache,
# unless the weights do not fit there either, and reading them is worth sharing.
_PER_CORE, _PER_CORE_IF_LARGE, _MOST_ON_CPU, _PER_ACCELERATOR = 2, 8, 128, 512
_LARGE_WEIGHT_BYTES = 4 * 2**20
_LIGHT_FACTOR_ON_CPU, _LIGHT_FACTOR = 32, 8


def without_weights(config: ModelConfig, preprocessing: Preprocessing) -> DensityModel:
    data = DataSummary(preprocessing.image_shape, is_text=preprocessing.is_text)
    return nnx.eval_shape(lambda: config.build(data, nnx.Rngs(0)))


def named_weights(model: DensityModel) -> dict[str, nnx.Variable]:
    variables = nnx.iter_graph(model)
    return {".".join(map(str, path)): v for path, v in variables if isinstance(v, nnx.Variable)}


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class Scorer:
    """Gives each image an energy, `-log p(image)`, in nats. Get one from `load_scorer`.

    It pickles, and is a pytree of its weights and reference, so it can be an argument of `jit`.

    Attributes:
        reference: Energies of real images that the model was not trained on, or None.
        reference_side: The median shorter side of the pictures that the reference was made from.
        reference_columns: What else is known of each of them, by the names of a table's columns.
        precision_errors: Each half precision's largest error on these weights, in dB/dim.
        provenance: How the scorer was made.
        checks_precision: Whether `precision` has to pass a check on the images that are scored.
        location: The name or absolute path that loads it again.
        with_views: Whether to give the views, if the model takes other sizes.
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
    location: str | None = None
    reference_columns: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    with_views: bool = True

    def _fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    def __getstate__(self) -> dict[str, Any]:
        """Without what has been compiled, and with nothing that lies on a device."""
        return self._fields() | {"model": jax.tree.map(np.asarray, self.model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, model=on_device(state["model"]))

    def tree_flatten(self) -> tuple[tuple[Any, ...], "_Settings"]:
        settings = self._fields()
        return tuple(map(settings.pop, _ARRAYS)), _Settings(settings)

    @classmethod
    def tree_unflatten(cls, settings: "_Settings", arrays: tuple[Any, ...]) -> "Scorer":
        return cls(**dict(zip(_ARRAYS, arrays, strict=True)), **settings.values)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.preprocessing.image_shape

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the architecture and weights, which with the pixels decide an energy."""
        first_names = {now: first for first, now in RENAMED_SINCE_FORMAT_1.items()}
        name = model_name(self.config)
        settings = {"model": first_names.get(name, name), **dataclasses.asdict(self.config)}  # type: ignore[call-overload]
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for _, variable in sorted(named_weights(self.model).items()):
            digest.update(np.asarray(variable[...]).tobytes())
        return digest.hexdigest()[:32]

    @property
    def origin(self) -> Origin:
        return Origin(self.name, self.fingerprint, self.preprocessing, self.location)

    @property
    def own_reference(self) -> Reference | None:
        if self.reference is None:
            return None
        columns = self.reference_columns.items()
        fitting = {k: np.asarray(v) for k, v in columns if len(v) == len(self.reference)}
        return Reference(np.asarray(self.reference), self.reference_side, fitting)

    @property
    def view_references(self) -> dict[str, Float32[np.ndarray, " m"]]:
        """Real images' values of each view that the reference has, as `views_fn` gives them."""
        if is_traced(self.reference):
            raise InputError(
                "read view_references outside jit, as their sizes depend on the values"
            )
        if (reference := self.own_reference) is None:
            return {}
        whole = reference.energies * db_per_nat(self.preprocessing.dimensions)
        held = {view.name: reference.columns.get(view.column) for view in VIEWS.values()}
        return {WHOLE: whole} | {k: v[np.isfinite(v)] for k, v in held.items() if v is not None}

    @cached_property
    def takes_other_sizes(self) -> bool:
        """Whether the model can give the views."""
        if not views.can_have_views(self.preprocessing):
            return False
        if VIEWS[DETAIL].column in self.reference_columns:
            return True
        if is_forked():
            return self._twin.ask("takes_other_sizes")
        halves = jax.ShapeDtypeStruct((1, *self._halving.image_shape), jnp.float32)
        try:
            jax.eval_shape(self._coarse(self._pure_core), halves)
        except Exception:  # Whatever a model of one size raises at another.
            return False
        return True

    @property
    def _halving(self) -> Halved:
        return Halved(*self.image_shape[:2])

    def _coarse(self, energy: EnergyFunction) -> views.CoarseViews:
        return views.CoarseViews(energy, self.image_shape[2], self.config.size_multiple)

    def with_draws(self, *, budget: int | None = None, seed: int | None = None) -> "Scorer":
        """A stochastic scorer with other draws. Its energies differ, so it has no reference."""
        if not isinstance(self.config, StochasticConfig):
            raise InputError(f"the scorer {self.name} makes no random draws")
        changes = {"budget": budget, "draw_seed": seed}
        config = dataclasses.replace(
            self.config, **{k: v for k, v in changes.items() if v is not None}
        )
        model = without_weights(config, self.preprocessing)
        nnx.update(model, nnx.state(self.model))
        return dataclasses.replace(self, config=config, model=model, reference=None, location=None)

    @cached_property
    def _pure_core(self) -> EnergyFunction:
        arithmetic = Arithmetic.named(self.precision)
        # The first use may be inside a caller's trace, and what is cached must outlive it.
        with nullcontext() if is_traced(*jax.tree.leaves(self.model)) else jax.core.eval_context():
            exact, smooth = (self.model.energy_function(arithmetic, t) for t in (0.0, _LEVEL_BLUR))

        return partial(at_levels, exact, smooth)

    @cached_property
    def _for_scoring(self) -> EnergyFunction:
        convolution = for_scoring if jax.default_backend() == "cpu" else direct
        return self.model.energy_function(Arithmetic.named(self.precision, convolution))

    @cached_property
    def _twin(self) -> Twin:
        return Twin(self)

    @property
    def compiled(self) -> Compiled:
        return self._usable("_compiled_whole", "energy")

    def _usable(self, attribute: str, column: str) -> Compiled:
        """What a forked process has inherited would hang there."""
        if is_forked():
            return cast(Compiled, CompiledElsewhere(self._twin, attribute, column))
        return getattr(self, attribute)

    @cached_property
    def _compiled_whole(self) -> Compiled:
        return self._compile(self._for_scoring, "energy")

    @cached_property
    def _compiled_coarse(self) -> Compiled:
        return self._compile(self._coarse(self._for_scoring), "coarse", is_optional=True)

    def _compile(self, function: Any, name: str, is_optional: bool = False) -> Compiled:
        size = self.batch_size or self._usual_batch_size(self._for_scoring)
        is_given = self.batch_size is not None
        return Compiled(function, name, size, is_given=is_given, is_optional=is_optional)

    @property
    def measure(self) -> DeviceMeasure:
        """The column `energy`."""
        fingerprint = f"{self.fingerprint} in {self.precision}"
        return DeviceMeasure(self.preprocessing, fingerprint, self.compiled, device_shrink())

    @property
    def view_measures(self) -> tuple[DeviceMeasure, ...]:
        """The `energy` of the detail, and the `coarse` views. Empty if it can give none."""
        if not self.takes_other_sizes:
            return ()
        fingerprint = self.measure.fingerprint
        return (
            DeviceMeasure(Detail(*self.image_shape), fingerprint, self.compiled),
            DeviceMeasure(self._halving, fingerprint, self._usable("_compiled_coarse", "coarse")),
        )

    def _usual_batch_size(self, energy: EnergyFunction) -> int:
        size, factor = _PER_ACCELERATOR * jax.local_device_count(), _LIGHT_FACTOR
        if jax.default_backend() == "cpu":
            is_large = sum(leaf.nbytes for leaf in jax.tree.leaves(energy)) > _LARGE_WEIGHT_BYTES
            size = (_PER_CORE_IF_LARGE if is_large else _PER_CORE) * available_cores()
            size, factor = min(size, _MOST_ON_CPU), _LIGHT_FACTOR_ON_CPU
        size *= factor if self.config.is_light else 1
        return max(1, size * 64 * 64 // (self.image_shape[0] * self.image_shape[1]))

    @in_32_bits
    def __call__(self, images: UInt8[ArrayLike, "n h w c"]) -> Float32[np.ndarray, " n"]:
        """Score 8-bit images of shape `image_shape`. `eld_jax.score` takes any others."""
        if is_traced(images):
            raise InputError("under jit, vmap or grad, use scorer.energy_fn(images / 255)")
        pixels = as_array(images)
        if pixels.dtype != np.uint8 or pixels.shape[1:] != self.image_shape:
            raise InputError(
                f"a scorer takes uint8 [n, {str(self.image_shape)[1:-1]}], not {pixels.dtype} "
                f"{list(pixels.shape)}; eld_jax.score(images, scorer) converts and resizes"
            )
        if self.checks_precision and len(pixels):
            self.check_precision(pixels[:: -(-len(pixels) // _CHECKED_PER_CALL)])
        return self.compiled(pixels)

    @in_32_bits
    def check_precision(self, images: UInt8[np.ndarray, "n h w c"]) -> float:
        """The largest difference from float32 on `images`, in dB/dim. Refuses a large one."""
        error = largest_error(self.compiled, images, self._in_float32.compiled(images))
        if error > TOLERANCE_DB:
            raise InputError(
                f"{self.precision} is off by up to {error:.2g} dB/dim on these images, past the "
                f"bound of {TOLERANCE_DB}; use --precision float32"
            )
        return error

    @cached_property
    def _in_float32(self) -> "Scorer":
        return dataclasses.replace(self, precision="float32", checks_precision=False)

    @in_32_bits
    def energy_fn(self, images: Float[ArrayLike, "*batch h w c"]) -> Float[Array, "*batch"]:
        """The pure core, for `jit`, `vmap` and `grad`: floats in [0, 1] at `image_shape`.

        The value is that of the images rounded to 8 bits, as if they had been saved. The gradient
        is that of the density blurred by half a level, which follows the trend across levels.
        Images in another range are refused, and under a transformation their energy is NaN.
        """
        pixels = as_floats(images)
        if pixels.shape[-3:] != self.image_shape:
            raise InputError(
                f"energy_fn takes images of shape {self.image_shape}, not {pixels.shape[-3:]}; "
                "scorer.preprocess resizes them"
            )
        energies = self._pure_core(pixels.reshape(-1, *self.image_shape))
        return energies.reshape(pixels.shape[:-3]) + nan_unless_in_range(pixels)

    @in_32_bits
    def views_fn(
        self, images: Float[ArrayLike, "*batch H W C"]
    ) -> dict[str, Float[Array, "*batch"]]:
        """Each view that the images are large enough for, as a pure function like `energy_fn`.

        It takes gray or RGB floats of any size. Under `jit`, a view that is not used costs nothing.
        """
        if not self.takes_other_sizes:
            raise InputError(f"the scorer {self.name} takes one size, so has only energy_fn")
        pixels, spoilt = as_pictures(images, "views_fn")
        if pixels.size == 0:
            raise InputError("views_fn needs at least one image")
        flat, detail = pixels.reshape(-1, *pixels.shape[-3:]), Detail(*self.image_shape)
        height, width = flat.shape[1:3]
        whole = self._pure_core(self.preprocess(flat))
        values = views.named_views(
            whole,
            self._pure_core(views.central(flat, detail)) if detail.fits(width, height) else whole,
            self._coarse(self._pure_core)(views.halved(flat, self._halving)),
            self.preprocessing.dimensions,
        )
        reach = self.preprocessing.reach(width, height)
        fitting = (name for name, view in VIEWS.items() if reach >= view.needs)
        return {name: values[name].reshape(spoilt.shape) + spoilt for name in fitting}

    @in_32_bits
    def preprocess(self, images: Float[ArrayLike, "*batch H W C"]) -> Float[Array, "*batch h w c"]:
        """Resize gray or RGB floats on the device, with the filter that files get."""
        pixels, spoilt = as_pictures(images, "preprocess")
        height, width, channels = self.image_shape
        if pixels.shape[-1] > channels:
            pixels = jnp.matmul(pixels, jnp.array(LUMA)[:, None], precision=EXACT)
        rows = self.preprocessing.resize_weights(pixels.shape[-3], height)
        columns = self.preprocessing.resize_weights(pixels.shape[-2], width)
        pixels = jnp.einsum("...hwc,ih,jw->...ijc", pixels, rows, columns, precision=EXACT)
        if self.preprocessing.resize == "bicubic":  # It overshoots at edges.
            pixels = pixels.clip(0, 1)
        return jnp.broadcast_to(
            pixels + spoilt[..., None, None, None], (*pixels.shape[:-1], channels)
        )


@dataclass(frozen=True)
class _Settings:
    """JAX has to hash the static part of a pytree, and some of these are dicts."""

    values: dict[str, Any]

    def __hash__(self) -> int:
        return hash((self.values["config"], self.values["precision"]))
