"""The one loop: decode each image once, on the cores, while the devices run their measures."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from eld_jax.errors import InputError
from eld_jax.measures.base import Columns, DeviceMeasure, HostMeasure, Measure, with_gaps
from eld_jax.pipeline.ambiguity import settled
from eld_jax.pipeline.workers import Kept, Work, Worked, work_through
from eld_jax.progress import track
from eld_jax.sources.base import Source
from eld_jax.sources.skipped import Skipped, report_skipped

# A host that keeps ahead of the devices has to wait for them. One that never waits is the limit.
_WAITING_SHARE = 0.1
_MEMORY_SECONDS = 5
_STEPS_IN_FLIGHT = 2
# Only a cheap network has large batches on a CPU. Several make a step, to share its own cost.
_CHEAP_BATCH, _CHEAP_STEP = 128, 1024
_STEP_BYTES = 2**27


class Measured(NamedTuple):
    """Some usable images.

    Attributes:
        rows: What the source says of each, and its `width`, `height`, `format` and `encoded_size`.
        columns: For each measure.
        limit: What holds the run back of late: "decoding" or "the device".
    """

    rows: pa.RecordBatch
    columns: list[Columns]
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


def run_measures(
    source: Source,
    measures: Sequence[Measure],
    on_skip: Callable[[Skipped], None],
    *,
    title: str | None = None,
    progress: bool = True,
    is_known: bool = False,
) -> Iterator[Measured]:
    """Every usable image of `source`, in order. `is_known` for a few of a set that passed."""
    keys = [(each.preparation, each.fingerprint) for each in measures]
    distinct = dict(zip(keys, measures, strict=True))
    on_hosts = {key: each for key, each in distinct.items() if isinstance(each, HostMeasure)}
    on_devices = {key: each for key, each in distinct.items() if isinstance(each, DeviceMeasure)}
    kept = list(dict.fromkeys(each.preparation for each in on_devices.values()))
    shrink = next((each.shrink for each in on_devices.values() if each.shrink), None)
    work = Work(source.name, source.options, list(on_hosts.values()), kept, shrink)
    size = _step_size([*on_devices.values()])
    places = [[*on_hosts, *on_devices].index(key) for key in keys]
    started: deque[tuple[Worked, list[Callable[[], Columns]]]] = deque()
    clock = None

    def finish() -> Measured:
        assert clock is not None
        step, results = started.popleft()
        clock.tick(was_waiting=False)
        columns = [*step.columns, *(result() for result in results)]
        clock.tick(was_waiting=True)
        advance(len(step.rows), f"limited by {clock.limit}" if on_devices else "")
        return Measured(step.rows, [columns[place] for place in places], clock.limit)

    def usable(results: Iterable[Worked | Skipped]) -> Iterator[Worked]:
        for result in results if is_known else settled(results, source):
            for skipped in [result] if isinstance(result, Skipped) else result.skipped:
                on_skip(skipped)
                advance(not skipped.is_shard)
            if isinstance(result, Worked) and len(result.rows):
                yield result

    with (
        track(title or source.name, source.count, show=progress) as advance,
        closing(work_through(source, work, ahead=2 * size)) as results,  # type: ignore[type-var]
    ):
        for step in _in_steps(usable(results), size) if size else usable(results):
            if clock:
                clock.tick(was_waiting=False)
            pixels = dict(zip(kept, step.stacks, strict=True))
            waits = [_start(each, pixels[each.preparation]) for each in on_devices.values()]
            started.append((step._replace(stacks=[]), waits))
            clock = clock or _Clock()  # The first wait was the compilation.
            clock.tick(was_waiting=True)
            if len(started) > _STEPS_IN_FLIGHT:
                yield finish()
        while started:
            yield finish()


def measure_all(
    source: Source, measures: Sequence[Measure], title: str, *, progress: bool = True
) -> Iterator[Measured]:
    """Unreadable images are logged and left out. It raises at the end if they are over 1%."""
    skipped: list[Skipped] = []
    count = 0
    for step in run_measures(source, measures, skipped.append, title=title, progress=progress):
        count += len(step.rows)
        yield step
    failure = report_skipped(source.name, skipped, count, source.containers)
    if failure or count == 0:
        raise InputError(failure or f"{source.name} holds no images")


def _step_size(measures: Sequence[DeviceMeasure]) -> int:
    if not (sizes := [each.function.batch_size for each in measures]):
        return 0
    size = max(sizes) * (max(1, _CHEAP_STEP // max(sizes)) if min(sizes) >= _CHEAP_BATCH else 1)
    # A cheap network's large batch must not decide how many of an encoder's images are held.
    values = max(math.prod(each.preparation.image_shape) for each in measures)
    return min(size, min(sizes) * max(1, _STEP_BYTES // (values * min(sizes))))


def _start(measure: DeviceMeasure, kept: Kept) -> Callable[[], Columns]:
    """An image that is too small for the measure gets NaN."""
    wait, has_pixels = measure.function.start(kept.pixels), kept.has_pixels
    if len(kept.pixels) == len(has_pixels):
        return wait
    return lambda: {name: with_gaps(values, has_pixels) for name, values in wait().items()}


def _in_steps(pieces: Iterator[Worked], size: int) -> Iterator[Worked]:
    """The same images, `size` at a time."""
    waiting: list[Worked] = []
    count = 0
    for piece in pieces:
        start = 0
        while count + len(piece.rows) - start >= size:
            stop = start + size - count
            yield _joined([*waiting, _part(piece, start, stop)])
            waiting, count, start = [], 0, stop
        if start < len(piece.rows):
            waiting.append(_part(piece, start, len(piece.rows)))
            count += len(piece.rows) - start
    if waiting:
        yield _joined(waiting)


def _part(piece: Worked, start: int, stop: int) -> Worked:
    columns = [{name: v[start:stop] for name, v in each.items()} for each in piece.columns]
    return Worked(piece.rows[start:stop], columns, [s[start:stop] for s in piece.stacks], [])


def _joined(parts: list[Worked]) -> Worked:
    if len(parts) == 1:
        return parts[0]
    rows, columns, stacks, *_ = zip(*parts, strict=True)
    return Worked(
        pa.concat_batches(rows),
        [
            {name: np.concatenate([part[name] for part in each]) for name in each[0]}
            for each in zip(*columns, strict=True)
        ],
        [Kept.joined(each) for each in zip(*stacks, strict=True)],
        [],
    )
