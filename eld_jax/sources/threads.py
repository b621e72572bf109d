"""Decode a source on threads, a bounded way ahead of whoever consumes it."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from eld_jax.errors import InputError
from eld_jax.sources.base import Sample, Source
from eld_jax.sources.decode import Decoded, decode
from eld_jax.sources.pixels import UnusableImage
from eld_jax.sources.preprocess import Preprocessing

log = logging.getLogger(__name__)

_CHUNK = 16
_LISTED = 20
_TOLERATED_SHARE = 0.01


class Skipped(NamedTuple):
    id: str
    cause: str


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def decode_source(
    source: Source, preprocessing: Preprocessing, *, ahead: int = 0
) -> Iterator[tuple[Sample, Decoded] | Skipped]:
    """Each image in the source's order. `ahead` images or more are kept in progress.

    Pillow releases the GIL, so threads suffice, and unlike processes they need no `__main__` guard.
    """

    def decode_one(sample: Sample) -> tuple[Sample, Decoded] | Skipped:
        try:
            decoded = decode(sample.content, preprocessing, source.options.value_range)
        except UnusableImage as error:
            return Skipped(sample.id, str(error))
        except InputError as error:
            raise InputError(f"{source.name}, image {sample.id}: {error}") from None
        return sample._replace(content=None), decoded

    def decode_chunk(chunk: list[Sample]) -> list[tuple[Sample, Decoded] | Skipped]:
        return [decode_one(sample) for sample in chunk]

    threads = available_cores()
    samples = iter(source.samples())
    pending: deque[Future[list[tuple[Sample, Decoded] | Skipped]]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="decode")
    try:
        while chunk := list(islice(samples, _CHUNK)):
            pending.append(pool.submit(decode_chunk, chunk))
            if len(pending) > max(2 * threads, ahead // _CHUNK):
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def report_skipped(name: str, skipped: Sequence[Skipped], total: int) -> str | None:
    """List the skipped images in the log. Returns a message if so many failed that it matters."""
    for image in skipped[:_LISTED]:
        log.warning("%s: skipped %s, which %s", name, image.id, image.cause)
    if len(skipped) > _LISTED:
        log.warning("%s: skipped %d more; eld score lists them all", name, len(skipped) - _LISTED)
    if len(skipped) <= _TOLERATED_SHARE * total:
        return None
    return f"{name}: {len(skipped)} of {total} images could not be read, which is over 1%"
