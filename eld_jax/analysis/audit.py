"""What `--content` asks of the inputs of a comparison, a selection or a mixture."""

from dataclasses import replace

from eld_jax.analysis.content import FEWEST_IMAGES, Look, RealImages
from eld_jax.analysis.features import Extractor, StoredFeatures
from eld_jax.analysis.inputs import require_images
from eld_jax.analysis.reading import Reading
from eld_jax.analysis.sets import Scored, Sets
from eld_jax.errors import InputError
from eld_jax.table.scored_set import ScoredSet


class ContentAudit:
    """Whatever would stop it is raised on opening, before any image is read."""

    def __init__(self, reading: Reading, encoder: str | None):
        if reading.reference is None:
            raise InputError(
                "--content needs real images to compare with, and the scorer's reference has only "
                "their energies; give --reference with images, a table of them, or their embeddings"
            )
        self._stored, self._encoder = StoredFeatures.open(reading.reference), encoder
        # Embeddings have no energies, so those are the scorer's own.
        self.reading = replace(reading, reference=None) if self._stored else reading
        self._real: RealImages | None = None

    def prepare(self, sets: Sets) -> None:
        every = [*sets.candidates.values(), *filter(None, [sets.reference])]
        for each in every:
            require_images(each, "content")
        if isinstance(real := sets.reference, ScoredSet | None):
            _require_enough(len(self._stored.vectors) if self._stored else len(real or ()))
        else:
            _require_enough(min(filter(None, (real.count, self.reading.limit)), default=None))
        self.extractor = Extractor.for_sets(self._encoder, every, self.reading.progress)
        sets.encoder = self.extractor.encoder
        origin = sets.encoder.origin
        if self._stored and (width := self._stored.vectors.shape[1]) != origin.width:
            raise InputError(
                f"the reference has {width:,} features an image, and {origin.name} gives "
                f"{origin.width:,}; name the network that made them with --encoder"
            )

    def reference_of(self, scored: Scored) -> ScoredSet | StoredFeatures:
        _require_enough(None if self._stored else len(scored.reference))
        return self._stored or scored.reference

    def look_at(self, scored: Scored) -> Look:
        if self._real is None:
            self._real = RealImages(self.reference_of(scored), self.extractor, self.reading.seed)
        return Look(scored.candidate, self._real, self.extractor, self.reading.seed)


def _require_enough(count: int | None) -> None:
    if count is not None and count < FEWEST_IMAGES:
        raise InputError(f"--content needs a reference of at least {FEWEST_IMAGES} images")
