"""Open some candidates and their reference, check that they can be compared, and score them."""

import dataclasses
import numbers
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from eld_jax.analysis.comparability import check_origins, in_one_unit, notice_upscaling
from eld_jax.analysis.inputs import open_input, require_trimmed
from eld_jax.analysis.reading import Reading
from eld_jax.errors import InputError
from eld_jax.files.locations import as_location, path_text
from eld_jax.files.retrying import without_secrets
from eld_jax.measures.encoders import Encoder
from eld_jax.measures.scorers.choice import ScorerLike, as_scorer, known_without_loading
from eld_jax.pipeline.scoring import score_source
from eld_jax.sources.base import Source
from eld_jax.sources.batch import printable
from eld_jax.sources.formats import text, tfds
from eld_jax.sources.formats.memory import is_single_image
from eld_jax.sources.sampling import known_count
from eld_jax.table.columns import MISSING, Column
from eld_jax.table.folder import named_table
from eld_jax.table.scored_set import ScoredSet

if TYPE_CHECKING:
    from eld_jax.measures.scorers.scorer import Scorer

# Of each side, for the metrics of content. They take time with the square of it.
MOST_EMBEDDED = 100_000
_MAX_SUBSETS = 10_000
_REFERENCE = "the reference"


class Scored(NamedTuple):
    """A candidate and the reference in one unit. Times `factor`, that is `unit`."""

    name: str
    candidate: ScoredSet
    reference: ScoredSet
    factor: float
    unit: str
    subset: str | None = None

    @property
    def failures(self) -> tuple[str, ...]:
        return tuple(each.failure for each in (self.reference, self.candidate) if each.failure)

    def without_embeddings(self) -> "Scored":
        candidate, reference = map(ScoredSet.without_embeddings, (self.candidate, self.reference))
        return self._replace(candidate=candidate, reference=reference)

    def column(self, name: str) -> Column:
        columns = self.candidate.columns
        if name not in columns or (columns[name].codes == MISSING).all():
            raise InputError(f"no image of {self.candidate.name} has a value of {name!r}")
        return columns[name]

    def split(self, by: str | None) -> Iterator["Scored"]:
        if by is None:
            yield self
            return
        if (count := len((column := self.column(by)).values)) > _MAX_SUBSETS:
            raise InputError(
                f"{self.name} has {count:,} values of {by}, over the limit of {_MAX_SUBSETS:,} "
                "rows; --group allows for related images in one row"
            )
        for subset, rows in column.subsets():
            name = f"{self.name}/{subset or '(none)'}"
            yield self._replace(name=name, candidate=self.candidate.take(rows), subset=subset)


@dataclass
class Sets:
    """Every path is checked on opening. Nothing is scored, and no scorer loaded, until needed.

    Attributes:
        encoder: Embeds the images in the same pass, unless a set is known to have too many.
    """

    candidates: dict[str, Source | ScoredSet]
    reference: Source | ScoredSet | None
    given_scorers: Sequence[ScorerLike]
    reading: Reading
    encoder: Encoder | None = None

    @classmethod
    def open(
        cls,
        candidates: Any,
        scorers: Sequence[ScorerLike],
        columns: Sequence[str | None],
        reading: Reading,
        group: str | None = None,
    ) -> "Sets":
        """The reference's `group` is read too, if it has that column."""
        asked = tuple(dict.fromkeys(filter(None, columns)))
        named, sampling = by_name(candidates), reading.sampling
        options = dataclasses.replace(reading.of_candidates(len(named)), columns=asked)
        if not named:
            raise InputError("there are no candidates")
        if reading.reference is not None and reading.of_reference().pixels.shares_range:
            options = options.with_neighbours()
        roots, opened = source_roots(named, reading.source_root), {}
        for name, value in named.items():
            opened[name] = each = open_input(
                value,
                name,
                options,
                reading.score_kind,
                roots.get(name),
                has_reference=reading.reference is not None,
            )
            require_trimmed(each, reading.trim)
            if isinstance(each, ScoredSet) and reading.limit is not None:
                opened[name] = each.take(each.sampled(sampling))
        if reading.reference is None:
            _refuse_plain_scores(opened)
            return cls(opened, None, scorers, reading)
        return cls(opened, _open_reference(reading, group), scorers, reading)

    @property
    def _given_scores(self) -> list[ScoredSet]:
        inputs = *self.candidates.values(), self.reference
        return [each for each in inputs if isinstance(each, ScoredSet)]

    @cached_property
    def scorers(self) -> list["Scorer"]:
        tables = ((each.name, each.origin) for each in self._given_scores if each.origin)
        table = next(tables, None)
        return [as_scorer(each, table) for each in self.given_scorers]

    def scored(self) -> Iterator[list[Scored]]:
        """Each candidate in turn, by each scorer."""
        if len(self.given_scorers) > 1 and (given := self._given_scores):
            raise InputError(
                f"{given[0].name} holds one scorer's scores; several scorers need images"
            )
        own = self._own_references() if self.reference is None else []
        inputs = *self.candidates.values(), own[0] if self.reference is None else self.reference
        check_origins(
            [
                (s.name, s.origin if isinstance(s, ScoredSet) else self.scorers[0].origin)
                for s in inputs
            ]
        )
        references = own if self.reference is None else self._score(self.reference)
        for name, each in self.candidates.items():
            scored = self._score(each, references)
            yield [paired(name, *pair) for pair in zip(scored, references, strict=True)]

    def _own_references(self) -> list[ScoredSet]:
        tables = self._given_scores
        if len(tables) == len(self.candidates) and (origin := tables[0].origin):
            carried = next((each.reference for each in tables if each.reference), None)
            if reference := known_without_loading(self.given_scorers[0], origin, carried):
                return [ScoredSet.of_reference(reference, origin)]
        return list(map(_own_reference, self.scorers))

    def _score(
        self, each: Source | ScoredSet, references: Sequence[ScoredSet] = ()
    ) -> list[ScoredSet]:
        """Views that the other side lacks would be of no use."""
        if isinstance(each, ScoredSet):
            return [each]
        others = references or self.candidates.values()
        is_useful = any(isinstance(other, Source) or other.views for other in others)
        with_views = is_useful and all(scorer.with_views for scorer in self.scorers)
        sampling, progress = self.reading.sampling, self.reading.progress
        is_few = sampling.limit is not None and sampling.limit <= MOST_EMBEDDED
        encoder = self.encoder
        if encoder and not is_few and known_count(each, progress) > MOST_EMBEDDED:
            encoder = None
        return score_source(
            each, self.scorers, sampling, progress=progress, with_views=with_views, encoder=encoder
        )


