"""Files that each released format wrote. They are never regenerated."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from eld_jax import InputError, compare, load_scorer, score, score_to_table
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


@pytest.fixture(params=["1", "2"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored")


@pytest.mark.parametrize(("name", "table"), [("scorer", "table"), ("student", "student-table")])
def test_a_scorer_still_gives_the_energies_in_its_table(stored, name, table):
    scorer = load_scorer(stored / name)
    energies = pq.read_table(stored / table)["energy"]
    np.testing.assert_allclose(score(stored / "images.npy", scorer), energies, rtol=1e-5)
    old, new = compare([stored / table, stored / "images.npy"], scorer=scorer)
    assert (old.n, old.duplicates) == (new.n, new.duplicates) == (20, 1)


@pytest.mark.usefixtures("quick_finish")
def test_a_stopped_run_still_ends_as_it_did(stored, caplog):
    with caplog.at_level("INFO"):
        resumed = train(stored / "images.npy", stored / "run", make_config(**SETTINGS))
    assert "resuming after step 2" in caplog.text
    np.testing.assert_allclose(
        resumed.reference, load_scorer(stored / "scorer").reference, rtol=1e-3
    )


@pytest.mark.usefixtures("quick_finish")
def test_a_stopped_student_still_ends_as_it_did(stored, caplog):
    def resume(**changes):
        settings = {"model.widths": (2, 3), "steps": 4, "optimiser": "adam", "lessons": 6}
        config = make_config(model="distilled", **settings | changes)
        return train(
            stored / "images.npy", stored / "student-run", config, teacher=stored / "scorer"
        )

    with pytest.raises(InputError, match="steps was 4, and is now 5"):
        resume(steps=5)
    with caplog.at_level("INFO"):
        resumed = resume()
    assert "resuming after step 2" in caplog.text
    finished = load_scorer(stored / "student")
    assert resumed.config == finished.config
    np.testing.assert_allclose(resumed.reference, finished.reference, rtol=1e-5)


def test_a_table_is_extended_by_its_own_scorer(stored):
    table, images = stored / "default-table", stored / "images.npy"
    described = json.loads((table / "_table.json").read_text())
    name = {1: "builtin", 2: "fast"}[described["format_version"]]
    assert [(row.n, row.scorer) for row in compare([table, images])] == [(12, name), (20, name)]

    # Its rows are kept only if their file looks as it did.
    stamp = int(pq.read_table(table)["stamp"][0].as_py())
    os.utime(images, ns=(stamp, stamp))
    assert score_to_table(images, table, source_root=str(stored))[:3] == (8, 12, 0)
    rows = pq.read_table(table).sort_by("offset")
    np.testing.assert_allclose(rows["energy"], score(images, name), rtol=1e-5)
    assert json.loads((table / "_table.json").read_text())["reference"]["count"] == 2500
