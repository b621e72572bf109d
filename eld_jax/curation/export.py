"""Copy a selection's images, captions and labels to a folder or to WebDataset shards.

Files are named by number. Of a user's text only labels reach a path, and those are quoted.
"""

import os
import re
import tarfile
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import xxhash

from eld_jax.arguments import checked
from eld_jax.curation.manifest import as_csv
from eld_jax.curation.selecting import Selection
from eld_jax.decode.pictures import Stored
from eld_jax.errors import InputError
from eld_jax.files import as_output, filling, require_vacant, write_atomically
from eld_jax.options import ExportFormat
from eld_jax.progress import track
from eld_jax.sources import kinds
from eld_jax.sources.batch import Sample
from eld_jax.sources.names import is_mask
from eld_jax.table.originals import Originals

MANIFEST = "manifest.csv"

_SUFFIX_OF = {"JPEG": "jpg", "MPO": "jpg", "JPEG2000": "jp2", "HEIF": "heic"}
_SAFE_SUFFIX = re.compile(r"[a-z0-9_-]{1,32}(\.[a-z0-9_-]{1,32}){0,3}")
_IMAGES = kinds.IMAGE_SUFFIXES + kinds.TIFF_SUFFIXES
_READ_AS_IMAGES = (*_IMAGES, ".tar", ".tgz", ".gz", ".zip", ".parquet")
_MAX_FOLDER_NAME, _MAX_FOLDER_DEPTH = 120, 8

# By suffix. The image comes first.
Files = dict[str, bytes]


@checked
def export_selection(
    selection: Selection,
    destination: str | os.PathLike[str],
    *,
    format: ExportFormat = "folder",
    shard_size: int = 10_000,
    seed: int = 0,
    progress: bool = True,
) -> None:
    """`destination` must be new or empty. Images are numbered in a shuffled order."""
    with exporting(selection, destination, format, shard_size, seed, progress=progress):
        pass


@contextmanager
def exporting(
    selection: Selection,
    destination: str | os.PathLike[str],
    format: ExportFormat,
    shard_size: int,
    seed: int,
    *,
    progress: bool = True,
) -> Iterator[Path]:
    """Gives the folder in which the whole export waits. It moves into place when the block ends."""
    if shard_size < 1 or seed < 0:
        raise InputError("the shard size must be at least 1, and the seed at least 0")
    path = as_output(destination, is_folder=True)
    require_vacant(path)
    for source in selection.pool.sources:
        if selection.per_source[source.name] and not source.candidate.has_images:
            raise InputError(f"{source.name} has scores and no images, so cannot be exported")

    numbers = np.random.default_rng(seed).permutation(selection.n)
    names = [""] * selection.n
    with filling(path, last=MANIFEST) as folder:
        writer = (
            _Shards(folder, selection.n, shard_size) if format == "webdataset" else _Folder(folder)
        )
        with track("Exporting", selection.n, show=progress) as advance:
            for scored, rows, places in selection.pool.locate(np.flatnonzero(selection.chosen)):
                for index, label, files in _files(Originals(scored, rows, with_sidecars=True)):
                    names[places[index]] = writer.add(int(numbers[places[index]]), label, files)
                    advance(1)
            writer.finish()
        listed = selection.manifest().append_column("file", pa.array(names, pa.large_string()))
        yield folder
        write_atomically(folder / MANIFEST, as_csv(listed))


def _files(originals: Originals) -> Iterator[tuple[int, str | None, Files]]:
    for index, sample in originals.samples():
        files = dict([_image(sample, originals.rows["format"][index].as_py(), originals)])
        for suffix, content in sample.sidecars.items():
            # Any other picture but a mask would be taken for another sample.
            is_image = f".{suffix}".endswith(_IMAGES) and not is_mask(f".{suffix}")
            if _SAFE_SUFFIX.fullmatch(suffix) and not is_image:
                files.setdefault(suffix, content)
        if sample.label is not None and not {"cls", "label"} & set(files):
            # WebDataset reads `cls` as an integer.
            is_number = re.fullmatch(r"-?[0-9]+", sample.label)
            files["cls" if is_number else "label"] = sample.label.encode()
        yield index, sample.label, files


