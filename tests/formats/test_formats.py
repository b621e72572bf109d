"""Files that each released format wrote. They are never regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from eld_jax import compare, load_scorer, score
from train_scorer.presets import make_config
from train_scorer.run import train

SETTINGS = {
    "model.widths": (2,),
    "steps": 4,
    "batch_size": 2,
    "optimiser": "adam",
    "height": 8,
    "width": 8,
}


@pytest.fixture(params=["1"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored")


def test_a_scorer_still_gives_the_energies_in_its_table(stored):
    scorer = load_scorer(stored / "scorer")
    energies = pq.read_table(stored / "table")["energy"]
    np.testing.assert_allclose(score(stored / "images.npy", scorer), energies, rtol=1e-5)
    old, new = compare([stored / "table", stored / "images.npy"], scorer=scorer)
    assert (old.n, old.duplicates) == (new.n, new.duplicates) == (20, 1)


@pytest.mark.usefixtures("quick_finish")
def test_a_stopped_run_still_ends_as_it_did(stored, caplog):
    with caplog.at_level("INFO"):
        resumed = train(stored / "images.npy", stored / "run", make_config(**SETTINGS))
    assert "resuming after step 2" in caplog.text
    np.testing.assert_allclose(
        resumed.reference, load_scorer(stored / "scorer").reference, rtol=1e-3
    )
