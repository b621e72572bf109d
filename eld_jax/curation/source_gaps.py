"""How each source of a pool differs from the reference, and how unsure that is."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from eld_jax.curation.junk import Junk
from eld_jax.curation.pool import Pool
from eld_jax.curation.pool_views import Views, peld_of
from eld_jax.stats.selection import mixing
from eld_jax.stats.selection.mixing import Gaps
from eld_jax.stats.selection.spaces import spread_sample

if TYPE_CHECKING:
    from eld_jax.curation.pool_content import PoolContent

# An image that is too small for a view counts as the pool's pELD in it, and at least as this.
_LEAST_UNSEEN = 0.1
# For junk, in every view. It is more than any CDF can gain, so junk is only ever a last resort.
_JUNK = 1.0
_RESAMPLED_POINTS, _FEWEST_POINTS = 512, 128
_MAX_DRAWS, _MIN_DRAWS, _DRAWS_TIMES_SOURCES = 200, 40, 4000
# Of the whole pool, and of any one source.
_MOST_SAMPLED, _MOST_OF_ONE = 2**17, 2**12


class SourceGaps:
    def __init__(self, pool: Pool, views: Views, content: "PoolContent | None", seed: int):
        self._pool, self._views, self._seed = pool, [*views.values()], seed
        own, real = (Junk.of(views, of_real=side).mask for side in (False, True))
        # Real images have a little of it, and a sample of them may have more by chance.
        self._junk = [max(own[part].mean() - 2 * real.mean(), 0) for part in pool.parts]
        count = min(_MOST_SAMPLED // len(self._pool.parts), _MOST_OF_ONE)
        self._samples = [
            s.start + spread_sample(s.stop - s.start, count, seed) for s in self._pool.parts
        ]
        rows = np.concatenate(self._samples)
        features, self._real_content = np.zeros((len(rows), 0), np.float32), np.zeros((1, 0))
        if content:
            space = content.space(np.arange(len(pool)))
            features, self._real_content = space.features(rows), space.of_embeddings(content.real)
        self._content = np.split(features, np.cumsum([*map(len, self._samples)])[:-1])

    def gaps(self, points: int | None = None) -> Gaps:
        cdfs, absent = [], []
        for view in self._views:
            cells, diagonal = mixing.even_points(
                2 * view.m, points or mixing.POINTS // len(self._views)
            )
            masses = (view.masses(part) / (part.stop - part.start) for part in self._pool.parts)
            own = [(each.cumsum()[cells] - (1 - each[-1]) * diagonal, each[-1]) for each in masses]
            cdfs.append([cdf for cdf, _ in own])
            cost = max(peld_of(view.masses()), _LEAST_UNSEEN)
            real = np.mean(view.real > 2 * view.m)
            absent.append([cost * max(share - real, 0) for _, share in own])
        unseen = np.transpose(absent) + _JUNK * np.c_[self._junk]
        content = [each.mean(axis=0) for each in self._content]
        return Gaps(
            *(np.asarray(x, np.float32) for x in (np.swapaxes(cdfs, 0, 1), unseen, content))
        )

    def redrawn(self) -> Gaps:
        """As other samples of the sources and the reference could have given them."""
        rng, points = (
            np.random.default_rng(self._seed),
            max(_RESAMPLED_POINTS // len(self._views), _FEWEST_POINTS),
        )
        draws = int(np.clip(_DRAWS_TIMES_SOURCES // len(self._pool.parts), _MIN_DRAWS, _MAX_DRAWS))

        def noise(rows: Float[np.ndarray, "k d"], worth: int) -> Float[np.ndarray, "draws d"]:
            """Of their mean. One weight for each image keeps the views' correlation."""
            weights = rng.standard_normal((draws, len(rows)), np.float32)
            return weights @ (rows - rows.mean(axis=0)) / (len(rows) * worth) ** 0.5

        def steps(ranks: list[np.ndarray]) -> Float[np.ndarray, "k views*points"]:
            columns = []
            for own, view in zip(ranks, self._views, strict=True):
                cells, diagonal = mixing.even_points(2 * view.m, points)
                columns.append((own <= 2 * view.m)[:, None] * ((own[:, None] <= cells) - diagonal))
            return np.hstack(columns)

        moves = np.stack(
            [
                noise(
                    np.hstack([steps([v.own[rows] for v in self._views]), own]),
                    each.candidate.draws,
                )
                for rows, own, each in zip(
                    self._samples, self._content, self._pool.sources, strict=True
                )
            ],
            axis=1,
        )
        m = len(self._views[0].real)
        real = steps([v.real[spread_sample(m, _MOST_OF_ONE, self._seed)] for v in self._views])
        moves -= np.hstack([noise(real, m), noise(self._real_content, len(self._real_content))])[
            :, None
        ]
        cdfs, unseen, content = self.gaps(points)
        of_cdfs, of_content = np.split(moves, [real.shape[1]], axis=2)
        return Gaps(
            cdfs + of_cdfs.reshape(draws, *cdfs.shape),
            np.broadcast_to(unseen, (draws, *unseen.shape)),
            content + of_content,
        )
