"""Read, decode and measure a source's pieces on every core, a bounded way ahead of their use."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat, takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Bool

from eld_jax.decode.batches import Stack, decode_batch
from eld_jax.decode.doubts import Doubt
from eld_jax.decode.pixels import MarkedFailed
from eld_jax.decode.preprocess import Preparation, Shrink
from eld_jax.decode.views import Detail
from eld_jax.errors import InputError, Unreadable
from eld_jax.files.read_ahead import expecting
from eld_jax.measures.base import Columns, HostMeasure
from eld_jax.processes import WorkerDied, WorkerProcess
from eld_jax.sources.base import Piece, Request, Shard, Source
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.skipped import Skipped
from eld_jax.threads import available_cores, in_order

# Parsing an image holds the GIL, which caps threads at a few cores. Processes are slow
# to start, so they come in once a source has proved large.
IMAGES_BEFORE_PROCESSES = 4096
_FEW_CORES = 3
_MOST_PER_PIECE, _PIXEL_BYTES = 512, 3 * 2**22


@dataclass(frozen=True)
class Kept:
    """The pixels of those rows that have any. An image may be too small for a preparation."""

    has_pixels: Bool[np.ndarray, " n"]
    pixels: Stack

    @classmethod
    def of(cls, stack: Stack, preparation: Preparation, sizes: np.ndarray) -> "Kept":
        if isinstance(preparation, Detail):
            return cls(fits := preparation.fits(*sizes.T), stack[fits])
        return cls(np.ones(len(stack), bool), stack)

    @classmethod
    def joined(cls, parts: Sequence["Kept"]) -> "Kept":
        pairs = ((each.has_pixels, each.pixels) for each in parts)
        return cls(*map(np.concatenate, zip(*pairs, strict=True)))

    def __getitem__(self, rows: slice) -> "Kept":
        start, own = np.count_nonzero(self.has_pixels[: rows.start]), self.has_pixels[rows]
        return Kept(own, self.pixels[start : start + np.count_nonzero(own)])


class Worked(NamedTuple):
    """The usable images of a piece: what is known of them, and each measure's part."""

    rows: pa.RecordBatch
    columns: Sequence[Columns]
    stacks: list[Kept]
    skipped: list[Skipped]
    doubts: Sequence[tuple[str, Doubt]] = ()
    dtypes: Counter[str] = Counter()  # noqa: RUF012


@dataclass(frozen=True)
class Work:
    """`kept` are the preparations whose pixels are needed afterwards."""

    name: str
    options: ReadOptions
    measures: Sequence[HostMeasure]
    kept: Sequence[Preparation]
    shrink: Shrink | None = None

    @property
    def preparations(self) -> list[Preparation]:
        return list(dict.fromkeys([*(each.preparation for each in self.measures), *self.kept]))

    def __call__(self, piece: Piece) -> Worked:
        batch, preparations = piece(), self.preparations
        stacks, sizes, lengths, formats, faults, doubts, dtypes = decode_batch(
            batch.contents, preparations, self.options.pixels, self.shrink
        )
        rows = batch.with_columns(self.options.columns)
        about = {"width": sizes[:, 0], "height": sizes[:, 1], "format": formats}
        about["encoded_size"] = np.array(lengths, np.int64)
        for name, values in about.items():
            rows = rows.append_column(name, pa.array(values))
        skipped = []
        for row, fault in faults.items():
            if isinstance(fault, InputError):
                raise InputError(f"{self.name}, image {rows['id'][row]}: {fault}")
            is_marked = isinstance(fault, MarkedFailed)
            skipped.append(Skipped(rows["id"][row].as_py(), str(fault), is_marked=is_marked))
        named = [(rows["id"][row].as_py(), doubts[row]) for row in sorted(doubts)]
        if faults:
            usable = np.delete(np.arange(len(rows)), list(faults))
            rows, sizes = rows.take(usable), sizes[usable]
            stacks = [stack[usable] for stack in stacks]
        of = dict(zip(preparations, stacks, strict=True))
        columns = [each.function(of[each.preparation]) for each in self.measures]
        kept = [Kept.of(of[each], each, sizes) for each in self.kept]
        return Worked(rows, columns, kept, skipped, named, dtypes)


