"""Read one column of numbers from a text table."""

import logging
import re
import sys
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Float64

from eld_jax.errors import InputError
from eld_jax.sources.batch import printable
from eld_jax.table.columns import Column
from eld_jax.table.plain.numbers import is_value, parse_column
from eld_jax.table.plain.sniffing import IsWanted, Row, find_layout, read_rows

log = logging.getLogger(__name__)

_SUMMARY_ROW = re.compile(r"(grand )?totals?|sum|mean|average|median|std|min|max|count", re.I)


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
        for row in read_rows(self._path, self._layout.separator):
            if row.number < first.number or row.cells == header:
                continue
            if row.is_remark and not is_value(row.cell(index)):
                continue
            if index > 0 and _SUMMARY_ROW.fullmatch(row.cells[0].strip(" :")):
                log.warning("%s, row %d: left out %r", self._path, row.number, row.cells[0])
                continue
            if len(row.cells) > width and row.width > width:
                raise InputError(
                    f"{self._path}, row {row.number}: {row.width} cells where {width} were "
                    "expected; put quotes round any cell that holds the separator"
                )
            yield row
