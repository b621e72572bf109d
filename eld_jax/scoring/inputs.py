"""Tell image sources, score tables and plain scores apart."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from eld_jax.errors import InputError
from eld_jax.options import ScoreKind
from eld_jax.scoring.catalogue import of_ids
from eld_jax.scoring.scores import Scores
from eld_jax.scoring.table import is_table
from eld_jax.scoring.table_reader import read_table
from eld_jax.sources.base import ReadOptions, Source
from eld_jax.sources.images import find_images
from eld_jax.sources.locate import as_location
from eld_jax.sources.memory import from_memory
from eld_jax.sources.plain_scores import PlainScores, from_vector, read_ids, read_plain_scores
from eld_jax.sources.sampling import id_keys, threshold


def open_input(
    value: Any,
    name: str,
    options: ReadOptions,
    score_kind: ScoreKind | None,
    limit: int | None = None,
    seed: int = 0,
    source_root: str | None = None,
) -> Source | Scores:
    """Scores are read, and sampled, at once. Images are only listed, so mistakes show early."""
    if isinstance(value, (str, os.PathLike)):
        path = as_location(value)
        if isinstance(path, Path) and is_table(path):
            return read_table(path, options.columns, limit, seed, source_root)
        if source := find_images([value], options):
            return source
        if not isinstance(path, Path):
            raise InputError(f"{path} holds no images; a file of scores has to be a local one")
        plain = read_plain_scores(path, options.column, score_kind, options.columns)
        return _plain(str(path), plain, limit, seed, partial(read_ids, path, options.column))
    is_list_of_numbers = isinstance(value, list) and value and isinstance(value[0], (int, float))
    if is_list_of_numbers or getattr(value, "ndim", None) == 1:
        return _plain(name, from_vector(np.asarray(value), name, score_kind), limit, seed)
    return from_memory(value, options, name)


def _plain(
    name: str,
    plain: PlainScores,
    limit: int | None,
    seed: int,
    named: Callable[[], list[str] | None] = lambda: None,
) -> Scores:
    def ids() -> pa.Array:
        return pa.array(named() or np.arange(len(plain.energies))).cast(pa.large_string())

    scores = Scores(name, plain.energies, plain.unit, columns=plain.columns, catalogue=of_ids(ids))
    if limit is None:
        return scores
    keys = id_keys(map(str, range(len(plain.energies))), seed)
    return scores.take(keys <= threshold(keys, limit))
