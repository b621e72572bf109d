"""Read one column of numbers from a text table."""

import re
import sys
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Float64

from eld_jax.errors import InputError
from eld_jax.notices import notice
from eld_jax.sources.batch import printable
from eld_jax.sources.text_tables import Row, read_rows
from eld_jax.table.columns import Column
from eld_jax.table.plain.numbers import is_value, parse_column
from eld_jax.table.plain.sniffing import IsWanted, find_layout, is_remark

_SUMMARY_ROW = re.compile(r"(grand |sub)?totals?|sum|mean|average|median|std|min|max|count", re.I)
_SUBTOTAL = re.compile(r"(sub)?totals?", re.I)


class DelimitedFile:
    """A CSV, TSV or text file. Without a header, its `names` are empty."""

    def __init__(self, path: Path, is_wanted: IsWanted):
        self._path = path
        self._layout = layout = find_layout(path, is_wanted)
        first = layout.body[0]
        self._is_one_row = not layout.header and len(layout.body) == 1
        self._is_one_row &= all(map(is_value, first.cells[: first.width]))
        if self._is_one_row:
            self.names = [""]
        elif layout.header:
            self.names = layout.header.cells[: layout.header.width]
        else:
            self.names = [""] * layout.width
        self.numeric_columns = [i for i in layout.numeric_columns if i < len(self.names)]

    def first_cells(self, index: int) -> list[str]:
        return [row.cell(index).strip() for row in self._layout.body]

    def read(
        self, index: int, described: Sequence[int]
    ) -> tuple[Float64[np.ndarray, " n"], list[Column]]:
        """The numbers in one column, and the text of each column in `described`."""
        cells: list[str] = []
        numbers = array("q")
        texts: list[list[str]] = [[] for _ in described]
        for row in self._data_rows(index):
            cells.append(row.cell(index))
            numbers.append(row.number)
            for text, column in zip(texts, described, strict=True):
                text.append(sys.intern(printable(row.cell(column).strip())))
        values = parse_column(
            cells,
            lambda i: f"{self._path}, row {numbers[i]}",
            decimal_comma_likely=self._layout.separator == ";",
        )
        return values, [Column.of([pa.array(text, pa.string())]) for text in texts]

    def read_text(self, index: int, column: int) -> list[str]:
        """One cell of each row that `read` gives for `index`."""
        return [row.cell(column).strip() for row in self._data_rows(index)]

    def _data_rows(self, index: int) -> Iterator[Row]:
        first = self._layout.body[0]
        if self._is_one_row:
            yield from (Row(first.number, [cell]) for cell in first.cells[: first.width])
            return
        width = len(self.names)
        header = self._layout.header and self._layout.header.cells
        for row in self._without_summaries(self._rows_below(first.number, header, index), index):
            if len(row.cells) > width and row.width > width:
                raise InputError(
                    f"{self._path}, row {row.number}: {row.width} cells where {width} were "
                    "expected; put quotes round any cell that holds the separator"
                )
            yield row

    def _rows_below(self, start: int, header: list[str] | None, index: int) -> Iterator[Row | None]:
        """None where the header comes again, as in files that were joined."""
        for row in read_rows(self._path, self._layout.separator):
            if row.number >= start and not (is_remark(row) and not is_value(row.cell(index))):
                yield None if row.cells == header else row

    def _without_summaries(self, rows: Iterator[Row | None], index: int) -> Iterator[Row]:
        """A row called `max` sums up the others if it ends the table. Elsewhere it is a name."""
        waiting: list[Row] = []
        for row in chain(rows, [None]):
            if row and index > 0 and _SUMMARY_ROW.fullmatch(row.cells[0].strip(" :")):
                waiting.append(row)
                continue
            if waiting:
                names = [each.cells[0].strip(" :") for each in waiting]
                is_a_class = len(set(names)) < len(names)
                for each, name in zip(waiting, names, strict=True):
                    if not is_a_class and (row is None or _SUBTOTAL.fullmatch(name)):
                        notice(f"{self._path}, row {each.number}: left out {name!r}")
                    else:
                        yield each
                waiting = []
            if row:
                yield row
