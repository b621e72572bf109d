"""A text or CSV file that lists the paths of images, perhaps with other columns."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from eld_jax.errors import InputError, Unreadable
from eld_jax.files.locations import is_url
from eld_jax.sources import kinds
from eld_jax.sources.locate import Found
from eld_jax.sources.names import is_derived
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sidecars import as_record
from eld_jax.sources.text_tables import HEAD_ROWS, SEPARATORS, WHOLE_LINE, Row, read_rows


class _Layout(NamedTuple):
    """`columns` may hold the paths, which are relative to `base`."""

    separator: str
    head: list[Row]
    columns: list[int]
    base: Path


def read_list(path: Path, options: ReadOptions) -> Found | None:
    """None unless it is one. Its files keep their order."""
    if (layout := _find_layout(path)) is None:
        return None
    separator, head, columns, base = layout
    first = next(r for r in head if _is_entry(r.cell(columns[0]), base))
    above = [r for r in head if r.number < first.number and r.width > max(columns)]
    header = max(reversed(above), key=lambda row: min(row.width, first.width), default=None)
    titles = [cell.strip("# ") for cell in header.cells] if header else []
    if not header and first.width == 2 and first.cell(1 - columns[0]).strip().isdecimal():
        titles = ["", "label"] if columns == [0] else []
    column = _choose(path, columns, titles, options)

    names, records = [], []
    for row in read_rows(path, separator):
        cell = row.cell(column).strip()
        is_remark = row.cells[0].startswith("#") and not _is_entry(cell, base)
        if row.number < first.number or is_remark or (header and row.cells == header.cells):
            continue
        if not cell or is_url(cell):
            what = "is a URL, and nothing is downloaded" if cell else "names no file"
            raise InputError(f"{path}, row {row.number}: it {what}")
        if not (row.is_utf8 or (row.width == 1 and _exists(cell, base))):
            raise InputError(f"{path}, row {row.number}: it is not UTF-8; save the list as UTF-8")
        names.append(os.path.relpath(_located(cell, base), path.parent))
        if len(titles) > 1:
            records.append(as_record(row.under(titles)))
    return Found(path.parent, names, (str(path),), records=records, is_listed=True)


def _located(cell: str, base: Path) -> str:
    return os.path.join(base, os.path.expanduser(cell.strip().replace("\\", "/")))


def _exists(cell: str, base: Path) -> bool:
    return bool(cell.strip()) and os.path.isfile(_located(cell, base))


def _is_named_as_image(cell: str) -> bool:
    return cell.strip().lower().endswith(kinds.SUFFIXES) and not cell.startswith("# ")


def _is_entry(cell: str, base: Path) -> bool:
    return _exists(cell, base) or _is_named_as_image(cell)


def _heads(path: Path) -> Iterator[tuple[str, list[Row]]]:
    for separator in (WHOLE_LINE, *SEPARATORS):
        try:
            yield separator, list(islice(read_rows(path, separator), HEAD_ROWS))
        except Unreadable:  # Perhaps only because this is the wrong separator.
            continue


def _find_layout(path: Path) -> _Layout | None:
    """Paths start at the list's folder, at one above it, or at the working folder."""
    heads, best = list(_heads(path)), (0, None)
    for base in dict.fromkeys([*path.parents[:3], Path.cwd()]):
        for separator, head in heads:
            width = min(max((len(row.cells) for row in head), default=0), 64)
            hits = [sum(_exists(row.cell(i), base) for row in head) for i in range(width)]
            if (most := max(hits, default=0)) > best[0]:
                columns = [i for i, count in enumerate(hits) if 2 * count > most]
                best = most, _Layout(separator, head, columns, base)  # type: ignore[assignment]
        if best[0]:
            return best[1]
    for _, head in reversed(heads):
        cells = (cell.strip() for row in head for cell in row.cells)
        if named := next((c for c in cells if _is_named_as_image(c) or is_url(c)), None):
            if is_url(named):
                raise InputError(f"{path} lists URLs; download them first, as with img2dataset")
            if not re.search(r"[\t;|,]", named):
                raise InputError(
                    f"{path} lists files such as {named}, and none of its first is found from its "
                    "folder or the working folder; if it holds scores, give --reference and name "
                    "their column with --candidate-column"
                )
    return None


def _choose(path: Path, columns: list[int], titles: list[str], options: ReadOptions) -> int:
    named = {(titles[i] if i < len(titles) else "") or str(i + 1): i for i in columns}
    if options.column is not None:
        if matches := [i for name, i in named.items() if name.lower() == options.column.lower()]:
            return matches[0]
        if len(named) > 1:
            raise InputError(
                f"{path} has no paths in {options.column!r}, but in {', '.join(named)}"
            )
    pictures = [n for n in named if not is_derived(re.sub(r"(?i)[_ ]?(path|file.*)$", "", n))]
    if len(pictures or named) > 1:
        raise InputError(
            f"{path} has paths in several columns ({', '.join(named)}); choose one, as in "
            f"{options.column_flag} {next(iter(named))}"
        )
    return named[(pictures or list(named))[0]]
