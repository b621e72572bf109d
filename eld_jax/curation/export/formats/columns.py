"""The fields of the formats that have a schema."""

from typing import Any

import pyarrow as pa

from eld_jax.curation.export.formats.base import Layout, text_of
from eld_jax.curation.export.gathering import IMAGES
from eld_jax.curation.export.records import Record

IMAGE, FILE = "image", "file"
LABEL, CLASS, CAPTION, METADATA = "label", "cls", "caption", "metadata"
# What `described` gives.
DESCRIPTIONS = {LABEL: pa.string(), CLASS: pa.int64(), CAPTION: pa.string(), METADATA: pa.string()}


def described(record: Record, layout: Layout) -> dict[str, Any]:
    label, number = layout.classes.label_and_number(record)
    caption, metadata = text_of(record.files.get("txt")), text_of(record.files.get("json"))
    return {LABEL: label, CLASS: number, CAPTION: caption, METADATA: metadata}


def is_picture(suffix: str) -> bool:
    return f".{suffix}".endswith(IMAGES)


def other_columns(layout: Layout) -> dict[str, str]:
    """The suffix of each. `mask.png` is `mask`, and `emb.npy` is `emb_npy`."""
    taken = {IMAGE, FILE, *DESCRIPTIONS}
    columns: dict[str, str] = {}
    for suffix in layout.other_files():
        name = (suffix.rpartition(".")[0] if is_picture(suffix) else suffix).replace(".", "_")
        while name in taken or name in columns:
            name += "_"
        columns[name] = suffix
    return columns
