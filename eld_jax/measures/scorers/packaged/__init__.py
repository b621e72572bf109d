"""The scorers that are part of the package. What is known of them here needs no model."""

from pathlib import Path

from eld_jax.measures.scorers import description
from eld_jax.table.reference import Reference
from eld_jax.table.schema import Origin

DEFAULT, BUILTIN = "fast", "builtin"
FINGERPRINTS = {
    DEFAULT: "8d3b6416d98ce05c869fe4bf5c217fe1",
    BUILTIN: "127b0ffd6ac15e24517013cf952634a1",
}


def folder(name: str) -> Path:
    return Path(__file__).parent / name


def origin_and_reference(name: str) -> tuple[Origin, Reference | None]:
    stored = description.read_description(folder(name))
    origin = Origin(name, FINGERPRINTS[name], stored.preprocessing, name)
    return origin, description.read_reference(folder(name), stored)
