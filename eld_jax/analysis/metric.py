"""`compare`, for images that arrive a batch at a time in a training loop."""

import dataclasses
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from flax import nnx
from jax.experimental import io_callback

from eld_jax.analysis.comparability import check_origins
from eld_jax.analysis.comparison import Comparison, summarise_set
from eld_jax.analysis.reading import Reading
from eld_jax.analysis.sets import paired, scored_reference
from eld_jax.arguments import as_array
from eld_jax.errors import InputError
from eld_jax.measures.scorers.choice import ScorerLike, as_scorer
from eld_jax.narrowing import in_32_bits
from eld_jax.notices import keeping_notices
from eld_jax.pipeline import hosts
from eld_jax.pipeline.rows import Recipe
from eld_jax.pipeline.scoring import score_source
from eld_jax.sources.formats.memory import from_memory
from eld_jax.sources.sampling import Sampling
from eld_jax.stats.arrays import is_traced
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Store

_NAME = "the batches"


class _Tally:
    """The rows so far. It is one object on the host, whatever Flax does with the metric."""

    def __init__(self, scorer: ScorerLike, reading: Reading):
        self.scorer, self.reading = as_scorer(scorer), dataclasses.replace(reading, reference=None)
        real = scored_reference(self.scorer, reading)
        self.reference = dataclasses.replace(real, store=Store.of(real.store.measured()))
        self.with_views = self.scorer.with_views and bool(self.reference.views)
        self.parts: list[pa.Table] = []
        self._waiting: list[Future[None]] = []
        self._thread = ThreadPoolExecutor(1)

    @in_32_bits
    def add(self, images: Any, mask: Any = None) -> None:
        if mask is not None:
            images, mask = as_array(images), as_array(mask).astype(bool)
            if mask.shape != images.shape[: max(mask.ndim, 1)]:
                raise InputError(f"a mask has a value for each image, not the shape {mask.shape}")
            images = images[mask]
        if tuple(getattr(images, "shape", ()))[:1] == (0,):
            return
        source = from_memory(images, self.reading.of_candidates(1), _NAME)
        (scored,) = score_source(
            source, [self.scorer], Sampling(), progress=False, with_views=self.with_views
        )
        self.parts.append(scored.store.measured())

    def add_later(self, images: jax.Array, mask: jax.Array | None) -> None:
        """From a compiled program. Even reading the arrays here could wait for its own thread."""
        self._waiting.append(self._thread.submit(self.add, images, mask))

    def settled(self) -> list[pa.Table]:
        jax.effects_barrier()
        while self._waiting:
            self._waiting.pop(0).result()
        return self.parts

    def __getstate__(self) -> dict[str, Any]:
        self.settled()
        return {name: value for name, value in vars(self).items() if name != "_thread"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _thread=ThreadPoolExecutor(1))


class PeldMetric(nnx.Metric):
    """Gives what `compare` would give for all the images that it has been shown.

    It keeps about 180 bytes for each image, and no pixels.

    Args:
        scorer: A scorer, or what `load_scorer` takes.
        argname: The keyword that holds the images, where `nnx.MultiMetric` passes several.
        reading: `reference`, `seed`, `value_range` and the rest, as for `compare`.
    """

    def __init__(self, scorer: ScorerLike = None, *, argname: str = "images", **reading: Any):
        if (how := Reading(**reading)).limit is not None:
            raise InputError("a PeldMetric takes no limit: it counts every image that it is shown")
        self.argname, self._tally = argname, nnx.static(_Tally(scorer, how))

    def update(self, images: Any = None, *, mask: Any = None, **others: Any) -> None:  # type: ignore[override]
        """Add a batch, from the host or a device, or under `jit`. `mask` is False for padding.

        Of an array that is sharded over hosts, each host adds its own part.
        """
        images = images if self.argname == "images" else others.get(self.argname, images)
        if images is None:
            raise InputError(f"update needs the images, by position or as {self.argname}=")
        if is_traced(images, mask):
            io_callback(self._tally.add_later, None, jax.lax.stop_gradient(images), mask)
        else:
            self._tally.add(_own_part(images), _own_part(mask))

    def merge(self, other: "PeldMetric") -> "PeldMetric":
        """Add the images that `other` has been shown. Returns this metric."""
        if not isinstance(other, PeldMetric):
            raise InputError(f"a PeldMetric merges with another, not with {type(other).__name__}")
        own, theirs = self._tally, other._tally
        check_origins([("this metric", own.scorer.origin), ("the other", theirs.scorer.origin)])
        if (own.with_views, own.reading.trim) != (theirs.with_views, theirs.reading.trim):
            raise InputError("these metrics differ in their views, or in trim")
        own.settled().extend([*theirs.settled()])
        return self

    def reset(self) -> None:
        self._tally.settled().clear()

    @in_32_bits
    def compute(self, *, name: str = _NAME, all_hosts: bool = True) -> Comparison:
        """With several hosts, each calls this and gets the result for all their images."""
        tally = self._tally
        parts = _from_all_hosts(tally.settled()) if all_hosts else tally.settled()
        if not parts:
            raise InputError("the metric has been shown no images")
        scored = ScoredSet(
            _NAME,
            Store.of(pa.concat_tables(parts).combine_chunks()),
            origin=tally.scorer.origin,
            views=Recipe.of(tally.scorer, tally.with_views).views,
            is_trimmed=tally.reading.trim,
        )
        with keeping_notices() as notices:
            result = summarise_set(paired(name, scored, tally.reference), tally.reading.seed)
        return dataclasses.replace(result, notices=tuple(notices))


def _own_part(values: Any) -> Any:
    if not isinstance(values, jax.Array) or values.is_fully_addressable:
        return values
    shards = [each for each in values.addressable_shards if each.replica_id == 0]
    if any(each.data.shape[1:] != values.shape[1:] for each in shards):
        raise InputError(
            "images that lie on several hosts must be sharded by their first axis only"
        )
    return np.concatenate(
        [np.empty((0, *values.shape[1:]), values.dtype), *(s.data for s in shards)]
    )


def _from_all_hosts(parts: list[pa.Table]) -> list[pa.Table]:
    if jax.process_count() == 1:
        return parts
    sink = pa.BufferOutputStream()
    if parts:
        with pa.ipc.new_stream(sink, parts[0].schema) as writer:
            writer.write_table(pa.concat_tables(parts))
    sent = hosts.from_all(sink.getvalue().to_pybytes() or b"\0")
    return [pa.ipc.open_stream(each).read_all() for each in sent if len(each) > 1]
