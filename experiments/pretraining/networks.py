"""The two encoders. Each gives what its objective trains, and the features that are evaluated."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from eld_jax.nn.layers import Arithmetic, as_product

Images = Float[Array, "n h w 3"]
Vectors = Float[Array, "n d"]
# Each batch normalisation's mean and variance.
Statistics = list[tuple[Array, Array]]


class Encoded(NamedTuple):
    output: Vectors
    features: Vectors
    statistics: Statistics


class Dense(nnx.Module):
    def __init__(
        self, inputs: int, outputs: int, rng: np.random.Generator, deviation: float | None = None
    ):
        deviation = inputs**-0.5 if deviation is None else deviation
        self.kernel = _parameter(rng.normal(0, deviation, (inputs, outputs)))
        self.bias = _parameter(np.zeros((1, outputs)))

    def __call__(self, x: Float[Array, "*lead i"]) -> Float[Array, "*lead o"]:
        rows = x.reshape(-1, x.shape[-1]) @ self.kernel[...] + self.bias[...]
        return rows.reshape(*x.shape[:-1], -1)


def _parameter(values: np.ndarray) -> nnx.Param:
    return nnx.Param(jax.device_put(values.astype(np.float32)))


class _Affine(nnx.Module):
    def __init__(self, width: int):
        self.gain, self.bias = _parameter(np.ones(width)), _parameter(np.zeros(width))

    def __call__(self, x: Array) -> Array:
        return x * jnp.broadcast_to(self.gain[...], x.shape) + jnp.broadcast_to(
            self.bias[...], x.shape
        )


def unit_length(x: Vectors) -> Vectors:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-12)


@dataclass(frozen=True)
class ConvLayout:
    """3x3 layers with batch normalisation, then a perceptron.

    Attributes:
        halved: The layers that halve the image: by a maximum if `pooled`, else by their stride.
        grid: The features are the last layer, averaged to this many cells a side.
    """

    widths: tuple[int, ...]
    halved: tuple[int, ...]
    pooled: bool
    grid: int
    hidden: tuple[int, ...]
    output: int = 128

    def build(self, rng: np.random.Generator) -> "ConvNet":
        return ConvNet(self, rng)


class ConvNet(nnx.Module):
    def __init__(self, layout: ConvLayout, rng: np.random.Generator):
        self.layout = layout
        self.convs = nnx.List([Dense(9 * i, o, rng) for i, o in pairwise((3, *layout.widths))])
        sizes = (layout.widths[-1] * layout.grid**2, *layout.hidden, layout.output)
        self.head = nnx.List([Dense(i, o, rng) for i, o in pairwise(sizes)])
        self.affines = nnx.List([_Affine(width) for width in (*layout.widths, *layout.hidden)])

    def __call__(
        self, images: Images, statistics: Statistics | None = None, key: PRNGKeyArray | None = None
    ) -> Encoded:
        """Without `statistics`, it normalises by those of this batch."""
        used: Statistics = []

        def activate(x: Array) -> Array:
            axes = tuple(range(x.ndim - 1))
            own = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
            mean, variance = statistics[len(used)] if statistics else own
            x = self.affines[len(used)]((x - mean) * jax.lax.rsqrt(variance + 1e-5))
            used.append((mean, variance))
            return jax.nn.relu(x)

        x, layout = 4 * images - 2, self.layout
        for index, conv in enumerate(self.convs):
            is_halved = index in layout.halved
            x = activate(_convolve(x, conv, 2 if is_halved and not layout.pooled else 1))
            x = nnx.max_pool(x, (2, 2), (2, 2)) if is_halved and layout.pooled else x
        n, side, _, width = x.shape
        cells = x.reshape(n, layout.grid, side // layout.grid, layout.grid, -1, width)
        x = features = cells.mean(axis=(2, 4)).reshape(n, -1)
        for layer in self.head[:-1]:
            x = activate(layer(x))
        return Encoded(unit_length(self.head[-1](x)), features, used)


def _convolve(x: Array, layer: Dense, stride: int) -> Array:
    kernel = layer.kernel[...].reshape(3, 3, x.shape[-1], -1)
    if x.shape[-1] > 3:
        out = _with_quick_gradient(x, kernel, stride)
    else:  # A CPU takes so few channels faster as one matrix product.
        out = as_product(x, kernel, Arithmetic(products=jax.lax.Precision.DEFAULT), stride)
    return out + layer.bias[...][None, None]


def _direct(x: Array, kernel: Array, stride: int) -> Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(1, 1)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _gradients(stride: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """A product for each tap spares a CPU the transposes of XLA's own kernel gradient."""
    x, kernel = saved
    (h, w), padded = x.shape[1:3], jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    taps = (padded[:, i : i + h : stride, j : j + w : stride] for i, j in np.ndindex(3, 3))
    rows = grad.reshape(-1, grad.shape[-1])
    of_kernel = jnp.stack([tap.reshape(len(rows), -1).T @ rows for tap in taps])
    (of_x,) = jax.linear_transpose(lambda x: _direct(x, kernel, stride), x)(grad)
    return of_x, of_kernel.reshape(kernel.shape)


