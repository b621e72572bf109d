"""Score a source into memory."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float32

from eld_jax.arguments import checked
from eld_jax.decode.media import TEXT
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError
from eld_jax.measures.base import Columns, Measure
from eld_jax.measures.pixels import hash_and_contrast
from eld_jax.measures.scorers.choice import ScorerLike, as_scorer
from eld_jax.pipeline import half_check
from eld_jax.pipeline.loop import run_measures
from eld_jax.sources.base import Source
from eld_jax.sources.formats.text import cut_for
from eld_jax.sources.images import open_images, open_paths
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sampling import Sampling
from eld_jax.sources.skipped import Skipped, report_skipped
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Store
from eld_jax.table.views import STORED, VIEWS

if TYPE_CHECKING:
    from eld_jax.measures.scorers.scorer import Scorer

_BATCHES_PER_PART = 256


def prepared(
    source: Source, scorers: Sequence["Scorer"], sampling: Sampling, *, progress: bool
) -> Source:
    """The part of a source that is to be scored, once the scorers are known to suit it."""
    preprocessings = {scorer.preprocessing for scorer in scorers}
    if len(preprocessings) > 1 and any(each.medium is TEXT for each in preprocessings):
        raise InputError("scorers of text can be compared only if their passages are of one length")
    source = sampling.of_source(cut_for(source, scorers[0].preprocessing), progress=progress)
    for scorer in scorers:
        source = half_check.checked(source, scorer)
    return source


def scored_rows(
    source: Source,
    scorers: Sequence["Scorer"],
    on_skip: Callable[[Skipped], None],
    *,
    progress: bool,
    with_views: bool,
) -> Iterator[tuple[list[pa.RecordBatch], str]]:
    """A table's rows by each scorer, and what limits the run."""
    own: list[list[Measure]] = [
        [hash_and_contrast(s.preprocessing), s.measure, *(s.view_measures if with_views else ())]
        for s in scorers
    ]
    every = list(chain.from_iterable(own))
    for rows, columns, limit in run_measures(source, every, on_skip, progress=progress):
        results, pairs = iter(columns), zip(scorers, own, strict=True)
        yield [_with_columns(rows, s, *islice(results, len(each))) for s, each in pairs], limit


def views_of(scorer: "Scorer", with_views: bool) -> tuple[str, ...]:
    return STORED if with_views and scorer.view_measures else ()


def _with_columns(
    rows: pa.RecordBatch, scorer: "Scorer", of_pixels: Columns, whole: Columns, *others: Columns
) -> pa.RecordBatch:
    hashes = [None, pa.py_buffer(of_pixels["hash"])]
    added = {**of_pixels, **whole, "hash": pa.Array.from_buffers(pa.binary(16), len(rows), hashes)}
    if others:
        from eld_jax.measures.scorers.views import named_views

        parts = whole["energy"], others[0]["energy"], others[1]["coarse"]
        values = named_views(*parts, scorer.preprocessing.dimensions)
        added |= {VIEWS[name].column: pa.array(values[name], from_pandas=True) for name in STORED}
    return pa.record_batch([*rows.columns, *added.values()], names=[*rows.schema.names, *added])


def score_source(
    source: Source,
    scorers: Sequence["Scorer"],
    sampling: Sampling,
    *,
    progress: bool,
    with_views: bool,
) -> list[ScoredSet]:
    """By each scorer, from one decoding of each image."""
    source = prepared(source, scorers, sampling, progress=progress)
    skipped: list[Skipped] = []

    def on_skip(image: Skipped) -> None:
        if source.stored is None:  # The caller lines the energies up with its own images.
            raise InputError(f"{source.name}: image {image.id} {image.cause}")
        skipped.append(image)

    parts: list[list[pa.RecordBatch]] = [[] for _ in scorers]
    steps = scored_rows(source, scorers, on_skip, progress=progress, with_views=with_views)
    for step, (batches, _) in enumerate(steps, start=1):
        for own, batch in zip(parts, batches, strict=True):
            own.append(batch)
            if step % _BATCHES_PER_PART == 0:  # Small batches take far more room than their rows.
                own[-_BATCHES_PER_PART:] = [pa.concat_batches(own[-_BATCHES_PER_PART:])]
    count = sum(map(len, parts[0]))
    failure = report_skipped(source.name, skipped, count, source.containers)
    if count == 0:
        raise InputError(failure or f"{source.name} holds no images")

    def as_set(own: list[pa.RecordBatch], scorer: "Scorer") -> ScoredSet:
        reopen = None if source.is_stream else _Reopener(source, scorer.preprocessing)
        store = Store.of(pa.Table.from_batches(own), reopen)
        columns = {name: store.text(name) for name in source.options.columns}
        return ScoredSet(
            source.name,
            store,
            origin=scorer.origin,
            skipped=len(skipped),
            failure=failure,
            columns=columns,
            classes=source.classes,
            views=views_of(scorer, with_views),
            is_trimmed=source.options.pixels.trim,
        )

    return list(map(as_set, parts, scorers))


@dataclasses.dataclass(frozen=True)
class _Reopener:
    source: Source
    preprocessing: Preprocessing

    def __call__(self, with_sidecars: bool) -> Source:
        source = self.source
        if source.stored is None or not with_sidecars:
            return source
        options = dataclasses.replace(source.options, with_sidecars=True)
        return cut_for(open_paths(source.stored.given, options), self.preprocessing)

    def __reduce__(self) -> tuple:
        """A result is pickled without its images."""
        return type(None), ()


@checked
def score(
    images: Any,
    scorer: ScorerLike = None,
    *,
    limit: int | None = None,
    seed: int = 0,
    progress: bool = True,
    **reading: Any,
) -> Float32[np.ndarray, " n"]:
    """Each image's energy in nats, in the order of the source.

    Args:
        images: A path, URL or pattern, an array, or an iterable of batches. At a path, an
            unreadable image is logged and left out; `score_to_table` keeps ids. In memory it is
            an error.
        scorer: A scorer, or what `load_scorer` takes.
        limit: Score only a uniform sample of this many.
        seed: Seeds that sample.
        progress: Whether to show a bar on a terminal.
        reading: `column`, `value_range`, `normalised`, `bands`, `ignore` and `trim`.
    """
    source = open_images(images, ReadOptions.of(**reading))
    scorers, sampling = [as_scorer(scorer)], Sampling(limit, seed)
    (scored,) = score_source(source, scorers, sampling, progress=progress, with_views=False)
    return scored.energies.copy()
