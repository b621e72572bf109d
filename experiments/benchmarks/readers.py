"""Each reader beside a plain loop over its own library, and its memory at ten times the size."""

import io
import json
import tarfile
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import safetensors.numpy
import tifffile
from PIL import Image

from experiments.benchmarks.inputs import Inputs, encoded, write_files, write_tars

# Both sides make the scorer's gray thumbnails. Their clocks start after their imports.
_TIMED = """
import io, sys, time
from pathlib import Path
import numpy as np
from PIL import Image
{imports}
source = Path(sys.argv[1])

def thumbnail(image):
    picture = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    return picture.resize((64, 64), Image.Resampling.BOX).convert("L").tobytes()

def blocks(array):
    count = array.get_shape()[0] if hasattr(array, "get_shape") else len(array)
    for start in range(0, count, 256):
        yield from array[start : min(start + 256, count)]

start = time.perf_counter()
{loop}
print(count, time.perf_counter() - start)
"""
OURS = _TIMED.format(
    imports="from eld_jax.pipeline.reading import read_images",
    loop="count = sum(1 for _ in read_images(source, color=False))",
)


class Reader(NamedTuple):
    """`write` fills a folder with some images, and may name the file in it that is the source."""

    size: int
    write: Callable[[Inputs, Path, int], object]
    library: str
    imports: str
    images: str
    name: str = ""

    @property
    def plain_loop(self) -> str:
        loop = f"count = sum(1 for image in {self.images} if thumbnail(image))"
        return _TIMED.format(imports=self.imports, loop=loop)

    def source(self, inputs: Inputs, kind: str, count: int) -> Path:
        folder = inputs.made(f"{kind}-{count}", lambda folder: self.write(inputs, folder, count))
        return folder / self.name


def _stack(inputs: Inputs, count: int) -> np.ndarray:
    return np.resize(np.array(inputs.thumbnails), (count, 64, 64, 3))


def _hdf5(inputs: Inputs, folder: Path, count: int) -> None:
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset(
            "x", data=_stack(inputs, count), chunks=(min(count, 64), 64, 64, 3), compression="lzf"
        )


def _arrow(inputs: Inputs, folder: Path, count: int) -> None:
    import datasets

    datasets.disable_progress_bars()
    images = [{"bytes": png, "path": None} for png in islice(cycle(inputs.pngs), count)]
    rows = datasets.Dataset(pa.table({"image": images})).cast_column("image", datasets.Image())
    rows.save_to_disk(folder)


