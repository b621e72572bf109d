"""Refuse energies that cannot be compared, and put the rest in one unit."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from eld_jax.errors import InputError
from eld_jax.notices import notice
from eld_jax.table.schema import Origin
from eld_jax.table.scored_set import ScoredSet
from eld_jax.units import DB_PER_DIM, NATS, db_per_nat

_UNNAMED_UNIT = "score"
# Nats per image and dB per dimension differ by a factor of hundreds.
_OTHER_UNIT_RATIO = 100
_NOTABLE_UPSCALED_SHARE = 0.1


def check_origins(origins: Sequence[tuple[str, Origin | None]]) -> None:
    known = [(name, origin) for name, origin in origins if origin is not None]
    for name, origin in known[1:]:
        if origin != known[0][1]:
            raise InputError(
                f"energies from different scorers or preprocessing cannot be compared: {name} "
                f"comes from {origin}, and {known[0][0]} from {known[0][1]}; use one --scorer "
                "and --resize for both"
            )


def in_one_unit(
    candidate: ScoredSet, reference: ScoredSet
) -> tuple[ScoredSet, ScoredSet, float, str]:
    """Both sets in one unit, the factor that takes them to the unit shown, and that unit."""
    x, y = candidate, reference
    origin = candidate.origin or reference.origin
    unit = candidate.unit or reference.unit
    if origin is not None and DB_PER_DIM in (candidate.unit, reference.unit):
        to_db = db_per_nat(origin.preprocessing.dimensions)
        x, y = (dataclasses.replace(s, scale=to_db) if s.origin else s for s in (x, y))
        unit = DB_PER_DIM
    elif candidate.unit and reference.unit and candidate.unit != reference.unit:
        raise InputError(
            f"{candidate.name} is in {candidate.unit} and {reference.name} is in {reference.unit}"
        )

    if (candidate.origin, candidate.unit) != (reference.origin, reference.unit):
        plain, other = sorted([candidate, reference], key=lambda s: (bool(s.origin), bool(s.unit)))
        if plain.unit is None and _differ_in_scale(x.energies, y.energies):
            raise InputError(
                f"{plain.name} names no unit, and its values are not on the scale of {other.name}, "
                f"which is in {unit}; give both in one unit, from one scorer"
            )
        notice(
            f"{plain.name} records no scorer, and is taken to be in {unit} from the same scorer "
            f"as {other.name}"
        )
    if origin is not None and unit == NATS:
        return x, y, db_per_nat(origin.preprocessing.dimensions), DB_PER_DIM
    return x, y, 1.0, unit or _UNNAMED_UNIT


def _differ_in_scale(x: np.ndarray, y: np.ndarray) -> bool:
    return any(
        _OTHER_UNIT_RATIO * np.abs(small).max() < np.median(np.abs(large))
        for small, large in ((x, y), (y, x))
    )


def notice_upscaling(candidate: ScoredSet, reference: ScoredSet) -> None:
    for small, other in ((candidate, reference), (reference, candidate)):
        if small.origin is None or (reach := small.reach) is None or reach.min() >= 1:
            continue
        theirs = np.ones(1) if other.reach is None else other.reach
        usual = min(1, np.median(theirs))
        upscaled, other_share = reach[reach < usual], np.mean(theirs < usual)
        if (share := len(upscaled) / len(reach)) >= other_share + _NOTABLE_UPSCALED_SHARE:
            size = small.origin.preprocessing.size_at(float(np.median(upscaled)))
            unlike, advice = "unlike those of", "The verdict of eld compare upscales nothing"
            if other.reach is None:
                unlike, advice = "perhaps unlike those of", "Plain scores do not say their size"
            notice(
                f"{small.name}: for their energies, {share:.0%} of the images were upscaled, from "
                f"about {size}, {unlike} {other.name}. Upscaling alone makes images look smooth, "
                f"so pELD needs a reference of the same size. {advice}"
            )
