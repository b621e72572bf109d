"""Labels and columns from what lies beside an image: `a.cls`, `a.txt`, `a.json` or a record."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from eld_jax.sources.options import ReadOptions

MAX_BYTES = 16 * 2**20
USUAL_SUFFIXES = ("txt", "json", "cls", "label", "caption")
LABEL_SUFFIXES = ("label", "cls")
NO_CLASS = -1
CAPTIONS = ("txt", "caption", "text", "prompt")

# From a suffix, without its dot, to that file's content.
Read = Callable[[str], bytes | None]
# A row of a metadata file or of a list of paths, as JSON.
Record = bytes


class Gathered(NamedTuple):
    columns: dict[str, str]
    files: dict[str, bytes]


def as_text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def is_needed(suffix: str, options: ReadOptions) -> bool:
    return options.with_sidecars or suffix in (*LABEL_SUFFIXES, "json", *options.columns)


def gather(
    read: Read, suffixes: Iterable[str], record: Record | None, names: Sequence[str], whole: bool
) -> Gathered:
    """The columns of these names and, if `whole`, every file. A record adds to the JSON file.

    A column is the file with that suffix, or else a key of the JSON. `label` is also `.cls`.
    """
    columns, metadata = {}, None
    files = {s: content for s in suffixes if (content := read(s)) is not None} if whole else {}
    read = files.get if whole else read
    for name in names:
        content = _label(read) if name == "label" else read(name) or None
        if content is not None:
            columns[name] = content.decode("utf-8-sig", "backslashreplace").strip()
            continue
        metadata = parsed(read("json")) | parsed(record) if metadata is None else metadata
        if (value := as_text(metadata.get(name))) is not None:
            columns[name] = value
    if whole and record:
        added = from_record(parsed(files.get("json")) | parsed(record))
        files = added | files | {"json": added["json"]} if added else files
    return Gathered(columns, files)


def _label(read: Read) -> bytes | None:
    """An export gives a sample that has no label an empty `.label`, and the class -1."""
    if label := read("label"):
        return label
    number = read("cls")
    return b"" if label is not None and number == b"%d" % NO_CLASS else number


def parsed(content: bytes | None) -> dict[str, Any]:
    """Empty if it is broken. The image is none the worse for that."""
    try:
        value = json.loads(content) if content else {}
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def as_record(row: Mapping[str, Any]) -> Record:
    """A column called `Label` gives the label too."""
    label = next((value for name, value in row.items() if name.lower() == "label"), None)
    whole = dict(row) if label is None else {**row, "label": label}
    try:
        return msgspec.json.encode(whole, enc_hook=as_text)
    except UnicodeEncodeError:  # A name that is not UTF-8.
        return json.dumps(whole, default=as_text).encode()


def from_records(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, bytes]]:
    rows = zip(*columns.values(), strict=True)
    return [from_record(dict(zip(columns, row, strict=True))) for row in rows]


def from_record(record: Mapping[str, Any]) -> dict[str, bytes]:
    """A table's other columns as a JSON file, and its caption as a text file too."""
    files = {"json": json.dumps(dict(record), default=as_text).encode()} if record else {}
    if caption := caption_in(record):
        files["txt"] = caption
    return files


def caption_in(record: Mapping[str, Any]) -> bytes:
    """Empty if it has none."""
    by_name = {name.lower(): value for name, value in record.items() if isinstance(value, str)}
    return next(filter(None, map(by_name.get, CAPTIONS)), "").encode(errors="backslashreplace")
