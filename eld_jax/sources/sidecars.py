"""Labels and columns from the small files beside an image: `a.cls`, `a.txt` or `a.json`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from eld_jax.sources.base import ReadOptions

MAX_BYTES = 16 * 2**20
USUAL_SUFFIXES = ("txt", "json", "cls", "label", "caption")
_LABELS = ("cls", "label", "json")
_CAPTIONS = ("txt", "caption", "text", "prompt")

# From a suffix, without its dot, to that file's content.
Read = Callable[[str], bytes | None]


def as_text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def is_needed(suffix: str, options: ReadOptions) -> bool:
    return options.with_sidecars or suffix in _LABELS or suffix in options.columns


def read_columns(read: Read, names: Sequence[str]) -> dict[str, str]:
    """A column is the file with that suffix, or else a key of the JSON. `label` is also `.cls`."""
    found, metadata = {}, None
    for name in names:
        content = (read("cls") if name == "label" else None) or read(name)
        if content is not None:
            found[name] = content.decode("utf-8-sig", "backslashreplace").strip()
            continue
        metadata = _metadata(read) if metadata is None else metadata
        if (value := as_text(metadata.get(name))) is not None:
            found[name] = value
    return found


def _metadata(read: Read) -> dict[str, Any]:
    try:
        parsed = json.loads(read("json") or b"{}")
    except (ValueError, RecursionError):  # The image is none the worse for it.
        return {}
    return parsed if isinstance(parsed, dict) else {}


def read_files(read: Read, suffixes: Iterable[str] = USUAL_SUFFIXES) -> dict[str, bytes]:
    return {suffix: content for suffix in suffixes if (content := read(suffix)) is not None}


def from_records(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, bytes]]:
    rows = zip(*columns.values(), strict=True)
    return [_from_record(dict(zip(columns, row, strict=True))) for row in rows]


def _from_record(record: Mapping[str, Any]) -> dict[str, bytes]:
    """A table's other columns as a JSON file, and its caption as a text file too."""
    files = {"json": json.dumps(dict(record), default=as_text).encode()} if record else {}
    by_name = {name.lower(): value for name, value in record.items() if isinstance(value, str)}
    if caption := next(filter(None, map(by_name.get, _CAPTIONS)), None):
        files["txt"] = caption.encode(errors="backslashreplace")
    return files
