"""Fetch a file whose content is known by its git blob id."""

import hashlib
import urllib.request
from pathlib import Path

from eld_jax.errors import InputError
from eld_jax.files.retrying import retry
from eld_jax.progress import track

_MAX_BYTES = 256 * 2**20
_CHUNK_BYTES = 2**18
_TIMEOUT_SECONDS = 60


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def download(url: str, expected_id: str, destination: Path) -> None:
    """Nothing is written unless the content is right. A dropped connection is tried again."""
    content = retry(lambda: _fetch(url), url)
    if (found := blob_id(content)) != expected_id:
        raise InputError(f"{url} is not the published file: its id is {found}, not {expected_id}")
    destination.write_bytes(content)


def _fetch(url: str) -> bytes:
    content = bytearray()
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        size = int(response.headers.get("Content-Length", 0))
        with track(f"Downloading {url.rpartition('/')[2]}", size or None, unit="bytes") as advance:
            while chunk := response.read(_CHUNK_BYTES):
                content += chunk
                advance(len(chunk))
                if len(content) > _MAX_BYTES:
                    raise InputError(f"{url} is over the limit of 256 MiB")
    if len(content) < size:
        raise ConnectionError(f"it was cut short, at {len(content):,} of {size:,} bytes")
    return bytes(content)
