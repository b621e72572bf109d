"""ResNet-18 and ResNet-50 (He et al., 2016) for inference, with batch normalisation folded in."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from eld_jax.nn.layers import EXACT, FLOAT32, Arithmetic, Features, Statistic, as_product
from eld_jax.nn.tensors import Tensors, normalised

BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
_NORM_EPSILON = 1e-5
_CLASSES = 1000
_SMALL_SIDE = 8


class _Conv(nnx.Module):
    """`names` are those of the convolution and its normalisation in timm."""

    def __init__(self, names: tuple[str, str], size: int, inputs: int, outputs: int, stride: int):
        self.names, self.stride = names, stride
        self.kernel = Statistic(np.zeros((size, size, inputs, outputs), np.float32))
        self.bias = Statistic(np.zeros((1, 1, 1, outputs), np.float32))

    def load(self, tensors: Tensors) -> None:
        (conv, norm), (size, _, inputs, outputs) = self.names, self.kernel.shape
        scale, shift = tensors.layer(norm, outputs)
        mean, variance = (tensors.take(f"{norm}.running_{k}", outputs) for k in ("mean", "var"))
        gain = scale / np.sqrt(variance + _NORM_EPSILON)
        kernel = tensors.take(f"{conv}.weight", outputs, inputs, size, size)
        self.kernel.set_value(jnp.asarray(kernel.transpose(2, 3, 1, 0) * gain))
        self.bias.set_value(jnp.asarray((shift - gain * mean)[None, None, None]))

    def __call__(self, x: Features, arithmetic: Arithmetic) -> Features:
        kernel, bias = (v[...].astype(x.dtype) for v in (self.kernel, self.bias))
        if max(x.shape[1:3]) <= _SMALL_SIDE:
            return bias + as_product(x, kernel, arithmetic, self.stride)
        return bias + jax.lax.conv_general_dilated(
            x,
            kernel,
            (self.stride,) * 2,
            [(len(kernel) // 2,) * 2] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=arithmetic.products,
        )


class _Block(nnx.Module):
    def __init__(self, name: str, inputs: int, width: int, stride: int, *, is_bottleneck: bool):
        shapes = [(3, inputs, width, stride), (3, width, width, 1)]
        if is_bottleneck:
            shapes = [(1, inputs, width, 1), (3, width, width, stride), (1, width, 4 * width, 1)]
        self.outputs = shapes[-1][2]
        self.convs = nnx.List(
            [_Conv((f"{name}.conv{i}", f"{name}.bn{i}"), *s) for i, s in enumerate(shapes, start=1)]
        )
        names = f"{name}.downsample.0", f"{name}.downsample.1"
        needed = [_Conv(names, 1, inputs, self.outputs, stride)] if inputs != self.outputs else []
        self.shortcut = nnx.List(needed)

    def __call__(self, x: Features, arithmetic: Arithmetic) -> Features:
        hidden = self.convs[0](x, arithmetic)
        for conv in self.convs[1:]:
            hidden = conv(jax.nn.relu(hidden), arithmetic)
        for conv in self.shortcut:
            x = conv(x, arithmetic)
        return jax.nn.relu(x + hidden)


class ResNet(nnx.Module):
    """Its weights are zero until `load`."""

    def __init__(self, depth: int):
        self.depth = depth
        self.stem = _Conv(("conv1", "bn1"), 7, 3, 64, 2)
        blocks, self.width = [], 64
        for stage, count in enumerate(BLOCKS[depth]):
            for index in range(count):
                name, stride = f"layer{stage + 1}.{index}", 2 if stage and index == 0 else 1
                blocks.append(
                    _Block(name, self.width, 64 << stage, stride, is_bottleneck=depth > 34)
                )
                self.width = blocks[-1].outputs
        self.blocks = nnx.List(blocks)
        self.classifier = Statistic(np.zeros((self.width + 1, _CLASSES), np.float32))

    def load(self, tensors: Tensors) -> "ResNet":
        """From the tensors of timm's model of this depth."""
        for conv in [each for _, each in nnx.iter_graph(self) if isinstance(each, _Conv)]:
            conv.load(tensors)
        matrix, bias = tensors.layer("fc", _CLASSES, self.width)
        self.classifier.set_value(jnp.asarray(np.vstack([matrix.T, bias])))
        tensors.require_used(but=("num_batches_tracked",))
        return self

    def __call__(
        self, images: Float[Array, "n h w #3"], arithmetic: Arithmetic = FLOAT32
    ) -> Float[Array, "n width"]:
        """Pooled features of images in [0, 1]."""
        x = jax.nn.relu(self.stem(normalised(images).astype(arithmetic.dtype), arithmetic))
        x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for block in self.blocks:
            x = block(x, arithmetic)
        return x.astype(jnp.float32).mean(axis=(1, 2))

    def classes(self, features: Float[Array, "n width"]) -> Array:
        matrix = self.classifier[...]
        return jnp.argmax(jnp.matmul(features, matrix[:-1], precision=EXACT) + matrix[-1:], axis=1)
