"""A file or folder behind an fsspec URL."""

import glob
import re
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from hashlib import md5
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from eld_jax.errors import InputError
from eld_jax.files.retrying import Missing, Result, retry, without_secrets

if TYPE_CHECKING:
    from upath import UPath

# For each thread that asks. Several such threads share one pool of connections.
REQUESTS_AT_ONCE, _CONNECTIONS = 32, 128

# A file's size, and whatever its store changes with its content.
Version = tuple[int, str]

# What each kind of store calls that stamp, the most telling first.
_STAMPS = ("ETag", "etag", "blob_id", "Last-Modified", "LastModified", "mtime", "created")
# From this size s3fs sends a file in parts, which a store shows only once it has them all.
_CHECKED_BYTES = 100 * 2**20 - 1
_S3 = ("s3", "s3a")
# These have no real folders, and show a file only once it is whole.
_OBJECT_STORES = (*_S3, "gs", "gcs", "az", "abfs", "abfss", "oss", "memory")


@dataclass(frozen=True)
class RemotePath:
    """The methods of `Path` that this package uses. Unlike fsspec's, none hides a failure.

    Attributes:
        query: Follows the URL of every file in it.
        known: The versions of files, by their keys, which need not be asked for again.
        guard: Raises if this run may no longer write here.
    """

    url: "UPath" = field(repr=False)
    query: str = field(default="", repr=False)
    known: Mapping[str, Version] = field(default_factory=dict, repr=False, compare=False)
    guard: Callable[[], None] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def parse(cls, url: str) -> "RemotePath":
        from upath import UPath

        protocol, _, rest = url.partition("://")
        if protocol in _OBJECT_STORES and protocol != "memory" and rest[:1] in ("", "/"):
            raise InputError(f"{url} names no bucket")
        bare, mark, query = url.partition("?") if url.startswith("http") else (url, "", "")
        # It remarks on every kind of store for which it has no class of its own.
        warnings.filterwarnings("ignore", "UPath .* not explicitly implemented")
        try:
            path = UPath(re.sub(r"(?<=[^/:])/+$", "", bare), **_options(protocol))
            path.fs  # noqa: B018  A missing package shows here.
        except (ImportError, ValueError) as error:
            raise InputError(without_secrets(f"{url} cannot be opened: {error}")) from error
        return cls(path, mark + query)

    def __str__(self) -> str:
        return without_secrets(self.url.fs.unstrip_protocol(self._key))

    def __truediv__(self, name: str) -> "RemotePath":
        return replace(self, url=self.url / name)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return self.url.suffix

    @property
    def parent(self) -> "RemotePath":
        return replace(self, url=self.url.parent)

    @property
    def parents(self) -> list["RemotePath"]:
        return [replace(self, url=each) for each in self.url.parents]

    @property
    def is_web(self) -> bool:
        return self.url.protocol in ("http", "https")

    @property
    def is_object(self) -> bool:
        return self.url.protocol in _OBJECT_STORES

    @property
    def _key(self) -> str:
        return self.url.path.rstrip("/")

    def resolve(self) -> "RemotePath":
        return self

    def ask(self, method: str, **options: Any) -> Any:
        """One try of a method of the file system on this file."""
        return getattr(self.url.fs, method)(self._key + self.query, **options)

    def retry(self, request: Callable[[], Result]) -> Result:
        return retry(request, self, self.url.fs)

    def _type(self) -> str | None:
        try:
            return (
                "file" if self._key in self.known else self.retry(lambda: self.ask("info"))["type"]
            )
        except Missing:
            return None

    def exists(self) -> bool:
        return self._type() is not None

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def iterdir(self) -> Iterator["RemotePath"]:
        """Nothing if it is missing, as an empty folder of a bucket is."""
        try:
            listed = self.retry(lambda: self.ask("ls", detail=True))
        except Missing:
            listed = []
        folder, names = self._knowing({each["name"].rstrip("/"): each for each in listed})
        return map(folder.__truediv__, names)

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        first, _, rest = pattern.partition("/")
        for each in self.iterdir():
            if fnmatchcase(each.name, first):
                yield from each.glob(rest) if rest else [each]

    def find(self, pattern: str = "") -> tuple["RemotePath", list[str]]:
        """The relative names of the files below, or of what matches; and this, knowing them."""
        store, is_escaped = self.url.fs, pattern and not self.is_web
        name = f"{glob.escape(self._key) if is_escaped else self._key}/{pattern}"
        search = store.glob if pattern else store.find
        return self._knowing(self.retry(lambda: search(name, detail=True)))

    def _knowing(self, found: Mapping[str, dict[str, Any]]) -> tuple["RemotePath", list[str]]:
        prefix = f"{self._key}/"
        own = {k: v for k, v in found.items() if k.startswith(prefix) and k != prefix}
        # A web server's listing is a page of links, and says nothing of them.
        known = {k: _version(v) for k, v in own.items() if v["type"] == "file" and not self.is_web}
        return replace(self, known=known), sorted(key.removeprefix(prefix) for key in own)

    def size_and_stamp(self) -> Version:
        """The size is 0 if the server does not give it."""
        return self.known.get(self._key) or _version(self.retry(lambda: self.ask("info")))

    def pinned(self) -> "RemotePath":
        """This file, whose version is not asked for again."""
        return replace(self, known={self._key: self.size_and_stamp()})

    def read_bytes(self) -> bytes:
        # s3fs would first ask for the size, to fetch a large file in parts.
        options = {"max_concurrency": 1} if self.url.protocol in _S3 else {}
        return self.retry(lambda: self.ask("cat_file", **options))

    def open(self, mode: str = "rb") -> IO[bytes]:
        from eld_jax.files.remote_file import RemoteFile

        return RemoteFile(self)  # type: ignore[return-value]

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        """s3fs would try to make the bucket."""
        if not self.is_object:
            self.retry(lambda: self.ask("makedirs", exist_ok=True))

    def put(self, content: bytes | Path) -> None:
        """One try at writing these bytes, or a local file. It is never seen half written."""
        store = self.url.fs
        key = self._key if self.is_object else f"{self.parent._key}/.{self.name}.partial"
        if not self.is_object:
            self.parent.ask("makedirs", exist_ok=True)
        if isinstance(content, Path) and content.stat().st_size > _CHECKED_BYTES:
            store.put_file(str(content), key)
        else:
            data = content.read_bytes() if isinstance(content, Path) else content
            store.pipe_file(key, data, **self._checksum(data))
        if key != self._key:
            store.mv(key, self._key)

    def _checksum(self, data: bytes) -> dict[str, str]:
        """SeaweedFS would otherwise empty a file whose writer was killed before it sent a byte."""
        if self.url.protocol not in _S3 or len(data) > _CHECKED_BYTES:
            return {}
        return {"ContentMD5": b64encode(md5(data, usedforsecurity=False).digest()).decode()}

    def write(self, content: bytes | Path) -> None:
        try:
            self._change(lambda: self.put(content))
        except Missing:
            raise InputError(f"{self} cannot be written: its bucket does not exist") from None

    def unlink(self, missing_ok: bool = True) -> None:
        """A try whose answer was lost may have removed it, so a missing file is no error."""
        with suppress(Missing):
            self._change(lambda: self.ask("rm_file"))

    def _change(self, request: Callable[[], object]) -> None:
        self.retry(lambda: (self.guard and self.guard(), request()))


def _version(info: Mapping[str, Any]) -> Version:
    return info["size"] or 0, next((str(info[key]) for key in _STAMPS if info.get(key)), "")


def _options(protocol: str) -> dict[str, Any]:
    options: dict[str, Any] = {"use_listings_cache": False}
    if protocol in _S3:  # botocore would keep to 10 connections.
        from fsspec.config import conf

        own = conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": _CONNECTIONS, **own}
    return options
