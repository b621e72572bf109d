"""`text:FILE`: a text cut into passages, each held as an image one row high."""

import dataclasses
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from fsspec.compression import compr
from fsspec.utils import infer_compression

from eld_jax.errors import InputError, reading
from eld_jax.sources import alphabet
from eld_jax.sources.base import Location, ReadOptions, Sample, Source, Stored, StoredFile, Wanted
from eld_jax.sources.locate import as_location, locate
from eld_jax.sources.preprocess import Preprocessing

PREFIX = "text:"
_CHARACTERS_PER_READ = 2**18
_SPACE = b"\0"
_FOREIGN_LETTERS = re.compile(r"[^\W\d_a-z]")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_MAX_FOREIGN_SHARE = 0.2


@dataclass(frozen=True)
class TextShard:
    """The scorer decides `length`. What is left over at the end of the file is not a passage."""

    path: Location
    file: StoredFile
    length: int = 0
    count = None

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        row, waiting = 0, b""
        for tokens in self._tokens():
            waiting += tokens
            whole = len(waiting) // self.length
            passages = np.frombuffer(waiting, np.uint8, whole * self.length)
            for passage in passages.reshape(whole, 1, self.length):
                if wanted(passage_id := self.file.row_id(row)):
                    yield Sample(passage_id, passage, self.file, row)
                row += 1
            waiting = waiting[whole * self.length :]
        if row == 0:
            raise InputError(f"{self.path} is shorter than one passage of {self.length} characters")

    def _tokens(self) -> Iterator[bytes]:
        letters = foreign = 0
        last = _SPACE
        with reading(self.path), self.path.open("rb") as raw:
            unpacked = compr[infer_compression(self.path.name.lower())](raw, mode="rb")
            with io.TextIOWrapper(unpacked, "utf-8-sig", "surrogateescape") as stream:
                while text := stream.read(_CHARACTERS_PER_READ):
                    if _NOT_TEXT.search(text):
                        raise InputError(f"{self.path} is not UTF-8 text")
                    folded = alphabet.fold(text)
                    tokens = alphabet.to_tokens(folded)
                    letters += len(tokens) - tokens.count(_SPACE)
                    foreign += 0 if folded.isascii() else len(_FOREIGN_LETTERS.findall(folded))
                    if foreign > _MAX_FOREIGN_SHARE * (letters + foreign):
                        raise InputError(
                            f"{self.path} is not in Latin letters, and only a to z are read"
                        )
                    if tokens := tokens.removeprefix(_SPACE) if last == _SPACE else tokens:
                        last = tokens[-1:]
                        yield tokens


def open_text(name: str, options: ReadOptions) -> Source:
    path = as_location(name.removeprefix(PREFIX))
    found = locate([path], ("",))
    if not found.names:
        raise InputError(f"{path} holds no files")
    shards = [
        TextShard(found.root / each, StoredFile.of(found.root / each, each)) for each in found.names
    ]
    stored = Stored(
        (PREFIX + found.paths[0],), found.root, lambda: (shard.file for shard in shards)
    )
    return Source(f"{PREFIX}{path}", PREFIX + path.name, shards, options, stored)


def is_text(source: Source) -> bool:
    return any(isinstance(shard, TextShard) for shard in source.shards)


def cut_for(source: Source, preprocessing: Preprocessing) -> Source:
    """The source as a scorer with this input reads it. Text and images do not mix."""
    if is_text(source) and not preprocessing.is_text:
        raise InputError(f"{source.name} is text, and needs a --scorer that was trained on text")
    if preprocessing.is_text and not is_text(source):
        raise InputError(f"this scorer reads text, and {source.name} is images; write {PREFIX}FILE")
    if not preprocessing.is_text:
        return source
    shards = [dataclasses.replace(s, length=preprocessing.width) for s in source.shards]  # type: ignore[type-var]
    return dataclasses.replace(source, shards=shards)
