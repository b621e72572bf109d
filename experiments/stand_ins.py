"""Made-up data in the layout of the public data, so that an experiment can be tried anywhere."""

import gzip
import io
import json
import struct
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from flax import nnx
from PIL import Image
from scipy import ndimage

from eld_jax.nn.resnet import ResNet

_COUNT = 40
_CLONES = {
    "IMagenet/tiny-imagenet-200/train": 128,
    "intel-image-classification/datasets/seg_train": 16,
    **{f"CIFAR-{n}/{part}": 32 for n in ("10-images", "100-dataset") for part in ("train", "test")},
}


def _textures(rng: np.random.Generator, side: int, count: int = _COUNT) -> np.ndarray:
    fields = ndimage.gaussian_filter(rng.normal(size=(count, side, side, 3)), (0, 1, 1, 0))
    return np.uint8((128 + np.exp(rng.uniform(2, 6, (count, 1, 1, 1))) * fields).clip(0, 255))  # type: ignore[return-value]


def write_stand_in_clones(folder: Path) -> Path:
    rng = np.random.default_rng(1)
    for name, count in _CLONES.items():
        for index, image in enumerate(
            () if (folder / name).exists() else _textures(rng, 32, count)
        ):
            (of_label := folder / name / str(index % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(of_label / f"{index}.png")
    return folder


def write_stand_ins(folder: Path) -> Path:
    if (folder / "resnet/config.json").exists():
        return folder
    textures = partial(_textures, np.random.default_rng(0))

    def encoded(image: np.ndarray) -> bytes:
        Image.fromarray(image).save(stream := io.BytesIO(), "PNG")
        return stream.getvalue()

    for name in (
        "real/imagenet-val-originals",
        "real/train-gray64",
        "generated",
        "small",
        "resnet",
    ):
        (folder / name).mkdir(parents=True, exist_ok=True)
    np.savez(folder / "real/imagenet-val-rgb64.npz", textures(64))
    for index, image in enumerate(textures(160, 6)):
        Image.fromarray(image).save(folder / f"real/imagenet-val-originals/{index}.jpg")
    for name in (
        "real/train-gray64/0",
        "real/train-rgb64",
        "small/cifar10-test-jpeg",
        "small/cifake-jpeg",
        "generated/textures",
    ):
        columns = {"image": [*map(encoded, textures(32))], "label": np.arange(_COUNT) % 2}
        pq.write_table(pa.table(columns | {"photo": np.arange(_COUNT)}), folder / f"{name}.parquet")
    np.savez(folder / "small/cifar10-lossless.npz", textures(32))
    digits = b"\0\0\x08\x03" + struct.pack(">3I", _COUNT, 28, 28) + textures(28)[..., 0].tobytes()
    (folder / "small/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(digits))
    words = " ".join(np.random.default_rng(0).choice(["the", "cat", "sat", "on", "a", "mat"], 1500))
    (folder / "small/text8-like.txt.gz").write_bytes(gzip.compress(words.encode()))
    write_random_resnet(folder / "resnet")
    return folder


def write_random_resnet(folder: Path, depth: int = 18) -> Path:
    """Under timm's names, for 32x32 images."""
    rng, network, tensors = np.random.default_rng(0), ResNet(depth), {}
    for _, module in nnx.iter_graph(network):
        if hasattr(module, "names"):
            (conv, norm), (size, _, inputs, outputs) = module.names, module.kernel.shape
            kernel = rng.standard_normal((outputs, inputs, size, size), np.float32)
            tensors[f"{conv}.weight"] = kernel / np.float32(size * inputs**0.5)
            for name, low in (
                ("weight", 0.5),
                ("running_var", 0.5),
                ("bias", -0.1),
                ("running_mean", -0.1),
            ):
                tensors[f"{norm}.{name}"] = rng.uniform(low, 2 * abs(low), outputs).astype(
                    np.float32
                )
    tensors["fc.weight"] = rng.standard_normal((1000, network.width), np.float32)
    tensors["fc.bias"] = np.zeros(1000, np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.9, "interpolation": "bicubic"}
    config = {"architecture": f"resnet{depth}", "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_random_dinov2(
    folder: Path, seed: int = 0, *, swiglu: bool = False, is_small: bool = False
) -> Path:
    """Under the names of `transformers`. It is tiny, or has the shape of the small one."""
    rng = np.random.default_rng(seed)
    width, ratio, layers, heads, patch = (384, 4, 12, 6, 14) if is_small else (16, 3, 2, 2, 28)
    hidden = width * ratio
    shapes: dict[str, tuple[int, ...]] = {
        "embeddings.patch_embeddings.projection": (width, 3, patch, patch)
    }
    up, down = ("weights_in", "weights_out") if swiglu else ("fc1", "fc2")
    tensors = {
        "embeddings.cls_token": rng.normal(size=(1, 1, width)),
        "embeddings.mask_token": np.zeros((1, width)),
        "embeddings.position_embeddings": rng.normal(size=(1, 1 + 11**2, width)),
    }
    for prefix in (f"encoder.layer.{index}." for index in range(layers)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            shapes[f"{prefix}attention.{name}"] = width, width
        shapes[f"{prefix}mlp.{up}"] = hidden * (1 + swiglu), width
        shapes[f"{prefix}mlp.{down}"] = width, hidden
        for number in (1, 2):
            shapes[f"{prefix}norm{number}"] = (width,)
            tensors[f"{prefix}layer_scale{number}.lambda1"] = rng.uniform(0.5, 1.5, width)
    for name, shape in {**shapes, "layernorm": (width,)}.items():
        weight = rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5
        tensors[f"{name}.weight"] = weight if len(shape) > 1 else 1 + weight / 5
        tensors[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])
    folder.mkdir(parents=True, exist_ok=True)
    in_float32 = {name: values.astype(np.float32) for name, values in tensors.items()}
    safetensors.numpy.save_file(in_float32, folder / "model.safetensors")
    config = {"model_type": "dinov2", "hidden_size": width, "num_hidden_layers": layers}
    config |= {"num_attention_heads": heads, "patch_size": patch, "image_size": 11 * patch}
    config |= {"mlp_ratio": 4 if swiglu else ratio, "use_swiglu_ffn": swiglu}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