_with_quick_gradient = jax.custom_vjp(_direct, nondiff_argnums=(2,))
_with_quick_gradient.defvjp(lambda x, k, stride: (_direct(x, k, stride), (x, k)), _gradients)


@dataclass(frozen=True)
class ViTLayout:
    """A vision transformer with DINO's head. Features are the last four blocks' class tokens."""

    side: int
    patch: int
    width: int
    depth: int
    heads: int
    hidden: int
    bottleneck: int
    output: int
    drop_path: float = 0.0
    # DINO's option of batch normalisation in the head, without which a short run never starts.
    normalised_head: bool = False

    def build(self, rng: np.random.Generator) -> "ViT":
        return ViT(self, rng)


class _Block(nnx.Module):
    def __init__(self, width: int, heads: int, rng: np.random.Generator):
        self.heads = heads
        self.before_attention, self.before_widening = _Affine(width), _Affine(width)
        self.read, self.write = Dense(width, 3 * width, rng, 0.02), Dense(width, width, rng, 0.02)
        self.widen, self.narrow = (
            Dense(width, 4 * width, rng, 0.02),
            Dense(4 * width, width, rng, 0.02),
        )

    def __call__(self, x: Array, kept: Float[Array, "2 #n 1 1"]) -> Array:
        parts = self.read(self.before_attention(jax.nn.standardize(x)))
        query, key, value = jnp.unstack(parts.reshape(*x.shape[:2], 3, self.heads, -1), axis=2)
        x += kept[0] * self.write(jax.nn.dot_product_attention(query, key, value).reshape(x.shape))
        wide = self.widen(self.before_widening(jax.nn.standardize(x)))
        return x + kept[1] * self.narrow(jax.nn.gelu(wide))


class ViT(nnx.Module):
    def __init__(self, layout: ViTLayout, rng: np.random.Generator):
        self.layout, width = layout, layout.width
        cells = layout.side // layout.patch
        self.embed = Dense(3 * layout.patch**2, width, rng)
        self.positions = _parameter(rng.normal(0, 0.02, (1, cells, cells, width)))
        self.token = _parameter(rng.normal(0, 0.02, (1, 1, width)))
        self.blocks = nnx.List([_Block(width, layout.heads, rng) for _ in range(layout.depth)])
        self.last = _Affine(width)
        sizes = width, layout.hidden, layout.hidden, layout.bottleneck
        self.head = nnx.List([Dense(i, o, rng, 0.02) for i, o in pairwise(sizes)])
        self.prototypes = _parameter(rng.normal(size=(layout.output, layout.bottleneck)))

    def __call__(
        self, images: Images, statistics: Statistics | None = None, key: PRNGKeyArray | None = None
    ) -> Encoded:
        """`key` turns on the dropping of whole branches."""
        layout, (n, side, *_) = self.layout, images.shape
        cells, patch = side // layout.patch, layout.patch
        patches = (4 * images - 2).reshape(n, cells, patch, cells, -1).swapaxes(2, 3)
        x = self.embed(patches.reshape(n, cells, cells, -1))
        x += jax.image.resize(self.positions[...], (1, *x.shape[1:]), "bicubic")
        x = jnp.concatenate([self.token[...].repeat(n, 0), x.reshape(n, cells**2, -1)], axis=1)

        kept = jnp.ones((layout.depth, 2, 1, 1, 1))
        if key is not None and layout.drop_path:
            chance = 1 - jnp.linspace(0, layout.drop_path, layout.depth).reshape(-1, 1, 1, 1, 1)
            kept = jax.random.bernoulli(key, chance, (layout.depth, 2, n, 1, 1)) / chance
        tokens = []
        for block, own in zip(self.blocks, kept, strict=True):
            x = block(x, own)
            tokens.append(self.last(jax.nn.standardize(x[:, 0])))
        x = tokens[-1]
        for layer in self.head[:-1]:
            x = layer(x)
            x = jax.nn.gelu(jax.nn.standardize(x, axis=0) if layout.normalised_head else x)
        output = unit_length(self.head[-1](x)) @ unit_length(self.prototypes[...]).T
        return Encoded(output, jnp.concatenate(tokens[-4:], axis=1), [])


Encoder = ConvNet | ViT
