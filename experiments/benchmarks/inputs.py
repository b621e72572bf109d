"""What the benchmarks read. Each input is made once, in the work folder."""

import io
import os
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import eld_jax
from eld_jax.files.descriptions import write_json
from eld_jax.measures.scorers import packaged
from eld_jax.table import folder as table
from eld_jax.table.clusters import keep_clusters
from eld_jax.table.reader import open_store
from eld_jax.table.schema import SCHEMA, SIGNATURE, as_binary
from eld_jax.table.views import STORED, VIEWS

CONTAINERS = ("npy", "tar", "parquet", "zip", "files")

_DISTINCT, _PER_SHARD, _PER_ROW_GROUP, _PER_PART = 2000, 5000, 100, 50_000
_CAMERA_SIZE, _CAMERA_FILES, _SMALL_FILES = (4000, 3000), 20, 3000
_FORMAT_1 = pa.schema(list(SCHEMA)[: SCHEMA.names.index("file_mark")])


def encoded(picture: Image.Image, kind: str, **options: object) -> bytes:
    picture.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


@dataclass(frozen=True)
class Inputs:
    """Images repeat, as decoding one takes as long the second time.

    Attributes:
        photographs: A folder of JPEGs, such as ImageNet's. Without it, procedural ones stand in.
    """

    work: Path
    photographs: Path | None = None

    @classmethod
    def kept_in(cls, work: Path | None, scratch: Path, photographs: Path | None = None) -> "Inputs":
        """Their paths are absolute, as the commands that read them run in another folder."""
        return cls((work or scratch / "inputs").resolve(), photographs)

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.work / name).exists():
            partial = self.work / f"partial-{name}"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            make(partial)
            partial.rename(path)
        return path

    @cached_property
    def _jpegs(self) -> list[bytes]:
        if self.photographs:
            paths = (
                p for p in self.photographs.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg")
            )
            return [path.read_bytes() for path in sorted(paths)[:_DISTINCT]]
        shapes, grain = (eld_jax.generate(name, 32) for name in ("dead-leaves", "gaussian"))
        smooth = (Image.fromarray(x).resize((500, 375), Image.Resampling.BICUBIC) for x in shapes)
        texture = (Image.fromarray(np.tile(x, (6, 8, 1))[:375, :500]) for x in grain)
        pairs = zip(smooth, texture, strict=True)
        return [encoded(Image.blend(*pair, 0.2), "JPEG", quality=90) for pair in pairs]

    def pictures(self) -> Iterator[Image.Image]:
        return (Image.open(io.BytesIO(each)).convert("RGB") for each in self._jpegs)

    @cached_property
    def thumbnails(self) -> list[Image.Image]:
        return [each.resize((64, 64), Image.Resampling.BOX) for each in self.pictures()]

    @cached_property
    def pngs(self) -> list[bytes]:
        return [encoded(each, "PNG") for each in self.thumbnails]

    def small_images(self, container: str, count: int) -> Path:
        """RGB at 64x64: in a `.npy`, or else as PNGs."""

        def make(folder: Path) -> None:
            if container == "npy":
                stack, shape = np.array(self.thumbnails), (count, 64, 64, 3)
                array = np.lib.format.open_memmap(folder / "x.npy", "w+", np.uint8, shape)
                for start in range(0, count, len(stack)):
                    array[start : start + len(stack)] = stack[: count - start]
            else:
                _WRITERS[container](folder, self.pngs, count, "png")

        return self.made(f"{container}-{count}", make)

    def jpegs(self, kind: str, count: int) -> Path:
        """`original`, `small` at about 300x200, or `camera` at 12 megapixels."""

        def shrunk(picture: Image.Image) -> Image.Image:
            scale = (300 * 200 / (picture.width * picture.height)) ** 0.5
            size = round(scale * picture.width), round(scale * picture.height)
            return picture.resize(size, Image.Resampling.LANCZOS)

        def camera(picture: Image.Image) -> Image.Image:
            """With a sensor's noise, which decides the size of such a file."""
            large = np.asarray(picture.resize(_CAMERA_SIZE, Image.Resampling.BICUBIC))
            noise = np.random.default_rng(0).normal(0, 3, (*large.shape[:2], 1))
            return Image.fromarray((large + np.float32(noise)).clip(0, 255).astype(np.uint8))

        def make(folder: Path) -> None:
            contents = self._jpegs
            if kind != "original":
                change, most = (
                    (shrunk, _SMALL_FILES) if kind == "small" else (camera, _CAMERA_FILES)
                )
                laps = (p.crop((lap, 0, *p.size)) for lap in range(most) for p in self.pictures())
                pictures = islice(laps, min(count, most))
                contents = [encoded(change(each), "JPEG", quality=90) for each in pictures]
            write_files(folder, contents, count, "jpg")

        return self.made(f"jpegs-{kind}-{count}", make)

    def some_jpegs(self) -> list[bytes]:
        """The contents of a hundred originals."""
        return [path.read_bytes() for path in sorted(self.jpegs("original", 100).rglob("*.jpg"))]

    def distinct_jpegs(self, count: int) -> Path:
        """In one folder. Each lap of the photographs is turned further, so that few are copies."""

        def make(folder: Path) -> None:
            laps = ((lap, each) for lap in range(count) for each in self.pictures())
            for row, (lap, picture) in enumerate(islice(laps, count)):
                turned = picture.rotate(17 * lap, Image.Resampling.BICUBIC)
                mask = Image.new("1", picture.size, 1).rotate(17 * lap)
                Image.composite(turned, picture, mask).save(folder / f"{row}.jpg", quality=95)

        return self.made(f"jpegs-distinct-{count}", make)

    def table(
        self, count: int, pairs: tuple[int, int] = (1, 1), *, with_views: bool = False
    ) -> Path:
        """By `builtin`. Without the views it is of format 1, so that the last release opens it.

        One row in a hundred is a duplicate. `pairs` is how many shards and labels there are.
        """
        name = f"table-{count}-{pairs[0]}-{pairs[1]}{'-views' * with_views}"

        def make(folder: Path) -> None:
            write_table(folder, count, *pairs, signatures=random_signatures if with_views else None)
            keep_clusters(folder, open_store(folder, table.read_description(folder)))

        return self.made(name, make)