def _lists(inputs: Inputs, folder: Path, count: int) -> None:
    import datasets

    datasets.disable_progress_bars()
    rows = pa.table(
        {"images": [[{"bytes": png, "path": ""} for png in inputs.pngs[:4]]] * (count // 4)}
    )
    listed = datasets.Dataset(rows).cast_column("images", datasets.List(datasets.Image()))
    listed.to_parquet(folder / "x.parquet", batch_size=100)


def _image_folder(inputs: Inputs, folder: Path, count: int) -> None:
    write_files(folder, inputs.pngs, count, "png")
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.png"))
    rows = (json.dumps({"file_name": name, "label": i % 9}) for i, name in enumerate(names))
    (folder / "metadata.jsonl").write_text("\n".join(rows))
    (folder / "list.txt").write_text("\n".join(names))


def _tar_of_tars(inputs: Inputs, folder: Path, count: int) -> None:
    write_tars(folder, inputs.pngs, count, "png")
    inner = sorted(folder.iterdir())
    with tarfile.open(folder / "x.tar", "w") as archive:
        for path in inner:
            archive.add(path, path.name)
            path.unlink()


def _cifar(inputs: Inputs, folder: Path, count: int) -> None:
    planes = np.array(inputs.thumbnails)[:, ::2, ::2].transpose(0, 3, 1, 2).reshape(-1, 3072)
    records = np.column_stack([np.uint8(np.arange(len(planes)) % 10), planes])
    np.resize(records, (count, 3073)).tofile(folder / "x.bin")


def _files(
    make: Callable[[Image.Image], bytes], suffix: str
) -> Callable[[Inputs, Path, int], None]:
    def write(inputs: Inputs, folder: Path, count: int) -> None:
        write_files(
            folder, list(map(make, islice(inputs.pictures(), min(count, 50)))), count, suffix
        )

    return write


def _planar_tiff(picture: Image.Image) -> bytes:
    planes = np.moveaxis(np.asarray(picture.resize((256, 256))), 2, 0) * np.uint16(257)
    tifffile.imwrite(stream := io.BytesIO(), planes, photometric="rgb", compression="zlib")
    return stream.getvalue()


def _heic(picture: Image.Image) -> bytes:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return encoded(picture, "HEIF", quality=60, enc_params={"preset": "ultrafast"})


def _slices(inputs: Inputs, count: int) -> Iterator[np.ndarray]:
    return islice(cycle([np.asarray(each.convert("L")) for each in inputs.thumbnails]), count)


READERS = {
    "hdf5": Reader(100_000, _hdf5, "h5py", "import h5py", 'blocks(h5py.File(source)["x"])', "x.h5"),
    "safetensors": Reader(
        100_000,
        lambda inputs, folder, n: safetensors.numpy.save_file(
            {"x": _stack(inputs, n)}, folder / "x"
        ),
        "safetensors",
        "from safetensors import safe_open",
        'blocks(safe_open(source, "np").get_slice("x"))',
        "x",
    ),
    "flat-rows": Reader(
        100_000,
        lambda inputs, folder, n: np.savez(
            folder / "x.npz", data=_stack(inputs, n).transpose(0, 3, 1, 2).reshape(n, -1)
        ),
        "NumPy",
        "",
        'np.load(source)["data"].reshape(-1, 3, 64, 64).transpose(0, 2, 3, 1)',
        "x.npz",
    ),
    "cifar": Reader(
        100_000,
        _cifar,
        "NumPy",
        "",
        'np.fromfile(source, "u1").reshape(-1, 3073)[:, 1:]'
        ".reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)",
        "x.bin",
    ),
    "saved-to-disk": Reader(
        100_000,
        _arrow,
        "datasets",
        "import datasets",
        '(row["image"] for row in datasets.load_from_disk(source))',
    ),
    "image-lists": Reader(
        100_000,
        _lists,
        "pyarrow",
        "import pyarrow.parquet as pq",
        '(Image.open(io.BytesIO(each["bytes"]))'
        " for rows in pq.ParquetFile(source).iter_batches(100)"
        ' for own in rows["images"].to_pylist() for each in own)',
        "x.parquet",
    ),
    "image-folder": Reader(
        100_000,
        _image_folder,
        "Pillow",
        "import json",
        '(Image.open(source / json.loads(row)["file_name"])'
        ' for row in open(source / "metadata.jsonl"))',
    ),
    "list": Reader(
        100_000,
        _image_folder,
        "Pillow",
        "",
        "(Image.open(source.parent / row.strip()) for row in open(source))",
        "list.txt",
    ),
    "tar-of-tars": Reader(
        100_000,
        _tar_of_tars,
        "tarfile",
        "import tarfile\ndef inside(archive, suffix):\n"
        "    return (archive.extractfile(m) for m in archive if m.name.endswith(suffix))",
        '(Image.open(io.BytesIO(png.read())) for inner in inside(tarfile.open(source), "tar")'
        ' for png in inside(tarfile.open(fileobj=inner), "png"))',
        "x.tar",
    ),
    "tiff-stack": Reader(
        100_000,
        lambda inputs, folder, n: tifffile.imwrite(
            folder / "x.tif", _slices(inputs, n), shape=(n, 64, 64), dtype="u1", compression="zlib"
        ),
        "tifffile",
        "import tifffile",
        "(page.asarray() for page in tifffile.TiffFile(source).pages)",
        "x.tif",
    ),
    "planar-tiffs": Reader(
        3000,
        _files(_planar_tiff, "tif"),
        "tifffile",
        "import tifffile",
        "(np.uint8(np.rint(np.moveaxis(tifffile.imread(p), 0, 2) / 257))"
        ' for p in source.rglob("*.tif"))',
    ),
    "heic": Reader(
        1000,
        _files(_heic, "heic"),
        "pi-heif",
        "import pi_heif\npi_heif.register_heif_opener()",
        'map(Image.open, source.rglob("*.heic"))',
    ),
}
