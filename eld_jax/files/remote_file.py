"""An open remote file: fsspec's read-ahead cache, over requests that are checked and retried."""

import shutil
import tempfile
from functools import lru_cache
from typing import IO, Any

from fsspec.spec import AbstractBufferedFile

_BLOCK_BYTES = 4 * 2**20


class RemoteFile(AbstractBufferedFile):
    def __init__(self, path: Any):
        self._remote, self._version = path, path.size_and_stamp()
        self._ranges: Any = None
        self._copy = None if self._version[0] else _local_copy(path, self._version)
        size = self._copy.seek(0, 2) if self._copy else self._version[0]
        super().__init__(path.url.fs, str(path), block_size=_BLOCK_BYTES, size=size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        count = min(end, self.size) - start
        if self._copy is None:
            if (data := self._remote.retry(lambda: self._request(start, count))) is not None:
                return data
            self._copy = _local_copy(self._remote, self._version)
        self._copy.seek(start)
        return self._copy.read(count)

    def _request(self, start: int, count: int) -> bytes | None:
        """None if the server sends whole files only."""
        self._ranges = self._ranges or self._remote.ask("open", cache_type="none")
        try:
            self._ranges.seek(start)
            data = self._ranges.read(count)
        except ValueError:
            return None
        if len(data) != count:
            raise ConnectionError("the connection was dropped")
        return data


@lru_cache(maxsize=2)
def _local_copy(path: Any, version: tuple[int, str]) -> IO[bytes]:
    """Kept, as a file is opened once to be listed and again to be read.

    fsspec's own file cache would keep a copy that was cut short, and every shard at once.
    """

    def copy() -> IO[bytes]:
        local = tempfile.TemporaryFile()  # noqa: SIM115
        with path.ask("open", block_size=0) as stream:
            shutil.copyfileobj(stream, local)
        if local.tell() < version[0]:
            raise ConnectionError("the connection was dropped")
        return local

    return path.retry(copy)
