"""Each target takes any bytes. It may refuse them with an `InputError`, and raise nothing else."""

import io
import pickle
import struct
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import tifffile
from PIL import Image
from tensorboardX.record_writer import masked_crc32c

from eld_jax.decode.batches import decode_batch
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError, reading
from eld_jax.measures.scorers.published.torch_file import Record, TorchFile
from eld_jax.sources.formats.records import READERS
from eld_jax.sources.images import open_images
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.skipped import Skipped
from eld_jax.table.plain.scores import read_ids, read_plain_scores

_PIXELS = (np.arange(192).reshape(3, 8, 8) * 5 % 251).astype(np.uint8)
_BATCHES = 4


class Target(NamedTuple):
    """`seeds` are sound inputs to start from. `run` gets an empty folder and an input."""

    run: Callable[[Path, bytes], None]
    seeds: list[bytes]

    def attempt(self, folder: Path, data: bytes) -> None:
        with suppress(InputError):
            self.run(folder, data)


def _saved(save: Callable[..., object], *arrays: Any, **named: Any) -> bytes:
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


def _tar(members: list[tuple[str, bytes]], form: Any = tarfile.GNU_FORMAT) -> bytes:
    blocks = []
    for name, content in members:
        (header := tarfile.TarInfo(name)).size = len(content)
        blocks += [header.tobuf(form), content, bytes(-len(content) % tarfile.BLOCKSIZE)]
    return b"".join(blocks) + bytes(tarfile.BLOCKSIZE)


def _images(name: str, folder: Path, data: bytes) -> None:
    (folder / name).write_bytes(data)
    source, ids = open_images(folder / name, ReadOptions(with_sidecars=True)), []
    for batch in islice(source.batches(), _BATCHES):
        if not isinstance(batch, Skipped):
            decode_batch(batch.contents, [Preprocessing(8, 8)], source.options.pixels)
            assert len(batch.rows) == len(batch.contents)
            ids += batch.rows["id"].to_pylist()
    assert len(set(ids)) == len(ids)


def _tar_headers(folder: Path, data: bytes) -> None:
    """Checksums are mended, or no change would get past them."""
    blocks = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        if blocks[start + 257 : start + 262] == b"ustar":
            blocks[start + 148 : start + 156] = b" " * 8
            blocks[start + 148 : start + 155] = b"%06o\0" % sum(blocks[start : start + 512])
    _images("a.tar", folder, bytes(blocks))


def _tar_grouping(folder: Path, data: bytes) -> None:
    """A name a line. Each file holds its own name, so whose file it is can be checked."""
    lines = data.replace(b"\0", b"").decode(errors="surrogateescape").split("\n")
    names = [name for name in lines if name and not name.endswith("/")]
    content = _tar([(name, b"%d" % number) for number, name in enumerate(names)])
    (folder / "a.tar").write_bytes(content)
    ids, owners = [], dict[bytes, set[str]]()
    for sample in open_images(folder / "a.tar", ReadOptions(with_sidecars=True)).samples():
        if isinstance(sample, Skipped) or not isinstance(sample.content, bytes):
            continue
        ids.append(sample.id)
        for number in sample.sidecars.values():
            owners.setdefault(number, set()).add(names[int(sample.content)])
    assert len(set(ids)) == len(ids)
    for number, own in owners.items():
        if (name := names[int(number)]).isascii() and "/" not in name + "".join(own):
            # Its owners all start as it does, up to a dot.
            assert all(each.split(".")[0] == name.split(".")[0] for each in own)
            exact = {each for each in ids if each == f"a.tar:{name.rpartition('.')[0]}.png"}
            assert not exact or all(each.startswith(name.rpartition(".")[0]) for each in own)


def _arrays(name: str, folder: Path, data: bytes) -> None:
    try:
        _images(name, folder, data)
    except InputError:
        _scores(name, folder, data)


def _scores(name: str, folder: Path, data: bytes) -> None:
    (path := folder / name).write_bytes(data)
    energies = read_plain_scores(path, ReadOptions()).energies
    assert len(energies)
    assert np.isfinite(energies).all()
    assert len(read_ids(path, ReadOptions()) or energies) == len(energies)


