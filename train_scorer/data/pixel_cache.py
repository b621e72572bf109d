"""A source decoded once to disk, so that training reads any image at once and holds none."""

import dataclasses
import functools
import math
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash
from jaxtyping import Float32, Int, UInt8

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError
from eld_jax.files.writing import write_atomically
from eld_jax.measures.pixels import hash_and_contrast, pixels
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.pipeline.loop import measure_all
from eld_jax.sources.base import Piece, Request, Shard, Source
from eld_jax.sources.batch import Batch, StoredFile, text_column
from eld_jax.sources.options import ReadOptions
from eld_jax.table.reference import GROUP
from train_scorer.data import view_cache
from train_scorer.data.view_cache import view_pixels

Pixels = UInt8[np.ndarray, "n h w c"]

# Hashes of each image's pixels and of its group, and its shorter side before resizing.
_INDEX = np.dtype([("image", "<u8"), ("group", "<u8"), ("side", "<i4")])


@dataclass(frozen=True)
class Contents:
    """Names a cache, and tells one dataset from another."""

    images: int
    digest: str

    @classmethod
    def found_in(cls, folder: Path, preprocessing: Preprocessing) -> "Contents | None":
        """A whole cache, if the folder has one."""
        indices = folder.glob("*.index")
        found = (cls(path.stat().st_size // _INDEX.itemsize, path.stem) for path in indices)
        return next((each for each in found if each.is_cached(folder, preprocessing)), None)

    def files(self, folder: Path) -> tuple[Path, Path, Path]:
        """The last is there only for images that a reference will be made from."""
        pixels, index, views = (
            folder / f"{self.digest}.{end}" for end in ("pixels", "index", "views")
        )
        return pixels, index, views

    def is_cached(
        self, folder: Path, preprocessing: Preprocessing, *, with_views: bool = False
    ) -> bool:
        *sizes, views = [path.stat().st_size if path.exists() else 0 for path in self.files(folder)]
        is_whole = sizes == [self.images * preprocessing.dimensions, self.images * _INDEX.itemsize]
        return is_whole and bool(views or not (with_views and view_pixels(preprocessing)))


def group_of(source: Source) -> str | None:
    """The column that groups its images."""
    return next(iter(source.options.columns), None)


def write_cache(
    source: Source, preprocessing: Preprocessing, folder: Path, *, with_views: bool = False
) -> Contents:
    """An image without a group shares one with its exact copies alone."""
    folder.mkdir(parents=True, exist_ok=True)
    partial, partial_views = folder / "partial", folder / "partial-views"
    for path in (partial, partial_views):
        path.unlink(missing_ok=True)
    for_views = view_pixels(preprocessing) if with_views else []
    # Only large pictures have a detail, so it is not counted.
    shapes = preprocessing.image_shape, *(each.preparation.image_shape for each in for_views[1:])
    _check_room(source, sum(map(math.prod, shapes)), folder)
    index, column, has_groups = bytearray(), group_of(source), False
    measures = pixels(preprocessing), hash_and_contrast(preprocessing), *for_views
    with partial.open("wb") as stream, partial_views.open("wb") as views_stream:
        views = pa.ipc.new_stream(views_stream, view_cache.SCHEMA)
        for rows, (decoded, hashed, *others), _ in measure_all(
            source, measures, f"Reading {source.name}"
        ):
            if others:
                views.write_batch(view_cache.view_batch(rows, hashed, *others))
            stream.write(decoded["pixels"].data)
            entries = np.empty(len(rows), _INDEX)
            entries["image"] = entries["group"] = hashed["hash"].view("<u8")[:, 0]
            entries["side"] = np.minimum(rows["width"], rows["height"])
            for row, value in enumerate(text_column(rows, column).to_pylist() if column else ()):
                if value:
                    digest, has_groups = xxhash.xxh3_64_digest(value.encode()), True
                    entries["group"][row] = int.from_bytes(digest, "little")
            index += entries.tobytes()
        for each in (stream, views_stream):
            each.flush()
            os.fsync(each.fileno())
    count = len(index) // _INDEX.itemsize
    if column and not has_groups:
        raise InputError(f"no image of {source.name} has a {column!r} to group by")

    contents = Contents(count, xxhash.xxh3_128_hexdigest(index))
    pixel_file, index_file, view_file = contents.files(folder)
    partial_views.replace(view_file) if for_views else partial_views.unlink()
    partial.replace(pixel_file)
    write_atomically(index_file, memoryview(index))
    return contents


def _check_room(source: Source, image_bytes: int, folder: Path) -> None:
    needed, free = (source.count or 0) * image_bytes, shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"the decoded images of {source.name} need {needed / 1e6:,.1f} MB, and the disk of "
            f"{folder} has {free / 1e6:,.1f} MB free"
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
        pixel_file, index_file, _ = contents.files(folder)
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

    def energies(self, scorer: Scorer) -> Float32[np.ndarray, " n"]:
        return np.concatenate([*self.stream_energies(scorer, "Scoring")])

    def reference_columns(self, scorer: Scorer, energies: np.ndarray) -> dict[str, np.ndarray]:
        """Their groups, and their views if the scorer gives any and those pixels were kept."""
        names, codes = np.unique(self.index["group"], return_inverse=True)
        columns = {GROUP: codes.astype(np.float32)} if len(names) < len(self) else {}
        if (path := self.path.with_suffix(".views")).exists() and scorer.view_measures:
            columns |= view_cache.reference_columns(path, self.rows, energies, scorer)
        return columns

    def stream_energies(self, scorer: Scorer, title: str) -> Iterator[Float32[np.ndarray, " k"]]:
        steps = measure_all(self._as_source(), [scorer.measure], title) if len(self) else ()
        return (step.columns[0]["energy"] for step in steps)

    def _as_source(self) -> Source:
        file = StoredFile(self.path.name, 0, "")

        def read(positions: np.ndarray) -> Batch:
            return Batch(file.rows(positions), self.read(positions))

        def pieces(request: Request) -> Iterator[Piece]:
            blocks = request.blocks(file, len(self), request.most)
            return (functools.partial(read, positions) for positions in blocks)

        shard = Shard(pieces, count=len(self), travels=False)
        return Source("the decoded images", "", [shard], ReadOptions())

    def full_batches(self, size: int) -> Iterator[Pixels]:
        """The first images come again to fill the last batch."""
        count = -(-len(self) // size) * size
        return self.subset(np.arange(count) % len(self)).batches(size)
