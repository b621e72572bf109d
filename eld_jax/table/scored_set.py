"""A set's energies and other columns, whether from images, a stored table or plain scores."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, UInt32

from eld_jax.sources.sampling import Sampling
from eld_jax.stats.copies.search import Labels, cluster, exact_labels
from eld_jax.stats.copies.signatures import Signatures
from eld_jax.stats.repeats import Copies, count_copies
from eld_jax.table.columns import Column
from eld_jax.table.embeddings import Embeddings
from eld_jax.table.reference import GROUP, Reference
from eld_jax.table.schema import Origin
from eld_jax.table.store import Rows, Store
from eld_jax.table.views import TINT, VIEWS, WHOLE
from eld_jax.units import NATS


@dataclass(frozen=True, eq=False)
class ScoredSet:
    """Some rows of a store. Plain scores have only a name, energies and perhaps a unit.

    Attributes:
        reference: That of the scorer which made the energies, if the set carries it.
        failure: A message, if too many images were skipped to trust the rest.
        columns: The text columns that were asked for.
        classes: For a column, the names of its classes in the order of their numbers.
        views: Those that it has besides the whole image.
        is_trimmed: Whether its images were scored without their borders.
        root: What its files' names are relative to. None for images in memory.
        embeddings: By each encoder that it has them of. Some rows may lack theirs.
        rows: None for all of the store's, in order.
        scale: Takes the store's energies to `unit`.
    """

    name: str
    store: Store = field(repr=False)
    unit: str | None = NATS
    origin: Origin | None = None
    reference: Reference | None = None
    skipped: int = 0
    failure: str | None = None
    columns: Mapping[str, Column] = field(default_factory=dict, repr=False)
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    views: tuple[str, ...] = ()
    is_trimmed: bool = False
    root: str | None = None
    embeddings: tuple[Embeddings, ...] = field(default=(), repr=False)
    rows: Rows | None = None
    scale: float = 1.0

    @classmethod
    def of_reference(cls, reference: Reference, origin: Origin) -> "ScoredSet":
        columns = {"energy": reference.energies}
        if reference.side is not None:  # Without their own sizes, they have the scorer's shape.
            shape = np.array(origin.preprocessing.image_shape[:2])
            sizes = np.tile(shape * reference.side / shape.min(), (len(reference.energies), 1))
            columns["height"], columns["width"] = sizes.T
        store = Store.of(pa.table({**columns, **reference.columns}))
        views = tuple(name for name, view in VIEWS.items() if view.column in store.names)
        texts = {GROUP: store.text(GROUP)} if GROUP in store.names else {}
        return cls("the scorer's reference", store, NATS, origin, columns=texts, views=views)

    def __len__(self) -> int:
        return self.store.count if self.rows is None else len(self.rows)

    @cached_property
    def energies(self) -> Float[np.ndarray, " n"]:
        own = self._own(self.store.energies)
        return own if self.scale == 1 else own * self.scale

    @property
    def hashes(self) -> UInt32[np.ndarray, "n 4"] | None:
        return self._own(self.store.hashes)

    @property
    def identities(self) -> UInt32[np.ndarray, "n 4"] | None:
        """They are equal for exact copies."""
        return self._own(self.store.identities) if "hash" in self.store.names else None

    @cached_property
    def copies(self) -> Copies | None:
        return None if (identities := self.identities) is None else count_copies(identities)

    @property
    def signatures(self) -> Signatures | None:
        return self.store.signatures(self.rows)

    def clusters(self, exact: Labels | None = None) -> Labels | None:
        """Of exact and near copies, as far as hashes show them. `exact` may be known already."""
        look_up = self.store.kept_clusters if self.rows is None else None
        if look_up and (kept := look_up(self.store)) is not None:
            return kept
        if (signatures := self.signatures) is None:
            return None
        if exact is None:
            exact = exact_labels(self._own(self.store.identities))
        return cluster(signatures, exact)

    @property
    def draws(self) -> int:
        """How many independent images it is worth. Plain scores cannot show any copies."""
        return self.copies.draws if self.copies else len(self)

    @cached_property
    def reach(self) -> Float[np.ndarray, " n"] | None:
        """Each image's size before resizing, as a multiple of the scorer's."""
        return self._own(self.store.reach(self.origin.preprocessing)) if self.origin else None

    def view_values(self, names: Sequence[str]) -> dict[str, Float[np.ndarray, " n"]]:
        """The whole image's are the energies, in the set's unit."""
        stored = [name for name in names if name != WHOLE]
        columns = self.store.floats([VIEWS[name].column for name in stored])
        values = {WHOLE: self.energies, **dict(zip(stored, map(self._own, columns), strict=True))}
        return {name: values[name] for name in names}

    @cached_property
    def gray_share(self) -> float:
        """Of a set that has the views."""
        return float(np.mean(self.view_values([TINT])[TINT] == 0))

    @property
    def is_text(self) -> bool:
        return self.origin is not None and self.origin.preprocessing.is_text

    @cached_property
    def bordered(self) -> int | None:
        """How many have flat borders. None where that is not known, or means nothing."""
        return self._count(self._own(self.store.is_bordered))

    @cached_property
    def blanks(self) -> int | None:
        return self._count(self.is_blank)

    def _count(self, flags: np.ndarray | None) -> int | None:
        is_image = self.origin is not None and self.origin.preprocessing.medium.can_be_blank
        return int(np.count_nonzero(flags)) if is_image and flags is not None else None

    @property
    def is_blank(self) -> Bool[np.ndarray, " n"] | None:
        return self._own(self.store.is_blank)

    def _own(self, values: Any) -> Any:
        return values if values is None or self.rows is None else values.take(self.rows, axis=0)

    @property
    def has_images(self) -> bool:
        """Whether they can be read again."""
        return self.store.open is not None

    def store_rows(self, positions: Rows) -> Rows:
        return positions if self.rows is None else self.rows[positions]

    def positions_of(self, part: "ScoredSet") -> Rows:
        """Of a part of this set, whose own rows are in order."""
        assert part.rows is not None
        return part.rows if self.rows is None else self.rows.searchsorted(part.rows)

    def take(self, positions: Rows) -> "ScoredSet":
        columns = {name: column.take(positions) for name, column in self.columns.items()}
        return dataclasses.replace(self, rows=self.store_rows(positions), columns=columns)

    def without_embeddings(self) -> "ScoredSet":
        return dataclasses.replace(self, embeddings=())

    def sampled(self, sampling: Sampling) -> Rows:
        """The positions of the same sample that would be taken of the images."""
        if sampling.limit is None or sampling.limit >= len(self):
            return np.arange(len(self))
        if self.origin is None:
            return sampling.of_rows(len(self))
        return sampling.of_keys(self._own(self.store.sampling_keys(sampling.seed)))
