"""Files of scores from other tools: which field to read, and with which sign."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float64

from eld_jax.errors import InputError
from eld_jax.options import ScoreKind
from eld_jax.sources.formats import numpy_files
from eld_jax.sources.sidecars import as_text
from eld_jax.table.columns import Column
from eld_jax.table.plain.delimited import DelimitedFile
from eld_jax.units import DB_PER_DIM

log = logging.getLogger(__name__)

_SAVED_REFERENCE = "sorted_reference"

# None where the name does not tell an energy from a log-probability.
_KINDS: dict[str, ScoreKind | None] = {
    **dict.fromkeys(["energy", "energies", "nll", _SAVED_REFERENCE], "energy"),
    **dict.fromkeys(["logp", "log_p", "log_prob", "logprob", "log_probability"], "logp"),
    **dict.fromkeys(["log_likelihood", "logp_db_dim"], "logp"),
    **dict.fromkeys(["score", "scores", "raw_score"]),
}
_IDS = ("path", "file", "filename", "file_name", "id", "image_id", "key", "name")
_NEVER_SCORES = ("index", "idx", "id", "image_id", "label", "format_version")


class PlainScores(NamedTuple):
    energies: Float64[np.ndarray, " n"]
    unit: str | None
    columns: Mapping[str, Column] = MappingProxyType({})


def read_plain_scores(
    path: Path,
    column: str | None = None,
    score_kind: ScoreKind | None = None,
    others: Sequence[str] = (),
) -> PlainScores:
    """`others` names more columns to read, as text."""
    if path.suffix.lower() in numpy_files.SUFFIXES:
        field, values = _read_numpy(path, column)
        columns = {name: _numpy_column(path, name, values.size) for name in others}
        return from_vector(values, str(path), score_kind, field)._replace(columns=columns)

    table, index = _open_table(path, column)
    canonical = [_canonical(name) for name in table.names]
    about = [name for name in ("score_unit", "scorer", "dataset") if name in canonical]
    asked = [_choose(path, table.names, [], name) for name in others]
    values, texts = table.read(index, [*map(canonical.index, about), *asked])
    found = {name: text.values for name, text in zip(about, texts, strict=False)}
    for name, cells in found.items():
        if len(cells) > 1 and not (name == "dataset" and canonical.index(name) in asked):
            listed = ", ".join(sorted(cells)[:5])
            if name != "dataset":
                raise InputError(f"{path} mixes values of {name} ({listed}); split the file")
            log.warning("%s: %d datasets (%s) are taken as one set", path, len(cells), listed)
    scores = from_vector(values, str(path), score_kind, table.names[index])
    return scores._replace(
        unit=next(iter(found.get("score_unit", ())), None) or scores.unit,
        columns=dict(zip(others, texts[len(about) :], strict=True)),
    )


def read_ids(path: Path, column: str | None) -> list[str] | None:
    """What a text table calls its rows, if it names them."""
    if path.suffix.lower() in numpy_files.SUFFIXES:
        return None
    table, index = _open_table(path, column)
    canonical = [_canonical(name) for name in table.names]
    named = [canonical.index(name) for name in _IDS if name in canonical]
    return table.read_text(index, named[0]) if named else None


def _open_table(path: Path, column: str | None) -> tuple[DelimitedFile, int]:
    wanted = _KINDS if column is None else {_canonical(column)}
    table = DelimitedFile(path, is_wanted=lambda cell: _canonical(cell) in wanted)
    return table, _choose(path, table.names, table.numeric_columns, column)


def from_vector(
    values: np.ndarray, name: str, score_kind: ScoreKind | None, field: str = ""
) -> PlainScores:
    """A field's name decides its sign where it can, so that no file is negated twice."""
    if score_kind not in (None, "energy", "logp"):
        raise InputError(f"the score kind must be energy or logp, not {score_kind!r}")
    if values.dtype.kind not in "iuf":
        raise InputError(f"{name} holds {values.dtype}, not real numbers")
    if values.size == 0:
        raise InputError(f"{name} has no rows")
    energies = values.astype(np.float64).ravel()
    if not (finite := np.isfinite(energies)).all():
        row = finite.argmin()
        raise InputError(f"{name}, row {row + 1}: {energies[row]} is not a finite score")
    field = _canonical(field)
    kind = _KINDS.get(field) or score_kind
    if score_kind not in (None, kind) and field != _SAVED_REFERENCE:
        log.warning("%s: %s is read as %s, whatever --score-kind says", name, field, kind)
    unit = DB_PER_DIM if field == "logp_db_dim" else None
    return PlainScores(-energies if kind == "logp" else energies, unit)


def _canonical(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip("# \t\xa0").casefold())


def _choose(path: Path, names: Sequence[str], numeric: Sequence[int], column: str | None) -> int:
    def listed(indices: Sequence[int]) -> str:
        return ", ".join(names[i].strip() or f"column {i + 1}" for i in indices)

    everything = range(len(names))
    if column is not None:
        matches = [i for i in everything if names[i] == column]
        matches = matches or [i for i in everything if _canonical(names[i]) == _canonical(column)]
        if not matches and not any(names) and column.isdecimal():
            matches = [i for i in everything if i + 1 == int(column)]
        if not matches:
            raise InputError(f"{path} has no column {column!r}; it has {listed(everything)}")
    else:
        matches = [i for i in everything if _canonical(names[i]) in _KINDS] or list(numeric)
        if not matches or all(_canonical(names[i]) in _NEVER_SCORES for i in matches):
            raise InputError(f"{path} has no column of scores; it has {listed(everything)}")
    if len(matches) > 1:
        raise InputError(
            f"{path} has several columns that could be the scores ({listed(matches)}); "
            "choose one with --candidate-column or --reference-column"
        )
    return matches[0]


def _read_numpy(path: Path, column: str | None) -> tuple[str, np.ndarray]:
    arrays = numpy_files.list_arrays(path)
    stored = list(arrays.values())
    numeric = [
        i for i, a in enumerate(stored) if a.holds_vector and a.dtype.kind in "iuf" and a.shape
    ]
    chosen = stored
    if None not in arrays and (numeric or column):
        chosen = [stored[_choose(path, [a.key or "" for a in stored], numeric, column)]]
    if len(chosen) != 1 or not chosen[0].holds_vector or chosen[0].dtype.hasobject:
        raise InputError(
            f"{path} holds neither images nor one score per row, but {numpy_files.describe(arrays)}"
        )
    if chosen[0].key == _SAVED_REFERENCE:
        _check_saved_reference(path, arrays)
    values = chosen[0].load()
    if names := values.dtype.names:
        numeric = [i for i, name in enumerate(names) if values.dtype[name].kind in "iuf"]
        field = names[_choose(path, names, numeric, column)]
        return field, values[field]
    return chosen[0].key or "", values


def _numpy_column(path: Path, name: str, count: int) -> Column:
    stored = numpy_files.list_arrays(path).get(name)
    if stored is None or not stored.holds_vector or stored.shape[:1] != (count,):
        raise InputError(f"{path} has no array {name!r} with a value for each score")
    return Column.of([pa.array(map(as_text, stored.load().ravel().tolist()), pa.string())])


def _check_saved_reference(path: Path, arrays: dict[str | None, numpy_files.StoredArray]) -> None:
    if "format_version" in arrays and np.any((version := arrays["format_version"].load()) != 1):
        raise InputError(f"{path} is a saved reference of format {version}; only 1 can be read")
