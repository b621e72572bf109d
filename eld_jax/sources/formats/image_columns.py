"""What Parquet and Arrow files share: which column holds the images, and batches of their rows."""

import base64
import binascii
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from eld_jax.decode.pictures import Content
from eld_jax.decode.pixels import MarkedFailed, UnusableImage
from eld_jax.decode.signatures import HEAD_BYTES, picture_format
from eld_jax.errors import InputError, reading
from eld_jax.sources.base import Piece, Request, at_hand
from eld_jax.sources.batch import BUILT_IN_COLUMNS, Batch, Offsets, StoredFile
from eld_jax.sources.names import is_derived
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sidecars import as_text, from_records
from eld_jax.sources.window import Place

# The first rows of some columns.
Peek = Callable[[list[str]], Mapping[str, list[Any]]]
PEEKED_ROWS = 16

_LABELS = ("label", "labels", "fine_label")
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_NAMED_AS_IMAGES = re.compile(r"(?i)(^|[^a-z])(images?|imgs?|jpe?g|png|webp)$")
_BASE64 = re.compile(r"(?:data:image/\w+;base64,)?(?=/9j/|iVBORw0KGgo|UklGR)")
# As img2dataset writes it.
_STATUS, _SUCCESS = "status", "success"


class ImageColumn(NamedTuple):
    """`fields` lead from a column through structs. Any list on the way gives an image an item."""

    fields: tuple[str, ...]
    form: Literal["bytes", "file", "base64", "pixels"]
    is_list: bool = False
    dtype: Any = None
    shape: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        return "/".join(self.fields)

    def values(self, cell: Any, depth: int = 1) -> list[Any]:
        if isinstance(cell, list) and self.form != "pixels":
            return [value for item in cell for value in self.values(item, depth)]
        if depth < len(self.fields) and cell is not None:
            return self.values(cell[self.fields[depth]], depth + 1)
        return [] if cell is None and self.is_list else [cell]

    def content(self, value: Any, folder: Path | None) -> Content:
        if value is None or self.form == "bytes":
            return value
        if self.form == "file":  # Hugging Face keeps only the path of an image that is on disk.
            is_on_disk = value["bytes"] is None and value.get("path") and folder
            return folder / value["path"] if is_on_disk else value["bytes"]
        try:
            if self.form == "pixels":
                return np.reshape(pixels := np.array(value, self.dtype), self.shape or pixels.shape)
            return base64.b64decode(value.rpartition(",")[2])
        except (binascii.Error, ValueError, TypeError):
            return UnusableImage(f"is not an image as {self.form}")

    def looks_right(self, cells: list[Any]) -> bool:
        """By its first rows. Empty ones say nothing against bytes."""
        values = [value for cell in cells for value in self.values(cell) if value]
        if self.form == "base64":
            return any(map(_BASE64.match, values))
        contents = [self.content(value, None) for value in values]
        if self.form == "pixels":
            shapes = [each.shape for each in contents if isinstance(each, np.ndarray)]
            return bool(shapes) and all(sorted((0, *shape))[-2] >= 16 for shape in shapes)
        encoded = [each[:HEAD_BYTES] for each in contents if isinstance(each, bytes)]
        return not encoded or any(map(picture_format, encoded))


def _candidates(
    fields: tuple[str, ...], kind: pa.DataType, lists: int = 0
) -> Iterator[ImageColumn]:
    if isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) in (2, 3) and not lists:
        dtype = np.dtype(kind.value_type.to_pandas_dtype())
        yield ImageColumn(fields, "pixels", dtype=dtype, shape=tuple(kind.shape))
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        if kind.get_field_index("bytes") >= 0 and kind.field("bytes").type in (*_BYTES, pa.null()):
            yield ImageColumn(fields, "file", lists > 0)
        else:
            yield from (c for f in kind for c in _candidates((*fields, f.name), f.type, lists))
    elif hasattr(kind, "value_field"):
        yield from _candidates(fields, kind.value_type, lists + 1)
    elif kind in _BYTES or kind in _TEXT:
        yield ImageColumn(fields, "bytes" if kind in _BYTES else "base64", lists > 0)
    elif len(fields) == 1 and lists in (2, 3) and pa.types.is_primitive(kind):
        yield ImageColumn(fields, "pixels", dtype=np.dtype(kind.to_pandas_dtype()))


def _find(path: Place, schema: pa.Schema, peek: Peek, options: ReadOptions) -> ImageColumn | None:
    every = [column for field in schema for column in _candidates((field.name,), field.type)]

    def that_look_right(columns: list[ImageColumn]) -> list[ImageColumn]:
        cells = peek(sorted({each.fields[0] for each in columns})) if columns else {}
        return [each for each in columns if each.looks_right(cells[each.fields[0]])]

    def has_values(column: ImageColumn) -> bool:
        name = column.fields[0]
        return any(v is not None for cell in peek([name])[name] for v in column.values(cell))

    encoded = [each for each in every if each.form in ("bytes", "file")]
    if named := [each for each in encoded if options.column in (each.name, each.fields[0])]:
        return named[0]
    is_plain = len(encoded) == 1 and _NAMED_AS_IMAGES.search(encoded[0].name)
    found = encoded if is_plain else that_look_right(encoded)
    found = found or [each for each in encoded if _NAMED_AS_IMAGES.search(each.name)]
    if not found or options.column:
        found = found + that_look_right([each for each in every if each not in encoded])
    listed = ", ".join(each.name for each in found)
    if options.column is None:
        found = [each for each in found if not is_derived(each.name)] or found
        if len(found) > 1:  # A column of other files may be empty in its first rows.
            found = [e for e in found if _NAMED_AS_IMAGES.search(e.name) or has_values(e)] or found
    elif found and not (found := [each for each in found if each.name == options.column]):
        raise InputError(f"{path} has no image column {options.column!r}; it has {listed}")
    if len(found) > 1:
        raise InputError(
            f"{path} has several image columns ({listed}); choose one, as in "
            f"{options.column_flag} {found[0].name}"
        )
    return found[0] if found else None


