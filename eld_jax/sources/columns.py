"""A column of text, held as one small integer for each row."""

import re
from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int32

MISSING = -1


class Column(NamedTuple):
    """Row `i` has the value `values[codes[i]]`, or none if its code is `MISSING`."""

    codes: Int32[np.ndarray, " n"]
    values: list[str]

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.codes[rows], self.values)

    def subsets(self) -> Iterator[tuple[str | None, np.ndarray]]:
        """Each value with its rows. Numbers sort as numbers, and rows without a value come last."""
        order = np.argsort(self.codes, kind="stable")
        codes, starts = np.unique(self.codes[order], return_index=True)
        rows = dict(zip(codes.tolist(), np.split(order, starts[1:]), strict=True))
        missing = rows.pop(MISSING, None)
        for code in sorted(rows, key=lambda code: _natural_order(self.values[code])):
            yield self.values[code], rows[code]
        if missing is not None:
            yield None, missing

    def as_groups(self) -> Int32[np.ndarray, " n"]:
        """A row without a value is a group of its own."""
        alone = len(self.values) + np.arange(len(self.codes), dtype=np.int32)
        return np.where(self.codes == MISSING, alone, self.codes)


def _natural_order(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


class ColumnBuilder:
    def __init__(self) -> None:
        self._codes = array("i")
        self._code_of: dict[str | None, int] = {None: MISSING, "": MISSING}

    def extend(self, values: Iterable[str | None]) -> None:
        code_of = self._code_of
        self._codes.extend(code_of.setdefault(value, len(code_of) - 2) for value in values)

    def build(self) -> Column:
        return Column(np.asarray(self._codes, np.int32), [v for v in self._code_of if v])