def _image(sample: Sample, format_name: str, originals: Originals) -> tuple[str, bytes]:
    """The original bytes. An array or a slice has none, so is written as a PNG or as text."""
    content = sample.content
    suffix = _SUFFIX_OF.get(format_name, format_name.lower())
    if isinstance(content, (np.ndarray, Stored)):
        return originals.preprocessing.medium.as_file(content, originals.pixel_options)
    if f".{suffix}" not in _IMAGES:
        raise InputError(f"{sample.id} has the format {format_name!r}; score it again")
    return suffix, content if isinstance(content, bytes) else content.read_bytes()  # type: ignore[union-attr]


def _key(number: int) -> str:
    return f"{number:09d}"


class _Folder:
    """An image lies in a folder named for its label, as image loaders expect."""

    def __init__(self, root: Path):
        self._root = root

    def add(self, number: int, label: str | None, files: Files) -> str:
        parts = label.split("/", _MAX_FOLDER_DEPTH - 1) if label else []
        stem = "/".join([*map(_folder_name, parts), _key(number)])
        (self._root / stem).parent.mkdir(parents=True, exist_ok=True)
        for index, (suffix, content) in enumerate(files.items()):
            # In a folder, a sample's mask would be taken for an image of its own.
            if index == 0 or not f".{suffix}".endswith(_READ_AS_IMAGES):
                (self._root / f"{stem}.{suffix}").write_bytes(content)
        return f"{stem}.{next(iter(files))}"

    def finish(self) -> None:
        pass


def _folder_name(text: str) -> str:
    """Never empty or hidden, and with no dot or slash, so neither a way out nor a file's name."""
    name = re.sub(r"[^\w ,-]|^ | $|^_(?=_MACOSX$)", lambda found: _quoted(found[0]), text) or "%"
    if len(name.encode()) <= _MAX_FOLDER_NAME:
        return name
    return f"{name[: _MAX_FOLDER_NAME // 5]}~{xxhash.xxh3_64_hexdigest(text.encode())}"


def _quoted(character: str) -> str:
    return f"%{ord(character):02X}" if character.isascii() else quote(character)


class _Shards:
    """Samples arrive source by source. Each shard is gathered, then rewritten in shuffled order."""

    def __init__(self, root: Path, count: int, size: int):
        self._root, self._size = root, size
        self._numbers = [array("q") for _ in range(0, count, size)]
        self._lengths = [array("q") for _ in range(0, count, size)]

    def _name(self, shard: int) -> str:
        return f"{shard:06d}.tar"

    def add(self, number: int, label: str | None, files: Files) -> str:
        shard, blocks = number // self._size, bytearray()
        for suffix, content in files.items():
            header = tarfile.TarInfo(f"{_key(number)}.{suffix}")
            header.size = len(content)
            blocks += header.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)
        with (self._root / f"{shard}.gathered").open("ab") as stream:
            stream.write(blocks)
        self._numbers[shard].append(number)
        self._lengths[shard].append(len(blocks))
        return f"{self._name(shard)}:{_key(number)}.{next(iter(files))}"

    def finish(self) -> None:
        for shard, (numbers, lengths) in enumerate(zip(self._numbers, self._lengths, strict=True)):
            gathered, starts = self._root / f"{shard}.gathered", np.cumsum([0, *lengths])
            with gathered.open("rb") as source, (self._root / self._name(shard)).open("wb") as tar:
                for index in np.argsort(numbers):
                    source.seek(starts[index])
                    tar.write(source.read(lengths[index]))
                tar.write(bytes(2 * tarfile.BLOCKSIZE))
            gathered.unlink()
