"""Decode on the cores while the devices score."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from eld_jax.progress import track
from eld_jax.scorers.scorer import Scorer
from eld_jax.sources.base import Sample, Source
from eld_jax.sources.decode import Decoded, describe
from eld_jax.sources.preprocess import Several
from eld_jax.sources.skipped import Skipped
from eld_jax.sources.workers import decode_source

# A host that keeps ahead of the devices has to wait for them. One that never waits is the limit.
_WAITING_SHARE = 0.1
_MEMORY_SECONDS = 5
_SHARED_BATCHES = 8


class ScoredBatch(NamedTuple):
    """`limit` is what holds the run back of late: "decoding" or "the device"."""

    images: list[tuple[Sample, Decoded]]
    energies: np.ndarray
    limit: str


class _Clock:
    """Of the recent time, the share that the host spent waiting for the devices."""

    def __init__(self) -> None:
        self._waiting = self._total = 0.0
        self._last = time.perf_counter()

    def tick(self, *, was_waiting: bool) -> None:
        before, self._last = self._last, time.perf_counter()
        seconds = self._last - before
        kept = 0.5 ** (seconds / _MEMORY_SECONDS)
        self._waiting = kept * self._waiting + seconds * was_waiting
        self._total = kept * self._total + seconds

    @property
    def limit(self) -> str:
        return "the device" if self._waiting > _WAITING_SHARE * self._total else "decoding"


def score_batches(
    source: Source, scorer: Scorer, on_skip: Callable[[Skipped], None], *, progress: bool = True
) -> Iterator[ScoredBatch]:
    """Every usable image of `source`, in order."""
    size = scorer.compiled.batch_size
    on_device: deque[list[tuple[Sample, Decoded]]] = deque()
    clock = _Clock()

    with track(source.name, source.count, show=progress) as advance:

        def usable() -> Iterator[tuple[Sample, Decoded]]:
            for result in decode_source(source, scorer.preprocessing, ahead=2 * size):
                if isinstance(result, Skipped):
                    on_skip(result)
                    advance(not result.is_shard)
                else:
                    yield result

        def batches() -> Iterator[np.ndarray]:
            nonlocal clock
            images, is_first = usable(), True
            while batch := list(islice(images, size)):
                on_device.append(batch)
                pixels = np.array([decoded.pixels for _, decoded in batch])
                clock.tick(was_waiting=False)
                yield pixels
                clock.tick(was_waiting=True)
                if is_first:  # That wait was the compilation.
                    clock, is_first = _Clock(), False

        for energies in scorer.compiled.stream(batches()):
            clock.tick(was_waiting=True)
            advance(len(energies), f"limited by {clock.limit}")
            yield ScoredBatch(on_device.popleft(), energies, clock.limit)
            clock.tick(was_waiting=False)


def score_with_each(
    source: Source, scorers: Sequence[Scorer], on_skip: Callable[[Skipped], None], *, progress: bool
) -> Iterator[list[ScoredBatch]]:
    """The same images for each scorer. They are decoded once, and resized once for each input."""
    if len(scorers) == 1:
        yield from (
            [each] for each in score_batches(source, scorers[0], on_skip, progress=progress)
        )
        return
    inputs = Several(tuple(dict.fromkeys(scorer.preprocessing for scorer in scorers)))
    size = _SHARED_BATCHES * max(scorer.compiled.batch_size for scorer in scorers)
    results = decode_source(source, inputs, ahead=size)
    with track(source.name, source.count, show=progress) as advance:
        while chunk := list(islice(results, size)):
            for skipped in (each for each in chunk if isinstance(each, Skipped)):
                on_skip(skipped)
            if images := [each for each in chunk if not isinstance(each, Skipped)]:
                stacks = inputs.split(np.stack([decoded.pixels for _, decoded in images]))
                own = (stacks[inputs.parts.index(scorer.preprocessing)] for scorer in scorers)
                yield [_scored(images, *pair) for pair in zip(scorers, own, strict=True)]
            advance(len(chunk))


def _scored(
    images: list[tuple[Sample, Decoded]], scorer: Scorer, pixels: np.ndarray
) -> ScoredBatch:
    own = [
        (sample, Decoded(*described, *decoded[len(described) :]))  # type: ignore[arg-type]
        for (sample, decoded), described in zip(images, describe(pixels), strict=True)
    ]
    return ScoredBatch(own, scorer.compiled(pixels), "the device")