def _list_of_paths(folder: Path, data: bytes) -> None:
    """It stays in its folder, so that no other file of the machine is read."""
    (inner := folder / "1/2/3").mkdir(parents=True, exist_ok=True)
    (inner / "a.png").write_bytes(_picture("PNG"))
    _images("list.csv", inner, data.translate(None, b"/\\~"))


def _tfrecord(folder: Path, data: bytes) -> None:
    (path := folder / "a.tfrecord").write_bytes(data)
    with reading(path):
        records = list(READERS["tfrecord"](path))
    assert data.startswith(b"".join(map(_framed, records)))


def _framed(record: bytes) -> bytes:
    parts = struct.pack("<Q", len(record)), record
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


def _torch_file(folder: Path, data: bytes) -> None:
    """The input is the pickle in it."""
    with zipfile.ZipFile(path := folder / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", data)
        archive.writestr("a/data/0", bytes(48))
    with reading(path):
        content = (file := TorchFile(path)).content
        tensors = content.values() if isinstance(content, dict) else [content]
        sizes = [file.array(each).nbytes for each in tensors if isinstance(each, Record)]
    assert max(sizes, default=0) <= 48


def _tensor_pickle() -> bytes:
    storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI12\ntQ"
    view = b"".join(pickle.dumps(value, 2)[2:-1] for value in (1, (2, 3), (4, 1)))
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + view + b"tR"
    return b"\x80\2ccollections\nOrderedDict\n)RVweight\n" + tensor + b"s."


def _picture(form: str, pixels: np.ndarray = _PIXELS[0]) -> bytes:
    return _saved(Image.fromarray(pixels).save, form)


_SAMPLE = [("a/" * 60 + "b.png", _picture("PNG")), ("é.cls", b"1"), ("é.tif", _picture("TIFF"))]
_DEEP = _PIXELS[0] * np.uint16(16)

TARGETS = {
    "tar-headers": Target(
        _tar_headers,
        [_tar(_SAMPLE), _tar(_SAMPLE, tarfile.PAX_FORMAT), _tar([("x.tar", _tar(_SAMPLE[:1]))])],
    ),
    "tar-grouping": Target(
        _tar_grouping,
        [b"a.png\nb.1.png\na.txt\nb.1.cls\na.mask.png\na.png\nb.1.png.json\n./c/d.JPG\nc/d.en.txt"],
    ),
    "idx": Target(
        partial(_images, "a-idx3-ubyte"),
        [struct.pack(">2x2B3I", 8, 3, 3, 8, 8) + _PIXELS.tobytes()],
    ),
    "npy": Target(
        partial(_arrays, "a.npy"),
        [
            _saved(np.save, each)
            for each in (
                _PIXELS,
                np.asfortranarray(_PIXELS / 255),
                np.resize(_PIXELS, (2, 784)),
                np.ones(3),
                np.ones(2, [("id", "U2"), ("nll", "f4")]),
            )
        ],
    ),
    "npz": Target(
        partial(_arrays, "a.npz"),
        [_saved(np.savez, _PIXELS, [1, 2, 3]), _saved(np.savez, logp=[1.5], a=_PIXELS[0, 0])],
    ),
    "safetensors": Target(
        partial(_arrays, "a.safetensors"),
        [safetensors.numpy.save({"x": _PIXELS, "y": np.arange(3)})],
    ),
    "tfrecord": Target(_tfrecord, [_framed(b"first") + _framed(b"") + _framed(b"third")]),
    "plain-scores": Target(
        partial(_scores, "a.csv"),
        [
            b'Title\n\npath,energy\n"a,b",-1.5\n# remark\nb,2e3\ntotal,1\n',
            b"id;log p;dataset\r\n1;1.234,5;x\r\n2;0,5;x\r\n",
            b"1.5 2\n",
            b"1,05\n2\n",
        ],
    ),
    "lists": Target(_list_of_paths, [b"path,label\na.png,1\nb.png,2\na.png,3\n", b"a.png 1\n"]),
    "torch": Target(_torch_file, [_tensor_pickle()]),
    "pictures": Target(
        partial(_images, "a"),
        [
            *(_picture(form, _DEEP) for form in ("PNG", "PPM", "TIFF")),
            _picture("JPEG"),
            _saved(tifffile.imwrite, _PIXELS[:2], imagej=True),
            _saved(tifffile.imwrite, _PIXELS, photometric="minisblack", metadata=None),
        ],
    ),
}
