"""A checkpoint of the published network, in the names and layouts that its authors use."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import reading
from eld_jax.measures.scorers.published.torch_file import TorchFile, attributes
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.models.dual_score_matching import DualScoreModel, UNetConfig
from eld_jax.nn.unet import UNet

# In the order in which they apply. Within a block, layer `l` is at 3 l and its norm at 3 l + 1.
_BLOCKS = (
    *("encoder.0", "encoder.1", "encoder.2"),
    "middle_block",
    *("decoder.2", "decoder.1", "decoder.0"),
)
_FIRST_KERNEL = "network.encoder.0.0.weight"

# Options of the authors' trainer that change the energy and leave the tensors' shapes alone.
_PUBLISHED_OPTIONS = {"model": "EnergyModel", "embed_noise_level_in_range": False}
_PUBLISHED_KEYWORDS = {
    "reparam_kwargs": {"conversion": "inner_product"},
    "network_kwargs": {"group_size": "1"},
}
_SEEN_IN_SHAPES = ("num_", "base_width")
_PUBLISHED_SIDE = 64
_MAX_SIDE = 4096


def read_checkpoint(path: Path, name: str) -> Scorer:
    """It is normalised by the constant that its authors estimated on test images."""
    with reading(f"the checkpoint {path}"):
        file = TorchFile(path)
        if not isinstance(file.content, dict) or "state_dict" not in file.content:
            raise ValueError("it has no state_dict, so is not a dual score matching checkpoint")
        _check_options(attributes(file.content.get("args")))
        performance = attributes(file.content.get("test_perf"))
        constant = performance.get("log_normalization_constant")
        if not isinstance(constant, (int, float)) or not math.isfinite(constant):
            raise ValueError("it has no normalising constant in test_perf")
        state = {key: file.array(tensor) for key, tensor in file.content["state_dict"].items()}
        model = DualScoreModel(unet_from_state_dict(state))
        model.constant[...] = jnp.float32(constant)

        width, channels = state[_FIRST_KERNEL].shape[:2]
        config = UNetConfig(width)
        data = attributes(attributes(performance.get("noise_levels")).get("dataset_info"))
        side = int(data.get("spatial_size", _PUBLISHED_SIDE))
        if side % config.size_multiple or side > _MAX_SIDE:
            raise ValueError(f"the network cannot take its images of {side} pixels")
        preprocessing = Preprocessing(side, side, channels)
        return Scorer(name, config, model, preprocessing, location=str(path.resolve()))


def _check_options(options: Mapping[str, Any]) -> None:
    other = [k for k, value in _PUBLISHED_OPTIONS.items() if options.get(k, value) != value]
    for option, published in _PUBLISHED_KEYWORDS.items():
        if isinstance(text := options.get(option), str):  # Python source, which is never run.
            pairs = re.findall(r"\b(\w+)\W{0,3}?[:=]\W{0,3}([\w.]+)", text)
            if {k: v for k, v in pairs if not k.startswith(_SEEN_IN_SHAPES)} != published:
                other.append(option)
    if other:
        raise ValueError(f"it differs from the published model in {' and '.join(other)}")


def unet_from_state_dict(state: Mapping[str, np.ndarray]) -> UNet:
    """The width and the number of channels come from the tensors."""
    unused = {key for key in state if key.startswith("network.")}
    if _FIRST_KERNEL not in unused:
        raise ValueError(f"it is not the published network, as it has no {_FIRST_KERNEL}")
    width, channels = state[_FIRST_KERNEL].shape[:2]
    network = nnx.eval_shape(lambda: UNet(channels, width=width, rngs=nnx.Rngs(0)))

    def fill(variable: nnx.Variable | None, key: str, axes: tuple[int, ...] | None = None) -> None:
        assert variable is not None
        key = f"network.{key}"
        if key not in unused or state[key].size != math.prod(variable.shape):
            raise ValueError(f"it is not the published network, as {key} is missing or misshapen")
        unused.remove(key)
        values = state[key].transpose(axes).reshape(variable.shape)
        variable.set_value(jnp.asarray(values, jnp.float32))

    def fill_linear(linear: nnx.Linear, key: str) -> None:
        fill(linear.kernel, f"{key}.weight")
        fill(linear.bias, f"{key}.bias")

    fill_linear(network.embed_in, "noise_var_embedding.time_embed.0")
    fill_linear(network.embed_out, "noise_var_embedding.time_embed.2")
    for index, layer in enumerate(network.layers):
        block, position = _BLOCKS[index // 3], 3 * (index % 3)
        # PyTorch holds kernels as (out, in, h, w), and transposed ones as (in, out, h, w).
        axes = (0, 2, 3, 1) if layer.kind == "up" else (2, 3, 1, 0)
        fill(layer.kernel, f"{block}.{position}.weight", axes)
        fill(layer.scale, f"{block}.{position + 1}.weight")
        fill_linear(layer.gain, f"{block}.{position + 1}.conditioning_embedding")
    fill(network.head, "decoder.0.6.weight", (2, 3, 1, 0))
    if unused:
        raise ValueError(f"it is not the published network, as it has {min(unused)}")
    return network
