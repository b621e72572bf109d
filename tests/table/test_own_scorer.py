"""A table carries its reference, names its scorer, and has room for more."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from eld_jax import InputError, compare, load_scorer, score_to_table
from eld_jax.measures.scorers.storage import write_scorer
from eld_jax.table import folder
from tests.helpers import ROOT, random_scorer, run_python, textures, write_folder

IMAGES = textures(30, seed=3)


@pytest.fixture
def made(tmp_path, scorer_folder, monkeypatch):
    """With a scorer that was named by a relative path, from another folder."""
    shutil.copytree(scorer_folder, tmp_path / "runs/mine")
    write_folder(tmp_path / "images", IMAGES)
    monkeypatch.chdir(tmp_path / "runs")
    score_to_table(tmp_path / "images", tmp_path / "table", "mine")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_it_is_compared_after_its_scorer_has_gone(made, scorer):
    shutil.rmtree("runs")
    (row,), (expected,) = compare("table"), compare(IMAGES, scorer=scorer)
    assert (row.peld, row.n_reference, row.scorer) == (expected.peld, 200, "mine")
    with pytest.raises(InputError, match=r"made with the scorer mine, and .* with --scorer"):
        compare(["table", "images"])


def test_comparing_and_selecting_from_tables_import_no_jax(made):
    script = """
import sys
from eld_jax.cli.main import app
for table in sys.argv[1:]:
    app(["compare", table, "--by", "shard"], standalone_mode=False)
    app(["select", table, "-n", "5", "-o", "chosen.csv", "--keep-blanks"], standalone_mode=False)
assert not {"jax", "flax", "scipy", "matplotlib"} & set(sys.modules)
"""
    out = run_python("-c", script, "table", ROOT / "tests/formats/1/default-table")
    assert out.count("Picked 5 of") == 2


def test_images_beside_it_and_a_rerun_use_its_scorer(made, scorer):
    rows = *compare(["images", "table"]), *compare("images", reference="table")
    assert [row.scored.candidate.origin for row in rows] == [scorer.origin] * 3
    write_folder(made / "images/more", IMAGES[:2])
    assert score_to_table("images", "table")[:3] == (2, 30, 0)


def test_so_does_a_rerun_of_one_that_was_killed_before_its_first_part(made, scorer):
    folder.parts(made / "table")[0].unlink()
    assert score_to_table("images", "table").scored == 30
    assert folder.read_description(made / "table").origin == scorer.origin


def test_a_rerun_keeps_its_filter(made):
    score_to_table("images", "bicubic", load_scorer("runs/mine", resize="bicubic"))
    assert score_to_table("images", "bicubic")[:3] == (0, 30, 0)
    with pytest.raises(InputError, match=r"bicubic.*--reference"):
        compare("bicubic")


def test_another_scorer_is_refused_whether_named_or_in_its_place(made):
    with pytest.raises(InputError, match="different scorers"):
        compare("table", scorer="fast")
    write_scorer(random_scorer(seed=5), made / "runs/mine")
    with pytest.raises(InputError, match="different scorers"):
        compare("images", reference="table")
    with pytest.raises(InputError, match="was made with"):
        score_to_table("images", "table")


def test_it_never_causes_a_download(made):
    described = json.loads((path := made / "table/_table.json").read_text())
    described["origin"]["location"] = "imagenet64-color"
    path.write_text(json.dumps(described))
    with pytest.raises(InputError, match="give --scorer imagenet64-color to download it"):
        compare(["table", "images"])


@pytest.mark.parametrize("damage", [b"", b"\x08\0\0\0\0\0\0\0{}      "])
def test_a_damaged_reference_is_noticed_and_mended(made, damage):
    (made / "table/_reference.safetensors").write_bytes(damage)
    with pytest.raises(InputError, match="eld score again"):
        compare("table")
    score_to_table("images", "table")
    assert compare("table")[0].n_reference == 200


def test_added_columns_and_embeddings_are_kept(made):
    (part,) = folder.parts(made / "table")
    pq.write_table(
        pq.read_table(part).append_column(
            pa.field("batch", pa.int64(), nullable=False), [np.arange(30) // 10]
        ),
        part,
    )
    (made / "table/_embeddings/dino").mkdir(parents=True)
    vectors = pa.table({"id": ["0000.png"], "embedding": [[1.0, 2.0]]})
    pq.write_table(vectors, embeddings := made / "table/_embeddings/dino/part-0.parquet")
    (made / "images/0000.png").unlink()
    write_folder(made / "images/more", IMAGES[:2])
    assert score_to_table("images", "table")[:3] == (2, 29, 1)

    assert [(row.subset, row.n) for row in compare("table", by="batch")] == [
        *(("0", 9), ("1", 10), ("2", 10), (None, 2))
    ]
    assert {pq.read_schema(each).names[-1] for each in folder.parts(made / "table")} == {"batch"}
    assert (pq.read_table("table").num_rows, pq.read_table(embeddings)) == (31, vectors)
