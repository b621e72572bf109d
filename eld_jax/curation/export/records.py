"""A sample between its source and its shard."""

import os
from pathlib import Path

import msgspec

from eld_jax.errors import InputError

# By suffix.
Files = dict[str, bytes]


class Stale(InputError):
    """What was gathered earlier no longer holds."""


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Span(msgspec.Struct, array_like=True, gc=False):
    """Bytes of a local file. They are left there until their shard is written, so copied once."""

    path: bytes
    start: int
    size: int
    version: tuple[int, int, int]

    @classmethod
    def of_file(cls, path: Path) -> "Span":
        status = os.stat(name := os.fsencode(path))
        return cls(name, 0, status.st_size, _version(status))

    def read_bytes(self) -> bytes:
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            raise self._stale() from None
        try:
            content = os.pread(descriptor, self.size, self.start)
            # One call gives at most 2 GiB.
            while (rest := self.size - len(content)) and (
                more := os.pread(descriptor, rest, self.start + len(content))
            ):
                content += more
            if _version(os.fstat(descriptor)) != self.version:
                raise self._stale()
        finally:
            os.close(descriptor)
        return content

    def _stale(self) -> Stale:
        return Stale(f"{os.fsdecode(self.path)} has changed during the export")


class Record(msgspec.Struct, array_like=True, gc=False):
    """
    Attributes:
        source: Which of the export's sources it is from.
        is_original: If not, the source's reading options have been applied to the image.
        suffix: Of the image's format.
        label: As its source has it. A file beside it may say otherwise.
        files: What lay beside it.
    """

    source: int
    image: bytes | Span
    suffix: str
    is_original: bool
    label: str | None
    files: Files

    def image_bytes(self) -> bytes:
        return self.image if isinstance(self.image, bytes) else self.image.read_bytes()
