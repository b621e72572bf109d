"""`eld-train --download` without TensorFlow, on a stand-in for ImageNet64 of over 1 GiB.

python -m experiments.imagenet_download

The archives have ImageNet's layout, and are served on loopback. Their images are noise, which PNG
cannot compress, so TFDS has to shuffle them on the disk as it does the real ones.
"""

import io
import os
import tempfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import typer

from eld_jax.sources.images import open_images
from experiments.benchmarks.processes import ELD_TRAIN, PROJECT, Version

_NAME = "tfds:imagenet_resized/64x64"
_FROM_LOOPBACK = """
import importlib.util, os, resource
assert not importlib.util.find_spec("tensorflow"), "TensorFlow is installed, so this shows nothing"
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
from tensorflow_datasets.datasets.imagenet_resized import imagenet_resized_dataset_builder
imagenet_resized_dataset_builder._URL_PREFIX = os.environ["STAND_IN"]
"""


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def write_archive(path: Path, count: int, rng: np.random.Generator) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(5):
            rows = rng.integers(256, size=(count // 5, 3 * 64 * 64), dtype=np.uint8)
            np.savez(batch := io.BytesIO(), data=rows, labels=rng.integers(1, 1001, len(rows)))
            archive.writestr(f"{path.stem}/batch_{number}.npz", batch.getvalue())


def main(images: int = 100_000) -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        root, counts = (
            Path(name),
            {"train_part1": images // 2, "train_part2": images // 2, "val": 500},
        )
        for part, count in counts.items():
            write_archive(root / f"Imagenet64_{part}_npz.zip", count, rng)
        handler = partial(_QuietHandler, directory=name)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            os.environ.update(
                STAND_IN=f"http://127.0.0.1:{server.server_port}",
                TFDS_DATA_DIR=str(root / "tfds"),
                NO_GCE_CHECK="true",
                no_proxy="127.0.0.1",
            )
            ours, options = (
                Version(PROJECT, root),
                ("--download", "--steps", 20, "--set", "max_held_out=256"),
            )
            cost = ours.python(_FROM_LOOPBACK + ELD_TRAIN, _NAME, "-o", ours.output, *options)
            server.shutdown()
        size = sum(path.stat().st_size for path in root.glob("tfds/**/*-train.array_record*"))
        print(
            f"{open_images(_NAME).count:,} images and {size / 2**30:.2f} GiB were prepared and "
            f"trained on, in {cost.seconds:.0f} s and {cost.megabytes:,.0f} MB."
        )


if __name__ == "__main__":
    typer.run(main)
