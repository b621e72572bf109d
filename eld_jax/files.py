"""What stored scorers and score tables share."""

import json
import os
from pathlib import Path
from typing import Any

from eld_jax.errors import InputError

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """After a crash, `path` has its old content or its new, never a mixture."""
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON description, refused if a later release wrote it."""
    description = json.loads(path.read_bytes())
    if (version := description["format_version"]) > newest:
        raise InputError(
            f"{path} has format {version}; upgrade eld-jax, which reads up to {newest}"
        )
    return description
