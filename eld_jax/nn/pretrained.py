"""DINOv2 as `transformers` saves it, and ResNets as timm does."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import safetensors.numpy

from eld_jax.errors import InputError, Unreadable, reading
from eld_jax.nn import hub
from eld_jax.nn.dinov2 import GRID_OFFSET, Dinov2, Dinov2Config
from eld_jax.nn.resnet import BLOCKS, ResNet
from eld_jax.nn.tensors import Tensors

_DINOV2_SIDE = 224
_DEPTHS = {f"resnet{depth}": depth for depth in BLOCKS}


class Pretrained(NamedTuple):
    """A network, and its weights' own preprocessing.

    Attributes:
        crop_share: Of the shorter side, what a centre crop keeps. None to squash the whole image.
        fingerprint: Of the weights, and of every setting that changes a feature.
    """

    network: Dinov2 | ResNet
    side: int
    crop_share: float | None
    interpolation: str
    fingerprint: str


def load_pretrained(name: str, side: int | None = None, offset: float = GRID_OFFSET) -> Pretrained:
    """`name` is a folder or is on the hub. `side` replaces the network's own."""
    with hub.leaving_nothing(name):
        return _load(name, side, offset)


def _load(name: str, side: int | None, offset: float) -> Pretrained:
    with reading(config_file := hub.find(name, hub.CONFIG)):
        config = json.loads(config_file.read_bytes())
        kind = config.get("model_type") or config.get("architecture")
        if kind == "dinov2":
            shape = msgspec.convert(config, Dinov2Config)
            patches = max((side or _DINOV2_SIDE) // shape.patch_size, 1)
            preprocessing: Any = patches * shape.patch_size, None, "bicubic"
        elif kind in _DEPTHS:
            preprocessing = _timm_preprocessing(config["pretrained_cfg"], side)
        else:
            raise InputError(
                f"{name} is of the kind {kind}, not dinov2, or timm's {' or '.join(_DEPTHS)}"
            )
    with _weights(name) as (tensors, digest):
        if kind == "dinov2":
            network, settings = Dinov2(shape, tensors, patches, offset), (shape, offset)
        else:
            network, settings = ResNet(_DEPTHS[kind]).load(tensors), kind  # type: ignore[assignment]
    described = msgspec.json.encode([digest, settings, preprocessing])
    return Pretrained(network, *preprocessing, hashlib.sha256(described).hexdigest()[:32])  # type: ignore[call-arg]


def _timm_preprocessing(settings: dict[str, Any], side: int | None) -> tuple[int, float, str]:
    own, share = int(settings["input_size"][-1]), float(settings["crop_pct"])
    if not (32 <= own <= 1024 and 0.5 <= share <= 1):
        raise ValueError("its input size or crop is out of range")
    return side or own, share, settings["interpolation"]


@contextmanager
def _weights(name: str) -> Iterator[tuple[Tensors, str]]:
    file = hub.find(name, hub.WEIGHTS)
    # The hub's cache links each file to one that is named by its hash.
    stated = re.fullmatch("[0-9a-f]{64}", file.resolve().name)
    try:
        with reading(file):
            with file.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            if stated and stated[0] != digest:
                raise ValueError("it is damaged")
            loaded = safetensors.numpy.load_file(file)
            # A model that was fine-tuned with a head has the rest under a prefix.
            yield Tensors({k.removeprefix("dinov2."): loaded.pop(k) for k in [*loaded]}), digest
    except Unreadable as error:
        if Path(name).is_dir():
            raise
        raise InputError(f"{error}; delete {file.parents[2]} to fetch it again") from None
