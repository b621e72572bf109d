"""Loose files. An image lies in a folder named for its label, as image loaders expect."""

import os
import re
from functools import lru_cache
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from eld_jax.curation.export.formats.base import Format, Layout, Samples, key_of
from eld_jax.curation.export.formats.columns import DESCRIPTIONS, described
from eld_jax.curation.export.gathering import IMAGES
from eld_jax.curation.export.labels import as_number
from eld_jax.curation.export.work import Receipt

_READ_AS_IMAGES = (*IMAGES, ".tar", ".tgz", ".gz", ".zip", ".parquet")
_MAX_FOLDER_NAME, _MAX_FOLDER_DEPTH = 120, 8
# A shard is here only the work that a kill can lose.
_SHARDS, _LEAST_PER_SHARD, _MOST_PER_SHARD = 64, 32, 4096
# Hugging Face's `datasets` takes only the last folder for the label, and these words for splits.
_MISREAD = re.compile(
    r"/|(?<![^-_ 0-9])(train|test|val|dev|eval)(ing|id|idation|uation)?(?![^-_ 0-9])"
)
_METADATA = "metadata.parquet"
_SCHEMA = pa.schema({"file_name": pa.string(), **DESCRIPTIONS})


class Folder(Format):
    takes_text = True

    def __init__(self, layout: Layout):
        super().__init__(layout)
        labels = {label for _, label, _ in layout.tally.claims}
        # Loaders read the name of an image's folder, and nothing that lies beside the image.
        is_lost = labels != {None} and (
            len(labels) == 1 or not all(map(_is_told_by_folder, labels))
        )
        self._has_metadata = "txt" not in layout.tally.suffixes and (
            is_lost or bool({"txt", "json"} & layout.tally.files.keys())
        )

    @staticmethod
    def shard_size(count: int, asked: int) -> int:
        return min(max(count // _SHARDS, _LEAST_PER_SHARD), _MOST_PER_SHARD)

    def write(self, shard: int, samples: Samples) -> Receipt:
        root, receipt, rows, made = f"{self.layout.folder}/", Receipt([], {}), [], set()
        for number, record in samples:
            if (folder := _folder_of(record.label)) not in made:
                os.makedirs(root + folder, exist_ok=True)
                made.add(folder)
            stem = f"{folder}/{key_of(number)}" if folder else key_of(number)
            # A sample's mask would be taken for an image of its own.
            files = {s: c for s, c in record.files.items() if not f".{s}".endswith(_READ_AS_IMAGES)}
            if record.label is not None and not ("cls" in files or "label" in files):
                files["label" if as_number(record.label) is None else "cls"] = record.label.encode()
            files[record.suffix] = record.image_bytes()
            for suffix, content in files.items():
                _write(root + (name := f"{stem}.{suffix}"), content)
                receipt.sizes[name] = len(content)
            receipt.names.append(name := f"{stem}.{record.suffix}")
            if self._has_metadata:
                rows.append({"file_name": name, **described(record, self.layout)})
        if rows:
            with (self.layout.folder / self._part(shard)).open("wb") as stream:
                pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), stream)
                receipt.sizes[self._part(shard)] = stream.tell()
        return receipt

    def _part(self, shard: int) -> str:
        return f"{self.layout.notes.name}/{shard}.parquet"

    def finish(self) -> None:
        if not self._has_metadata:
            return
        folder = self.layout.folder
        with (folder / _METADATA).open("wb") as stream, pq.ParquetWriter(stream, _SCHEMA) as whole:
            for shard in range(self.layout.shards):
                with (folder / self._part(shard)).open("rb") as part:
                    whole.write_table(pq.ParquetFile(part).read())
        self.write_card(
            [*(f"**/*.{each}" for each in sorted(self.layout.tally.suffixes)), _METADATA]
        )


def _write(path: str, content: bytes) -> None:
    """A file object would cost as much as the writing of a small file."""
    descriptor, done = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666), 0
    try:
        while done < len(content):
            done += os.write(descriptor, content[done:])
    finally:
        os.close(descriptor)


def _is_told_by_folder(label: str | None) -> bool:
    return bool(label) and label == _folder_of(label) and not _MISREAD.search(label or "")


@lru_cache(maxsize=2**16)
def _folder_of(label: str | None) -> str:
    return "/".join(map(_folder_name, label.split("/", _MAX_FOLDER_DEPTH - 1))) if label else ""


def _folder_name(text: str) -> str:
    """Never empty or hidden, and with no dot or slash, so neither a way out nor a file's name."""
    name = re.sub(r"[^\w ,-]|^ | $|^_(?=_MACOSX$)", lambda found: _quoted(found[0]), text) or "%"
    if len(name.encode()) <= _MAX_FOLDER_NAME:
        return name
    return f"{name[: _MAX_FOLDER_NAME // 5]}~{xxhash.xxh3_64_hexdigest(text.encode())}"


def _quoted(character: str) -> str:
    return f"%{ord(character):02X}" if character.isascii() else quote(character)
