"""A set's embeddings, which lie in parts of their own and are joined to its rows by id."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float32, UInt8

from eld_jax.errors import reading
from eld_jax.files.descriptions import Versioned, read_versioned, write_json
from eld_jax.files.locations import Location, matching
from eld_jax.sources.keys import Keys, among, id_keys
from eld_jax.stats.copies.signatures import SIDE, Colours
from eld_jax.table import folder as table
from eld_jax.table.schema import as_binary, as_numpy

EMBEDDING, THUMBNAIL = "embedding", "thumbnail"
_FOLDER, _DESCRIPTION = "_embeddings", "_encoder.json"


@dataclass(frozen=True)
class EncoderOrigin:
    """Embeddings can be compared when their origins are equal.

    Attributes:
        location: What finds the encoder again from any working folder.
    """

    name: str = field(compare=False)
    location: str = field(compare=False)
    fingerprint: str
    width: int


class Embedded(NamedTuple):
    """The gray thumbnails and the colours tell a crop from a picture that is merely alike."""

    features: Float32[np.ndarray, "n d"]
    thumbnails: UInt8[np.ndarray, "n 64 64"]
    colours: Colours

    def take(self, rows: np.ndarray | slice) -> "Embedded":
        return Embedded(*(each[rows] for each in self))


def as_rows(ids: pa.StringArray, features: np.ndarray, pixels: np.ndarray) -> pa.RecordBatch:
    lists = pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
    return pa.record_batch({"id": ids, EMBEDDING: lists, THUMBNAIL: as_binary(pixels)})


def vectors(batch: pa.RecordBatch) -> Float32[np.ndarray, "n d"]:
    return batch[EMBEDDING].flatten().to_numpy().reshape(len(batch), -1)


def thumbnails(batch: pa.RecordBatch) -> UInt8[np.ndarray, "n 64 64"]:
    return as_numpy(batch[THUMBNAIL], np.uint8, SIDE, SIDE)


class Embeddings(NamedTuple):
    """By one encoder.

    Attributes:
        read: The batches that hold any of some sorted keys of ids, with at least these columns.
    """

    origin: EncoderOrigin
    read: Callable[[Keys, list[str]], Iterable[pa.RecordBatch]]

    @classmethod
    def of(cls, origin: EncoderOrigin, batches: Iterable[pa.RecordBatch]) -> "Embeddings":
        return cls(origin, lambda *_: batches)

    def blocks(self, ids: Keys, columns: list[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """Those that it has of these ids, with their places among them."""
        ordered = ids[order := np.argsort(ids)]
        for batch in self.read(ordered, ["id", *columns]):
            if (is_wanted := among(keys := id_keys(batch["id"]), ordered)).any():
                own = batch.select(columns)
                places = order[ordered.searchsorted(keys[is_wanted])]
                yield places, own if is_wanted.all() else own.filter(is_wanted)


class _Description(Versioned, frozen=True, kw_only=True):
    format_version: int = table.FORMAT_VERSION
    encoder: EncoderOrigin


def folders(of_table: Location) -> dict[EncoderOrigin, Location]:
    """Those without a description are the user's own."""
    found = {}
    for path in matching(of_table / _FOLDER, f"*/{_DESCRIPTION}"):
        with reading(path):
            found[read_versioned(path, _Description, table.FORMAT_VERSION).encoder] = path.parent
    return found


def begin(of_table: Location, origin: EncoderOrigin) -> None:
    """Make the folder for an encoder's parts."""
    name = re.sub(r"[^A-Za-z0-9-]+", "-", origin.name)[-60:].strip("-")
    usual = of_table / _FOLDER / f"{name}-{origin.fingerprint[:8]}"
    (folder := folders(of_table).get(origin, usual)).mkdir(parents=True, exist_ok=True)
    write_json(folder / _DESCRIPTION, _Description(encoder=origin))


def stored(of_table: Location) -> tuple[Embeddings, ...]:
    return tuple(Embeddings(o, partial(_read, path)) for o, path in folders(of_table).items())


def _read(folder: Location, wanted: Keys, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for part in table.parts(folder):
        if among(table.part_keys(part), wanted).any():
            with table.advising_a_rerun():
                yield from table.read_part(part, columns).to_batches()
