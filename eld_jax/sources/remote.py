"""Files behind fsspec URLs, read in blocks, with another try when a request fails."""

import io
import posixpath
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, TypeVar

from eld_jax.errors import InputError

Result = TypeVar("Result")

_BLOCK_BYTES = 4 * 2**20
_PAUSES_SECONDS = (0.5, 2, 8)
# What each kind of store calls a file's version, the most telling first.
_STAMPS = ("ETag", "etag", "blob_id", "Last-Modified", "LastModified", "mtime", "created")


def without_secrets(text: str) -> str:
    """Passwords and signed queries must reach neither a table nor a log."""
    text = re.sub(r"://[^/\s]*@", "://", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def _retry(request: Callable[[], Result], name: object) -> Result:
    for pause in (*_PAUSES_SECONDS, None):
        try:
            return request()
        except (InputError, _NoRanges):
            raise
        except Exception as error:  # Each store's library has its own.
            # fsspec reports every HTTP failure as a missing file, with the real one as its cause.
            cause = error.__cause__ or error if isinstance(error, FileNotFoundError) else error
            status = getattr(cause, "status", None)
            if isinstance(cause, FileNotFoundError) or status == 404:
                raise InputError(f"{name} does not exist") from error
            is_final = isinstance(cause, PermissionError) or status in (400, 401, 403)
            if pause is None or is_final:
                reason = without_secrets(str(cause)) or type(cause).__name__
                raise InputError(f"{name} cannot be reached: {reason}") from error
            time.sleep(pause)
    raise AssertionError


@dataclass(frozen=True)
class RemotePath:
    """The few methods of `Path` that readers use. `query` follows the URL of every file in it."""

    filesystem: Any
    path: str
    query: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str) -> "RemotePath":
        import fsspec

        bare, mark, query = url.partition("?") if url.startswith("http") else (url, "", "")
        try:
            filesystem, path = fsspec.url_to_fs(bare, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(without_secrets(f"{url} cannot be opened: {error}")) from error
        return cls(filesystem, path.rstrip("/"), mark + query)

    def __str__(self) -> str:
        return without_secrets(self.filesystem.unstrip_protocol(self.path))

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self.filesystem, f"{self.path}/{name}" if name else self.path, self.query)

    @property
    def name(self) -> str:
        return posixpath.basename(str(self))

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self.filesystem, posixpath.dirname(self.path), self.query)

    def absolute(self) -> "RemotePath":
        return self

    def is_file(self) -> bool:
        return _retry(lambda: self.filesystem.isfile(self.path + self.query), self)

    def find(self, pattern: str | None = None) -> list[str]:
        """The files below this folder, or those that match, by their relative names."""
        if pattern is None:
            found = _retry(lambda: self.filesystem.find(self.path + "/"), self)
        else:
            found = _retry(lambda: self.filesystem.glob(f"{self.path}/{pattern}"), self)
        prefix = self.path + "/"
        return sorted({p.removeprefix(prefix) for p in found if p.startswith(prefix)} - {""})

    def size_and_stamp(self) -> tuple[int, str]:
        """The size is 0 if the server does not give it."""
        info = _retry(lambda: self.filesystem.info(self.path + self.query), self)
        return info["size"] or 0, next((str(info[key]) for key in _STAMPS if info.get(key)), "")

    def read_bytes(self) -> bytes:
        return _retry(lambda: self.filesystem.cat_file(self.path + self.query), self)

    def open(self, mode: str = "rb") -> IO[bytes]:
        return io.BufferedReader(_Blocks(self), _BLOCK_BYTES)


Location = Path | RemotePath


class _NoRanges(Exception):
    """The server sends whole files only."""


@lru_cache(maxsize=2)
def _local_copy(path: RemotePath, version: tuple[int, str]) -> IO[bytes]:
    """Kept, as a file is opened once to be listed and again to be read."""

    def copy() -> IO[bytes]:
        local = tempfile.TemporaryFile()  # noqa: SIM115
        with path.filesystem.open(path.path + path.query, block_size=0) as stream:
            shutil.copyfileobj(stream, local)
        if local.tell() < version[0]:
            raise ConnectionError("the connection was dropped")
        return local

    return _retry(copy, path)


class _Blocks(io.RawIOBase):
    def __init__(self, path: RemotePath):
        self._path = path
        self._version = path.size_and_stamp()
        self._size, self._position = self._version[0], 0
        self._remote: Any = None
        self._copy: IO[bytes] | None = None
        if self._size == 0:
            self._use_copy()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        if count <= 0:
            return 0
        if self._copy is None:
            try:
                data = _retry(lambda: self._fetch(count), self._path)
            except _NoRanges:
                self._use_copy()
        if self._copy is not None:
            self._copy.seek(self._position)
            data = self._copy.read(count)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _use_copy(self) -> None:
        self._copy = _local_copy(self._path, self._version)
        self._size = self._copy.seek(0, io.SEEK_END)

    def _fetch(self, count: int) -> bytes:
        if self._remote is None:
            url = self._path.path + self._path.query
            self._remote = self._path.filesystem.open(url, cache_type="none")
        try:
            self._remote.seek(self._position)
            data = self._remote.read(count)
        except ValueError as error:
            raise _NoRanges from error
        if len(data) != count:
            raise ConnectionError("the connection was dropped")
        return data
