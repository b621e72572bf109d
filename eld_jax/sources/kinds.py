"""What a file is. A usual suffix is believed until the file is read; any other is looked into."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import IO, Any, Literal, NamedTuple

from eld_jax.decode import tiff_directory
from eld_jax.decode.pixels import TIFF
from eld_jax.decode.signatures import HEAD_BYTES, picture_format
from eld_jax.errors import Unreadable, reading
from eld_jax.sources.formats import cifar_records

Open = Callable[[], AbstractContextManager[IO[bytes]]]


class Kind(NamedTuple):
    """An "unreadable" file may hold images, and an "unknown" one cannot be shown to hold none."""

    role: Literal["image", "container", "unreadable", "unknown", "other"]
    name: str
    advice: str = ""


IMAGE, TEXT = Kind("image", "image file"), Kind("other", "text")
RAW = Kind("image", "camera raw file")
TAR, ZIP, PARQUET, ARROW, NUMPY, HDF5, SAFETENSORS, IDX, CIFAR, STACK = (
    Kind("container", name)
    for name in (
        *("tar", "zip", "Parquet", "Arrow", "NumPy", "HDF5", "safetensors", "idx", "CIFAR binary"),
        "TIFF stack",
    )
)
ARRAYS = (NUMPY, HDF5, SAFETENSORS)
WEIGHTS = Kind("other", "a model's weights")
VIDEO, DRAWING = Kind("other", "video"), Kind("other", "vector drawing")
_NO_IMAGE, _UNKNOWN = Kind("other", "not an image"), Kind("unknown", "of no known format")
_AS_ARRAY = "save its images with numpy.savez(FILE, data=IMAGES, labels=LABELS)"
_PICKLE = Kind(
    "unreadable",
    "a pickle, which could run code and is never loaded",
    f"if you trust it, load it with pickle.load(stream, encoding='latin1') and {_AS_ARRAY}",
)
_TORCH = _PICKLE._replace(advice=f"if you trust it, load it with torch.load and {_AS_ARRAY}")
_PACKED = Kind("unreadable", "compressed in a way that is not read", "unpack it")
_STORE = Kind("unreadable", "in a format that is not read", _AS_ARRAY)

# Those that cannot be decoded are listed so as to be reported.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".jpe", ".jfif", ".mpo", ".apng", ".gif", ".bmp", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".qoi", ".psd", ".dds"),
    *(".sgi", ".pcx", ".ico", ".jxl", ".exr", ".dcm"),
)
TIFF_SUFFIXES = (".tif", ".tiff")
_BY_SUFFIX = {
    (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"): TAR,
    (".zip",): ZIP,
    (".parquet",): PARQUET,
    (".arrow", ".feather"): ARROW,
    (".npy", ".npz"): NUMPY,
    (".h5", ".hdf5"): HDF5,
    (".safetensors",): SAFETENSORS,
    ("idx3-ubyte", "idx3-ubyte.gz"): IDX,
}
CONTAINER_SUFFIXES = tuple(suffix for suffixes in _BY_SUFFIX for suffix in suffixes)
SUFFIXES = IMAGE_SUFFIXES + TIFF_SUFFIXES + CONTAINER_SUFFIXES
# The content of these would mislead, or says nothing.
_BY_NAME = {
    r"\.(pth|pt)\.tar": WEIGHTS,
    r"\.(cr[23w]|nef|nrw|arw|dng|orf|rw2|raf|pef|srw)": RAW,
    r"\.(svgz?|eps|ai)": DRAWING,
    r"\.(pdf|doc[xm]?|xls[xm]?|pptx?|od[tsp]|epub|jar|whl|onnx|pyc|so|log)|thumbs\.db": _NO_IMAGE,
    r"\.(txt|jsonl?|csv|tsv)\.\w{2,3}|tfevents\..*|idx1-ubyte(\.gz)?|(^|/)lock\.mdb": _NO_IMAGE,
    r"\.(mdb|lmdb|rec|beton|mds|lance|mat|nii(\.gz)?|czi|nd2|lif|mrc)": _STORE,
    r"\.(tfrecords?|tfrec|array_record)(-\d+-of-\d+)?|(^|/)(\.zarray|zarr\.json)": _STORE,
}
_BY_START = {
    rb"PAR1": PARQUET,
    rb"ARROW1|\xff\xff\xff\xff..\0\0\x10\0\0\0": ARROW,
    rb"\x93NUMPY|PK\x03\x04.{26}[^\0]*?\.npy\x01\0": NUMPY,
    rb"\x89HDF\r\n": HDF5,
    rb"....\0\0\0\0\{ *\"": SAFETENSORS,
    rb"\0\0[\x08-\x0e][\x03\x04]\0": IDX,
    rb".{257}ustar": TAR,
    rb"PK\x03\x04.{26}[^\0]*?/data\.pkl": _TORCH,
    rb"PK\x03\x04": ZIP,
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": _PACKED,
    rb"....(ftyp|moov)(?!M4A)|\x1a\x45\xdf\xa3|RIFF....AVI ": VIDEO,
    rb"%PDF|\x7fELF|RIFF....WAVE|ID3|fLaC|OggS|....ftyp": _NO_IMAGE,
}
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open, b"BZh": bz2.open}
# Images as base64, or as a column for each pixel.
_IMAGES_IN_TEXT = re.compile(rb"[\t,\"](/9j/4|iVBORw0KGgo)|pixel_?1,pixel_?2,|,1x1,1x2,")
_HOLDS_ARRAYS = re.compile(rb"numpy|PIL\.|torch\._utils|\xff\xd8\xff[\xe0\xe1\xdb]|\x89PNG")
_NAMES_WEIGHTS = re.compile(rb"weight|kernel|state_dict|param_groups")
_PICKLE_BYTES = 2**20


def unpacker(head: bytes) -> Any:
    """What opens a stream that starts like this, or None if it is not compressed."""
    return next((way for mark, way in _UNPACKERS.items() if head.startswith(mark)), None)


def identify(name: str, open_file: Open, size: Callable[[], int]) -> Kind:
    lower = name.lower()
    if lower.endswith(IMAGE_SUFFIXES):
        return IMAGE
    if not (is_tiff := lower.endswith(TIFF_SUFFIXES)):
        for pattern, kind in _BY_NAME.items():
            if re.search(f"(?:{pattern})$", lower):
                return kind
        if lower.endswith(CONTAINER_SUFFIXES):
            return next(kind for ends, kind in _BY_SUFFIX.items() if lower.endswith(ends))
    try:
        with reading(name), open_file() as stream:
            kind = _by_content(lower, stream, size)
    except Unreadable:
        return IMAGE  # So that it is reported as one that could not be read.
    return IMAGE if is_tiff and kind.role != "container" else kind


def _by_content(name: str, stream: IO[bytes], size: Callable[[], int]) -> Kind:
    head = stream.read(HEAD_BYTES)
    if name.endswith(".bin") and cifar_records.label_bytes(stream, size()):
        return CIFAR
    kind = next((k for start, k in _BY_START.items() if re.match(start, head, re.DOTALL)), None)
    if (format_name := picture_format(head)) and kind not in (TAR, SAFETENSORS):
        return STACK if format_name == TIFF and tiff_directory.may_be_stack(stream) else IMAGE
    stream.seek(0)
    if unpack := unpacker(head):
        with suppress(EOFError, OSError, lzma.LZMAError):
            return _compressed(unpack(stream).read(HEAD_BYTES))
        return _PACKED
    if kind in (_PICKLE, _TORCH):
        start = stream.read(_PICKLE_BYTES)
        is_model = _NAMES_WEIGHTS.search(start)
        return WEIGHTS if is_model else kind if _HOLDS_ARRAYS.search(start) else _NO_IMAGE
    if kind or not _is_text(head):
        return kind or _UNKNOWN
    return (
        _STORE
        if name.endswith((".tsv", ".csv", ".jsonl")) and _IMAGES_IN_TEXT.search(head)
        else TEXT
    )


def _compressed(head: bytes) -> Kind:
    kinds = (kind for start, kind in _BY_START.items() if re.match(start, head, re.DOTALL))
    if (kind := next(kinds, None)) in (TAR, IDX):
        return TAR if kind is TAR else IDX
    return TEXT if kind is None and _is_text(head) and not picture_format(head) else _PACKED


def _is_text(head: bytes) -> bool:
    return head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(
        rb"[\0-\x06\x0e-\x19]", head
    )
