"""What pretrained networks share: their named tensors, and the statistics of their inputs."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Array, Float, Float32

_MEAN, _SD = np.array([[[[0.485, 0.456, 0.406]]], [[[0.229, 0.224, 0.225]]]], np.float32)[:, None]


def normalised(images: Float[Array, "n h w #3"]) -> Float[Array, "n h w 3"]:
    """By ImageNet's mean and SD."""
    return (images - _MEAN) / _SD


class Tensors:
    """Each is taken once, which frees it. One that does not fit raises a `ValueError`."""

    def __init__(self, tensors: Mapping[str, np.ndarray]):
        self._left = dict(tensors)

    def take(self, name: str, *shape: int) -> Float32[np.ndarray, "..."]:
        """An axis of -1 may have any length."""
        if name not in self._left:
            raise ValueError(f"it lacks {name}")
        values = self._left.pop(name).astype(np.float32, copy=False)
        sizes = zip(values.shape, shape, strict=False)
        if values.ndim != len(shape) or any(wanted not in (own, -1) for own, wanted in sizes):
            raise ValueError(f"{name} has the shape {list(values.shape)}, not {list(shape)}")
        if not np.isfinite(values).all():
            raise ValueError(f"{name} has a value that is not finite")
        if name.endswith(".weight") and values.ndim > 1 and not values.any():
            raise ValueError(f"{name} is all zeros, as after a copy that was cut short")
        return values

    def layer(self, name: str, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        """Its weight, of this shape, and its bias."""
        return (weight := self.take(f"{name}.weight", *shape)), self.take(
            f"{name}.bias", len(weight)
        )

    def require_used(self, but: tuple[str, ...]) -> None:
        """Those whose names hold one of `but` are of no use for features."""
        if extra := [name for name in self._left if not any(each in name for each in but)]:
            raise ValueError(f"it has {min(extra)}, which is not part of that network")
