"""Find the separator and the header of a text table, as people and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from eld_jax.errors import InputError, reading
from eld_jax.sources.text_tables import HEAD_ROWS, SEPARATORS, WHOLE_LINE, Row, read_rows
from eld_jax.table.plain.numbers import is_value

IsWanted = Callable[[str], bool]


def is_remark(row: Row) -> bool:
    """A path may begin with `#` too, so callers also ask whether the row holds a score."""
    first = row.cells[0]
    alone = len(row.cells) == 1 and first.startswith("#") and not is_value(first)
    return alone or first.startswith("# ")


class Layout(NamedTuple):
    """`body` is the first rows after the header and any titles."""

    separator: str
    header: Row | None
    body: list[Row]
    width: int
    numeric_columns: list[int]


def find_layout(path: Path, is_wanted: IsWanted) -> Layout:
    """`is_wanted` recognises the name of the column sought, which marks the header row."""
    with reading(path), path.open("rb") as stream:
        if b"\0" in stream.read(4096):
            raise InputError(f"{path} is neither an image nor UTF-8 text; save scores as UTF-8")
    faults = []

    def under(separator: str) -> Layout | None:
        try:
            head = list(islice(read_rows(path, separator), HEAD_ROWS))
        except InputError as fault:  # Perhaps only because this is the wrong separator.
            faults.append(fault)
            return None
        return _layout(separator, head, is_wanted)

    lines = under(WHOLE_LINE)
    if lines and _is_from_pandas(lines):
        lines = lines._replace(header=lines.body[0], body=lines.body[1:])
    one_column = lines if lines and _holds_one_column(lines) else None
    if one_column and one_column.header and not re.search(r"[\t;|,]", one_column.header.cells[0]):
        return one_column
    for separator in SEPARATORS:
        layout = under(separator)
        if layout and len(layout.body[len(layout.body) // 2].cells) > 1:
            if separator == "," and one_column and not layout.header:
                _refuse_unless_decimals(path, one_column)
                return one_column
            return layout
    if lines is None:
        raise faults[0] if faults else InputError(f"{path} has no rows with a score in them")
    return lines


def _is_from_pandas(layout: Layout) -> bool:
    """It calls an unnamed column `0`, and would write that score as `0.0`."""
    first, *rest = (row.cells[0] for row in layout.body)
    return not layout.header and first == "0" and bool(rest) and all("." in each for each in rest)


def _holds_one_column(layout: Layout) -> bool:
    return 2 * sum(is_value(row.cells[0]) for row in layout.body) > len(layout.body)


def _refuse_unless_decimals(path: Path, lines: Layout) -> None:
    """Without a header, `1,5` is a decimal or two integers. `1,05` can only be a decimal."""
    cells = [row.cells[0] for row in lines.body]
    if any(re.fullmatch(r"[^.]*,0\d.*|-0,.*", cell) for cell in cells):
        return
    raise InputError(
        f"{path}, row {lines.body[-1].number}: the comma may mark decimals or separate columns; "
        "add a header line, such as energy"
    )


def _layout(separator: str, head: list[Row], is_wanted: IsWanted) -> Layout | None:
    """None unless this separator gives a column of numbers."""
    filled = [row for row in head if any(map(is_value, row.cells)) and not is_remark(row)]
    typical = filled[len(filled) // 2 :]
    counts = Counter(i for row in typical for i, cell in enumerate(row.cells) if is_value(cell))
    numeric = sorted(i for i, count in counts.items() if 2 * count >= len(typical))
    if not numeric:
        return None
    width = min(row.width for row in typical)

    def is_data(row: Row) -> bool:
        return row.width >= width and any(is_value(row.cell(i)) for i in numeric)

    def names_scores(row: Row) -> bool:
        is_full = row.width >= min(width, 2)
        return is_full and any(map(is_wanted, row.cells)) and not is_data(row)

    # A title may hold numbers or be the word "Scores", so look for the last name above the data.
    # A name under three rows of data is the header of a second file, joined to the first.
    data = [index for index, row in enumerate(head) if is_data(row)]
    limit = data[2] if len(data) > 2 else data[-1]
    named = [index for index in range(limit) if names_scores(head[index])]
    if named:
        start = next(index for index in data if index > named[0])
        header: Row | None = head[max(index for index in named if index < start)]
    else:
        start = data[0]
        header = _unnamed_header(head[:start], width)
    body = [row for row in head if row.number > header.number] if header else head[start:]
    return Layout(separator, header, body, width, numeric)


def _unnamed_header(above: list[Row], width: int) -> Row | None:
    """The last full row, or the one before it where that is no title: then the last is bad data."""
    full = [row for row in above if row.width >= width]
    header = full.pop() if full else None
    while header and full and full[-1].number == header.number - 1:
        if any(" " in cell.strip() for cell in full[-1].cells):
            break
        header = full.pop()
    return header
