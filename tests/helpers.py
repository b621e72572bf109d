import io
import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from flax import nnx
from PIL import Image
from scipy import ndimage

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.models.base import DataSummary
from eld_jax.models.dual_score_matching import SmallConfig
from eld_jax.pipeline.reading import read_images
from eld_jax.sources.batch import text_column
from eld_jax.sources.images import open_images
from eld_jax.sources.options import ReadOptions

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


def photos(n, size=32, seed=0):
    """RGB whose channels share their edges, as a photograph's do, and that spans most levels."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(n, size, size, 4)), (0, 1.5, 1.5, 0))
    return (128 + 280 * fields[..., :1] + 50 * fields[..., 1:]).clip(0, 255).astype(np.uint8)


def scenes(n, size=128, seed=0):
    """RGB with shapes at every scale, so that a crop or a smaller copy still has detail."""
    rng = np.random.default_rng(seed)
    waves = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)[None]) + 4 / size
    spectra = np.fft.rfft2(rng.normal(size=(n, 4, size, size))) / waves[None, None] ** 1.5
    fields = np.moveaxis(np.fft.irfft2(spectra), 1, 3)
    fields /= fields.std()
    return (115 + 35 * fields[..., :1] + 15 * fields[..., 1:]).clip(0, 255).astype(np.uint8)


def read(source, size=32, **options):
    """The RGB pixels that a scorer of this size would get, and the labels."""
    pixels, labels = zip(*read_images(source, size, progress=False, **options), strict=True)
    return np.stack(pixels), list(labels)


def assert_reads_as(source, expected, atol=0, **options):
    expected = np.asarray(expected)
    in_colour = expected if expected.ndim == 4 else np.stack([expected] * 3, axis=-1)
    found = read(source, expected.shape[1], **options)[0]
    np.testing.assert_allclose(found.astype(int), in_colour, atol=atol, rtol=0)


def write_files(folder, members):
    """`members` are pairs of a name and its content."""
    for name, content in members:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def zip_bytes(members, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return stream.getvalue()


def saved(save, *arrays, **named):
    """What a function such as `numpy.save` writes."""
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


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


def tar_bytes(members, mode="w"):
    """`members` are pairs of a name and its content."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for name, content in members:
            content = content.encode() if isinstance(content, str) else content
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return stream.getvalue()


def webdataset(images, mode="w", prefix=""):
    """Sample `i` has the class `i % 3`, the caption `caption i` and the prompt `p{i // 2}`."""
    members = []
    for i, image in enumerate(images):
        about = json.dumps({"prompt": f"p{i // 2}"})
        parts = {"cls": f"{i % 3}\n", "json": about, "png": encode(image), "txt": f"caption {i}"}
        members += [(f"{prefix}{i:04d}.{suffix}", content) for suffix, content in parts.items()]
    return tar_bytes(members, mode)


def write_shards(folder, images, count):
    folder.mkdir(parents=True, exist_ok=True)
    for index, part in enumerate(np.array_split(images, count)):
        (folder / f"{index:03d}.tar").write_bytes(webdataset(part))
    return folder


def column_of(path, name):
    batches = open_images(path, ReadOptions(columns=(name,))).batches()
    return [v for each in batches for v in text_column(each.with_columns([name]), name).to_pylist()]


def joining(count):
    """For each host, the flags that join it to the others on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return [("--coordinator", address, "--hosts", count, "--host-index", i) for i in range(count)]


def kill_when(process, is_moment):
    """The process is frozen and looked at again, so that the moment cannot slip by."""
    deadline = time.monotonic() + 300
    try:
        while process.poll() is None and time.monotonic() < deadline:
            if is_moment():
                process.send_signal(signal.SIGSTOP)
                os.waitpid(process.pid, os.WUNTRACED)
                if is_moment():
                    return
                process.send_signal(signal.SIGCONT)
            time.sleep(0.005)
    finally:
        process.kill()
        _, errors = process.communicate()
    raise AssertionError(f"the moment never came: {errors}")


def prepare_tfds(root, images, file_format="array_record", version="1.0.0"):
    """A real TFDS dataset, `textures/small`. Its `test` split is the first three images."""
    import tensorflow_datasets as tfds

    class Textures(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = "textures"
        VERSION = tfds.core.Version(version)
        BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="small"),)

        def _info(self):
            features = {
                "image": tfds.features.Image(encoding_format="png"),
                "label": tfds.features.ClassLabel(num_classes=len(images)),
                "origin": {"photo": tfds.features.Text()},
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            return {
                "train": self._generate_examples(len(images)),
                "test": self._generate_examples(3),
            }

        def _generate_examples(self, count):
            for row, image in enumerate(images[:count]):
                origin = {"photo": f"photo {row // 2}"}
                yield row, {"image": picture(image), "label": row, "origin": origin}

    builder = Textures(data_dir=root, file_format=file_format)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder.download_and_prepare(download_config=config)
    return Path(builder.data_dir)


def start_python(*arguments, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def finish(process):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out


def run_python(*arguments, **environment):
    return finish(start_python(*arguments, **environment))
