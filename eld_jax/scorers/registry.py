"""The kinds of model, by the names that `eld-train --model` and saved scorers use."""

from collections.abc import Callable

from eld_jax.errors import InputError
from eld_jax.scorers.base import ModelConfig
from eld_jax.scorers.dual_score_matching import SmallConfig, UNetConfig

MODELS: dict[str, Callable[..., ModelConfig]] = {
    "dsm-small": SmallConfig,
    "dsm-unet": UNetConfig,
}


def model_config(name: str, /, **settings: object) -> ModelConfig:
    """A model's config. Lists become tuples, as JSON has none."""
    if name not in MODELS:
        raise InputError(f"there is no model {name!r}; choose from {', '.join(MODELS)}")
    return MODELS[name](**{k: tuple(v) if isinstance(v, list) else v for k, v in settings.items()})


def model_name(config: ModelConfig) -> str:
    return next(name for name, kind in MODELS.items() if type(config) is kind)
