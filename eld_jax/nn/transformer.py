"""A transformer over a whole passage at once, told the time."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Key

from eld_jax.nn.attention import Attention, Tokens, layer_norm
from eld_jax.nn.conditioning import Embedding, Modulation, TimeEmbedding
from eld_jax.nn.layers import Arithmetic, Conv, dropout, silu

_EMBEDDING = 64


class _Block(nnx.Module):
    def __init__(self, width: int, heads: int, rngs: nnx.Rngs):
        self.before_attention = Modulation(_EMBEDDING, width, rngs)
        self.attention = Attention(width, heads, rngs, is_ordered=True)
        self.before_widening = Modulation(_EMBEDDING, width, rngs)
        self.widen = Conv(1, width, 4 * width, rngs)
        self.narrow = Conv(1, 4 * width, width, rngs, 0)

    def __call__(self, x: Tokens, embedding: Embedding, arithmetic: Arithmetic) -> Tokens:
        """The change to `x`."""
        read = self.attention(self.before_attention(layer_norm(x), embedding), arithmetic)
        wide = self.widen(self.before_widening(layer_norm(x + read), embedding), arithmetic)
        return read + self.narrow(silu(wide), arithmetic)


class Transformer(nnx.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        width: int,
        blocks: int,
        heads: int,
        dropout: float,
        rngs: nnx.Rngs,
    ):
        self.dropout = dropout
        self.embed = TimeEmbedding(_EMBEDDING, rngs)
        self.stem = Conv(1, inputs, width, rngs)
        self.blocks = nnx.List([_Block(width, heads, rngs) for _ in range(blocks)])
        self.head = Conv(1, width + inputs, outputs, rngs, 0)

    def __call__(
        self,
        inputs: Tokens,
        time: Float[Array, "#n"],
        arithmetic: Arithmetic,
        keys: Key[Array, " n"] | None = None,
    ) -> Float[Array, "n length outputs"]:
        """`keys` turn dropout on. The result is float32."""
        embedding, x = self.embed(time), self.stem(inputs, arithmetic)
        for index, block in enumerate(self.blocks):
            x += dropout(block(x, embedding, arithmetic), self.dropout, keys, index)
        return self.head(jnp.concatenate([layer_norm(x).astype(jnp.float32), inputs], axis=-1))
