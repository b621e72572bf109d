"""A source decoded once to disk, so that training reads any image at once and holds none."""

import dataclasses
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from jaxtyping import Float32, Int, UInt8

from eld_jax.errors import InputError
from eld_jax.files import write_atomically
from eld_jax.progress import track
from eld_jax.sources.base import Source
from eld_jax.sources.preprocess import Preprocessing
from eld_jax.sources.skipped import Skipped, report_skipped
from eld_jax.sources.workers import decode_source

Pixels = UInt8[np.ndarray, "n h w c"]

# Hashes of each image's pixels and of its group, and its shorter side before resizing.
_INDEX = np.dtype([("image", "<u8"), ("group", "<u8"), ("side", "<i4")])


@dataclass(frozen=True)
class Contents:
    """Names a cache, and tells one dataset from another."""

    images: int
    digest: str

    def files(self, folder: Path) -> tuple[Path, Path]:
        return folder / f"{self.digest}.pixels", folder / f"{self.digest}.index"

    def is_cached(self, folder: Path, preprocessing: Preprocessing) -> bool:
        sizes = [path.stat().st_size if path.exists() else 0 for path in self.files(folder)]
        return sizes == [self.images * preprocessing.dimensions, self.images * _INDEX.itemsize]


def group_of(source: Source) -> str | None:
    """The column that groups its images."""
    return next(iter(source.options.columns), None)


def write_cache(source: Source, preprocessing: Preprocessing, folder: Path) -> Contents:
    """An image without a group shares one with its exact copies alone."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / "partial"
    partial.unlink(missing_ok=True)
    _check_room(source, preprocessing, folder)
    index, skipped = bytearray(), []
    column, has_groups = group_of(source), False
    with partial.open("wb") as stream, track(f"Reading {source.name}", source.count) as advance:
        for result in decode_source(source, preprocessing):
            advance(1)
            if isinstance(result, Skipped):
                skipped.append(result)
                continue
            sample, decoded = result
            stream.write(decoded.pixels.tobytes())
            value = column and sample.column(column)
            has_groups |= bool(value)
            group = xxhash.xxh3_64_digest(value.encode()) if value else decoded.hash
            side = min(decoded.width, decoded.height)
            index += decoded.hash[:8] + group[:8] + side.to_bytes(4, "little")
        stream.flush()
        os.fsync(stream.fileno())
    count = len(index) // _INDEX.itemsize
    failure = report_skipped(source.name, skipped, count, len(source.shards))
    if failure or count == 0:
        raise InputError(failure or f"{source.name} holds no images")
    if column and not has_groups:
        raise InputError(f"no image of {source.name} has a {column!r} to group by")

    contents = Contents(count, xxhash.xxh3_128_hexdigest(index))
    pixel_file, index_file = contents.files(folder)
    partial.replace(pixel_file)
    write_atomically(index_file, memoryview(index))
    return contents


def _check_room(source: Source, preprocessing: Preprocessing, folder: Path) -> None:
    needed, free = (source.count or 0) * preprocessing.dimensions, shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"the decoded images of {source.name} need {needed / 1e9:,.1f} GB, and the disk of "
            f"{folder} has {free / 1e9:,.1f} GB free"
        )


@dataclass(frozen=True)
class ImageSet:
    """Some rows of a cache, with their part of its index, and perhaps a teacher's energies."""

    path: Path
    image_shape: tuple[int, int, int]
    rows: Int[np.ndarray, " n"]
    index: np.ndarray
    targets: Float32[np.ndarray, " n"] | None = None

    @classmethod
    def open(cls, folder: Path, contents: Contents, preprocessing: Preprocessing) -> "ImageSet":
        pixel_file, index_file = contents.files(folder)
        index = np.fromfile(index_file, _INDEX)
        return cls(pixel_file, preprocessing.image_shape, np.arange(len(index)), index)

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, chosen: np.ndarray) -> "ImageSet":
        """`chosen` is a mask or positions."""
        rows, index = self.rows[chosen], self.index[chosen]
        return dataclasses.replace(self, rows=rows, index=index, targets=self.targets_at(chosen))

    def targets_at(self, chosen: np.ndarray) -> Float32[np.ndarray, " n"] | None:
        return None if self.targets is None else self.targets[chosen]

    def sample(self, limit: int) -> "ImageSet":
        """Up to `limit` random images in a random order, the same every time."""
        count = min(limit, len(self))
        return self.subset(np.random.default_rng(0).choice(len(self), count, replace=False))

    def read(self, positions: np.ndarray | slice = slice(None)) -> Pixels:
        # A memory map would count every page that was ever read against the process.
        rows = self.rows[positions]
        pixels = np.empty((len(rows), *self.image_shape), np.uint8)
        with self.path.open("rb", buffering=0) as stream:
            for image, row in zip(pixels, rows.tolist(), strict=True):
                stream.seek(row * image.size)
                if stream.readinto(image.data) != image.size:
                    raise InputError(f"{self.path} is cut short; run the same command again")
        return pixels

    def batches(self, size: int) -> Iterator[Pixels]:
        return (self.read(slice(start, start + size)) for start in range(0, len(self), size))

    def full_batches(self, size: int) -> Iterator[Pixels]:
        """The first images come again to fill the last batch."""
        count = -(-len(self) // size) * size
        return self.subset(np.arange(count) % len(self)).batches(size)
