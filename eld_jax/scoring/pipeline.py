"""Decode on threads while the devices score."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from eld_jax.progress import track
from eld_jax.scorers.scorer import Scorer
from eld_jax.sources.base import Sample, Source
from eld_jax.sources.decode import Decoded
from eld_jax.sources.threads import Skipped, decode_source


class ScoredBatch(NamedTuple):
    images: list[tuple[Sample, Decoded]]
    energies: np.ndarray


def score_batches(
    source: Source, scorer: Scorer, on_skip: Callable[[Skipped], None], *, progress: bool = True
) -> Iterator[ScoredBatch]:
    """Every usable image of `source`, in order."""
    size = scorer.compiled.batch_size
    on_device: deque[list[tuple[Sample, Decoded]]] = deque()

    with track(source.name, source.count, show=progress) as advance:

        def usable() -> Iterator[tuple[Sample, Decoded]]:
            for result in decode_source(source, scorer.preprocessing, ahead=2 * size):
                if isinstance(result, Skipped):
                    on_skip(result)
                    advance(1)
                else:
                    yield result

        def batches() -> Iterator[np.ndarray]:
            images = usable()
            while batch := list(islice(images, size)):
                on_device.append(batch)
                yield np.stack([decoded.pixels for _, decoded in batch])

        for energies in scorer.compiled.stream(batches()):
            advance(len(energies))
            yield ScoredBatch(on_device.popleft(), energies)
