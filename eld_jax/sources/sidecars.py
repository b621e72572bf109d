"""Labels and columns from the small files beside an image: `a.cls`, `a.txt` or `a.json`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

MAX_BYTES = 16 * 2**20
USUAL_SUFFIXES = ("txt", "json", "cls", "label", "caption")
_CAPTIONS = ("txt", "caption", "text", "prompt")

# From a suffix, without its dot, to that file's content.
Read = Callable[[str], bytes | None]


def as_text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def read_columns(read: Read, names: Sequence[str]) -> dict[str, str | None]:
    """A column is the file with that suffix, or else a key of the JSON. `label` is also `.cls`."""

    @cache
    def metadata() -> dict[str, Any]:
        try:
            parsed = json.loads(read("json") or b"{}")
        except (ValueError, RecursionError):  # The image is none the worse for it.
            return {}
        return parsed if isinstance(parsed, dict) else {}

    def value(name: str) -> str | None:
        content = (read("cls") if name == "label" else None) or read(name)
        if content is not None:
            return content.decode("utf-8-sig", "backslashreplace").strip()
        return as_text(metadata().get(name))

    return {name: found for name in names if (found := value(name)) is not None}


def read_files(read: Read, suffixes: Iterable[str] = USUAL_SUFFIXES) -> dict[str, bytes]:
    return {suffix: content for suffix in suffixes if (content := read(suffix)) is not None}


def from_record(record: Mapping[str, Any]) -> dict[str, bytes]:
    """A table's other columns as a JSON file, and its caption as a text file too."""
    files = {"json": json.dumps(dict(record), default=as_text).encode()} if record else {}
    by_name = {name.lower(): value for name, value in record.items() if isinstance(value, str)}
    if caption := next(filter(None, map(by_name.get, _CAPTIONS)), None):
        files["txt"] = caption.encode(errors="backslashreplace")
    return files
