"""The rows of a text table, under a given separator."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from eld_jax.errors import reading
from eld_jax.sources.window import Place

SPACES, WHOLE_LINE = " ", "\x1f"
# The comma comes after the separators that go with decimal commas.
SEPARATORS = ("\t", ";", "|", ",", SPACES)
HEAD_ROWS = 200
_MAX_CELL = 2**24


class Row(NamedTuple):
    number: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Without the empty cells that spreadsheets pad rows with."""
        return max((i + 1 for i, cell in enumerate(self.cells) if cell.strip()), default=0)

    @property
    def is_utf8(self) -> bool:
        return not re.search("[\udc80-\udcff]", "".join(self.cells))

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    def under(self, header: list[str]) -> dict[str, str]:
        pairs = zip(header, self.cells, strict=False)
        return {name.strip(): cell.strip() for name, cell in pairs if name.strip() and cell.strip()}


def read_rows(path: Place, separator: str) -> Iterator[Row]:
    """The rows that hold anything. Bytes that are not UTF-8 stay as they are in a file's name."""
    with reading(path), io.TextIOWrapper(path.open("rb"), "utf-8-sig", "surrogateescape") as stream:
        yield from _split_on_spaces(stream) if separator == SPACES else _split(stream, separator)


def _split_on_spaces(stream: TextIO) -> Iterator[Row]:
    for number, line in enumerate(stream, start=1):
        cells = line.split()
        if cells[:1] == ["#"]:  # NumPy writes its header as a remark.
            cells[:2] = [" ".join(cells[:2])]
        if cells:
            yield Row(number, cells)


def _split(stream: TextIO, separator: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    lines = (line.rstrip(" \n") + "\n" if line.strip() else "\n" for line in stream)
    # Strict, or a stray quote would swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for cells in reader:
            number = reader.line_num
            # A lone "" is how pandas writes NaN in a single column.
            if "".join(cells).strip() or cells == [""]:
                yield Row(number, cells)
    except csv.Error as error:
        raise csv.Error(f"row {number + 1}: a quote is out of place ({error})") from None
