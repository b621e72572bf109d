"""`--precision half` is checked against float32 on the user's own images, before it is used."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from eld_jax.errors import Unreadable
from eld_jax.measures.pixels import pixels
from eld_jax.pipeline.loop import run_measures
from eld_jax.sources.base import Piece, Request, Shard, Source
from eld_jax.sources.sampling import Sampling

if TYPE_CHECKING:
    from eld_jax.measures.scorers.scorer import Scorer

log = logging.getLogger(__name__)

_IMAGES = 128
_SHARDS = 16


def checked(source: Source, scorer: "Scorer") -> Source:
    """Refuses if the precision fails. Score what this returns, as a stream has been read from."""
    if not scorer.checks_precision:
        return source
    if source.is_stream:
        stream = source.shards[0].read(Request())
        start = _first(stream, _IMAGES)
        trial = source.with_shards([_of(start)])
        source = source.with_shards([_of(chain(start, stream))])
    else:
        trial = _spread_sample(source)
    steps = run_measures(trial, [pixels(scorer.preprocessing)], lambda _: None, progress=False)
    if stacks := [step.columns[0]["pixels"] for step in steps]:
        images = np.concatenate(stacks)[:_IMAGES]
        log.info(
            "%s: %s is within %.2g dB/dim of float32 on %d images",
            *(source.name, scorer.precision, scorer.check_precision(images), len(images)),
        )
    return source


def _of(pieces: Iterable[Piece]) -> Shard:
    return Shard(lambda _: iter(pieces), travels=False)


def _first(pieces: Iterator[Piece], images: int) -> list[Piece]:
    taken = []
    with suppress(Unreadable):  # Scoring reports it.
        while images > 0 and (piece := next(pieces, None)):
            images -= len(piece().rows)
            taken.append(piece)
    return taken


def _spread_sample(source: Source) -> Source:
    shards = [shard for shard in source.shards if shard.count != 0]
    chosen = np.random.default_rng(0).permutation(len(shards))[:_SHARDS]
    each = _IMAGES // max(1, len(chosen))

    def some_of(shard: Shard) -> Shard:
        if shard.count is None:  # It would have to be read whole to be sampled.
            return _of(_first(shard.read(Request(most=each)), each))
        return Sampling(each).of_source(source.with_shards([shard]), progress=False).shards[0]

    return source.with_shards([some_of(shards[i]) for i in chosen])
