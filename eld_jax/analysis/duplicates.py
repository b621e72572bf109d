"""List the copies within and across sources: what `eld duplicates` does."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from eld_jax.analysis import copies
from eld_jax.analysis.features import Extractor
from eld_jax.analysis.inputs import open_input, require_images, require_trimmed
from eld_jax.analysis.members import Kind, by_set, list_members
from eld_jax.analysis.sets import by_name, source_roots
from eld_jax.arguments import checked
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError
from eld_jax.notices import keeping_notices, notice
from eld_jax.pipeline.rows import Recipe
from eld_jax.pipeline.scoring import measure_source
from eld_jax.sources.base import Source
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sampling import known_count
from eld_jax.stats.copies.search import Labels
from eld_jax.table.embeddings import Embedded
from eld_jax.table.originals import Originals
from eld_jax.table.scored_set import ScoredSet

COLUMNS = ["cluster", "source", "id", "copy", "is_leaked", "width", "height"]

_MOST_LISTED = 100_000
# The search for crops takes time with the square of this, and about 6 KB for each image.
_MOST_EMBEDDED = 1_000_000


class Member(NamedTuple):
    """`copy` is `exact` for one that repeats an image before it, and `against` for a test image."""

    source: str
    id: str
    copy: Kind
    width: int
    height: int


@dataclass(frozen=True)
class Duplicates:
    """
    Attributes:
        n: The images of the sources. No count but `n_against` and `found` is of a test set's.
        duplicates: Exact copies of another. Those that are not exact are `near_duplicates`.
        leaked: Copies of a test image, and `found` the test images that have one.
        clusters: Those with a test image first, and then the largest, up to 100,000 images.
        members: A row for every image of every cluster, in that order.
    """

    n: int
    duplicates: int
    near_duplicates: int
    n_against: int | None
    leaked: int | None
    found: int | None
    n_clusters: int
    skipped: int
    encoder: str | None
    notices: tuple[str, ...]
    clusters: list[list[Member]]
    failures: tuple[str, ...]
    sets: dict[str, ScoredSet] = field(repr=False, compare=False)
    members: pa.Table = field(repr=False, compare=False)

    def table(self) -> pa.Table:
        """Every image of every cluster, as `-o` writes them."""
        return self.members.select(COLUMNS)


@checked
def find_duplicates(
    sources: Any,
    *,
    against: Any = None,
    content: bool = False,
    encoder: str | None = None,
    source_root: str | Sequence[str] | None = None,
    progress: bool = True,
    **reading: Any,
) -> Duplicates:
    """Clusters of exact and near copies, with the best of each first.

    Args:
        sources: One, a list, or a dict by name. Each is anything that `score` takes, or a table.
        against: Test sets, of the same kinds.
        content: Find crops too, with the help of `encoder`.
        source_root: Where the data of the score tables has moved to: one for all, or one each.
        reading: `column`, `value_range`, `normalised`, `bands`, `ignore` and `trim`.
    """
    if not (own := by_name(sources, "source")):
        raise InputError("there are no sources")
    tests = {} if against is None else by_name(against, "test set")
    named = own | {f"{k} (against)" if k in own else k: each for k, each in tests.items()}
    with keeping_notices() as notices:
        opened = _opened(named, ReadOptions.of(**reading), source_root)
        extractor = None
        if content or encoder is not None:
            extractor = Extractor.for_sets(encoder, opened.values(), progress)
        sets = _measured(opened, extractor, progress)
        exact = copies.exact_copies([*sets.values()])
        labels = copies.hash_clusters([*sets.values()], exact)
        if extractor:
            labels = copies.with_crops(labels, _embedded([*sets.values()], labels, extractor))
        n = sum(len(sets[name]) for name in own)
        members, repeated = list_members(sets, labels, exact, n)
    counts = {each["values"]: each["counts"] for each in members["copy"].value_counts().to_pylist()}
    leaked = np.count_nonzero(members["is_leaked"])
    return Duplicates(
        n=n - repeated,
        duplicates=counts.get("exact", 0),
        near_duplicates=counts.get("near", 0),
        n_against=len(labels) - n if tests else None,
        leaked=int(leaked) if tests else None,
        found=counts.get("against", 0) if tests else None,
        n_clusters=counts.get("best", 0),
        skipped=sum(each.skipped for each in sets.values()),
        encoder=extractor.encoder.origin.name if extractor else None,
        notices=tuple(notices),
        clusters=[*_listed(members)],
        failures=tuple(each.failure for each in sets.values() if each.failure),
        sets={name: each.without_embeddings() for name, each in sets.items()},
        members=members,
    )


def _opened(
    named: dict[str, Any], options: ReadOptions, root: Any
) -> dict[str, Source | ScoredSet]:
    options = dataclasses.replace(options.for_candidates(len(named)), side="")
    roots, opened = source_roots(named, root), {}
    for name, value in named.items():
        each = open_input(value, name, options, source_root=roots.get(name), has_reference=False)
        require_images(each, "copies")
        opened[name] = require_trimmed(each, options.pixels.trim)
    preprocessing = _preprocessing(opened.values())
    return {name: searchable(name, each, preprocessing) for name, each in opened.items()}


def searchable(
    name: str, opened: Source | ScoredSet, preprocessing: Preprocessing
) -> Source | ScoredSet:
    """A table whose hashes will not do gives way to its images."""
    if not isinstance(opened, ScoredSet):
        return opened
    assert opened.origin is not None
    has_signatures = opened.store.has_signatures
    if has_signatures and opened.origin.preprocessing == preprocessing:
        return opened
    cause = "was scored at another size" if has_signatures else "has no perceptual hashes"
    notice(f"{name} {cause}, so its images are read again")
    return Originals(opened, opened.store_rows(np.arange(len(opened)))).source


def _preprocessing(sets: Iterable[Source | ScoredSet]) -> Preprocessing:
    """Exact copies show only among images that were hashed alike. The largest table decides."""
    tables = [each for each in sets if isinstance(each, ScoredSet) and each.store.has_signatures]
    origin = max(tables, key=len).origin if tables else None
    return origin.preprocessing if origin else Preprocessing()


def _measured(
    opened: dict[str, Source | ScoredSet], extractor: Extractor | None, progress: bool
) -> dict[str, ScoredSet]:
    recipe = Recipe.unscored(_preprocessing(opened.values()))
    counts = (
        len(s) if isinstance(s, ScoredSet) else known_count(s, progress) for s in opened.values()
    )
    if extractor and (count := sum(counts)) > _MOST_EMBEDDED:
        raise InputError(
            f"--content takes up to {_MOST_EMBEDDED:,} images, and there are {count:,}"
        )
    encoder = extractor.encoder if extractor else None
    return {
        name: each
        if isinstance(each, ScoredSet)
        else measure_source(each, [recipe], encoder, progress=progress)[0]
        for name, each in opened.items()
    }


def _embedded(sets: Sequence[ScoredSet], labels: Labels, extractor: Extractor) -> Embedded:
    parts = map(extractor.embedded, sets, by_set(sets, copies.first_rows(labels)))
    return Embedded(*map(np.concatenate, zip(*parts, strict=True)))


def _listed(members: pa.Table) -> Iterator[list[Member]]:
    shown = members[:_MOST_LISTED]
    listed = [*map(Member, *(shown[name].to_pylist() for name in Member._fields))]
    starts = np.flatnonzero(np.diff(shown["cluster"], prepend=0)).tolist()
    for start, stop in zip(starts, [*starts[1:], None], strict=False):
        yield listed[start:stop]
