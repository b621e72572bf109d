"""The U-Net of the diffusion model and of the Bayesian flows: residual blocks, told the time."""

from dataclasses import dataclass
from itertools import count, pairwise

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Key

from eld_jax.errors import InputError
from eld_jax.nn.attention import Attention, group_norm, layer_norm
from eld_jax.nn.conditioning import Embedding, Modulation, TimeEmbedding
from eld_jax.nn.layers import (
    Arithmetic,
    Conv,
    Features,
    depth_to_space,
    dropout,
    silu,
    space_to_depth,
)

DropoutKeys = Key[Array, " n"] | None


@dataclass(frozen=True)
class UNetLayout:
    """
    Attributes:
        widths: Channels at each scale, finest first.
        blocks: Residual blocks at each scale, each way.
        heads: Of the attention at the coarsest scale. With 0 there is no middle stage.
        groups: Of group normalisation. With 0 there is none, so crops train as whole images do.
    """

    widths: tuple[int, ...] = (16, 32)
    blocks: int = 1
    heads: int = 0
    groups: int = 0
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if min(self.widths, default=0) < 1 or self.blocks < 1 or min(self.heads, self.groups) < 0:
            raise InputError(
                "model.widths and model.blocks must be positive, and no count negative"
            )
        if self.heads and self.widths[-1] % self.heads:
            raise InputError("model.heads must divide the last of model.widths")
        if not 0 <= self.dropout < 1:
            raise InputError("model.dropout must be at least 0 and under 1")

    @property
    def size_multiple(self) -> int:
        return 2 ** (len(self.widths) - 1)


class _Block(nnx.Module):
    def __init__(self, width: int, embedding: int, layout: UNetLayout, index: int, rngs: nnx.Rngs):
        self.groups, self.dropout, self.index = layout.groups, layout.dropout, index
        self.first = Conv(3, width, width, rngs, 1.5)
        self.modulation = Modulation(embedding, width, rngs)
        self.second = Conv(3, width, width, rngs, 0.3)

    def __call__(
        self, x: Features, embedding: Embedding, arithmetic: Arithmetic, keys: DropoutKeys
    ) -> Features:
        hidden = self.first(silu(group_norm(x, self.groups)), arithmetic)
        hidden = silu(self.modulation(group_norm(hidden, self.groups), embedding))
        return x + self.second(dropout(hidden, self.dropout, keys, self.index), arithmetic)


class ResidualUNet(nnx.Module):
    """Each block on the way down hands its output to one on the way up."""

    def __init__(self, inputs: int, outputs: int, layout: UNetLayout, rngs: nnx.Rngs):
        self.blocks, self.groups = layout.blocks, layout.groups
        finest, coarsest, indices = layout.widths[0], layout.widths[-1], count()
        size = 2 * finest

        def block(width: int) -> _Block:
            return _Block(width, size, layout, next(indices), rngs)

        widths = [width for width in layout.widths for _ in range(layout.blocks)]
        steps = list(pairwise(layout.widths))
        self.embed = TimeEmbedding(size, rngs)
        self.stem = Conv(1, inputs, finest, rngs, 1.5)
        self.down = nnx.List([block(width) for width in widths])
        self.halve = nnx.List([Conv(1, 4 * fine, coarse, rngs) for fine, coarse in steps])
        self.middle = nnx.List([block(coarsest) for _ in range(2 if layout.heads else 0)])
        if layout.heads:
            self.attention = Attention(coarsest, layout.heads, rngs, is_ordered=False)
        self.double = nnx.List([Conv(1, coarse, 4 * fine, rngs) for fine, coarse in steps])
        self.join = nnx.List([Conv(1, width, width, rngs, 0.3) for width in widths])
        self.up = nnx.List([block(width) for width in widths])
        self.before_head = Modulation(size, finest + inputs, rngs)
        self.head = Conv(1, finest + inputs, outputs, rngs, 0)

    def __call__(
        self,
        inputs: Features,
        time: Float[Array, "#n"],
        arithmetic: Arithmetic,
        keys: DropoutKeys = None,
    ) -> Float[Array, "n h w outputs"]:
        """`keys` turn dropout on. The result is float32."""
        embedding = self.embed(time)
        context = embedding, arithmetic, keys
        x, skips = self.stem(inputs, arithmetic), []
        for index, block in enumerate(self.down):
            scale, place = divmod(index, self.blocks)
            if scale and place == 0:
                x = self.halve[scale - 1](space_to_depth(x), arithmetic)
            skips.append(x := block(x, *context))

        if len(self.middle):
            x = self.middle[0](x, *context)
            tokens = layer_norm(x.reshape(x.shape[0], -1, x.shape[-1]))
            x = self.middle[1](x + self.attention(tokens, arithmetic).reshape(x.shape), *context)

        for index in reversed(range(len(self.up))):
            x = self.up[index](x + self.join[index](skips.pop(), arithmetic), *context)
            scale, place = divmod(index, self.blocks)
            if scale and place == 0:
                x = depth_to_space(self.double[scale - 1](x, arithmetic))
        last = silu(group_norm(x, self.groups)).astype(jnp.float32)
        return self.head(self.before_head(jnp.concatenate([last, inputs], axis=-1), embedding))
