"""Decoded images and their labels, for a program of the user's own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import UInt8

from eld_jax.arguments import checked
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.pixels import pixels
from eld_jax.pipeline.loop import measure_all
from eld_jax.sources.formats.text import cut_for
from eld_jax.sources.images import open_images
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sampling import Sampling


@checked
def read_images(
    images: Any,
    size: int = 64,
    *,
    color: bool = True,
    limit: int | None = None,
    seed: int = 0,
    progress: bool = True,
    **reading: Any,
) -> Iterator[tuple[UInt8[np.ndarray, "h w c"], str | None]]:
    """Each image of any source, squashed as for a scorer, with its label."""
    preprocessing = Preprocessing(size, size, 3 if color else 1)
    source = cut_for(open_images(images, ReadOptions.of(**reading)), preprocessing)
    source = Sampling(limit, seed).of_source(source, progress=progress)
    steps = measure_all(
        source, [pixels(preprocessing)], f"Reading {source.name}", progress=progress
    )
    return (
        pair
        for rows, (columns,), _ in steps
        for pair in zip(columns["pixels"], rows["label"].to_pylist(), strict=True)
    )
