"""Which scorer was asked for. Choosing one needs no JAX; loading it does."""

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Union

from eld_jax.errors import InputError
from eld_jax.files.locations import is_url
from eld_jax.measures.scorers import packaged
from eld_jax.options import Precision, Resize
from eld_jax.table.reference import Reference
from eld_jax.table.schema import Origin

if TYPE_CHECKING:
    from eld_jax.measures.scorers.scorer import Scorer

ScorerLike = Union["Scorer", str, os.PathLike[str], "ScorerChoice", Callable[[], "Scorer"], None]


@dataclass(frozen=True)
class ScorerChoice:
    """`load_scorer`'s arguments."""

    name: str | os.PathLike[str] | None = None
    precision: Precision = "auto"
    resize: Resize | None = None
    batch_size: int | None = None
    views: bool = True

    def load(self) -> "Scorer":
        from eld_jax.measures.scorers.loading import load_scorer

        return load_scorer(self.name, **{k: v for k, v in vars(self).items() if k != "name"})

    def load_that_of(self, table: str, origin: Origin) -> "Scorer":
        """The scorer that made a table. A table alone never causes a download."""
        from eld_jax.measures.scorers.published.named import PUBLISHED

        name = origin.location or origin.scorer
        advice = f"{table} was made with the scorer {origin.scorer}"
        if is_url(name) or (name in PUBLISHED and not PUBLISHED[name].is_cached):
            raise InputError(f"{advice}; give --scorer {name} to download it")
        resize = self.resize or origin.preprocessing.resize
        try:
            return dataclasses.replace(self, name=name, resize=resize).load()
        except InputError as error:
            raise InputError(f"{advice}, and {error}; give it with --scorer") from None


def _as_choice(scorer: ScorerLike) -> ScorerChoice | None:
    if scorer is None or isinstance(scorer, (str, os.PathLike)):
        return ScorerChoice(scorer)
    return scorer if isinstance(scorer, ScorerChoice) else None


def as_scorer(scorer: ScorerLike, table: tuple[str, Origin] | None = None) -> "Scorer":
    """Where none is named, it is that of `table`, and otherwise the default."""
    if choice := _as_choice(scorer):
        return choice.load_that_of(*table) if table and choice.name is None else choice.load()
    from eld_jax.measures.scorers.scorer import Scorer

    if not callable(scorer):
        raise InputError(f"a scorer is a name, a path or a Scorer, not {type(scorer).__name__}")
    return scorer if isinstance(scorer, Scorer) else scorer()  # type: ignore[operator, misc]


def known_without_loading(
    scorer: ScorerLike, origin: Origin, carried: Reference | None
) -> Reference | None:
    """The reference for a table of this origin, where it can be had with no model."""
    choice = _as_choice(scorer)
    if choice is None or choice.resize not in (None, origin.preprocessing.resize):
        return None
    if choice.name is None and carried is not None:
        return carried
    for name, fingerprint in packaged.FINGERPRINTS.items():
        if choice.name in (None, name) and origin.fingerprint == fingerprint:
            own_origin, reference = packaged.origin_and_reference(name)
            return reference if own_origin == origin else None
    return None
