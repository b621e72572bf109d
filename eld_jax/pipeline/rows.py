"""Which measures make a table's rows and embeddings, and how their columns are put together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.base import Columns, Measure
from eld_jax.measures.encoders import Encoder
from eld_jax.measures.pixels import GRAY, of_pixels, pixels
from eld_jax.pipeline.loop import run_measures
from eld_jax.sources.base import Source
from eld_jax.sources.skipped import Skipped
from eld_jax.table.embeddings import EMBEDDING, as_rows
from eld_jax.table.schema import Origin, as_column
from eld_jax.table.views import STORED, VIEWS

if TYPE_CHECKING:
    from eld_jax.measures.scorers.scorer import Scorer


@dataclass(frozen=True)
class Recipe:
    """The columns of one table. With no scorer, it has only those of the pixels."""

    origin: Origin
    scorer: "Scorer | None" = None
    views: tuple[str, ...] = ()

    @classmethod
    def of(cls, scorer: "Scorer", with_views: bool) -> "Recipe":
        return cls(scorer.origin, scorer, STORED if with_views and scorer.view_measures else ())

    @classmethod
    def unscored(cls, preprocessing: Preprocessing) -> "Recipe":
        return cls(Origin("", "", preprocessing))

    @property
    def measures(self) -> list[Measure]:
        own: list[Measure] = [*of_pixels(self.origin.preprocessing)]
        if self.scorer:
            own += [self.scorer.measure, *(self.scorer.view_measures if self.views else ())]
        return own

    def rows(self, about: pa.RecordBatch, results: list[Columns]) -> pa.RecordBatch:
        if self.views:
            from eld_jax.measures.scorers.views import named_views

            *results, detail, coarse = results
            parts = results[-1]["energy"], detail["energy"], coarse["coarse"]
            values = named_views(*parts, self.origin.preprocessing.dimensions)
            results.append({VIEWS[name].column: values[name] for name in self.views})
        added = {name: as_column(values) for each in results for name, values in each.items()}
        return pa.record_batch([*about.columns, *added.values()], [*about.schema.names, *added])


class Step(NamedTuple):
    """`rows` has a batch for each recipe. `limit` is what holds the run back."""

    rows: list[pa.RecordBatch]
    embeddings: pa.RecordBatch | None
    limit: str


def embedding_measures(encoder: Encoder) -> list[Measure]:
    return [encoder.measure, pixels(GRAY)]


def embedding_rows(about: pa.RecordBatch, encoded: Columns, gray: Columns) -> pa.RecordBatch:
    return as_rows(about["id"], encoded[EMBEDDING], gray["pixels"])


def measured_rows(
    source: Source,
    recipes: Sequence[Recipe],
    encoder: Encoder | None,
    on_skip: Callable[[Skipped], None],
    *,
    progress: bool,
) -> Iterator[Step]:
    own = [each.measures for each in recipes]
    every = [*chain.from_iterable(own), *(embedding_measures(encoder) if encoder else ())]
    for about, columns, limit in run_measures(source, every, on_skip, progress=progress):
        results, pairs = iter(columns), zip(recipes, own, strict=True)
        rows = [recipe.rows(about, [*islice(results, len(each))]) for recipe, each in pairs]
        yield Step(rows, embedding_rows(about, *results) if encoder else None, limit)
