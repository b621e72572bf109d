"""Networks that give each image a vector."""

from functools import cached_property

import jax
import numpy as np
from jaxtyping import Float32

from eld_jax.decode.preprocess import CentreCrop
from eld_jax.measures.base import DeviceMeasure
from eld_jax.measures.compiled import Compiled
from eld_jax.nn.resnet import ResNet
from eld_jax.nn.timm_weights import PAPER_WEIGHTS, TimmResNet, load_resnet

FEATURES = "features"

_CPU_BATCH, _ACCELERATOR_BATCH = 4, 128
_USUAL_SIDE = 224


class ResNetEncoder:
    """Pooled features of a timm ResNet, after its own preprocessing. It loads on first use."""

    def __init__(self, name: str | None = None, size: int | None = None):
        self.name, self._size = name or PAPER_WEIGHTS, size

    @cached_property
    def _loaded(self) -> TimmResNet:
        return load_resnet(self.name)

    @cached_property
    def measure(self) -> DeviceMeasure:
        network, side, share, interpolation = self._loaded
        crop = CentreCrop(self._size or side, share, interpolation)
        size = _CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
        size *= min(max(1, (_USUAL_SIDE // crop.side) ** 2), 4)
        pooled = jax.tree_util.Partial(ResNet.__call__, network)
        return DeviceMeasure(crop, self.name, Compiled(pooled, FEATURES, size))

    def classes(self, features: Float32[np.ndarray, "n d"]) -> np.ndarray:
        return np.asarray(self._loaded.network.classes(jax.numpy.asarray(features)))