def _class_names(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        classes = {k: v["names"] for k, v in features.items() if "names" in v}
        return {name: tuple(map(str, names)) for name, names in classes.items()}
    except (TypeError, KeyError, ValueError, AttributeError):  # The numbers are still labels.
        return {}


@dataclass(frozen=True)
class Plan:
    """Which columns of a file are read, and as what.

    Attributes:
        others: Those that were asked for.
        metadata: Those that go beside an exported image.
        offered: Those that could be asked for.
    """

    path: Place
    file: StoredFile
    image: ImageColumn
    label: str | None
    status: str | None
    others: tuple[str, ...]
    metadata: tuple[str, ...]
    offered: tuple[str, ...]
    class_names: Mapping[str, tuple[str, ...]]

    @classmethod
    def of(
        cls, path: Place, file: StoredFile, schema: pa.Schema, peek: Peek, options: ReadOptions
    ) -> "Plan | None":
        """None if the file holds no images."""
        if (image := _find(path, schema, peek, options)) is None:
            return None
        names, classes = schema.names, _class_names(schema)
        for column in options.columns:
            if column not in (*names, *BUILT_IN_COLUMNS, "format", "width", "height"):
                raise InputError(f"{path} has no column {column!r}; it has {', '.join(names)}")
        binary = {
            each.fields[0]
            for field in schema
            for each in _candidates((field.name,), field.type)
            if each.form in ("bytes", "file")
        }
        offered = tuple(name for name in names if name not in {*binary, image.fields[0]})
        labels = [name for name in offered if name.lower() in _LABELS]
        labels = labels or [name for name in classes if name in offered and len(classes) == 1]
        return cls(
            path,
            file,
            image,
            next(iter(labels), None),
            _STATUS if _STATUS in offered else None,
            tuple(column for column in options.columns if column in names),
            offered if options.with_sidecars else (),
            offered,
            classes,
        )

    @property
    def names(self) -> list[str]:
        needed = {self.image.fields[0], self.label, self.status, *self.others, *self.metadata}
        return sorted(filter(None, needed))

    @property
    def classes(self) -> dict[str, tuple[str, ...]]:
        of_label = self.class_names.get(self.label or "")
        return {**self.class_names, **({"label": of_label} if of_label else {})}

    def batch(self, rows: pa.Table | pa.RecordBatch, start: int, offsets: Offsets) -> Batch:
        """Where each row has one image. `rows` begin at `start`."""
        values = self._values(rows)
        if len(offsets) < len(rows):  # Arrow's `take` cannot read the view types.
            values = _taken(values, (offsets - start).tolist())
        cells = values[self.image.fields[0]]
        if len(self.image.fields) > 1:
            cells = [self.image.values(cell)[0] for cell in cells]
        return self._batch(values, cells, offsets)

    def listed(self, batches: Iterator[pa.RecordBatch], request: Request) -> Iterator[Piece]:
        """Where a row has a list of images. The id `file:7.0` is the first of row 7."""
        row = number = 0
        for rows in batches:
            values = self._values(rows)
            lists = map(self.image.values, values[self.image.fields[0]])
            found = [(i, k, each) for i, own in enumerate(lists) for k, each in enumerate(own)]
            ids = self.file.ids(pa.array([f"{row + i}.{k}" for i, k, _ in found], pa.string()))
            wanted = np.flatnonzero(request.wanted(ids))
            for start in range(0, len(wanted), request.most):
                chosen = wanted[start : start + request.most]
                places, _, images = zip(*(found[each] for each in chosen), strict=True)
                own = _taken(values, places)
                yield at_hand(self._batch(own, images, number + chosen, ids.take(chosen)))
            row, number = row + len(rows), number + len(found)

    def _values(self, rows: pa.Table | pa.RecordBatch) -> dict[str, list[Any]]:
        with reading(self.path):
            return rows.to_pydict()

    def _batch(
        self, values: dict[str, list[Any]], cells: Any, offsets: Offsets, ids: Any = None
    ) -> Batch:
        folder = self.path.parent if isinstance(self.path, Path) else None
        images = [self.image.content(cell, folder) for cell in cells]
        for row, status in enumerate(values[self.status] if self.status else ()):
            if status not in (None, _SUCCESS) and images[row] in (None, b""):
                images[row] = MarkedFailed(f"has no image, and is marked {status}")
        texts = {n: self._texts(n, values[n]) for n in (*self.others, self.label) if n}
        labels = texts.get(self.label or "")
        files = from_records({name: values[name] for name in self.metadata})
        if files and self.label and self.label in self.class_names:
            for own, number, name in zip(files, values[self.label], labels or (), strict=True):
                own.update({"cls": str(number).encode(), "label": name.encode()} if name else {})
        columns = {name: texts[name] for name in self.others}
        return Batch(self.file.rows(offsets, labels, ids), images, columns, files)

    def _texts(self, column: str, values: list[Any]) -> list[str | None]:
        """Hugging Face gives an image that has no class the number -1."""
        if (names := self.class_names.get(column)) is None:
            return list(map(as_text, values))
        named = {-1: None, **dict(enumerate(names))}
        return [named.get(v, str(v)) if isinstance(v, int) else as_text(v) for v in values]


def _taken(values: dict[str, list[Any]], places: Any) -> dict[str, list[Any]]:
    return {name: [own[place] for place in places] for name, own in values.items()}
