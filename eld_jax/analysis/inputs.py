"""Tell image sources, score tables and plain scores apart."""

import math
import numbers
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from eld_jax.arguments import as_array
from eld_jax.decode.media import TEXT
from eld_jax.errors import InputError
from eld_jax.files.locations import as_location
from eld_jax.options import ScoreKind
from eld_jax.sources.base import Source
from eld_jax.sources.formats.memory import from_memory
from eld_jax.sources.images import find_images
from eld_jax.sources.options import ReadOptions
from eld_jax.table.folder import named_table
from eld_jax.table.plain.scores import (
    PlainScores,
    from_vector,
    has_scores,
    read_ids,
    read_plain_scores,
)
from eld_jax.table.reader import read_table
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Store


def open_input(
    value: Any,
    name: str,
    options: ReadOptions,
    score_kind: ScoreKind | None = None,
    source_root: str | None = None,
    *,
    has_reference: bool = True,
) -> Source | ScoredSet:
    """Scores are read at once. Images are only listed, so that mistakes show early."""
    if isinstance(value, (str, os.PathLike)):
        if table := named_table(value):
            return read_table(table, options.columns, source_root)
        may_be_scores = partial(has_scores, column=options.column, needs_name=not has_reference)
        if source := find_images([value], options, may_be_scores):
            return source
        if not isinstance(path := as_location(value), Path):
            raise InputError(f"{path} holds no images; a file of scores has to be a local one")
        plain = read_plain_scores(path, options, score_kind)
        return _plain(str(path), plain, partial(read_ids, path, options))
    is_list_of_numbers = isinstance(value, (list, tuple)) and value and _is_number(value[0])
    if is_list_of_numbers or (getattr(value, "ndim", None) == 1 and _is_number(value[:1])):
        return _plain(name, from_vector(as_array(value), name, score_kind))
    return from_memory(value, options, name)


def require_images(opened: Source | ScoredSet, job: str) -> None:
    """`job` is what is to be found of them."""
    if isinstance(opened, ScoredSet) and opened.origin is None:
        raise InputError(f"{opened.name} holds plain scores; {job} can be found only of images")
    if opened.is_text if isinstance(opened, ScoredSet) else opened.medium is TEXT:
        raise InputError(f"{opened.name} is text; {job} can be found only of images")


def require_trimmed(opened: Source | ScoredSet, is_asked: bool) -> Source | ScoredSet:
    if is_asked and isinstance(opened, ScoredSet) and opened.origin and not opened.is_trimmed:
        raise InputError(f"{opened.name} was scored without --trim; score its images again with it")
    return opened


def _is_number(value: Any) -> bool:
    """Or an array of at most one."""
    if hasattr(value, "__array__") and math.prod(np.shape(value)) <= 1:
        return np.ndim(value) <= 1 and as_array(value).dtype.kind not in "OSU"
    return isinstance(value, numbers.Real)


def _plain(
    name: str, plain: PlainScores, named: Callable[[], list[str] | None] = lambda: None
) -> ScoredSet:
    """Ids are read only if they are asked for."""
    count = len(plain.energies)
    makers = {
        "energy": lambda: plain.energies,
        "id": lambda: pa.array(named() or np.arange(count)).cast(pa.large_string()),
    }

    def read(columns: list[str]) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch({column: makers[column]() for column in columns})

    return ScoredSet(name, Store(read, count, list(makers)), plain.unit, columns=plain.columns)
