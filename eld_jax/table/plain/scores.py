"""Files of scores from other tools: which field to read, and with which sign."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float64

from eld_jax.errors import InputError
from eld_jax.notices import notice
from eld_jax.options import ScoreKind
from eld_jax.sources.containers import LIST_ARRAYS
from eld_jax.sources.contents import identify
from eld_jax.sources.formats.stored_arrays import StoredArray, describe
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sidecars import as_text
from eld_jax.table.columns import Column
from eld_jax.table.plain.delimited import DelimitedFile
from eld_jax.table.plain.names import SAVED_REFERENCE, canonical, meaning_of
from eld_jax.units import DB_PER_DIM

_SCORES = ("energy", "logp", "score")
_IDS = ("path", "file", "filename", "file_name", "id", "image_id", "key", "name")


class PlainScores(NamedTuple):
    energies: Float64[np.ndarray, " n"]
    unit: str | None
    columns: Mapping[str, Column] = MappingProxyType({})


def read_plain_scores(
    path: Path, options: ReadOptions, score_kind: ScoreKind | None = None
) -> PlainScores:
    """The options' `columns` are read too, as text."""
    others = options.columns
    if (arrays := _arrays_in(path)) is not None:
        field, values = _read_array(path, arrays, options)
        columns = {name: _array_column(path, arrays, name, values.size) for name in others}
        return _of_file(values, path, field, score_kind, options)._replace(columns=columns)

    table, index = _open_table(path, options)
    names = list(map(canonical, table.names))
    about = [name for name in ("score_unit", "scorer", "dataset") if name in names]
    asked = [_named(path, table.names, name, options) for name in others]
    values, texts = table.read(index, [*map(names.index, about), *asked])
    found = {name: text.values for name, text in zip(about, texts, strict=False)}
    for name, cells in found.items():
        if len(cells) > 1 and not (name == "dataset" and names.index(name) in asked):
            can_split = name == "dataset" and options.side != "reference"
            advice = "give --by dataset, or split the file" if can_split else "split the file"
            raise InputError(
                f"{path} mixes values of {name} ({', '.join(sorted(cells)[:5])}); {advice}"
            )
    scores = _of_file(values, path, table.names[index], score_kind, options)
    return scores._replace(
        unit=next(iter(found.get("score_unit", ())), None) or scores.unit,
        columns=dict(zip(others, texts[len(about) :], strict=True)),
    )


def has_scores(path: Path, column: str | None, needs_name: bool) -> bool:
    """Of a text table that may be a list of images. Whole numbers are taken for labels."""
    try:
        table, numeric = _sniffed(path, column)
    except InputError:
        return False
    if column is not None:
        return any(canonical(table.names[i]) in (canonical(column), "") for i in numeric)
    meanings = {index: meaning_of(table.names[index]) for index in numeric}
    if any(meaning not in (None, "never") for meaning in meanings.values()):
        return True
    unnamed = (table.first_cells(index) for index, meaning in meanings.items() if meaning is None)
    return not needs_name and any(not all(map(str.isdecimal, cells)) for cells in unnamed)


def read_ids(path: Path, options: ReadOptions) -> list[str] | None:
    """What a text table calls its rows, if it names them."""
    if _arrays_in(path) is not None:
        return None
    table, index = _open_table(path, options)
    names = list(map(canonical, table.names))
    named = [names.index(name) for name in _IDS if name in names]
    return table.read_text(index, named[0]) if named else None


def from_vector(
    values: np.ndarray, name: str, score_kind: ScoreKind | None, unit: str | None = None
) -> PlainScores:
    if not np.can_cast(values.dtype, np.float64) or values.dtype.kind == "b":
        raise InputError(f"{name} holds {values.dtype}, not real numbers")
    if values.size == 0:
        raise InputError(f"{name} has no rows")
    with np.errstate(invalid="ignore"):
        energies = values.astype(np.float64).ravel()
    if not (finite := np.isfinite(energies)).all():
        row = finite.argmin()
        raise InputError(f"{name}, row {row + 1}: {energies[row]} is not a finite score")
    return PlainScores(-energies if score_kind == "logp" else energies, unit)


def _of_file(
    values: np.ndarray, path: Path, field: str, score_kind: ScoreKind | None, options: ReadOptions
) -> PlainScores:
    """A field's name decides its sign where it can, so that no file is negated twice."""
    meaning, of_file = meaning_of(field), meaning_of(path.stem)
    kind = meaning if meaning in ("energy", "logp") else score_kind
    if score_kind not in (None, kind) and field != SAVED_REFERENCE:
        notice(f"{path}: {field} is read as {kind}, whatever --score-kind says")
    if kind is None and (meaning == "unsure" or of_file in ("logp", "unsure")):
        flag = "--reference-score-kind" if options.side == "reference" else "--score-kind"
        other = (
            "" if options.side == "reference" else ", and --reference-score-kind if that differs"
        )
        raise InputError(
            f"{path}: the name {field if meaning == 'unsure' else path.stem!r} suggests a "
            f"likelihood; give {flag} logp if higher is likelier, or else {flag} energy{other}"
        )
    if meaning is None and of_file == "never" and values.dtype.kind in "iu" and not options.column:
        raise InputError(f"{path} holds labels or ids, by its name, and not scores")
    unit = DB_PER_DIM if canonical(field).endswith("db_dim") else None
    return from_vector(values, str(path), kind, unit)  # type: ignore[arg-type]


