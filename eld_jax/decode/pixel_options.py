"""What a user says about stored values, where the files leave it open."""

import dataclasses
import math
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from eld_jax.errors import InputError
from eld_jax.options import ValueRange

# The means and the standard deviations: one of each, or one for each channel.
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
Bands = tuple[int | Literal["alpha"], ...]

ALPHA: Literal["alpha"] = "alpha"
_NORMALISATIONS: dict[str, Normalisation] = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
}
_BETWEEN_ITEMS = re.compile(r"[\s,;:/()\[\]]+")


@dataclass(frozen=True)
class PixelOptions:
    """
    Attributes:
        value_range: The values of black and white.
        normalised: What was subtracted from floats, and what they were then divided by.
        bands: Which to read, from 1. A last `ALPHA` takes the image's last band as its opacity.
        trim: Whether to cut off flat borders.
        shares_range: The first two were given for other sources too, so may not suit this one.
        shares_bands: The same for the bands.
        is_reference: Whether messages name the options that start with `--reference-`.
        has_neighbours: The range may have been meant for the reference, or for one file of several.
    """

    value_range: ValueRange | None = None
    normalised: Normalisation | None = None
    bands: Bands | None = None
    trim: bool = False
    shares_range: bool = False
    shares_bands: bool = False
    is_reference: bool = False
    has_neighbours: bool = False

    @classmethod
    def of(
        cls, value_range: Any = None, normalised: Any = None, bands: Any = None, trim: bool = False
    ) -> "PixelOptions":
        """From values as a user types or passes them."""
        return cls(
            None if value_range is None else _value_range(value_range),
            None if normalised is None else _normalisation(normalised),
            None if bands is None else _bands(bands),
            trim,
        )

    @property
    def scales(self) -> bool:
        return bool(self.value_range or self.normalised)

    def shared(self) -> "PixelOptions":
        return dataclasses.replace(self, shares_range=self.scales, shares_bands=bool(self.bands))

    def for_reference(self, own: "PixelOptions") -> "PixelOptions":
        """What the reference was not given for itself, it shares with the candidates."""
        bands = {"bands": own.bands, "shares_bands": False} if own.bands else {}
        bands = bands or {"bands": self.bands, "shares_bands": bool(self.bands)}
        scaled = own if own.scales else self.shared()
        return dataclasses.replace(scaled, is_reference=True, trim=self.trim, **bands)  # type: ignore[arg-type]

    def flag(self, name: str) -> str:
        return f"--reference-{name}" if self.is_reference else f"--{name}"


def _items(given: Any) -> list[Any]:
    if isinstance(given, str):
        return list(filter(None, _BETWEEN_ITEMS.split(given.lower())))
    if (
        np.ndim(given) == 0
        if hasattr(given, "ndim")
        else not isinstance(given, (list, tuple, range))
    ):
        return [given]
    return [item for part in given for item in _items(part)]


def _numbers(given: Any) -> list[float]:
    """Empty unless all are finite numbers."""
    try:
        numbers = list(map(float, _items(given)))
    except (TypeError, ValueError):
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def _value_range(given: Any) -> ValueRange:
    numbers = _numbers(given)
    if len(numbers) != 2 or not 0 < numbers[1] - numbers[0] < math.inf:
        raise InputError(f"--value-range needs black below white, as in -1 1, not {given!r}")
    return numbers[0], numbers[1]


def _normalisation(given: Any) -> Normalisation:
    if isinstance(given, str) and (named := _NORMALISATIONS.get(given.strip().lower())):
        return named
    numbers = _numbers(given)
    means, deviations = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    if len(numbers) not in (2, 6) or min(deviations) <= 0:
        raise InputError(
            f"--normalised takes {', '.join(_NORMALISATIONS)}, a mean and an SD as in 0.5,0.25, or "
            f"three means and then three SDs, not {given!r}"
        )
    return tuple(means), tuple(deviations)


def _bands(given: Any) -> Bands:
    items = list(map(str, _items(given)))
    alpha = (ALPHA,) if items[-1:] == [ALPHA] else ()
    numbers = items[: len(items) - len(alpha)]
    if len(numbers) not in (1, 3) or not all(re.fullmatch(r"[1-9]\d{0,4}", n) for n in numbers):
        raise InputError(
            f"--bands takes one band or three, counted from 1, as in 4,5,6, not {given!r}"
        )
    return *map(int, numbers), *alpha