def scored_reference(scorer: "Scorer", reading: Reading) -> ScoredSet:
    """For candidates that will be images."""
    if reading.reference is None:
        return _own_reference(scorer)
    real = _open_reference(reading)
    if isinstance(real, ScoredSet):
        check_origins([(scorer.name, scorer.origin), (real.name, real.origin)])
        return real
    return score_source(
        real, [scorer], reading.sampling, progress=reading.progress, with_views=scorer.with_views
    )[0]


def _open_reference(reading: Reading, group: str | None = None) -> Source | ScoredSet:
    options, kind = reading.of_reference(), reading.reference_score_kind or reading.score_kind
    root = reading.reference_source_root and path_text(reading.reference_source_root)
    if group and isinstance(reading.reference, (str, os.PathLike)):
        with suppress(InputError):  # Any fault but a missing column is met again below.
            grouped = dataclasses.replace(options, columns=(group,))
            return require_trimmed(
                open_input(reading.reference, _REFERENCE, grouped, kind, root), reading.trim
            )
    return require_trimmed(
        open_input(reading.reference, _REFERENCE, options, kind, root), reading.trim
    )


def paired(name: str, candidate: ScoredSet, reference: ScoredSet) -> Scored:
    scored = Scored(name, *in_one_unit(candidate, reference))
    notice_upscaling(candidate, reference)
    return scored


def by_name(candidates: Any, kind: str = "candidate") -> dict[str, Any]:
    if isinstance(candidates, Mapping):
        return {str(name): each for name, each in candidates.items()}
    is_list = isinstance(candidates, (list, tuple))
    if not is_list or (candidates and all(map(_is_part_of_a_set, candidates))):
        candidates = [candidates]
    names = [_short_name(each) for each in candidates]
    uses = Counter(names)
    named: dict[str, Any] = {}
    for number, (name, each) in enumerate(zip(names, candidates, strict=True), start=1):
        if name is None:
            name = f"{kind} {number}"
        elif uses[name] > 1:
            name = without_secrets(os.fspath(each))
        name = printable(name)
        named[f"{name} ({number})" if name in named else name] = each
    return named


def _is_part_of_a_set(value: Any) -> bool:
    return is_single_image(value) or isinstance(value, numbers.Real)


def _short_name(candidate: Any) -> str | None:
    if not isinstance(candidate, (str, os.PathLike)):
        return None
    name = os.fspath(candidate).removeprefix(text.PREFIX)
    return name if name.startswith(tfds.PREFIX) else as_location(name).name or name


def source_roots(named: dict[str, Any], given: Any) -> dict[str, str]:
    if not given:
        return {}
    roots = list(map(path_text, given if isinstance(given, (list, tuple)) else [given]))
    tables = [k for k, v in named.items() if named_table(v)]
    if not tables or len(roots) not in (1, len(tables)):
        raise InputError(
            f"--source-root is for score tables, of which there are {len(tables)}; "
            "give it once for all of them, or once for each"
        )
    return dict(zip(tables, roots * len(tables), strict=False))


def _refuse_plain_scores(opened: dict[str, Source | ScoredSet]) -> None:
    for each in opened.values():
        if isinstance(each, ScoredSet) and each.origin is None:
            raise InputError(
                f"{each.name} holds plain scores, which do not say which scorer made them; give "
                "real images' scores from the same scorer with --reference"
            )


def _own_reference(scorer: "Scorer") -> ScoredSet:
    if scorer.own_reference is None:
        raise InputError(
            f"the scorer {scorer.name} has no reference for {scorer.preprocessing}; "
            "give real images with --reference"
        )
    return ScoredSet.of_reference(scorer.own_reference, scorer.origin)
