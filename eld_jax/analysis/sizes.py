"""Which images a view may judge. One side is never upscaled to be judged against the other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.views import DETAIL, TINT, VIEWS, WHOLE, View

Reach = Float[np.ndarray, " n"]
Mask = Bool[np.ndarray, " n"]

# Two samples of one distribution differ by more standard errors than these once in a thousand.
_SHARE_SDS, _KOLMOGOROV = 3.3, 1.95
# A view that covers this share of a set speaks for all of it.
NEARLY_ALL = 0.9


class Sizes(NamedTuple):
    """A set's distinct sizes, as multiples of the scorer's, and the share that is under each."""

    reach: Reach | None
    distinct: Float[np.ndarray, " k"]
    below: Float[np.ndarray, " k+1"]
    draws: int

    @classmethod
    def of(cls, reach: Reach | None, draws: int) -> "Sizes":
        """Plain scores state no size, and are taken as they are."""
        known = np.array([np.inf]) if reach is None else reach
        is_one_size = known.min() == known.max()
        distinct, counts = np.unique(known[:1] if is_one_size else known, return_counts=True)
        return cls(reach, distinct, np.append(0, counts.cumsum()) / counts.sum(), draws)

    def share_under(self, reach: float | np.ndarray) -> np.ndarray:
        return self.below[self.distinct.searchsorted(np.float32(reach))]

    def nearness(self, view: View) -> float:
        """Of those that are large enough: 1 if they only just are, and 0 if far larger."""
        ratios = self.distinct / view.needs
        each = ((view.near - ratios) / (view.near - 1)).clip(0, 1)
        return float(np.average(each, weights=np.diff(self.below) * (ratios >= 1)))

    def at_least(self, reach: float) -> Mask | None:
        return self.reach >= reach if self.reach is not None and self.share_under(reach) else None


class Parts(NamedTuple):
    """The images of each side that a view judges. None is all of them.

    Attributes:
        overlap: The share of one side's part that the other side's part can stand for.
        leeway: The pELD that resize filters can cause between the parts.
    """

    candidate: Mask | None = None
    reference: Mask | None = None
    overlap: float = 1.0
    leeway: float = 0.0

    def raised(self, floor: float) -> float:
        """A set's large images are no sample of it. At worst they are its highest values."""
        return min(self.overlap * (floor + self.leeway) + (1 - self.overlap) / 2, max(floor, 0.5))


def supported_views(
    held: Sequence[str], reference: ScoredSet, own: Sizes, real: Sizes
) -> dict[str, Parts]:
    """`held` are the views that the candidate has besides the whole image."""
    names = [WHOLE, *(name for name in held if name in reference.views)]
    is_gray = TINT in names and reference.gray_share >= NEARLY_ALL
    supported: dict[str, Parts] = {}
    covered: set[str] = set()
    for view in map(VIEWS.__getitem__, names):
        if view.replaces in covered:
            covered.add(view.name)
        elif not (view.needs_colour and is_gray) and (parts := _parts_for(view, own, real)):
            supported[view.name] = parts
            if all(mask is None or mask.mean() >= NEARLY_ALL for mask in parts[:2]):
                covered.add(view.name)
    return supported


def _parts_for(view: View, candidate: Sizes, reference: Sizes) -> Parts | None:
    """None if either side has no image for the view."""
    if candidate.reach is None or reference.reach is None:
        return Parts()
    own, real = (1 - float(each.share_under(view.needs)) for each in (candidate, reference))
    if max(own, real) <= 0.5 and view.name != DETAIL and _as_small(view, candidate, reference):
        return Parts()
    if min(own, real) == 0:
        return None
    noise = _SHARE_SDS * np.sqrt(1 / candidate.draws + 1 / reference.draws)

    def gap(first: float, second: float) -> float:
        """Between two shares. 0 if it may be noise."""
        mean, difference = (first + second) / 2, abs(first - second)
        return difference if difference > noise * np.sqrt(mean * (1 - mean)) else 0.0

    # The reference's large images are what real ones look like, unless they are a special few.
    spare = 1 - NEARLY_ALL if own > real else 0
    overlap = min(1.0, 1 + spare - gap(own, real) / max(own, real))
    leeway = view.leeway * gap(candidate.nearness(view), reference.nearness(view))
    return Parts(candidate.at_least(view.needs), reference.at_least(view.needs), overlap, leeway)


def _as_small(view: View, candidate: Sizes, reference: Sizes) -> bool:
    """Whether both sides would be enlarged alike."""
    sizes = np.concatenate([candidate.distinct, reference.distinct, [view.needs]])
    sizes = sizes[sizes <= view.needs]
    distance = np.abs(candidate.share_under(sizes) - reference.share_under(sizes)).max()
    return distance <= min(0.5, _KOLMOGOROV * np.sqrt(1 / candidate.draws + 1 / reference.draws))
