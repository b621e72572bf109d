"""`text:FILE`: a text cut into passages, each held as an image one row high."""

import dataclasses
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from eld_jax.decode import alphabet
from eld_jax.decode.media import TEXT
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError, reading
from eld_jax.files.locations import Location, as_location
from eld_jax.sources.base import Piece, Request, Shard, Source, Stored, at_hand
from eld_jax.sources.batch import Batch, StoredFile
from eld_jax.sources.locate import locate
from eld_jax.sources.names import is_litter
from eld_jax.sources.options import ReadOptions

PREFIX = "text:"
_CHARACTERS_PER_READ = 2**18
_SPACE = b"\0"
_FOREIGN_LETTERS = re.compile(r"[^\W\d_a-z]")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_MAX_FOREIGN_SHARE = 0.2


@dataclass(frozen=True)
class _Reader:
    """The scorer decides `length`. What is left over at the end of the file is not a passage."""

    path: Location
    file: StoredFile
    length: int = 0

    def __call__(self, request: Request) -> Iterator[Piece]:
        row, waiting = 0, b""
        for tokens in self._tokens():
            waiting += tokens
            whole = len(waiting) // self.length
            passages = np.frombuffer(waiting, np.uint8, whole * self.length)
            if len(rows := request.among(self.file, row, row + whole)):
                chosen = passages.reshape(whole, 1, self.length)[rows - row]
                yield at_hand(Batch(self.file.rows(rows), chosen))
            row, waiting = row + whole, waiting[whole * self.length :]
        if row == 0:
            raise InputError(f"{self.path} is shorter than one passage of {self.length} characters")

    def _tokens(self) -> Iterator[bytes]:
        from fsspec.compression import compr
        from fsspec.utils import infer_compression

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
    if found.is_folder:
        found = found._replace(names=[each for each in found.names if not is_litter(each)])
    if not found.names:
        raise InputError(f"{path} holds no files")
    files = [StoredFile.of(found.root / each, each) for each in found.names]
    shards = [
        Shard(_Reader(found.root / each, file), file, travels=False, kind="text")
        for each, file in zip(found.names, files, strict=True)
    ]
    stored = Stored((PREFIX + found.paths[0],), found.root, files.__iter__)
    return Source(f"{PREFIX}{path}", PREFIX + path.name, shards, options, stored, medium=TEXT)


def cut_for(source: Source, preprocessing: Preprocessing) -> Source:
    """The source as a scorer with this input reads it. Text and images do not mix."""
    if source.medium is not preprocessing.medium:
        raise InputError(
            f"{source.name} is text, and needs a --scorer that was trained on text"
            if source.medium is TEXT
            else f"this scorer reads text, and {source.name} is images; write {PREFIX}FILE"
        )
    if source.medium is not TEXT:
        return source
    cut = partial(dataclasses.replace, length=preprocessing.width)
    return source.with_shards([dataclasses.replace(s, read=cut(s.read)) for s in source.shards])  # type: ignore[type-var]
