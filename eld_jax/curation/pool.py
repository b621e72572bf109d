"""Several sources' energies as one pool."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from eld_jax.analysis.sets import Scored, Sets
from eld_jax.errors import InputError
from eld_jax.stats.distances.wasserstein import doubled_ranks
from eld_jax.stats.samples import on_host
from eld_jax.stats.selection.shares import require_room
from eld_jax.table.columns import Column
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows, Store

NO_LABEL = "(none)"

Mask = Bool[np.ndarray, " p"]


@dataclass(frozen=True)
class Pool:
    """Rows are numbered through the sources, in order.

    Attributes:
        wholes: The sets as they were given, before a column split them into sources.
    """

    sources: list[Scored]
    notices: Sequence[str] = ()
    wholes: Sequence[ScoredSet] = ()

    @classmethod
    def of(cls, sets: Sets, by: str | None, n: int | None, notices: Sequence[str]) -> "Pool":
        """Where the sources say how many images they have, too large an `n` is refused at once."""
        counts = [len(s) if isinstance(s, ScoredSet) else s.count for s in sets.candidates.values()]
        if n is not None and None not in counts:
            require_room(n, sum(filter(None, counts)))
        wholes = [each for (each,) in sets.scored()]
        for each in wholes:
            if each.unit != wholes[0].unit:
                raise InputError(
                    f"{each.name} is in {each.unit} and {wholes[0].name} is in {wholes[0].unit}"
                )
        sources = [part for each in wholes for part in each.split(by)]
        return cls(sources, notices, [each.candidate for each in wholes])

    def without_embeddings(self) -> "Pool":
        """A result keeps no pixels."""
        if not any(each.candidate.embeddings or each.reference.embeddings for each in self.sources):
            return self
        return Pool([each.without_embeddings() for each in self.sources], self.notices)

    def __len__(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def rows_of_wholes(self) -> Rows | slice:
        """Each row's place among the `wholes`, end to end."""
        if self.sources[0].candidate is self.wholes[0]:
            return slice(None)
        starts = np.cumsum([0, *map(len, self.wholes)])
        found = {
            each.store: (each, start) for each, start in zip(self.wholes, starts, strict=False)
        }
        places = []
        for each in self.sources:
            whole, start = found[each.candidate.store]
            places.append(start + whole.positions_of(each.candidate))
        return np.concatenate(places)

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
        return np.array([len(each.candidate) for each in self.sources])

    @cached_property
    def energies(self) -> Float[np.ndarray, " p"]:
        """In the first source's unit."""
        factor = self.sources[0].factor
        return end_to_end(
            [
                s.candidate.energies
                if s.factor == factor
                else s.candidate.energies * (s.factor / factor)
                for s in self.sources
            ]
        )

    @cached_property
    def doubled_ranks(self) -> Int[np.ndarray, " p"]:
        """Each energy's rank in the reference, times twice the reference's size."""
        energies, reference = on_host(self.energies, self.reference)
        return doubled_ranks(energies, np.sort(reference))

    def counts(self, rows: Rows | slice = slice(None), weights: Any = None) -> np.ndarray:
        """How many of these rows have each doubled rank."""
        return np.bincount(self.doubled_ranks[rows], weights, 2 * len(self.reference) + 1)

    @cached_property
    def real_counts(self) -> Int[np.ndarray, " 2*m+1"]:
        ordered = np.sort(self.reference)
        return np.bincount(doubled_ranks(ordered, ordered), minlength=2 * len(ordered) + 1)

    def ranks(self, rows: Rows | slice = slice(None)) -> Float[np.ndarray, " k"]:
        return self.doubled_ranks[rows].astype(np.float32) / (2 * len(self.reference))

    @cached_property
    def source_codes(self) -> Int[np.ndarray, " p"]:
        return np.repeat(np.arange(len(self.sources), dtype=np.int32), self.sizes)

    @cached_property
    def parts(self) -> list[slice]:
        """Each source's rows."""
        return [slice(*span) for span in pairwise(np.cumsum([0, *self.sizes]).tolist())]

    def locate(self, rows: Rows) -> Iterator[tuple[ScoredSet, Rows, Rows]]:
        """For sorted rows: a set for each store that has any, its rows, and their places in `rows`.

        Sources that were split from one pool share its store.
        """
        starts = np.cumsum([0, *self.sizes])
        found: dict[Store, tuple[ScoredSet, list[Rows], list[Rows]]] = {}
        spans = pairwise(rows.searchsorted(starts))
        for source, start, span in zip(self.sources, starts, spans, strict=False):
            if len(places := np.arange(*span)):
                scored = source.candidate
                _, own, where = found.setdefault(scored.store, (scored, [], []))
                own.append(scored.store_rows(rows[places] - start))
                where.append(places)
        for scored, own, where in found.values():
            yield scored, np.concatenate(own), np.concatenate(where)

    def images(self, rows: Rows) -> list[tuple[ScoredSet, int]]:
        """For a few rows in any order, each one's set and its row in that set's store."""
        each_alone = (self.locate(rows[index : index + 1]) for index in range(len(rows)))
        return [
            (scored.without_embeddings(), int(own[0]))
            for found in each_alone
            for scored, own, _ in found
        ]

    def labels(self, column: str) -> Column:
        """Equal text is one label, whichever source has it."""
        code_of: dict[str, int] = {}
        codes = []
        for each in self.sources:
            own = each.candidate.columns[column]
            used = (np.flatnonzero(np.bincount(own.codes + 1)) - 1).tolist()
            shared = np.zeros(len(own.values) + 1, np.int32)
            texts = [*own.values, NO_LABEL]  # A missing value has the code -1.
            shared[used] = [code_of.setdefault(texts[code], len(code_of)) for code in used]
            codes.append(shared[own.codes])
        if list(code_of) == [NO_LABEL]:
            raise InputError(f"no image of the pool has a value of {column!r}")
        return Column(np.concatenate(codes), list(code_of))

    def label_numbers(self, column: str) -> dict[str, str]:
        """The name of the class that each number stands for, where the sources agree on it."""
        pairs = {
            (str(number), name)
            for classes in {tuple(each.candidate.classes.get(column, ())) for each in self.sources}
            for number, name in enumerate(classes)
        }
        uses = Counter(number for number, _ in pairs)
        return {number: name for number, name in pairs if uses[number] == 1}

    def source_numbers(self, by: str | None) -> dict[str, str]:
        """The same for sources that were split by a column of classes."""
        return {
            each.name.removesuffix(each.subset) + str(classes.index(each.subset)): each.name
            for each in self.sources
            if each.subset and each.subset in (classes := each.candidate.classes.get(by or "", ()))
        }

    def blanks(self) -> Mask:
        is_blank = np.zeros(len(self), bool)
        for each, part in zip(self.sources, self.parts, strict=True):
            origin = each.candidate.origin
            if origin and origin.preprocessing.medium.can_be_blank:
                is_blank[part] = each.candidate.is_blank
        return is_blank


def end_to_end(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
