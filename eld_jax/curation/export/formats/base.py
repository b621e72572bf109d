"""What a format is given, and what it has to do."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from eld_jax.curation.export.labels import Classes
from eld_jax.curation.export.records import Record
from eld_jax.curation.export.tally import Tally
from eld_jax.curation.export.work import Receipt
from eld_jax.decode.pixel_options import PixelOptions

# Each with its number in the export.
Samples = Iterator[tuple[int, Record]]

# The files that every format makes fields of its own from.
USUAL_FILES = ("txt", "json", "label", "cls")
_MOST_OTHER_FIELDS = 64
_AS_STORED = PixelOptions()


class Layout(NamedTuple):
    """
    Attributes:
        notes: A folder for what a stopped export needs, and a finished one does not.
        pixels: The reading options of each source.
    """

    folder: Path
    notes: Path
    count: int  # type: ignore[assignment]
    shard_size: int
    tally: Tally
    classes: Classes
    pixels: Sequence[PixelOptions]

    @property
    def shards(self) -> int:
        return -(-self.count // self.shard_size)

    def numbers(self, shard: int) -> range:
        return range(shard * self.shard_size, min((shard + 1) * self.shard_size, self.count))

    def options_of(self, record: Record) -> PixelOptions:
        return self.pixels[record.source] if record.is_original else _AS_STORED

    def other_files(self) -> list[str]:
        """The suffixes that become fields beyond the usual ones."""
        others = sorted(self.tally.files.keys() - USUAL_FILES)
        return sorted(sorted(others, key=lambda s: -self.tally.files[s])[:_MOST_OTHER_FIELDS])


class Format(ABC):
    """Several threads may write shards at once."""

    takes_text = False

    def __init__(self, layout: Layout):
        self.layout = layout

    @staticmethod
    def shard_size(count: int, asked: int) -> int:
        return asked

    def leaders(self) -> list[int]:
        """The places in the selection of any samples that have to come first."""
        return []

    @abstractmethod
    def write(self, shard: int, samples: Samples) -> Receipt: ...

    def finish(self) -> None:  # noqa: B027
        """Write whatever describes the whole."""

    def receipt(self, name: str, members: Sequence[object]) -> Receipt:
        """Of a shard that is one file."""
        size = (self.layout.folder / name).stat().st_size
        return Receipt([f"{name}:{each}" for each in members], {name: size})

    def write_card(self, patterns: list[str]) -> None:
        """Hugging Face's `datasets` would otherwise load the files with the commonest suffix."""
        configs = [{"config_name": "default", "data_files": [{"split": "train", "path": patterns}]}]
        card = f"---\nconfigs: {json.dumps(configs)}\n---\n\nExported by eld-jax. "
        (self.layout.folder / "README.md").write_text(f"{card}`manifest.csv` lists the images.\n")


def key_of(number: int) -> str:
    return f"{number:09d}"


def text_of(content: bytes | None) -> str | None:
    return content.decode("utf-8-sig", "backslashreplace") if content else None