def work_through(source: Source, work: Work, *, ahead: int = 0) -> Iterator[Worked | Skipped]:
    """In the source's order. `ahead` images or more are kept in progress."""
    values = sum(int(np.prod(each.image_shape)) for each in work.preparations)
    most = min(max(_PIXEL_BYTES // values, 1), _MOST_PER_PIECE)
    window = 2 * available_cores() + -(-ahead // most)
    pending: deque[tuple[Shard, Future[Worked]]] = deque()
    damaged, for_processes = None, replace(work, shrink=None)

    def finish() -> Iterator[Worked | Skipped]:
        nonlocal damaged
        shard, job = pending.popleft()
        if shard is not damaged:
            try:
                yield (worked := job.result())
                workers.seen += len(worked.rows)
            except Unreadable as damage:
                yield (damaged := shard).skipped(damage)

    with ExitStack() as at_end:
        at_end.enter_context(expecting([each.remote for each in source.shards if each.remote]))
        workers = at_end.enter_context(closing(_Workers(source)))
        plan = _plan(source, Request(most=most, run=lambda job: workers.submit(job).result()))
        if source.stored:  # Listing a shard, or waiting for a server, must not hold up the others.
            steps = in_order(repeat(partial(next, plan, None)), 1, window)
            plan = takewhile(bool, at_end.enter_context(closing(steps)))  # type: ignore[arg-type, type-var]
        for shard, piece in plan:
            fails = isinstance(piece, _Failure)
            # Only this process can reach the devices.
            travels = shard.travels and not (fails or (work.shrink and shard.has_large_arrays))
            job = partial(for_processes if travels else work, piece)
            pending.append((shard, workers.submit(job, travels)))
            while len(pending) > (0 if fails else window):
                yield from finish()
        while pending:
            yield from finish()


@dataclass(frozen=True)
class _Failure:
    """Stands in for a piece, so that all that came before the error is finished first."""

    error: Exception

    def __call__(self) -> Any:
        raise self.error


def _plan(source: Source, request: Request) -> Iterator[tuple[Shard, Piece]]:
    for shard in source.shards:
        try:
            yield from zip(repeat(shard), shard.read(request))
        except InputError as error:
            yield shard, _Failure(error)
            if not isinstance(error, Unreadable):
                return


class _Workers:
    """A thread for each core. Once the source proves large, each gives its jobs to a process."""

    def __init__(self, source: Source):
        self.seen, self._name, self._count = 0, source.name, source.count
        self._threads = ThreadPoolExecutor(available_cores(), thread_name_prefix="decode")
        self._processes: dict[int, WorkerProcess] = {}

    def submit(self, job: Callable[[], Any], travels: bool = True) -> Future:
        in_process = travels and self._is_large()
        return self._threads.submit(partial(self._in_process, job) if in_process else job)

    def close(self) -> None:
        try:
            self._threads.shutdown(cancel_futures=True)
        finally:
            for process in list(self._processes.values()):
                process.close()

    def _is_large(self) -> bool:
        if self._count is None:
            return self.seen >= IMAGES_BEFORE_PROCESSES
        return self._count >= IMAGES_BEFORE_PROCESSES * (
            8 if available_cores() <= _FEW_CORES else 1
        )

    def _in_process(self, job: Callable[[], Any]) -> Any:
        if (thread := threading.get_ident()) not in self._processes:
            self._processes[thread] = WorkerProcess()
        try:
            return self._processes[thread].run(job)
        except WorkerDied as error:
            raise InputError(f"a process decoding {self._name} died, perhaps of memory") from error
