"""The models of Guth, Kadkhodaie and Simoncelli (2025), by name: downloaded and converted once."""

import dataclasses
import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.files.locations import cache_folder
from eld_jax.measures.scorers.description import DESCRIPTION
from eld_jax.measures.scorers.published.download import download
from eld_jax.measures.scorers.published.torch_checkpoint import read_checkpoint
from eld_jax.measures.scorers.published.torch_file import TorchFile
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.measures.scorers.storage import read_scorer, write_scorer

log = logging.getLogger(__name__)

_REPOSITORY = "FlorentinGuth/DualScoreMatching/c84182f312a2b8234d4a78bc4c15e2434cb0a14c"
REFERENCE = "the ImageNet64 validation set"


class RemoteFile(NamedTuple):
    path: str
    blob_id: str

    def fetch(self, folder: Path) -> Path:
        root = (
            os.environ.get("ELD_JAX_MIRROR") or f"https://raw.githubusercontent.com/{_REPOSITORY}"
        )
        destination = folder / Path(self.path).name
        download(f"{root.rstrip('/')}/{self.path}", self.blob_id, destination)
        return destination


@dataclass(frozen=True)
class Published:
    """`energies` is the authors' file of a normalising constant and reference energies."""

    name: str
    preprocessing: Preprocessing
    weights: RemoteFile
    energies: RemoteFile | None = None

    @property
    def folder(self) -> Path:
        return cache_folder() / f"{self.name}-{self.weights.blob_id[:12]}"

    @property
    def is_cached(self) -> bool:
        return (self.folder / DESCRIPTION).is_file()

    def load(self) -> Scorer:
        if not self.is_cached:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.folder.parent / ".lock"):
                if not self.is_cached:
                    log.info("downloading %s, once, to %s", self.name, self.folder)
                    write_scorer(self._convert(), self.folder)
        return read_scorer(self.folder, self.name, location=self.name)

    def _convert(self) -> Scorer:
        provenance: dict[str, Any] = {"repository": _REPOSITORY, "weights": self.weights._asdict()}
        with tempfile.TemporaryDirectory() as scratch:
            scorer = read_checkpoint(self.weights.fetch(Path(scratch)), self.name)
            if self.energies is None:
                return dataclasses.replace(scorer, provenance=provenance)
            file = TorchFile(self.energies.fetch(Path(scratch)))
            constant, energies = map(file.array, file.content)
        # The energies hold this constant, not the checkpoint's own estimate.
        scorer.model.constant[...] = constant  # type: ignore[attr-defined]
        return dataclasses.replace(
            scorer,
            reference=energies,
            reference_side=self.preprocessing.height,
            provenance=provenance | {"reference": REFERENCE},
        )


def _weights(kind: str, blob_id: str) -> RemoteFile:
    run = f"finalclean_imagenet64_{kind}_lr0.0005_1Msteps10decays"
    return RemoteFile(f"models/{run}/model.pth.tar", blob_id)


PUBLISHED = {
    model.name: model
    for model in (
        Published(
            "imagenet64-gray",
            Preprocessing(channels=1),
            _weights("grayscale", "c69a444a4742c585092334bb83d8de4f14bee71b"),
            RemoteFile("outputs/energies_test.pt", "50b75e7dac6ef243298e5b522dfba7c254dfcc38"),
        ),
        Published(
            "imagenet64-color",
            Preprocessing(channels=3),
            _weights("color", "a5b046fe73d7368cad55a85ebbfbded0de623723"),
        ),
    )
}
