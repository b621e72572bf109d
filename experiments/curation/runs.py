"""Pretrain on many sets, one to a core, and remember each result."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import numpy as np

from eld_jax.allocator import keep_freed_memory
from experiments.common import Study
from experiments.curation import probes
from experiments.curation.methods import digest


def trained(study: Study, images: np.ndarray | None, seed: int) -> list[float]:
    """The accuracy on each probe."""
    compute = partial(probes.accuracies, study, images, seed)
    return study.remember(f"curation-{digest(images)}-{seed}", compute, probes.recipe(study))


def _take_a_core(free: Any) -> None:
    os.sched_setaffinity(0, {free.get()})
    keep_freed_memory()


@contextmanager
def trainers(study: Study) -> Iterator[Executor]:
    """So small a network makes better use of cores by training on each alone."""
    for clone in probes.PROBES.values():  # Once, and not by every process at the same time.
        probes.labelled(study, clone, False)
    has_cores = jax.default_backend() == "cpu" and hasattr(os, "sched_getaffinity")
    executor: Executor = ThreadPoolExecutor(1)
    if has_cores and study.scale != "quick":
        context, cores = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
        # A worker's imports start threads, after which it is too late to keep their freed memory.
        os.environ["MALLOC_ARENA_MAX"] = "1"
        free = context.Queue()
        for core in cores:
            free.put(core)
        executor = ProcessPoolExecutor(len(cores), context, _take_a_core, (free,))
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)
