"""Training recipes."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from eld_jax.errors import InputError
from eld_jax.scorers.base import ModelConfig
from eld_jax.scorers.dual_score_matching import SmallConfig, UNetConfig
from eld_jax.sources.preprocess import Preprocessing


@dataclass(frozen=True)
class TrainConfig:
    """Everything but the data that decides a run's result.

    Attributes:
        crop: The side of the random crops that are trained on, or None for whole images.
        wide_share: The last share of the steps, which use half as many crops of twice the side.
            Small crops teach fastest, but are mostly border, and whole images are mostly not.
        halve_every: Halve the rate after this many steps. If None, it decays along a cosine.
        holdout: The share of the images that is never trained on.
    """

    model: ModelConfig
    steps: int
    batch_size: int
    crop: int | None
    optimiser: Literal["adam", "muon"]
    learning_rate: float
    wide_share: float = 0.0
    halve_every: int | None = None
    warmup_steps: int = 0
    weight_decay: float = 0.0
    max_gradient_norm: float | None = None
    size: int = 64
    color: bool = False
    holdout: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "size", "learning_rate"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name} must be positive, not {getattr(self, name)}")
        if not 0 < self.holdout < 1:
            raise InputError(f"holdout must lie between 0 and 1, not {self.holdout}")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"the seed must lie between 0 and 2^31, not {self.seed}")
        multiple = self.model.size_multiple
        if self.size % multiple or (self.crop or 0) % multiple:
            raise InputError(f"this network needs sizes and crops that are multiples of {multiple}")

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.size, self.size, 3 if self.color else 1)

    def batch_at(self, step: int) -> tuple[int, int]:
        """How many crops this step trains on, and their side."""
        side = min(self.crop or self.size, self.size)
        if step >= (1 - self.wide_share) * self.steps and 2 * side <= self.size:
            return max(1, self.batch_size // 2), 2 * side
        return self.batch_size, side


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
_BUILTIN = dataclasses.replace(
    _SMALL,
    model=SmallConfig(widths=(32, 48)),
    steps=44_000,
    learning_rate=1e-2,
    weight_decay=0.02,
    wide_share=0.15,
    holdout=0.05,
)
_PAPER = TrainConfig(
    UNetConfig(),
    steps=1_000_000,
    batch_size=128,
    crop=None,
    optimiser="adam",
    learning_rate=5e-4,
    halve_every=100_000,
)

# A preset's first model is its default.
PRESETS: dict[str, dict[str, TrainConfig]] = {
    "small": {
        "dsm-small": _SMALL,
        "dsm-unet": dataclasses.replace(_PAPER, steps=1000, batch_size=8, crop=32),
    },
    "builtin": {"dsm-small": _BUILTIN},
    "paper": {"dsm-unet": _PAPER},
}


def make_config(preset: str = "small", model: str | None = None, **overrides: Any) -> TrainConfig:
    """A preset, with each override that is not None."""
    if preset not in PRESETS:
        raise InputError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
    recipes = PRESETS[preset]
    if model not in (None, *recipes):
        raise InputError(f"the preset {preset} has no model {model!r}, only {', '.join(recipes)}")
    changes = {name: value for name, value in overrides.items() if value is not None}
    return dataclasses.replace(recipes[model or next(iter(recipes))], **changes)
