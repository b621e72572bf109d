"""Files behind fsspec URLs, with another try when a request fails, and with no secret shown."""

import re
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from eld_jax.errors import InputError

if TYPE_CHECKING:
    from upath import UPath

Result = TypeVar("Result")

_PAUSES_SECONDS = (0.5, 2, 8)
# What each kind of store calls a file's version, the most telling first.
_STAMPS = ("ETag", "etag", "blob_id", "Last-Modified", "LastModified", "mtime", "created")


def without_secrets(text: str) -> str:
    """Passwords and signed queries must reach neither a table nor a log."""
    text = re.sub(r"://[^/\s]*@", "://", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def retry(request: Callable[[], Result], name: object) -> Result:
    for pause in (*_PAUSES_SECONDS, None):
        try:
            return request()
        except InputError:
            raise
        except Exception as error:  # Each store's library has its own.
            # fsspec reports every HTTP failure as a missing file, with the real one as its cause.
            cause = error.__cause__ or error if isinstance(error, FileNotFoundError) else error
            status = getattr(cause, "status", None)
            if isinstance(getattr(cause, "reason", cause), FileNotFoundError) or status == 404:
                answer = f" (the server answered {status})" if status else ""
                raise InputError(f"{name} does not exist{answer}") from error
            is_final = isinstance(cause, PermissionError) or status in (400, 401, 403)
            if pause is None or is_final:
                reason = without_secrets(str(cause)) or type(cause).__name__
                raise InputError(f"{name} cannot be reached: {reason}") from error
            time.sleep(pause)
    raise AssertionError


@dataclass(frozen=True)
class RemotePath:
    """The few methods of `Path` that readers use. `query` follows the URL of every file in it."""

    url: "UPath" = field(repr=False)
    query: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str) -> "RemotePath":
        from upath import UPath

        bare, mark, query = url.partition("?") if url.startswith("http") else (url, "", "")
        # It remarks on every kind of store for which it has no class of its own.
        warnings.filterwarnings("ignore", "UPath .* not explicitly implemented")
        try:
            path = UPath(re.sub(r"(?<=[^/:])/+$", "", bare), use_listings_cache=False)
            path.fs  # noqa: B018  A missing package shows here.
        except (ImportError, ValueError) as error:
            raise InputError(without_secrets(f"{url} cannot be opened: {error}")) from error
        return cls(path, mark + query)

    def __str__(self) -> str:
        return without_secrets(self.url.fs.unstrip_protocol(self._key))

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self.url / name, self.query)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return self.url.suffix

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self.url.parent, self.query)

    @property
    def _key(self) -> str:
        return self.url.path.rstrip("/")

    def ask(self, method: str, **options: Any) -> Any:
        """One try of a method of the file system on this file."""
        return getattr(self.url.fs, method)(self._key + self.query, **options)

    def retry(self, request: Callable[[], Result]) -> Result:
        return retry(request, self)

    def is_file(self) -> bool:
        return self.retry(lambda: self.ask("isfile"))

    def find(self, pattern: str | None = None) -> list[str]:
        """The files below this folder, or those that match, by their relative names."""
        prefix, store = f"{self._key}/", self.url.fs
        found = self.retry(lambda: store.glob(prefix + pattern) if pattern else store.find(prefix))
        return sorted({p.removeprefix(prefix) for p in found if p.startswith(prefix)} - {""})

    def size_and_stamp(self) -> tuple[int, str]:
        """The size is 0 if the server does not give it."""
        info = self.retry(lambda: self.ask("info"))
        return info["size"] or 0, next((str(info[key]) for key in _STAMPS if info.get(key)), "")

    def read_bytes(self) -> bytes:
        return self.retry(lambda: self.ask("cat_file"))

    def open(self, mode: str = "rb") -> IO[bytes]:
        from eld_jax.sources.remote_file import RemoteFile

        return RemoteFile(self)


Location = Path | RemotePath
