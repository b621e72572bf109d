"""Fetch a file whose content is known by its git blob id."""

import hashlib
import http.client
import time
import urllib.error
import urllib.request
from pathlib import Path

from eld_jax.errors import InputError
from eld_jax.progress import track

_MAX_BYTES = 256 * 2**20
_CHUNK_BYTES = 2**18
_TIMEOUT_SECONDS = 60
_PAUSES_SECONDS = (1, 3)


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def download(url: str, expected_id: str, destination: Path) -> None:
    """Nothing is written unless the content is right. A dropped connection is tried again."""
    for pause in (*_PAUSES_SECONDS, None):
        try:
            content = _fetch(url)
            break
        except (OSError, ValueError, http.client.HTTPException) as error:
            if pause is None or not _may_pass(error):
                raise InputError(f"{url} could not be downloaded: {error}") from error
            time.sleep(pause)
    if (found := blob_id(content)) != expected_id:
        raise InputError(f"{url} is not the published file: its id is {found}, not {expected_id}")
    destination.write_bytes(content)


def _may_pass(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code == 429 or error.code >= 500
    return not isinstance(error, ValueError)


def _fetch(url: str) -> bytes:
    content = bytearray()
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        size = int(response.headers.get("Content-Length", 0))
        with track(f"Downloading {url.rpartition('/')[2]}", size or None, unit="bytes") as advance:
            while chunk := response.read(_CHUNK_BYTES):
                content += chunk
                advance(len(chunk))
                if len(content) > _MAX_BYTES:
                    raise ValueError("it is over the limit of 256 MiB")
    if len(content) < size:
        raise ConnectionError(f"it was cut short, at {len(content):,} of {size:,} bytes")
    return bytes(content)
