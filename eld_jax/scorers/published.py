"""The published network's weights, from the names and layouts that its authors use."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from flax import nnx

from eld_jax.nn.unet import UNet

# In the order in which they apply. Within a block, layer `l` is at 3 l and its norm at 3 l + 1.
_BLOCKS = (
    *("encoder.0", "encoder.1", "encoder.2"),
    "middle_block",
    *("decoder.2", "decoder.1", "decoder.0"),
)


def unet_from_state_dict(state: Mapping[str, np.ndarray]) -> UNet:
    """The width and the number of channels come from the tensors."""
    width, channels = state["network.encoder.0.0.weight"].shape[:2]
    network = nnx.eval_shape(lambda: UNet(channels, width=width, rngs=nnx.Rngs(0)))

    def fill(variable: nnx.Variable | None, key: str, axes: tuple[int, ...] | None = None) -> None:
        assert variable is not None
        values = state[f"network.{key}"].transpose(axes).reshape(variable.shape)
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
    return network
