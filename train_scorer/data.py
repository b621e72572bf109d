"""Training images: decoded once, split, and served as random crops."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, UInt8

from eld_jax.errors import InputError
from eld_jax.progress import track
from eld_jax.scorers.base import DataSummary, Images
from eld_jax.sources.base import Source
from eld_jax.sources.preprocess import Preprocessing
from eld_jax.sources.threads import Skipped, decode_source, report_skipped

Pixels = UInt8[np.ndarray, "n h w c"]

_MAX_BYTES = 16 * 2**30


@dataclass(frozen=True)
class ImageSet:
    """`groups` numbers the images that belong together; `sides` are their original short sides."""

    pixels: Pixels
    groups: Int[np.ndarray, " n"]
    sides: Int[np.ndarray, " n"]

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Bool[np.ndarray, " n"]) -> "ImageSet":
        return ImageSet(self.pixels[rows], self.groups[rows], self.sides[rows])


def load_images(source: Source, preprocessing: Preprocessing) -> ImageSet:
    """Without a group column, only identical images share a group."""
    assert source.count is not None
    if source.count * preprocessing.dimensions > _MAX_BYTES:
        raise InputError(f"{source.name} is over the limit of 16 GiB of pixels that training holds")
    pixels = np.empty((source.count, *preprocessing.image_shape), np.uint8)
    numbers: dict[str | bytes, int] = {}
    groups: list[int] = []
    sides, skipped = [], []
    with track(f"Reading {source.name}", source.count) as advance:
        for result in decode_source(source, preprocessing):
            advance(1)
            if isinstance(result, Skipped):
                skipped.append(result)
                continue
            sample, decoded = result
            pixels[len(groups)] = decoded.pixels
            key = decoded.hash if sample.group is None else sample.group
            groups.append(numbers.setdefault(key, len(numbers)))
            sides.append(min(decoded.width, decoded.height))
    if failure := report_skipped(source.name, skipped, source.count):
        raise InputError(failure)
    return ImageSet(pixels[: len(groups)], np.array(groups), np.array(sides))


def split(images: ImageSet, holdout: float, seed: int) -> tuple[ImageSet, ImageSet]:
    """The training and the held-out images. No group is in both, and neither is empty."""
    count = images.groups.max() + 1
    if count < 2:
        raise InputError("training needs two or more different images or groups, to hold one out")
    size = np.clip(round(holdout * count), 1, count - 1)
    held_out = np.isin(
        images.groups, np.random.default_rng(seed).choice(count, size, replace=False)
    )
    return images[~held_out], images[held_out]


def summarise(pixels: Pixels) -> DataSummary:
    histogram = sum(np.bincount(image.ravel(), minlength=256) for image in pixels)
    levels = np.arange(256) / 255
    mean = np.average(levels, weights=histogram)
    variance = np.average((levels - mean) ** 2, weights=histogram)
    return DataSummary(pixels.shape[1:], float(mean), float(variance))


def random_crops(
    pixels: Pixels, count: int, side: int, rng: np.random.Generator
) -> UInt8[np.ndarray, "count side side c"]:
    """Crops of random images, half of them mirrored."""
    images = rng.integers(len(pixels), size=(count, 1, 1))
    rows, columns = (
        rng.integers(extent - side + 1, size=(count, 1)) + np.arange(side)
        for extent in pixels.shape[1:3]
    )
    columns = np.where(rng.random((count, 1)) < 0.5, columns, columns[:, ::-1])
    return pixels[images, rows[:, :, None], columns[:, None, :]]


def float_batches(pixels: Pixels, size: int, limit: int) -> Iterator[Images]:
    """Up to `limit` images spread over the set, in full batches, which repeat a few if need be."""
    count = -(-min(len(pixels), limit) // size) * size
    rows = np.random.default_rng(0).permutation(np.arange(count) * len(pixels) // count)
    for batch in rows.reshape(-1, size):
        yield jnp.asarray(pixels[batch] / np.float32(255))
