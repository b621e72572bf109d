"""`--precision half` is checked against float32 on the user's own images, before it is used."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from eld_jax.errors import Unreadable
from eld_jax.scorers.scorer import Scorer
from eld_jax.sources.base import Sample, Shard, Source, Wanted, everything
from eld_jax.sources.sampling import sample_of
from eld_jax.sources.skipped import Skipped
from eld_jax.sources.workers import decode_source

log = logging.getLogger(__name__)

_IMAGES = 128
_SHARDS = 16


@dataclass(frozen=True)
class _Given:
    """Samples that are at hand, as a shard."""

    given: Iterable[Sample]
    file = count = None

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        return (sample for sample in self.given if wanted(sample.id))


@dataclass(frozen=True)
class _Start:
    """The first images of a shard that would have to be read whole to be sampled."""

    shard: Shard
    most: int
    file = count = None

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        try:
            yield from islice(self.shard.samples(wanted), self.most)
        except Unreadable:  # Scoring reports it.
            return


def checked(source: Source, scorer: Scorer) -> Source:
    """Refuses if the precision fails. Score what this returns, as a stream has been read from."""
    if not scorer.checks_precision:
        return source
    if source.stored is None and source.count is None:
        stream = source.shards[0].samples(everything)
        start = list(islice(stream, _IMAGES))
        trial = dataclasses.replace(source, shards=[_Given(start)])
        source = dataclasses.replace(source, shards=[_Given(chain(start, stream))])
    else:
        trial = _spread_sample(source)
    decoded = decode_source(trial, scorer.preprocessing)
    if pixels := [each[1].pixels for each in decoded if not isinstance(each, Skipped)]:
        error = scorer.check_precision(np.stack(pixels))
        log.info(
            "%s: %s is within %.2g dB/dim of float32 on %d images",
            *(source.name, scorer.precision, error, len(pixels)),
        )
    return source


def _spread_sample(source: Source) -> Source:
    shards = [shard for shard in source.shards if shard.count != 0]
    chosen = np.random.default_rng(0).permutation(len(shards))[:_SHARDS]
    each = _IMAGES // max(1, len(chosen))

    def some_of(shard: Shard) -> Shard:
        if shard.count is None:
            return _Start(shard, each)
        alone = dataclasses.replace(source, shards=[shard])
        return sample_of(alone, each, 0, progress=False).shards[0]

    return dataclasses.replace(source, shards=[some_of(shards[i]) for i in chosen])
