"""How far two scorers rank the same things alike."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_LEAST = 3


@dataclass(frozen=True)
class Agreement:
    """Both are None for fewer than three things, or if either ranking is one tie."""

    spearman: float | None
    kendall: float | None


def rank_agreement(first: ArrayLike, second: ArrayLike) -> Agreement:
    from scipy import stats  # It takes a second to import, and one scorer never needs it.

    if np.size(first) < _LEAST or np.ptp(first) == 0 or np.ptp(second) == 0:
        return Agreement(None, None)
    return Agreement(
        *(float(f(first, second).statistic) for f in (stats.spearmanr, stats.kendalltau))
    )