def _shards(contents: list[bytes], count: int, suffix: str) -> Iterator[list[tuple[str, bytes]]]:
    members = zip((f"{row:08d}.{suffix}" for row in range(count)), cycle(contents))
    return iter(lambda: list(islice(members, _PER_SHARD)), [])


def write_files(folder: Path, contents: list[bytes], count: int, suffix: str) -> None:
    for number, members in enumerate(_shards(contents, count, suffix)):
        (folder / str(number)).mkdir()
        for name, content in members:
            with open(os.path.join(folder, str(number), name), "wb") as stream:
                stream.write(content)


def write_tars(folder: Path, contents: list[bytes], count: int, suffix: str) -> None:
    """As WebDataset has them, with a class for each image."""
    for number, members in enumerate(_shards(contents, count, suffix)):
        with tarfile.open(folder / f"{number:05d}.tar", "w") as archive:
            for name, content in members:
                for each, data in ((name[:-3] + "cls", name[-6:-4].encode()), (name, content)):
                    header = tarfile.TarInfo(each)
                    header.size = len(data)
                    archive.addfile(header, io.BytesIO(data))


def write_zips(folder: Path, contents: list[bytes], count: int, suffix: str) -> None:
    for number, members in enumerate(_shards(contents, count, suffix)):
        with zipfile.ZipFile(folder / f"{number:05d}.zip", "w") as archive:
            for name, content in members:
                archive.writestr(name, content)