def _sniffed(path: Path, column: str | None) -> tuple[DelimitedFile, list[int]]:
    """With its columns of numbers."""

    def is_wanted(cell: str) -> bool:
        if column is not None:
            return canonical(cell) == canonical(column)
        # A title is longer than a column's name.
        return len(cell.split()) <= 3 and meaning_of(cell) in _SCORES

    table = DelimitedFile(path, is_wanted)
    # pandas writes its index under an empty name.
    is_index = any(table.names) and not table.names[0].strip()
    return table, [index for index in table.numeric_columns if index or not is_index]


def _open_table(path: Path, options: ReadOptions) -> tuple[DelimitedFile, int]:
    table, numeric = _sniffed(path, options.column)
    return table, _choose(path, table.names, numeric, options)


def _listed(names: Sequence[str], indices: Sequence[int]) -> str:
    return ", ".join(names[i].strip() or f"column {i + 1}" for i in indices)


def _named(path: Path, names: Sequence[str], column: str, options: ReadOptions) -> int:
    everything = range(len(names))
    matches = [i for i in everything if names[i] == column]
    matches = matches or [i for i in everything if canonical(names[i]) == canonical(column)]
    if not matches and not any(names) and column.isdecimal():
        matches = [i for i in everything if str(i + 1) == column]
    if len(matches) != 1:
        count = "several columns" if matches else "no column"
        raise InputError(f"{path} has {count} {column!r}; it has {_listed(names, everything)}")
    return matches[0]


def _choose(path: Path, names: Sequence[str], numeric: Sequence[int], options: ReadOptions) -> int:
    if options.column is not None:
        return _named(path, names, options.column, options)
    meanings, everything = list(map(meaning_of, names)), range(len(names))
    named = [i for i in everything if meanings[i] in _SCORES]
    named = [i for i in named if i in numeric] or named
    if not (matches := named or [i for i in numeric if meanings[i] != "never"]):
        raise InputError(f"{path} has no column of scores; it has {_listed(names, everything)}")
    if len(matches) > 1:
        first = shlex.quote(names[matches[0]].strip("# ") or str(matches[0] + 1))
        raise InputError(
            f"{path} has several columns that could be the scores ({_listed(names, matches)}); "
            f"choose one, as in {options.column_flag} {first}"
        )
    return matches[0]


def _arrays_in(path: Path) -> Mapping[str, StoredArray] | None:
    list_arrays = LIST_ARRAYS.get(identify(path.parent, path.name))
    return None if list_arrays is None else list_arrays(path)


def _read_array(
    path: Path, arrays: Mapping[str, StoredArray], options: ReadOptions
) -> tuple[str, np.ndarray]:
    stored, keys = list(arrays.values()), list(arrays)
    numeric = [
        i for i, a in enumerate(stored) if a.holds_vector and a.dtype.kind in "iuf" and a.shape
    ]
    if not all(each.holds_vector for each in stored):  # Whole numbers are then the rows' labels.
        numeric = [
            i for i in numeric if stored[i].dtype.kind == "f" or meaning_of(keys[i]) in _SCORES
        ]
    if "" not in arrays and (numeric or options.column):
        stored = [stored[_choose(path, keys, numeric, options)]]
    if len(stored) != 1 or not stored[0].holds_vector or stored[0].dtype.hasobject:
        raise InputError(
            f"{path} holds neither images nor one score per row, but {describe(arrays)}"
        )
    is_versioned = stored[0].key == SAVED_REFERENCE and "format_version" in arrays
    if is_versioned and (version := arrays["format_version"].load().tolist()) not in (1, [1]):
        raise InputError(f"{path} is a saved reference of format {version}; only 1 can be read")
    values = stored[0].load()
    if names := values.dtype.names:
        numeric = [i for i, name in enumerate(names) if values.dtype[name].kind in "iuf"]
        field = names[_choose(path, names, numeric, options)]
        return field, values[field]
    return stored[0].key, values


def _array_column(path: Path, arrays: Mapping[str, StoredArray], name: str, count: int) -> Column:
    stored = arrays.get(name)
    if stored is None or not stored.holds_vector or stored.shape[:1] != (count,):
        raise InputError(f"{path} has no array {name!r} with a value for each score")
    return Column.of([pa.array(map(as_text, stored.load().ravel().tolist()), pa.string())])
