"""What decides a run's result."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_origin, get_type_hints

import msgspec

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError
from eld_jax.models.base import ModelConfig
from eld_jax.models.registry import model_name
from eld_jax.options import TrainingPrecision

MAX_SIDE = 4096
MAX_BATCH = 65_536
_INT32 = 2**31 - 1

# Both ends are allowed. A value of None is not checked.
_RANGES = {
    "steps": (1, _INT32),
    "batch_size": (1, MAX_BATCH),
    "crop": (2, MAX_SIDE),
    "height": (1, MAX_SIDE),
    "width": (2, MAX_SIDE),
    "learning_rate": (1e-30, 1e30),
    "wide_share": (0, 1),
    "halve_every": (1, _INT32),
    "adam_beta2": (0, 0.99999),
    "lessons": (1, 10**8),
    "warmup_steps": (0, _INT32),
    "weight_decay": (0, 1e30),
    "max_gradient_norm": (1e-30, 1e30),
    "average_decay": (0, 1),
    "holdout": (0, 0.99),
    "max_held_out": (1, math.inf),
    "seed": (0, _INT32),
}


@dataclass(frozen=True)
class TrainConfig:
    """Everything but the data that decides a run's result.

    Attributes:
        crop: The side of the random crops that are trained on, or None for whole images.
        wide_share: The last share of the steps, which use half as many crops of twice the side.
            Small crops teach fastest, but are mostly border, and whole images are mostly not.
        halve_every: Halve the rate after this many steps. If None, it decays along a cosine.
        average_decay: Of the moving average that becomes the scorer. 0 keeps the last weights.
        stratify: Spread each batch evenly over the noise levels.
        flip: Mirror half of the crops, left to right.
        holdout: The share of the images that is never trained on, up to about `max_held_out`.
        lessons: How many images a teacher scores for its student.
        is_text: The data is passages of `width` characters.
    """

    model: ModelConfig
    steps: int
    batch_size: int
    crop: int | None
    optimiser: Literal["adam", "muon"]
    learning_rate: float
    wide_share: float = 0.0
    halve_every: int | None = None
    adam_beta2: float = 0.999
    warmup_steps: int = 0
    weight_decay: float = 0.0
    max_gradient_norm: float | None = None
    average_decay: float = 0.999
    stratify: bool = True
    flip: bool = True
    precision: TrainingPrecision = "auto"
    height: int = 64
    width: int = 64
    color: bool = False
    is_text: bool = False
    lessons: int = 20_000
    holdout: float = 0.1
    max_held_out: int = 10_000
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise InputError(f"{name} must lie between {low:,} and {high:,}, not {value}")
        if self.is_text and (self.height, self.crop, self.flip, self.color) != (
            1,
            None,
            False,
            False,
        ):
            raise InputError("text has a length alone: it takes no height, crop, flip or colour")
        if not self.is_text and self.height < 2:
            raise InputError(f"height must lie between 2 and {MAX_SIDE:,}, not {self.height}")
        if self.model.needs_teacher and self.crop:
            raise InputError("a teacher scores whole images, so crop must be none")
        multiple = self.model.size_multiple
        if any(side % multiple for side in (self.height, self.width, self.crop or 0)):
            raise InputError(f"this network needs sizes and crops that are multiples of {multiple}")

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.height, self.width, 3 if self.color else 1, is_text=self.is_text)

    def batch_at(self, step: int) -> tuple[int, int, int]:
        """How many crops this step trains on, and their height and width."""
        count, side = self.batch_size, self.crop or MAX_SIDE
        is_late = step >= (1 - self.wide_share) * self.steps
        if is_late and 2 * side <= min(self.height, self.width):
            count, side = max(1, count // 2), 2 * side
        return count, min(side, self.height), min(side, self.width)

    def settings(self) -> dict[str, Any]:
        """Every value as in JSON, under the name that `override` takes."""
        own = msgspec.json.decode(msgspec.json.encode(self))
        of_model = {f"model.{name}": value for name, value in own.pop("model").items()}
        return {"model": model_name(self.model), **of_model, **own}

    def override(self, changes: Mapping[str, Any]) -> "TrainConfig":
        """A copy with other values, which may be text as typed. `model.NAME` reaches the model."""
        known = [name for name in self.settings() if name != "model"]
        own, of_model = {}, {}
        for name, value in changes.items():
            if name not in known:
                raise InputError(f"there is no setting {name!r}; choose from {', '.join(known)}")
            if name.startswith("model."):
                of_model[name.removeprefix("model.")] = _convert(self.model, name, value)
            else:
                own[name] = _convert(self, name, value)
        model = dataclasses.replace(self.model, **of_model)  # type: ignore[type-var]
        return dataclasses.replace(self, model=model, **own)


def _convert(config: Any, name: str, value: Any) -> Any:
    kind = get_type_hints(type(config))[name.rpartition(".")[2]]
    given = value
    if isinstance(value, str) and kind is not str:
        value = value.strip().lower()
        if get_origin(kind) is tuple:
            value = [part.strip() for part in value.strip("()[],").split(",") if part.strip()]
        elif value in ("none", "null"):
            value = None
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{name} cannot be {given!r}: {error}") from None