def write_parquet(folder: Path, contents: list[bytes], count: int, suffix: str) -> None:
    """As Hugging Face's `datasets` has them."""
    for number, members in enumerate(_shards(contents, count, suffix)):
        images = [{"bytes": content, "path": name} for name, content in members]
        rows = pa.table({"image": images, "label": np.arange(len(images)) % 100})
        pq.write_table(rows, folder / f"{number:05d}.parquet", row_group_size=_PER_ROW_GROUP)


_WRITERS = {
    "files": write_files,
    "tar": write_tars,
    "zip": write_zips,
    "parquet": write_parquet,
}


def random_signatures(hashes: np.ndarray) -> list[np.ndarray]:
    """The bytes of each kind. They are equal where the hashes are."""
    mixers = np.random.default_rng(0).integers(2**63, size=(1, 13), dtype=np.uint64) * 2 + 1
    words = hashes.view(np.uint64)[:, :1] * mixers
    values = (words ^ words >> 32).view(np.uint8)
    values[:, 64:96] &= ~values[:, 32:64]  # No cell twists both ways.
    return np.split(values[:, :102], [32, 96], axis=1)


def write_table(
    folder: Path,
    count: int,
    shards: int = 1,
    labels: int = 1,
    *,
    signatures: Callable[[np.ndarray], list[np.ndarray]] | None,
) -> None:
    """Without `signatures` it is of format 1."""
    rng, of_views = map(np.random.default_rng, (0, 1))
    constant = {
        "contrast": 40.0,
        "width": 64,
        "height": 64,
        "format": "PNG",
        "size": 1,
        "stamp": "1",
    }
    label_means, shard_means = rng.normal(0, 1500, labels), rng.normal(-9000, 2000, shards)
    for number, start in enumerate(range(0, count, _PER_PART)):
        rows = np.arange(start, min(start + _PER_PART, count))
        size, shard, label = len(rows), rows * shards // count, rng.integers(labels, size=len(rows))
        hashes = rng.integers(256, size=(size, 16), dtype=np.uint8)
        hashes[: size // 100] = hashes[size - size // 100 :]
        columns = {name: pa.repeat(value, size) for name, value in constant.items()} | {
            "id": [
                f"{a:05d}.tar:{b:08d}.png"
                for a, b in zip(shard.tolist(), rows.tolist(), strict=True)
            ],
            "energy": np.float32(rng.normal(shard_means[shard] + label_means[label], 3000)),
            "hash": pa.Array.from_buffers(pa.binary(16), size, [None, pa.py_buffer(hashes)]),
            "label": pa.array(label).cast(pa.string()),
            "shard": pa.array([f"{each:05d}.tar" for each in range(shards)]).take(shard),
            "offset": rows,
        }
        part = pa.table(columns, _FORMAT_1)
        if signatures:
            columns |= {VIEWS[k].column: of_views.standard_normal(size, np.float32) for k in STORED}
            columns |= {name: pa.repeat(False, size) for name in ("is_blank", "is_bordered")}
            columns |= {name: pa.repeat(512, size) for name in ("width", "height", "file_mark")}
            columns |= {"encoded_size": columns["width"]}
            columns |= dict(zip(SIGNATURE, map(as_binary, signatures(hashes)), strict=True))
            part = pa.table(columns, SCHEMA)
        table.write_part(table.part_path(folder, number, 0), part)
    table.write_skipped(folder, [])
    origin, _ = packaged.origin_and_reference(packaged.BUILTIN)
    shape = {"height": 64, "width": 64, "channels": 1, "resize": "box"}
    description: dict[str, object] = {
        **{"format_version": 1, "source": [], "root": "", "precision": "float32", "limit": None},
        **{"seed": 0, "shards": shards, "rows": count},
        "read_options": {"column": None, "value_range": None},
        "origin": {"scorer": "builtin", "fingerprint": origin.fingerprint, "preprocessing": shape},
    }
    if signatures:
        description |= {"format_version": table.FORMAT_VERSION, "views": STORED}
    write_json(folder / table.DESCRIPTION, description)
