"""Bytes of a remote file, by requests that are checked and retried."""

import shutil
import tempfile
import threading
from functools import lru_cache
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from eld_jax.files.remote import RemotePath, Version

_copying = threading.Lock()


class Ranges:
    """Several threads may read at once."""

    def __init__(self, path: "RemotePath"):
        self._path, self._version = path, path.size_and_stamp()
        self.size = self._version[0]
        self._has_ranges = self.size > 0
        if not self._has_ranges:
            with _copying:
                self.size = _local_copy(path, self._version).seek(0, 2)

    def read(self, start: int, count: int) -> bytes:
        count = min(count, self.size - start)
        if self._has_ranges:
            if (data := self._path.retry(lambda: self._request(start, count))) is not None:
                return data
            self._has_ranges = False
        with _copying:
            (copy := _local_copy(self._path, self._version)).seek(start)
            return copy.read(count)

    def _request(self, start: int, count: int) -> bytes | None:
        """None if the server sends whole files only."""
        if self._path.is_web:
            with self._path.ask("open", cache_type="none", size=self.size) as stream:
                stream.seek(start)
                try:
                    data = stream.read(count)
                except ValueError:
                    return None
        else:
            data = self._path.ask("cat_file", start=start, end=start + count)
        if len(data) != count:
            raise ConnectionError("the connection was dropped")
        return data


@lru_cache(maxsize=4)
def _local_copy(path: "RemotePath", version: "Version") -> IO[bytes]:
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
