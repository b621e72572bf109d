import io
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from flax import nnx
from PIL import Image
from scipy import ndimage

from eld_jax.scorers.base import DataSummary
from eld_jax.scorers.dual_score_matching import SmallConfig
from eld_jax.scorers.scorer import Scorer
from eld_jax.sources.preprocess import Preprocessing

ROOT = Path(__file__).parents[1]


def random_scorer(config=None, channels=1, seed=0, size=16):
    config = config or SmallConfig(widths=(4, 8), depth=1)
    preprocessing = Preprocessing(size, size, channels)
    model = nnx.eval_shape(
        lambda: config.build(DataSummary(preprocessing.image_shape), nnx.Rngs(0))
    )
    rng = np.random.default_rng(seed)

    def fill(leaf):
        if leaf.ndim == 0:
            values = 0.2
        else:
            values = rng.normal(size=leaf.shape) / np.sqrt(leaf.shape[0] if leaf.ndim > 1 else 1)
        return jax.device_put(np.asarray(values, np.float32))

    return Scorer("random", config, jax.tree.map(fill, model), preprocessing)


def textures(n, size=16, channels=1, seed=0):
    """Blurred noise of varied contrast."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(n, size, size, channels)), (0, 1, 1, 0))
    contrast = np.exp(rng.uniform(2, 5, size=(n, 1, 1, 1)))
    return (128 + contrast * fields).clip(0, 255).astype(np.uint8)


def picture(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def encode(image, format="PNG", **options):
    stream = io.BytesIO()
    (picture(image) if isinstance(image, np.ndarray) else image).save(stream, format, **options)
    return stream.getvalue()


def write_folder(folder, images):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        (folder / f"{index:04d}.png").write_bytes(encode(image))
    return folder


def write_parquet(path, images, **columns):
    structs = [{"bytes": encode(image), "path": None} for image in images]
    pq.write_table(pa.table({"image": structs, **columns}), path)
    return path


def run_python(*arguments, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout
