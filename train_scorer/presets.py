"""Named recipes."""

from dataclasses import replace
from typing import Any

from eld_jax.errors import InputError
from eld_jax.models.bayesian_flows import ContinuousConfig, DiscreteConfig, DiscretisedConfig
from eld_jax.models.diffusion import DiffusionConfig
from eld_jax.models.dual_score_matching import SmallConfig, UNetConfig
from eld_jax.models.flow import FlowConfig
from eld_jax.models.patch_student import PatchStudentConfig
from eld_jax.models.registry import model_config, model_name
from eld_jax.models.surrogates import ResNetGaussianConfig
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

_BOUND = replace(
    _SMALL, learning_rate=1e-2, weight_decay=0.01, max_gradient_norm=1.0, wide_share=0.15
)
# For a model with no recipe of its own, which may not work on crops.
_WHOLE_IMAGES = replace(_BOUND, steps=1000, batch_size=16, crop=None, wide_share=0.0)
_STUDENT = replace(
    _WHOLE_IMAGES, model=PatchStudentConfig(), steps=6000, batch_size=64, weight_decay=0.0
)
_MNIST = {"height": 28, "width": 28, "crop": None, "flip": False, "wide_share": 0.0}
_CIFAR = {"height": 32, "width": 32, "color": True}
_TEXT = {"height": 1, "is_text": True, "crop": None, "flip": False, "wide_share": 0.0}

_BFN_PAPER = replace(
    _PAPER,
    learning_rate=1e-4,
    halve_every=1_000_000,
    adam_beta2=0.98,
    max_gradient_norm=5.0,
    average_decay=0.9999,
    flip=False,
)
_VDM_UNET: dict[str, Any] = {
    **{"widths": (128,), "blocks": 32, "heads": 1, "groups": 32, "dropout": 0.1},
    **{"fourier": (32, 64), "shortcuts": False},
}
_GAUSSIAN_FLOWS = (ContinuousConfig, DiscretisedConfig)


def _recipe(base: TrainConfig, model: Any, task: dict[str, Any], **settings: Any) -> TrainConfig:
    return replace(base, model=model, **task, **settings)


_TEXT_SMALL = _recipe(
    _BOUND,
    DiscreteConfig(widths=(96,), blocks=3, heads=4, beta=0.75**2, budget=32),
    _TEXT,
    width=64,
    max_held_out=1000,
)

# A preset's first recipe is its default.
PRESETS: dict[str, list[TrainConfig]] = {
    "small": [
        _SMALL,
        replace(_PAPER, steps=1000, batch_size=8, crop=32, stratify=True),
        replace(_BOUND, model=DiffusionConfig()),
        replace(_BOUND, model=FlowConfig(), batch_size=16, crop=32, wide_share=0.1),
        replace(_WHOLE_IMAGES, model=ResNetGaussianConfig(), color=True),
        _STUDENT,
        *(replace(_BOUND, model=kind()) for kind in (*_GAUSSIAN_FLOWS, DiscreteConfig)),
        _TEXT_SMALL,
    ],
    "builtin": [_BUILTIN],
    "fast": [replace(_STUDENT, steps=30_000, lessons=80_000, holdout=0.05)],
    "gpu-hour": [_GPU_HOUR],
    "paper": [_PAPER],
    "mnist": [
        _recipe(
            _BFN_PAPER,
            DiscreteConfig(
                widths=(128, 256, 256),
                blocks=2,
                heads=4,
                groups=32,
                dropout=0.5,
                bins=2,
                beta=3.0**2,
                shortcuts=False,
                budget=128,
            ),
            _MNIST,
            batch_size=512,
        )
    ],
    "mnist-small": [
        _recipe(
            _BOUND,
            DiscreteConfig(widths=(8, 24, 48), heads=2, bins=2, beta=3.0**2, budget=32),
            _MNIST,
            batch_size=16,
        )
    ],
    "cifar10": [
        _recipe(
            replace(_BFN_PAPER, learning_rate=2e-4, adam_beta2=0.99, weight_decay=0.01),
            kind(**_VDM_UNET),
            _CIFAR,
            batch_size=32,
        )
        for kind in _GAUSSIAN_FLOWS
    ],
    "cifar10-small": [
        _recipe(_BOUND, kind(widths=(32, 48)), _CIFAR, batch_size=16) for kind in _GAUSSIAN_FLOWS
    ],
    "text8": [
        _recipe(
            replace(_BFN_PAPER, weight_decay=0.01, batch_size=8 * 416),
            DiscreteConfig(
                widths=(768,), blocks=24, heads=12, beta=0.75**2, shortcuts=False, budget=32
            ),
            _TEXT,
            width=256,
        )
    ],
    "text8-small": [_TEXT_SMALL],
}


def make_config(
    preset: str = "small", model: str | None = None, *, text: bool = False, **settings: Any
) -> TrainConfig:
    """A preset, with `settings` in place of its own. With `text`, its recipe for text."""
    if preset not in PRESETS:
        raise InputError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
    wanted = None if model is None else model_config(model)
    if text and wanted and not wanted.reads_text:
        raise InputError(f"{model} models images; for text, use bfn-discrete")
    recipes = [each for each in PRESETS[preset] if model in (None, model_name(each.model))]
    recipes = [each for each in recipes if each.is_text or not text]
    if recipes:
        return recipes[0].override(settings)
    if preset == "small" and wanted:
        return _recipe(_WHOLE_IMAGES, wanted, _TEXT if text else {}).override(settings)
    others = [
        name
        for name, listed in PRESETS.items()
        if name == "small"
        or any(model in (None, model_name(r.model)) and r.is_text == text for r in listed)
    ]
    what = "text" if text else f"the model {model!r}"
    raise InputError(
        f"the preset {preset} has no recipe for {what}; choose from {', '.join(others)}"
    )
