"""A scorer in the worker processes of other libraries, which fork after JAX has started."""

import numpy as np
import pytest

from tests.helpers import run_python, textures

IMAGES = textures(12)
START = """
import faulthandler, sys, numpy as np, eld_jax
scorer, images = eld_jax.load_scorer(sys.argv[1]), np.load(sys.argv[2])
scorer(images)
"""
DATASETS = """
import datasets

def energies(batch):
    faulthandler.dump_traceback_later(60, exit=True)
    own = images[batch["row"]]
    (result,) = eld_jax.compare(own, scorer=sys.argv[1])
    try:
        scorer.energy_fn(own / 255)
    except eld_jax.InputError as error:
        assert "spawn" in str(error) and result.n == len(own)
        return {"energy": (scorer(own) + eld_jax.score(own, scorer)) / 2}

rows = datasets.Dataset.from_dict({"row": range(len(images))})
found = rows.map(energies, batched=True, batch_size=3, num_proc=2)["energy"]
"""
DATA_LOADER = """
from torch.utils.data import DataLoader

beside = eld_jax.score(DataLoader(images, 5, num_workers=2), scorer)
inside = DataLoader(images, 5, num_workers=2, collate_fn=lambda x: scorer(np.array(x)), timeout=60)
found = (beside + np.concatenate([*inside])) / 2
"""


@pytest.mark.parametrize(
    ("package", "program"),
    [("datasets", DATASETS), ("torch", DATA_LOADER)],
    ids=["datasets", "torch"],
)
def test_workers_give_the_same_energies(scorer, scorer_folder, tmp_path, package, program):
    pytest.importorskip(package)
    np.save(path := tmp_path / "x.npy", IMAGES)
    run_python("-c", f"{START}{program}np.save(sys.argv[2], found)", scorer_folder, path)
    np.testing.assert_allclose(np.load(path), scorer(IMAGES), rtol=1e-5)
