"""The kinds of model, by the names that `eld-train --model` and saved scorers use."""

import dataclasses
import logging
from functools import cache
from importlib.metadata import entry_points

from eld_jax.errors import InputError
from eld_jax.models.base import ModelConfig
from eld_jax.models.bayesian_flows import ContinuousConfig, DiscreteConfig, DiscretisedConfig
from eld_jax.models.conv_student import ConvStudentConfig
from eld_jax.models.diffusion import DiffusionConfig
from eld_jax.models.dual_score_matching import SmallConfig, UNetConfig
from eld_jax.models.flow import FlowConfig
from eld_jax.models.patch_student import PatchStudentConfig
from eld_jax.models.surrogates import DctGaussianConfig, DctMixtureConfig, ResNetGaussianConfig

log = logging.getLogger(__name__)

ENTRY_POINTS = "eld_jax.models"

MODELS: dict[str, type[ModelConfig]] = {
    "dsm-small": SmallConfig,
    "dsm-unet": UNetConfig,
    "diffusion-vlb": DiffusionConfig,
    "flow": FlowConfig,
    "dct-gaussian": DctGaussianConfig,
    "dct-gmm": DctMixtureConfig,
    "resnet-gaussian": ResNetGaussianConfig,
    "distilled": PatchStudentConfig,
    "distilled-conv": ConvStudentConfig,
    "bfn-continuous": ContinuousConfig,
    "bfn-discretised": DiscretisedConfig,
    "bfn-discrete": DiscreteConfig,
}


@cache
def installed_models() -> dict[str, type[ModelConfig]]:
    """Those of other packages. All are imported together, so that no file decides what runs."""
    models = {}
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            kind = entry.load()
            if not (dataclasses.is_dataclass(kind) and issubclass(kind, ModelConfig)):  # type: ignore[arg-type]
                raise TypeError("it is not a dataclass that derives from eld_jax.ModelConfig")
            if entry.name in MODELS or entry.name in models:
                raise ValueError("that name is taken")
            models[entry.name] = kind
        except Exception as error:  # One broken package must not stop the others.
            log.warning("the model %s, from %s, cannot be used: %s", entry.name, entry.value, error)
    return models  # type: ignore[return-value]


def model_config(name: str, /, **settings: object) -> ModelConfig:
    """A model's config. Lists become tuples, as JSON has none."""
    kind = MODELS.get(name) or installed_models().get(name)
    if kind is None:
        known = ", ".join([*MODELS, *installed_models()])
        raise InputError(
            f"there is no model {name!r}; install the package that has it, or choose from {known}"
        )
    return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in settings.items()})


def model_name(config: ModelConfig) -> str:
    for models in (lambda: MODELS, installed_models):
        for name, kind in models().items():
            if type(config) is kind:
                return name
    raise InputError(f"{type(config).__name__} needs an entry point in the group {ENTRY_POINTS}")
