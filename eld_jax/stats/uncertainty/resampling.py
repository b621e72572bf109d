"""How much of a pELD is sampling noise: its interval, and the floor."""

from typing import NamedTuple

from jaxtyping import Float

from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.stats.arrays import Array, is_traced, namespace, sort
from eld_jax.stats.bits import Seed
from eld_jax.stats.distances.wasserstein import area_to_diagonal, rank_shares
from eld_jax.stats.samples import Energies, Reference, Scalar, Size, on_samples
from eld_jax.stats.uncertainty.curve import (
    Curves,
    areas,
    heights,
    matched_curve,
    observed_curve,
    perturbed,
)
from eld_jax.stats.uncertainty.noise import (
    GroupedSample,
    Groups,
    Noise,
    grouped_noise,
    independent_noise,
    tally_groups,
)

_INTERVAL_DRAWS = 1000
_CONTACT_SDS = 1.0
_Z = 1.96
FEW_GROUPS = 3
# pELD and its floor are summed differently, and for a constant sample they are equal.
ROUNDING = 1e-6


class Uncertainty(NamedTuple):
    interval: Float[Array, " 2"]
    floor: Scalar


@checked
def peld_interval(
    energies: Energies, *, reference: Reference, groups: Groups | None = None, seed: Seed = 0
) -> Float[Array, "2"]:
    """A 95% interval for the pELD of the distributions that the two samples came from.

    It allows for the noise in both samples, and for pELD's upward bias, so it can reach 0.
    `groups` has a label for each energy; those that share one are resampled together.
    """
    return on_samples(_interval, energies, reference, tally_groups(energies, groups), seed)


def _interval(x: Energies, y: Reference, grouped: GroupedSample | None, seed: Seed) -> Array:
    x, y = sort(x), sort(y)
    return resample(x, y, area_to_diagonal(rank_shares(x, y)), grouped, seed).interval


@checked
def peld_floor(n: Size, *, reference: Reference, seed: Seed = 0) -> Scalar:
    """The pELD that `n` images from the reference's own distribution stay under, 19 times in 20."""
    if not is_traced(n) and n < 1:
        raise InputError(f"n must be at least 1, not {n}")
    return on_samples(_floor_alone, reference, reference, n, seed)


def _floor_alone(_: Reference, y: Reference, n: Size, seed: Seed) -> Scalar:
    return _floor(matched_curve(sort(y)), independent_noise(n, y.size, seed))


def peld_after_fitting(x: Energies, y: Reference, seed: Seed = 0) -> Scalar:
    """For a set chosen to fit this reference, the pELD to expect against a fresh one as large.

    The set has taken on this reference's noise, and the fresh one adds its own.
    """
    x, y = sort(x), sort(y)
    observed, noise = observed_curve(x, y), independent_noise(y.size, y.size, seed)
    # Only the ranks move, so where the set has no images it has none against any reference.
    moved = perturbed(Curves(observed.reference, observed.reference), noise)
    ranks = (moved.reference + moved.candidate - observed.reference).clip(0, 1)
    added = areas(Curves(ranks, observed.candidate)).mean() - areas(observed)[0]
    return area_to_diagonal(rank_shares(x, y)) + added.clip(0)


def resample(
    x: Energies,
    y: Reference,
    peld: Scalar,
    grouped: GroupedSample | None,
    seed: Seed,
    draws: tuple[int, int] | None = None,
) -> Uncertainty:
    """For sorted samples. `draws` is how many independent values each is worth, if not all."""
    xp, (n, m) = namespace(x, y, seed), draws or (x.size, y.size)
    observed, matched = observed_curve(x, y), matched_curve(y)
    noise = independent_noise(n, m, seed)
    floor = _floor(matched, noise)
    if grouped is not None:
        n, noise = len(grouped.counts), noise._replace(candidate=grouped_noise(grouped, seed))
        # Few groups understate their own noise, and one group says nothing of it.
        wider = noise._replace(candidate=noise.candidate * (1 + FEW_GROUPS / n))
        floor = xp.maximum(floor, _floor(matched, wider)) if n > 1 else xp.float32(0.5)
    height = heights(observed)
    error = (
        heights(perturbed(observed, Noise(*(each[:_INTERVAL_DRAWS] for each in noise)))) - height
    )

    # A bootstrap understates the noise of few images, as the normal does against Student's t, and
    # knows nothing of a part of the distribution too rare to have been drawn.
    one_image = 1 / min(n, m)
    below, above = (
        xp.maximum(margin * (1 + 5 * one_image), one_image / 2)
        for margin in _margins(height, error)
    )
    lower = xp.where(peld <= floor, 0, peld - below)
    return Uncertainty(xp.stack([lower, peld + above]).clip(0, 0.5), floor)


def _margins(
    height: Float[Array, "1 steps"], error: Float[Array, "draws steps"]
) -> tuple[Scalar, Scalar]:
    """How far below and above the observed area the true one may lie."""
    xp = namespace(height, error)

    def area_added(true_height: Array, quantile: float) -> Scalar:
        added = xp.abs(true_height + error) - xp.abs(true_height)
        return xp.quantile(added.mean(axis=1), quantile)

    # Where the true curve touches the diagonal, error of either sign adds area. A plain bootstrap
    # misses that, as the observed curve never quite touches, so pull it in first.
    reach = _CONTACT_SDS * error.std(axis=0, keepdims=True)
    gained = area_added(height - height.clip(-reach, reach), 0.975)
    lost = xp.maximum(-area_added(height, 0.025), 0)
    # The observed crossings may be noise, with the true curve all on one side.
    one_sided = xp.abs(height.mean()) + _Z * error.mean(axis=1).std() - xp.abs(height).mean()
    # Near 0.5 the noise shrinks with the room that is left, so a lower true value is a noisier one.
    room = xp.maximum(0.5 - xp.abs(height).mean(), lost + ROUNDING)
    return xp.maximum(gained, room * xp.expm1(lost / room)), xp.maximum(lost, one_sided)


def _floor(matched: Curves, noise: Noise) -> Scalar:
    drawn = areas(perturbed(matched, noise))
    return namespace(drawn).quantile(drawn, 0.95) + ROUNDING
