"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float64

from eld_jax.errors import InputError

_TIDY = str.maketrans({"\u2212": "-", **dict.fromkeys(" \xa0\u202f\u2009'\u2019")})
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_POINT = re.compile(rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:,\d{{3}})+|\d+)(?:\.\d*)?|\.\d+){_EXPONENT}")
_COMMA = re.compile(rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:\.\d{{3}})+|\d+)(?:,\d*)?|,\d+){_EXPONENT}")
_SPACED_THOUSANDS = re.compile(
    r"[+\-\u2212]?\d{1,3}(?:[ \xa0\u202f\u2009'\u2019]\d{3})+(?:[.,]\d*)?"
)
_NOT_FINITE = re.compile(r"[+-]?(?:nan|inf|infinity)|na|#?n/a|null|none|#[a-z/0]+[!?]", re.I)


def _tidy(cell: str) -> str:
    cell = cell.strip()
    return (
        cell.translate(_TIDY) if _SPACED_THOUSANDS.fullmatch(cell) else cell.replace("\u2212", "-")
    )


def is_value(cell: str) -> bool:
    """Whether a cell is a number, or what a program writes where a number failed."""
    text = _tidy(cell)
    return any(pattern.fullmatch(text) for pattern in (_POINT, _COMMA, _NOT_FINITE))


def parse_column(
    cells: Sequence[str], where: Callable[[int], str], *, decimal_comma_likely: bool
) -> Float64[np.ndarray, " n"]:
    """One decimal mark holds for the whole column, so that each cell settles the others."""
    try:
        values = np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        values = _parse_with_marks([_tidy(cell) for cell in cells], where, decimal_comma_likely)
    if not (finite := np.isfinite(values)).all():
        raise _not_a_score(cells, int(finite.argmin()), where)
    return values


def _parse_with_marks(
    cells: list[str], where: Callable[[int], str], decimal_comma_likely: bool
) -> Float64[np.ndarray, " n"]:
    point_fails, comma_fails = (
        next((row for row, cell in enumerate(cells) if not pattern.fullmatch(cell)), None)
        for pattern in (_POINT, _COMMA)
    )
    if point_fails is not None and comma_fails is not None:
        row = max(point_fails, comma_fails)
        if _POINT.fullmatch(cells[row]) or _COMMA.fullmatch(cells[row]):
            raise InputError(f"{where(row)}: {cells[row]!r} has another decimal mark than the rest")
        raise _not_a_score(cells, row, where)
    with_comma = next((row for row, cell in enumerate(cells) if "," in cell), None)
    if with_comma is None or comma_fails is not None:
        return np.array([float(cell.replace(",", "")) for cell in cells])
    if point_fails is None and not decimal_comma_likely:
        raise InputError(
            f"{where(with_comma)}: the comma in {cells[with_comma]!r} may mark decimals or "
            "thousands; save the file with decimal points and no thousands separator"
        )
    return np.array([float(cell.replace(".", "").replace(",", ".")) for cell in cells])


def _not_a_score(cells: Sequence[str], row: int, where: Callable[[int], str]) -> InputError:
    what = repr(cells[row][:40]) if cells[row].strip() else "an empty cell"
    return InputError(f"{where(row)}: {what} is not a finite score")
