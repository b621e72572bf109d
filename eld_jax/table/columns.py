"""A column of text, held as one small integer for each row."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Int32

MISSING = -1


class Column(NamedTuple):
    """Row `i` has the value `values[codes[i]]`, or none if its code is `MISSING`."""

    codes: Int32[np.ndarray, " n"]
    values: list[str]

    @classmethod
    def of(cls, parts: Iterable[pa.StringArray]) -> "Column":
        """Empty text is no value."""
        kind = pa.dictionary(pa.int32(), pa.string())
        whole = pa.chunked_array(
            [part.dictionary_encode() for part in parts], kind
        ).combine_chunks()
        codes, values = whole.indices.fill_null(MISSING).to_numpy(), whole.dictionary.to_pylist()
        if "" in values:
            values.pop(empty := values.index(""))
            codes = np.where(codes == empty, MISSING, codes - (codes > empty))
        return cls(codes, values)

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.codes[rows], self.values)

    def subsets(self) -> Iterator[tuple[str | None, np.ndarray]]:
        """Each value with its rows. Numbers sort as numbers, and rows without a value come last."""
        # NumPy sorts 16-bit integers in linear time.
        narrow = self.codes.astype(np.int16) if len(self.values) < 2**15 else self.codes
        counts = np.bincount(self.codes + 1, minlength=len(self.values) + 1)
        missing, *rows = np.split(np.argsort(narrow, kind="stable"), counts.cumsum()[:-1])
        used = np.flatnonzero(counts[1:]).tolist()
        for code in sorted(used, key=lambda code: natural_order(self.values[code])):
            yield self.values[code], rows[code]
        if len(missing):
            yield None, missing

    def as_groups(self) -> Int32[np.ndarray, " n"]:
        """A row without a value is a group of its own."""
        alone = len(self.values) + np.arange(len(self.codes), dtype=np.int32)
        return np.where(self.codes == MISSING, alone, self.codes)


def natural_order(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)
