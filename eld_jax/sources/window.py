"""A file inside an archive, which readers take as they take any other."""

import io
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeGuard

from eld_jax.files.positions import Positioned
from eld_jax.files.remote import RemotePath


@dataclass(frozen=True)
class Window:
    """`size` bytes of `within`, from `start`. `title` names it in messages."""

    within: Path | bytes = field(repr=False)
    start: int
    size: int
    title: str

    @classmethod
    def onto(cls, outer: "Place", start: int, size: int, title: str) -> "Window":
        if isinstance(outer, Window):
            return cls(outer.within, outer.start + start, size, title)
        assert isinstance(outer, Path)
        return cls(outer, start, size, title)

    def __str__(self) -> str:
        return self.title

    @property
    def name(self) -> str:
        return PurePosixPath(self.title).name

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read(self.size)

    def open(self, mode: str = "rb") -> IO[bytes]:
        if isinstance(self.within, bytes):
            return io.BytesIO(self.within[self.start : self.start + self.size])
        return io.BufferedReader(_Span(self.within.open("rb", buffering=0), self.start, self.size))


class _Span(Positioned, io.RawIOBase):
    def __init__(self, stream: Any, start: int, size: int):
        super().__init__(size)
        self._stream, self._start = stream, start

    def readinto(self, buffer: Any) -> int:
        self._stream.seek(self._start + self._position)
        count = self._stream.readinto(memoryview(buffer)[: max(self._size - self._position, 0)])
        self._position += count
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()


# Wherever a container lies.
Place = Path | RemotePath | Window


def is_local(place: Place) -> TypeGuard[Path | Window]:
    """Whether any process can read any part of it cheaply."""
    return not isinstance(place, RemotePath)
