"""Decode a source on every core, a bounded way ahead of whoever consumes it."""

import os
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import numpy as np

from eld_jax.errors import InputError
from eld_jax.sources.base import Sample, Source
from eld_jax.sources.decode import Decoded, decode_many
from eld_jax.sources.preprocess import Preparation
from eld_jax.sources.skipped import Skipped

_CHUNK, _CHUNK_OF_SMALL_ARRAYS = 16, 256
_SMALL_ARRAY_BYTES = 2**16
# Parsing an image holds the GIL, which caps threads at a few cores. Processes take a second to
# start, so they come in once a source has proved large.
MIN_CORES_FOR_PROCESSES = 4
IMAGES_BEFORE_PROCESSES = 4096
_IDLE_SECONDS = 30

Chunk = list[Sample | Skipped]


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def decode_source(
    source: Source, preprocessing: Preparation, *, ahead: int = 0
) -> Iterator[tuple[Sample, Decoded] | Skipped]:
    """Each image in the source's order. `ahead` images or more are kept in progress."""
    cores = available_cores()
    pending: deque[tuple[Chunk, Future[list[Decoded | Exception]]]] = deque()
    with ExitStack() as pools:
        threads = ThreadPoolExecutor(cores, thread_name_prefix="decode")
        pools.callback(threads.shutdown, cancel_futures=True)
        processes, seen = None, 0
        try:
            for chunk in _chunks(source):
                contents = [each.content for each in chunk if isinstance(each, Sample)]
                is_encoded = not any(isinstance(content, np.ndarray) for content in contents[:1])
                is_large = seen >= IMAGES_BEFORE_PROCESSES and cores >= MIN_CORES_FOR_PROCESSES
                if processes is None and is_large and is_encoded and source.stored:
                    processes = _start_processes(cores, pools)
                pool = processes if processes and is_encoded else threads
                job = pool.submit(decode_many, contents, preprocessing, source.options.value_range)
                pending.append((chunk, job))
                seen += len(chunk)
                while len(pending) > max(2 * cores, ahead // len(chunk)):
                    yield from _finish(source, *pending.popleft())
            while pending:
                yield from _finish(source, *pending.popleft())
        except BrokenExecutor as error:
            raise InputError(f"a process decoding {source.name} died, perhaps of memory") from error


def _chunks(source: Source) -> Iterator[Chunk]:
    samples = source.samples()
    for first in samples:
        content = getattr(first, "content", None)
        is_small = isinstance(content, np.ndarray) and content.nbytes <= _SMALL_ARRAY_BYTES
        yield [first, *islice(samples, (_CHUNK_OF_SMALL_ARRAYS if is_small else _CHUNK) - 1)]


def _start_processes(count: int, pools: ExitStack) -> Executor:
    """Unlike the standard library's, loky's workers need no `__main__` guard."""
    import loky

    quiet = {"initializer": warnings.filterwarnings, "initargs": ("ignore", "", Warning, r"PIL\.")}
    # The timeout ends the workers of a run that was killed.
    processes = loky.ProcessPoolExecutor(count, timeout=_IDLE_SECONDS, **quiet)
    pools.callback(processes.shutdown)
    return processes


def _finish(
    source: Source, chunk: Chunk, job: Future[list[Decoded | Exception]]
) -> Iterator[tuple[Sample, Decoded] | Skipped]:
    results = iter(job.result())
    for sample in chunk:
        if isinstance(sample, Skipped):
            yield sample
        elif isinstance(result := next(results), Decoded):
            yield Sample(sample.id, None, *sample[2:]), result
        elif isinstance(result, InputError):
            raise InputError(f"{source.name}, image {sample.id}: {result}")
        else:
            yield Skipped(sample.id, str(result))
