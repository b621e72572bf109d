"""The features that coverage matches: of the views, and of content. Real images' mean is zero."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from eld_jax.stats.arrays import Array, namespace, product, tally
from eld_jax.stats.bits import Seed, random_bits
from eld_jax.stats.selection.tilt import Spring, Vector

# In increasing order.
Rows = Int[Array, " k"]
Features = Float[Array, "k d"]
Levels = UInt8[Array, " p"]

# A level is a rank in a byte. The first and the last but one are outside the reference's range.
BELOW, ABOVE, ABSENT = 0, 254, 255
# A feature rises from one knot to the next. They are close in the tails, where junk gathers.
_TAIL = np.array([0, 1, 3, 8])
_KNOTS = np.concatenate([_TAIL, np.linspace(19, ABOVE - 19, 13).round(), ABOVE - _TAIL[::-1]])
_RAMPS = ((np.arange(ABSENT + 1)[:, None] - _KNOTS[:-1]) / np.diff(_KNOTS)).clip(0, 1)
_VIEW_SLACK, _VIEW_REACH, _TAIL_REACH = 0.005, 0.04, 0.15
_USUAL_VIEWS = 8
_AVOIDED_SLACK, _AVOIDED_REACH = 2e-5, 1e3

_ANCHORS, _COMPONENTS, _SHARPNESS = 384, 256, 3.0
_CONTENT_SLACK, _CONTENT_REACH = 5e-4, 1e3


class Space(Protocol):
    @property
    def spring(self) -> Spring: ...

    def features(self, rows: Rows) -> Features: ...

    def pull(self, tilt: Vector, rows: Rows) -> Float[Array, " k"]:
        """`features(rows) @ tilt`, without holding the features."""
        ...


def spread_sample(size: int, count: int, seed: Seed) -> Rows:
    """One of each of `count` equal stretches of `size` places, or all of them if that is fewer."""
    starts = np.linspace(0, size, min(count, size) + 1).astype(np.uint32)
    return (starts[:-1] + random_bits(seed, (len(starts) - 1,), 1) % np.diff(starts)).astype(
        np.int32
    )


def level_of_rank(m: int) -> UInt8[np.ndarray, " 2*m+2"]:
    """For each doubled rank in a reference of `m`, and last for an image that lacks the view."""
    inside = 1 + np.arange(1, 2 * m) * (ABOVE - 1) // (2 * m)
    return np.concatenate([[BELOW], inside, [ABOVE, ABSENT]]).astype(np.uint8)


class ViewSpace(NamedTuple):
    """A view's features are its CDF at the knots, and whether an image lacks the view.

    Attributes:
        tables: For each view, the features of each level.
    """

    levels: Sequence[Levels]
    tables: Sequence[Float[Array, "256 d"]]

    @classmethod
    def of(cls, levels: Sequence[Levels], real: Sequence[Levels]) -> "ViewSpace":
        return cls(levels, [_table(tally(each.astype(np.int32), ABSENT + 1)) for each in real])

    @property
    def spring(self) -> Spring:
        reach = np.full(len(_KNOTS), _VIEW_REACH, np.float32)
        reach[: len(_TAIL) - 1] = reach[-len(_TAIL) :] = _TAIL_REACH
        say = max(_USUAL_VIEWS / len(self.tables), 1)  # Fewer views can tilt as far as more do.
        reach = np.tile(reach * say, len(self.tables))
        return Spring(np.full_like(reach, _VIEW_SLACK / say), reach)

    def features(self, rows: Rows) -> Features:
        xp = namespace(rows, *self.levels, *self.tables)
        pairs = zip(self.levels, self.tables, strict=True)
        return xp.hstack([xp.asarray(table)[xp.asarray(own)[rows]] for own, table in pairs])

    def pull(self, tilt: Vector, rows: Rows) -> Float[Array, " k"]:
        xp, total = namespace(tilt), 0
        for own, table, part in zip(*self, tilt.reshape(len(self.tables), -1), strict=True):
            total += product(table, part)[own if len(rows) == len(own) else xp.asarray(own)[rows]]
        return total


def _table(real: Int[Array, " 256"]) -> Float[Array, "256 d"]:
    """An image that lacks the view neither helps nor harms its CDF."""
    xp, is_absent = namespace(real), (np.arange(ABSENT + 1) == ABSENT)[:, None]
    mean = product(real[:ABSENT].astype(np.float32), _RAMPS[:ABSENT]) / real[:ABSENT].sum()
    ramps = xp.where(is_absent, 0, _RAMPS - mean[None])
    return xp.hstack([ramps, is_absent - real[ABSENT] / real.sum()]).astype(np.float32)


class Avoided(NamedTuple):
    """Images that are taken only when nothing else is left."""

    mask: Bool[Array, " p"]

    @property
    def spring(self) -> Spring:
        return Spring(np.float32([_AVOIDED_SLACK]), np.float32([_AVOIDED_REACH]))  # type: ignore[arg-type]

    def features(self, rows: Rows) -> Features:
        return namespace(rows, self.mask).asarray(self.mask)[rows, None].astype(np.float32)

    def pull(self, tilt: Vector, rows: Rows) -> Float[Array, " k"]:
        return self.features(rows)[:, 0] * tilt[0]


class ContentSpace(NamedTuple):
    """Nystrom's features of a Gaussian kernel on unit embeddings. Their mean's length is the MMD.

    Attributes:
        read: The embeddings of some rows in blocks, each with its places among those rows.
        anchors: Real images and the pool's, times the kernel's `sharpness`.
    """

    read: Callable[[Rows], Iterable[tuple[Rows, Features]]]
    anchors: Features
    sharpness: Float[Array, ""]
    basis: Float[Array, "anchors d"]
    centre: Vector

    @classmethod
    def of(
        cls,
        read: Callable[[Rows], Iterable[tuple[Rows, Features]]],
        usable: Rows,
        real: Features,
        seed: Seed,
    ) -> "ContentSpace":
        own = _gathered(read(usable[spread_sample(len(usable), _ANCHORS, seed)]), _unit)
        xp = namespace(own, real)
        some = _unit(xp.asarray(real)[spread_sample(len(real), _ANCHORS, seed)])
        anchors, pairs = xp.concatenate([some, own]), np.triu_indices(len(some), 1)
        # The kernel's width follows the median distance between real images.
        sharpness = _SHARPNESS / xp.maximum(1 - xp.median(product(some, some.T)[pairs]), 0.02)
        space = cls(read, anchors * sharpness, sharpness, anchors, anchors)
        values, vectors = xp.linalg.eigh(space._kernel(anchors))
        values, vectors = values[-_COMPONENTS:], vectors[:, -_COMPONENTS:]
        basis = vectors * ((values > 1e-3) / xp.sqrt(xp.maximum(values, 1e-3)))[None]
        return space._replace(basis=basis, centre=product(space._kernel(real).mean(axis=0), basis))

    def _kernel(self, embeddings: Features) -> Float[Array, "k anchors"]:
        closeness = product(_unit(embeddings), self.anchors.T)
        closeness -= self.sharpness
        return namespace(closeness).exp(closeness)

    @property
    def spring(self) -> Spring:
        ones = np.ones(len(self.centre), np.float32)
        return Spring(ones * _CONTENT_SLACK, ones * _CONTENT_REACH)

    def features(self, rows: Rows) -> Features:
        return self._times(self.basis, rows) - self.centre[None]

    def pull(self, tilt: Vector, rows: Rows) -> Float[Array, " k"]:
        return self._times(product(self.basis, tilt), rows) - product(self.centre, tilt)

    def of_embeddings(self, embeddings: Features) -> Features:
        """Their features, before real images' mean is taken from them."""
        return product(self._kernel(embeddings), self.basis)

    def lack(self, rows: Rows, real: Features) -> Float[Array, " r"]:
        """Around each real image, the share of real images' density that these rows do not have."""
        seen = self.of_embeddings(real)
        gap = product(seen, self.features(rows).mean(axis=0))
        return -gap / namespace(gap).maximum(product(seen, self.centre), 1e-6)

    def _times(self, weights: Array, rows: Rows) -> Array:
        return _gathered(self.read(rows), lambda each: product(self._kernel(each), weights))


def _unit(rows: Features) -> Features:
    xp = namespace(rows)
    return rows / xp.sqrt(xp.einsum("ij,ij->i", rows, rows) + 1e-30)[:, None]


def _gathered(blocks: Iterable[tuple[Rows, Features]], of: Callable[[Features], Array]) -> Array:
    """A function of each block, in the order of their places."""
    places, values = zip(*((own, of(block)) for own, block in blocks), strict=True)
    xp = namespace(*places, *values)
    return xp.concatenate(values)[xp.argsort(xp.concatenate(places))]
