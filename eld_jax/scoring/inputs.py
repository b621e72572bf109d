"""Tell image sources, score tables and plain scores apart."""

import os
from typing import Any

import numpy as np

from eld_jax.options import ScoreKind
from eld_jax.scoring.scores import Scores
from eld_jax.scoring.table import is_table, read_table
from eld_jax.sources.base import ReadOptions, Source
from eld_jax.sources.images import as_path, find_images
from eld_jax.sources.memory import from_memory
from eld_jax.sources.plain_scores import PlainScores, from_vector, read_plain_scores


def open_input(
    value: Any, name: str, options: ReadOptions, score_kind: ScoreKind | None
) -> Source | Scores:
    """Scores are read at once. Images are only listed, so that mistakes show before any scoring."""
    if isinstance(value, (str, os.PathLike)):
        path = as_path(value)
        if is_table(path):
            return read_table(path)
        source = find_images(path, options)
        return source or _plain(str(path), read_plain_scores(path, options.column, score_kind))
    is_list_of_numbers = isinstance(value, list) and value and isinstance(value[0], (int, float))
    if is_list_of_numbers or getattr(value, "ndim", None) == 1:
        return _plain(name, from_vector(np.asarray(value), name, score_kind))
    return from_memory(value, options, name)


def _plain(name: str, plain: PlainScores) -> Scores:
    return Scores(name, plain.energies, plain.unit)
