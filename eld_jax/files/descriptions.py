"""JSON that describes a stored thing, and carries its format's version."""

import json
from typing import TypeVar

import msgspec

from eld_jax.errors import InputError
from eld_jax.files.locations import Location
from eld_jax.files.writing import write_atomically


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int


Description = TypeVar("Description", bound=Versioned)


def read_versioned(path: Location, kind: type[Description], newest: int) -> Description:
    """Refused if a later release wrote it."""
    stored = json.loads(path.read_bytes())
    if (version := msgspec.convert(stored, Versioned).format_version) > newest:
        raise InputError(
            f"{path} has format {version}; upgrade eld-jax, which reads up to {newest}"
        )
    return msgspec.convert(stored, kind)


def write_json(path: Location, value: object) -> None:
    """By `json`, which unlike msgspec can write a path that is not UTF-8."""
    write_atomically(path, (json.dumps(msgspec.to_builtins(value), indent=2) + "\n").encode())
