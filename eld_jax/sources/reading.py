"""Decoded images and their labels, for a program of the user's own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import UInt8

from eld_jax.errors import InputError
from eld_jax.options import ValueRange
from eld_jax.progress import track
from eld_jax.sources.base import ReadOptions, Source
from eld_jax.sources.images import open_images
from eld_jax.sources.preprocess import Preparation, Preprocessing
from eld_jax.sources.sampling import sample_of
from eld_jax.sources.skipped import Skipped, report_skipped
from eld_jax.sources.text import cut_for
from eld_jax.sources.workers import decode_source

Labelled = tuple[UInt8[np.ndarray, "h w c"], str | None]


def read_images(
    images: Any,
    size: int = 64,
    *,
    color: bool = True,
    limit: int | None = None,
    seed: int = 0,
    value_range: ValueRange | None = None,
    progress: bool = True,
) -> Iterator[Labelled]:
    """Each image of any source, squashed as for a scorer, with its label."""
    preprocessing = Preprocessing(size, size, 3 if color else 1)
    source = cut_for(open_images(images, ReadOptions(value_range=value_range)), preprocessing)
    return usable_images(sample_of(source, limit, seed, progress=progress), preprocessing, progress)


def usable_images(source: Source, preparation: Preparation, progress: bool) -> Iterator[Labelled]:
    """Unreadable ones are logged and left out. It raises at the end if they are over 1%."""
    skipped, count = [], 0
    with track(f"Reading {source.name}", source.count, show=progress) as advance:
        for each in decode_source(source, preparation):
            advance(1)
            if isinstance(each, Skipped):
                skipped.append(each)
            else:
                count += 1
                yield each[1].pixels, each[0].label
    failure = report_skipped(source.name, skipped, count, len(source.shards))
    if failure or count == 0:
        raise InputError(failure or f"{source.name} holds no images")
