"""timm's safetensors, from the Hugging Face hub or from a folder."""

import json
import re
from pathlib import Path
from typing import Literal, NamedTuple

import safetensors.numpy

from eld_jax.errors import InputError, reading
from eld_jax.nn.resnet import BLOCKS, ResNet

PAPER_WEIGHTS = "timm/resnet50.tv2_in1k"
_FILES = ("config.json", "model.safetensors")


class TimmResNet(NamedTuple):
    """A network, and its weights' own preprocessing: the crop's side and its share of the image."""

    network: ResNet
    side: int
    crop_share: float
    interpolation: Literal["bilinear", "bicubic"]


def load_resnet(name: str) -> TimmResNet:
    """`name` is on the hub, or is a folder with its `config.json` and `model.safetensors`."""
    config_file, weight_file = (_find(name, file) for file in _FILES)
    with reading(config_file):
        config = json.loads(config_file.read_bytes())
        architecture, settings = config["architecture"], config["pretrained_cfg"]
        side, share = int(settings["input_size"][-1]), float(settings["crop_pct"])
        interpolation = settings["interpolation"]
        if not (32 <= side <= 1024 and 0.5 <= share <= 1):
            raise ValueError("its input size or crop is out of range")
    depths = {f"resnet{depth}": depth for depth in BLOCKS}
    if architecture not in depths:
        raise InputError(f"{name} is a {architecture}, not a {' or '.join(depths)}")
    network = ResNet(depths[architecture])
    with reading(weight_file):
        network.load(safetensors.numpy.load_file(weight_file))
    return TimmResNet(network, side, share, interpolation)


def _find(name: str, file: str) -> Path:
    if Path(name).is_dir():
        return Path(name, file)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise InputError(f"{name} is neither a folder nor a hub name such as {PAPER_WEIGHTS}")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InputError(
            f"fetching {name} needs the features extra; pip install huggingface-hub"
        ) from None
    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # The hub's client raises many types.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name} could not be fetched from the Hugging Face hub: {cause}"
        ) from None
