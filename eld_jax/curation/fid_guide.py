"""The paper's FID-guided selection: source weights that minimise FID."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from eld_jax.curation.diagnostics import LIMIT, FeatureInput
from eld_jax.curation.features import (
    Extractor,
    Features,
    sample_rows,
    stored_features,
    take_features,
)
from eld_jax.curation.pool import Pool
from eld_jax.errors import InputError
from eld_jax.scoring.sets import Reading
from eld_jax.stats.features import fid_weights


@dataclass(frozen=True)
class FidGuide:
    """`stored` has an array for each pool, or is empty if the ResNet is to make the features."""

    stored: list[np.ndarray]
    real: FeatureInput
    extractor: Extractor

    @classmethod
    def open(
        cls,
        pools: int,
        features: Sequence[Any],
        reference_features: Any,
        resnet: str | None,
        reading: Reading,
    ) -> "FidGuide":
        real = reading.get("reference") if reference_features is None else reference_features
        if real is None:
            raise InputError(
                "the fid method needs real images or their features: give --reference-features"
            )
        if len(features) not in (0, pools):
            raise InputError(
                f"there are {pools} pools and {len(features)} --features; give one for each"
            )
        stored = []
        for number, each in enumerate(features, start=1):
            if (array := stored_features(each)) is None:
                raise InputError(f"the features of pool {number} are not floats of shape [n, d]")
            stored.append(array)
        opened = FeatureInput.open("the reference", real, reading.get("value_range"))
        return cls(stored, opened, Extractor(resnet, progress=reading.get("progress", True)))

    def weights(
        self, pool: Pool, most: Float[np.ndarray, " k"], seed: int
    ) -> Float[np.ndarray, " k"]:
        real, _ = self.real.read(self.extractor, LIMIT, seed)
        return fid_weights(self._of_sources(pool, seed), reference=real, most=most, seed=seed)

    def _of_sources(self, pool: Pool, seed: int) -> list[Features]:
        # Sources that `by` split from one pool share its catalogue.
        pools = list(dict.fromkeys(id(each.candidate.catalogue) for each in pool.sources))
        features = []
        for each in pool.sources:
            scores = each.candidate
            positions = sample_rows(len(scores.energies), LIMIT, seed)
            if not self.stored:
                features.append(self.extractor.of_scored(scores, positions))
                continue
            array = self.stored[pools.index(id(scores.catalogue))]
            if each.subset is None and scores.rows is None:  # Any sample of the source will do.
                rows = sample_rows(len(array), LIMIT, seed)
            else:
                assert scores.catalogue is not None
                if len(array) != (count := sum(map(len, scores.catalogue.batches(["id"])))):
                    raise InputError(
                        f"{scores.name} has {count:,} rows, and its features {len(array):,}"
                    )
                rows = scores.catalogue_rows(positions)
            features.append(take_features(array, rows, f"the features of {each.name}"))
        return features
