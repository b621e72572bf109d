"""White noise and thumbnails, either of which would fill whatever else a pool lacks."""

from typing import NamedTuple

import numpy as np

from eld_jax.analysis.sizes import NEARLY_ALL
from eld_jax.curation.pool import Mask
from eld_jax.curation.pool_views import Views
from eld_jax.stats.selection.spaces import ABOVE, ABSENT

_STEPS = "fine_step", "coarse_step"
# Noise is in this top share of one step between scales, or on average in twice that of two.
_NOISE_SHARE = 0.01


class Junk(NamedTuple):
    """Thumbnails are too small to be told from noise, or too small for any view."""

    noise: Mask
    thumbnails: Mask

    @classmethod
    def of(cls, views: Views, *, of_real: bool = False) -> "Junk":
        steps = [views[name] for name in _STEPS if name in views]
        levels = [each.levels[of_real] for each in steps or views.values()]
        count = np.add.reduce([each != ABSENT for each in levels], dtype=np.uint8)
        noise = np.zeros(len(count), bool)
        if steps:
            from_top = sum(ABOVE - np.minimum(each, ABOVE).astype(np.int16) for each in levels)
            noise = (count > 0) & (from_top <= count * count * np.float32(_NOISE_SHARE * ABOVE))
        real = max(np.mean(each.levels[1] != ABSENT) for each in steps or views.values())
        return cls(noise, (count == 0) & (real >= NEARLY_ALL))

    @property
    def mask(self) -> Mask:
        return self.noise | self.thumbnails
