"""Several sources' energies as one pool."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from eld_jax.errors import InputError
from eld_jax.scoring.catalogue import Catalogue, Rows
from eld_jax.scoring.scores import ScorerLike, Scores
from eld_jax.scoring.sets import Reading, Scored, Sets
from eld_jax.sources.columns import Column
from eld_jax.stats.distances import percentile_ranks
from eld_jax.stats.shares import require_room
from eld_jax.stats.summary import repeated_rows

NO_LABEL = "(none)"
# Smoother than every real image and this many SDs under their mean, a frame has nothing to teach.
_BLANK_SDS = 4

Mask = Bool[np.ndarray, " p"]


@dataclass(frozen=True)
class Pool:
    """Rows are numbered through the sources, in order."""

    sources: list[Scored]

    @classmethod
    def open(
        cls,
        pools: Any,
        scorer: ScorerLike,
        by: str | None,
        label: str | None,
        seed: int,
        reading: Reading,
        n: int | None,
    ) -> "Pool":
        """Where the sources say how many images they have, too large an `n` is refused at once."""
        sets = Sets.open(pools, [scorer], (by, label), seed, reading)
        counts = [
            len(s.energies) if isinstance(s, Scores) else s.count for s in sets.candidates.values()
        ]
        if n is not None and None not in counts:
            require_room(n, sum(filter(None, counts)))
        whole = [each for (each,) in sets.scored()]
        for each in whole:
            if each.unit != whole[0].unit:
                raise InputError(
                    f"{each.name} is in {each.unit} and {whole[0].name} is in {whole[0].unit}"
                )
        return cls([part for each in whole for part in each.split(by)])

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.sources]

    @property
    def reference(self) -> Float[np.ndarray, " m"]:
        return self.sources[0].reference.energies

    @property
    def failures(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(failure for each in self.sources for failure in each.failures))

    @cached_property
    def sizes(self) -> Int[np.ndarray, " k"]:
        return np.array([len(each.candidate.energies) for each in self.sources])

    @cached_property
    def energies(self) -> Float[np.ndarray, " p"]:
        """In the first source's unit."""
        factor = self.sources[0].factor
        return np.concatenate([s.candidate.energies * (s.factor / factor) for s in self.sources])

    @cached_property
    def ranks(self) -> Float[np.ndarray, " p"]:
        return np.asarray(percentile_ranks(self.energies, reference=self.reference))

    @cached_property
    def source_codes(self) -> Int[np.ndarray, " p"]:
        return np.repeat(np.arange(len(self.sources), dtype=np.int32), self.sizes)

    def by_source(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum(self.sizes[:-1]))

    def locate(self, rows: Rows) -> Iterator[tuple[Catalogue, Rows, Rows]]:
        """For sorted rows: each catalogue that has any, its own rows, and their places in `rows`.

        Sources that were split from one pool share its catalogue.
        """
        starts = np.cumsum([0, *self.sizes])
        found: dict[int, tuple[Catalogue, list[Rows], list[Rows]]] = {}
        for source, start, span in zip(
            self.sources, starts, pairwise(rows.searchsorted(starts)), strict=False
        ):
            if len(places := np.arange(*span)) and (catalogue := source.candidate.catalogue):
                _, own, where = found.setdefault(id(catalogue), (catalogue, [], []))
                own.append(source.candidate.catalogue_rows(rows[places] - start))
                where.append(places)
        for catalogue, own, where in found.values():
            yield catalogue, np.concatenate(own), np.concatenate(where)

    def labels(self, column: str) -> Column:
        """Equal text is one label, whichever source has it."""
        code_of: dict[str, int] = {}
        codes = []
        for each in self.sources:
            own = each.candidate.columns[column]
            used = np.unique(own.codes).tolist()
            shared = np.zeros(len(own.values) + 1, np.int32)
            texts = [*own.values, NO_LABEL]  # A missing value has the code -1.
            shared[used] = [code_of.setdefault(texts[code], len(code_of)) for code in used]
            codes.append(shared[own.codes])
        if list(code_of) == [NO_LABEL]:
            raise InputError(f"no image of the pool has a value of {column!r}")
        return Column(np.concatenate(codes), list(code_of))

    def repeats(self, seed: int) -> Mask:
        """All but one of each set of exact copies. Plain scores cannot show any."""
        is_repeat = np.zeros(self.sizes.sum(), bool)
        hashes = [each.candidate.hashes for each in self.sources]
        if known := [each for each in hashes if each is not None]:
            has_hash = np.repeat([each is not None for each in hashes], self.sizes)
            words = known[0] if len(known) == 1 else np.concatenate(known)
            is_repeat[np.flatnonzero(has_hash)[repeated_rows(words, seed)]] = True
        return is_repeat

    def blanks(self) -> Mask:
        real = self.reference
        limit = min(real.min(), real.mean() - _BLANK_SDS * real.std())
        is_blank = self.energies < limit
        for each, own in zip(self.sources, self.by_source(is_blank), strict=True):
            origin = each.candidate.origin
            if each.candidate.is_blank is not None and origin and not origin.preprocessing.is_text:
                own |= each.candidate.is_blank
        return is_blank
