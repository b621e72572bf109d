"""Named recipes."""

from dataclasses import replace
from typing import Any

from eld_jax.errors import InputError
from eld_jax.scorers.dual_score_matching import SmallConfig, UNetConfig
from train_scorer.config import TrainConfig

_SMALL = TrainConfig(
    SmallConfig(),
    steps=4000,
    batch_size=32,
    crop=16,
    optimiser="muon",
    learning_rate=2e-2,
    warmup_steps=30,
    weight_decay=0.03,
    max_gradient_norm=0.5,
)
_BUILTIN = replace(
    _SMALL,
    model=SmallConfig(widths=(32, 48)),
    steps=44_000,
    learning_rate=1e-2,
    weight_decay=0.02,
    wide_share=0.15,
    holdout=0.05,
)
_GPU_HOUR = replace(
    _SMALL,
    model=SmallConfig(widths=(64, 96, 128)),
    steps=100_000,
    batch_size=128,
    crop=64,
    learning_rate=5e-3,
    warmup_steps=500,
    weight_decay=0.02,
)
_PAPER = TrainConfig(
    UNetConfig(),
    steps=1_000_000,
    batch_size=128,
    crop=None,
    optimiser="adam",
    learning_rate=5e-4,
    halve_every=100_000,
    average_decay=0.0,
    stratify=False,
)

# A preset's first model is its default.
PRESETS: dict[str, dict[str, TrainConfig]] = {
    "small": {
        "dsm-small": _SMALL,
        "dsm-unet": replace(_PAPER, steps=1000, batch_size=8, crop=32, stratify=True),
    },
    "builtin": {"dsm-small": _BUILTIN},
    "gpu-hour": {"dsm-small": _GPU_HOUR},
    "paper": {"dsm-unet": _PAPER},
}


def make_config(preset: str = "small", model: str | None = None, **settings: Any) -> TrainConfig:
    """A preset, with `settings` in place of its own."""
    if preset not in PRESETS:
        raise InputError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
    recipes = PRESETS[preset]
    if model not in (None, *recipes):
        raise InputError(f"the preset {preset} has no model {model!r}, only {', '.join(recipes)}")
    return recipes[model or next(iter(recipes))].override(settings)
