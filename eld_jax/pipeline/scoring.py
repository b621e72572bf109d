"""Score a source into memory."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float32

from eld_jax.arguments import checked
from eld_jax.decode.media import TEXT
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError
from eld_jax.measures.encoders import Encoder
from eld_jax.measures.scorers.choice import ScorerLike, as_scorer
from eld_jax.pipeline import half_check
from eld_jax.pipeline.rows import Recipe, measured_rows
from eld_jax.sources.base import Source
from eld_jax.sources.formats.text import cut_for
from eld_jax.sources.images import open_images, open_paths
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sampling import Sampling
from eld_jax.sources.skipped import Skipped, report_skipped
from eld_jax.table.embeddings import Embeddings
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Store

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


def score_source(
    source: Source,
    scorers: Sequence["Scorer"],
    sampling: Sampling,
    *,
    progress: bool,
    with_views: bool,
    encoder: Encoder | None = None,
) -> list[ScoredSet]:
    """By each scorer, from one decoding of each image."""
    source = prepared(source, scorers, sampling, progress=progress)
    recipes = [Recipe.of(scorer, with_views) for scorer in scorers]
    return measure_source(source, recipes, encoder, progress=progress)


def measure_source(
    source: Source, recipes: Sequence[Recipe], encoder: Encoder | None, *, progress: bool
) -> list[ScoredSet]:
    """A set for each recipe. They share the embeddings."""
    skipped: list[Skipped] = []

    def on_skip(image: Skipped) -> None:
        if source.stored is None:  # The caller lines the energies up with its own images.
            raise InputError(f"{source.name}: image {image.id} {image.cause}")
        skipped.append(image)

    parts: list[list[pa.RecordBatch]] = [[] for _ in recipes]
    vectors = []
    steps = measured_rows(source, recipes, encoder, on_skip, progress=progress)
    for number, step in enumerate(steps, start=1):
        vectors += [step.embeddings] if encoder else []
        for own, batch in zip(parts, step.rows, strict=True):
            own.append(batch)
            if number % _BATCHES_PER_PART == 0:  # Small batches take far more room than their rows.
                own[-_BATCHES_PER_PART:] = [pa.concat_batches(own[-_BATCHES_PER_PART:])]
    count = sum(map(len, parts[0]))
    failure = report_skipped(source.name, skipped, count, source.containers)
    if count == 0:
        raise InputError(failure or f"{source.name} holds no images")

    def as_set(own: list[pa.RecordBatch], recipe: Recipe) -> ScoredSet:
        reopen = None if source.is_stream else _Reopener(source, recipe.origin.preprocessing)
        store = Store.of(pa.Table.from_batches(own), reopen)
        columns = {name: store.text(name) for name in source.options.columns}
        return ScoredSet(
            source.name,
            store,
            origin=recipe.origin,
            skipped=len(skipped),
            failure=failure,
            columns=columns,
            classes=source.classes,
            views=recipe.views,
            is_trimmed=source.options.pixels.trim,
            root=str(source.stored.root) if source.stored else None,
            embeddings=(Embeddings.of(encoder.origin, vectors),) if encoder else (),
        )

    return list(map(as_set, parts, recipes))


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
