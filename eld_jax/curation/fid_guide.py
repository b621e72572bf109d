"""The paper's FID-guided selection: source weights that minimise FID."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from eld_jax.analysis.diagnostics import LIMIT, FeatureInput
from eld_jax.analysis.features import Extractor, Features, StoredFeatures, named_encoder
from eld_jax.analysis.reading import Reading
from eld_jax.analysis.sets import Scored
from eld_jax.curation.pool import Pool
from eld_jax.errors import InputError
from eld_jax.sources.sampling import Sampling
from eld_jax.stats.features.metrics import fid_weights
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows


@dataclass(frozen=True)
class FidGuide:
    """`stored` has an array for each pool, or is empty if the ResNet is to make the features."""

    stored: list[StoredFeatures]
    real: FeatureInput
    extractor: Extractor
    sampling: Sampling

    @classmethod
    def open(
        cls,
        pools: int,
        features: Sequence[Any],
        reference_features: Any,
        resnet: str | None,
        reading: Reading,
    ) -> "FidGuide":
        real = reading.reference if reference_features is None else reference_features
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
            if (array := StoredFeatures.open(each)) is None:
                raise InputError(f"the features of pool {number} are not floats of shape [n, d]")
            stored.append(array)
        opened = FeatureInput.open("the reference", real, reading.of_reference())
        extractor = Extractor(named_encoder(resnet), reading.progress)
        return cls(stored, opened, extractor, Sampling(LIMIT, reading.seed))

    def weights(self, pool: Pool, most: Float[np.ndarray, " k"]) -> Float[np.ndarray, " k"]:
        real, _ = self.real.read(self.extractor, self.sampling)
        # Sources that `by` split from one pool share its store.
        stores = dict.fromkeys(each.candidate.store for each in pool.sources)
        stored = dict(zip(stores, self.stored, strict=False))
        features = [self._of(each, stored.get(each.candidate.store)) for each in pool.sources]
        return fid_weights(features, reference=real, most=most, seed=self.sampling.seed)

    def _of(self, source: Scored, stored: StoredFeatures | None) -> Features:
        scored, name = source.candidate, f"the features of {source.name}"
        if stored is None:
            return self.extractor.embedded(scored, scored.sampled(self.sampling)).features
        if scored.rows is None:  # Any sample of the source will do.
            return stored.take(stored.sampled(self.sampling), name)
        return stored.take(_joined(scored, scored.sampled(self.sampling), stored), name)


def _joined(scored: ScoredSet, positions: Rows, stored: StoredFeatures) -> Rows:
    """The rows of the features that belong to these images."""
    rows, store = scored.store_rows(positions), scored.store
    if stored.ids is not None:
        ids = store.look_up(rows, ["id"])["id"].cast(pa.string())
        if (found := pc.index_in(ids, stored.ids)).null_count:
            missing = ids.filter(found.is_null())[0]
            raise InputError(f"the features of {scored.name} have no row with the id {missing}")
        return found.to_numpy()
    if len(stored.vectors) != store.count:
        raise InputError(
            f"{scored.name} has {store.count:,} rows, and its features {len(stored.vectors):,}"
        )
    if not store.is_in_source_order:
        raise InputError(
            f"the rows of {scored.name} are not in the order of its source, so features cannot be "
            "matched by position; give a .npz with the arrays 'features' and 'id'"
        )
    return rows
