"""One number over the views, and how sure a difference or a trend in it is."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Interval = tuple[float, float]
Draws = Float[np.ndarray, " draws"]


class Term(NamedTuple):
    """A view's pELD.

    Attributes:
        weight: The share of the set that the view covers.
        changes: How each draw moves the pELD.
        independent: How many images the set is worth.
    """

    peld: float
    weight: float
    changes: Draws
    independent: int


class Estimate(NamedTuple):
    """`draws` are true values that could have given `value`.

    They know nothing of a part of the distribution that was too rare to be drawn. `margin` does.
    """

    value: float
    draws: Draws
    margin: float

    @property
    def interval(self) -> Interval:
        """95%. It always holds the value, which noise biases upward."""
        low, high = np.quantile(self.draws, [0.025, 0.975]).tolist()
        return min(low, self.value - self.margin), max(high, self.value + self.margin)


def mismatch(terms: Sequence[Term]) -> Estimate:
    """The root mean square of the pELDs.

    Noise adds as much to a square in a draw as it did in the sample, so reflecting the draws of
    the squares removes the bias.
    """
    pelds, weights, changes, independent = map(np.array, zip(*terms, strict=True))
    weights = weights / weights.sum()
    square, drawn = weights @ pelds**2, weights @ (pelds[:, None] + changes) ** 2
    draws = np.sqrt((2 * square - drawn).clip(0, 0.25))
    return Estimate(float(np.sqrt(square)), draws, 1 / (2 * int(independent.min())))


def on_shared_views(sets: Sequence[Mapping[str, Term]]) -> tuple[list[str], list[Estimate]]:
    """The views that every set has, which must be some, and each set's mismatch over those."""
    names = [name for name in sets[0] if all(name in each for each in sets)]
    weights = {name: min(each[name].weight for each in sets) for name in names}
    own = ([each[name]._replace(weight=weights[name]) for name in names] for each in sets)
    return names, [*map(mismatch, own)]


def combined(estimates: Sequence[Estimate], factors: Sequence[float] | np.ndarray) -> Estimate:
    values, draws, margins = zip(*estimates, strict=True)
    margin = float(np.abs(factors) @ np.array(margins))
    return Estimate(float(np.dot(factors, values)), np.dot(factors, draws), margin)


def slope(estimates: Sequence[Estimate]) -> Estimate:
    """By least squares, for each step from one estimate to the next."""
    steps = np.arange(len(estimates)) - (len(estimates) - 1) / 2
    return combined(estimates, steps / (steps @ steps))
