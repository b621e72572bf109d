"""The least change to a random draw that brings the mean of its features to zero.

An image is drawn if its lot plus `features @ tilt` is among its group's highest. The tilt solves a
convex problem, the dual of the most even weights with that mean, by Newton's method.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from eld_jax.stats.arrays import Array, namespace, product, repeat_while, run_sums, tally

Vector = Float[Array, " d"]

# The line between drawn and not is blurred by this many units of a lot. The blur halves whenever a
# step gains little, which is measured for each image drawn and each unit of blur.
_FIRST_BLUR, _LAST_BLUR, _LITTLE = 2.0, 0.25, 0.002
_MOST_STEPS = 80
_STEP_SIZES = np.append(0.5 ** np.arange(8), 0).astype(np.float32)
# In one step, as a multiple of the blur for a group's line, and of its reach for a tilt.
_FURTHEST = 4
_LEAST_SHARE = 1e-5


class Spring(NamedTuple):
    """What a tilt costs. A feature's mean stays `slack * reach * sinh(tilt / reach)` from zero.

    Past its reach a tilt grows only with the logarithm of that gap. So what the pool cannot give is
    not chased at the expense of its variety.
    """

    slack: Vector
    reach: Vector

    def cost(self, tilt: Vector) -> Float[Array, ""]:
        bent = self.reach * namespace(tilt).sinh(tilt / (2 * self.reach))
        return (2 * self.slack * bent**2).sum()


class _State(NamedTuple):
    steps: Array
    blur: Array
    tilt: Vector
    lines: Float[Array, " g"]


def fit_tilt(
    features: Float[Array, "k d"],
    lots: Float[Array, " k"],
    groups: Int[Array, " k"],
    shares: Float[Array, " g"],
    spring: Spring,
) -> Vector:
    """`lots` are logistic. `groups` are in order, and `shares` is how much of each is drawn."""
    xp, count = namespace(features, lots, groups, shares), len(shares)
    shares = xp.clip(shares, _LEAST_SHARE, 1 - _LEAST_SHARE).astype(np.float32)
    wanted = (shares * tally(groups, count)).astype(np.float32)
    n, (slack, reach) = wanted.sum(), spring

    def by_group(values: Array) -> Array:
        return tally(groups, count, values).astype(np.float32)

    def step(state: _State) -> _State:
        steps, blur, tilt, lines = state
        heights = lots + product(features, tilt) - lines[groups]
        lean = xp.tanh(heights / (2 * blur))
        drawn, curvature = (1 + lean) / 2, (1 - lean**2) / (4 * blur)
        gap = product(drawn, features) + n * slack * reach * xp.sinh(tilt / reach)
        excess = by_group(drawn) - wanted

        # The groups' lines are solved for first, which leaves the features' spread within groups.
        firmness = by_group(curvature) + xp.abs(excess) / (_FURTHEST * blur) + 1e-6
        root = xp.sqrt(curvature)[:, None]
        scaled = root * features
        sums = run_sums(root * scaled, groups, count)
        means = sums / firmness[:, None]
        hessian = product(scaled.T, scaled) - product(sums.T, means)
        stiffness = n * slack * xp.cosh(tilt / reach)
        gap -= product(excess, means)
        hessian += xp.diag(stiffness + xp.abs(gap) / (_FURTHEST * reach))
        turn = -xp.linalg.solve(hessian, gap)
        rise = excess / firmness + product(means, turn)

        moves = product(features, turn) - rise[groups]

        def cost(size: Array) -> Array:
            ends = (heights + size * moves) / blur
            soft = xp.maximum(ends, 0) + xp.log1p(xp.exp(-xp.minimum(xp.abs(ends), 30)))
            spent = n * spring.cost(tilt + size * turn)
            return blur * soft.sum() + size * (wanted * rise).sum() + spent

        costs = xp.stack([*map(cost, _STEP_SIZES)])
        size, gain = xp.asarray(_STEP_SIZES)[xp.nanargmin(costs)], costs[-1] - xp.nanmin(costs)
        blur = xp.where(gain < _LITTLE * n * blur, blur / 2, blur)
        return _State(steps + 1, blur, tilt + size * turn, lines + size * rise)

    def goes_on(state: _State) -> Array:
        return (state.blur >= _LAST_BLUR) & (state.steps < _MOST_STEPS)

    flat, lines = xp.zeros(features.shape[1], np.float32), xp.log(1 / shares - 1)
    with np.errstate(over="ignore"):
        start = _State(np.int32(0), np.float32(_FIRST_BLUR), flat, lines)
        return repeat_while(goes_on, step, start, xp).tilt
