"""All of a stored scorer but its weights. Reading it needs no JAX."""

from typing import Any

import msgspec

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.files.descriptions import Versioned, read_versioned
from eld_jax.files.locations import Location
from eld_jax.table.reference import Reference, StoredReference

FORMAT_VERSION = 2
DESCRIPTION = "scorer.json"
REFERENCE = "reference.safetensors"
# A training run has this from its start, and the description once it has finished.
RUN_RECORD = "run.json"
# What the models of format 1 are called now.
RENAMED_SINCE_FORMAT_1 = {"distilled": "distilled-conv"}


class Description(Versioned, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    model: str
    config: dict[str, Any]
    preprocessing: Preprocessing
    reference: StoredReference | None
    precision_errors_db: dict[str, float]
    provenance: dict[str, Any]


def read_description(folder: Location) -> Description:
    stored = read_versioned(folder / DESCRIPTION, Description, FORMAT_VERSION)
    if stored.format_version == 1 and stored.model in RENAMED_SINCE_FORMAT_1:
        return msgspec.structs.replace(stored, model=RENAMED_SINCE_FORMAT_1[stored.model])
    return stored


def read_reference(folder: Location, description: Description) -> Reference | None:
    return description.reference.read(folder / REFERENCE) if description.reference else None
