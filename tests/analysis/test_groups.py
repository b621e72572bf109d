import json

import numpy as np
import pytest

from eld_jax import InputError, compare, peld, score_to_table, summarise
from tests.helpers import textures, webdataset, write_folder, write_parquet

IMAGES = textures(24, seed=2)
LABELS, PROMPTS = np.arange(24) % 3, [f"p{i // 2}" for i in range(24)]


@pytest.fixture(
    params=["tar", "parquet", "npz", "table of tar", "table of parquet", "csv", "scores"]
)
def candidate(request, tmp_path, scorer):
    kind = request.param.split()[-1]
    path = tmp_path / f"x.{kind}"
    if kind == "tar":
        path.write_bytes(webdataset(IMAGES))
    elif kind == "parquet":
        write_parquet(path, IMAGES, label=LABELS, prompt=PROMPTS)
    elif kind == "npz":
        np.savez(path, IMAGES, LABELS, prompt=PROMPTS)
    elif kind == "scores":
        np.savez(path := tmp_path / "x.npz", energy=scorer(IMAGES), label=LABELS, prompt=PROMPTS)
    else:
        lines = zip(PROMPTS, scorer(IMAGES).tolist(), LABELS, strict=True)
        path.write_text("Prompt;Energy;Label\n" + "".join("{};{};{}\n".format(*x) for x in lines))
    if request.param.startswith("table"):
        score_to_table(path, path := tmp_path / "table", scorer)
    return path


def test_a_row_for_each_value_with_whole_groups_resampled(candidate, scorer):
    options = {"reference": scorer.reference, "scorer": scorer}
    energies = scorer(IMAGES)
    rows = compare(candidate, by="label", **options)
    assert [row.name for row in rows] == [f"{candidate.name}/{label}" for label in range(3)]
    for label, row in enumerate(rows):
        expected = peld(energies[label == LABELS], reference=scorer.reference)
        assert (row.n, row.peld) == (8, pytest.approx(float(expected), abs=1e-6))
    assert [row.subset for row in compare(candidate, by="prompt", **options)] == PROMPTS[::2]

    (row,) = compare(candidate, group="prompt", **options)
    expected = summarise(energies, reference=scorer.reference, groups=np.arange(24) // 2)
    assert (row.n_groups, row.peld_interval) == (12, pytest.approx(expected.peld_interval.tolist()))
    with pytest.raises(InputError, match="'colour'"):
        compare(candidate, by="colour", **options)


def test_by_folder_with_some_images_in_none(eld, tmp_path, scorer, scorer_folder):
    folder = write_folder(tmp_path / "set", IMAGES[:2])
    write_folder(folder / "a/deep", np.repeat(IMAGES[:1], 3, axis=0))
    score_to_table(folder, tmp_path / "table", scorer)
    for path in (folder, tmp_path / "table"):
        done = eld("compare", path, "--by", "folder", "--scorer", scorer_folder, "--json")
        rows = [(row["subset"], row["n"], row["duplicates"]) for row in json.loads(done.out)]
        assert rows == [("a/deep", 3, 2), (None, 2, 0)]


def test_a_column_is_not_taken_from_a_source_that_has_changed(tmp_path, scorer):
    path = write_parquet(tmp_path / "x.parquet", IMAGES, prompt=PROMPTS)
    score_to_table(path, tmp_path / "table", scorer)
    write_parquet(path, IMAGES[1:], prompt=PROMPTS[1:])
    with pytest.raises(InputError, match="has changed"):
        compare(tmp_path / "table", by="prompt", scorer=scorer)
    path.unlink()
    with pytest.raises(InputError, match="keeps no column 'prompt'"):
        compare(tmp_path / "table", by="prompt", scorer=scorer)


def test_a_limit_takes_one_sample_of_images_and_of_their_table(tmp_path, scorer):
    folder = write_folder(tmp_path / "set", IMAGES)
    score_to_table(folder, tmp_path / "table", scorer)
    images, table = compare([folder, tmp_path / "table"], limit=7, seed=3, scorer=scorer)
    assert (images.n, images.n_reference, images.shift) == (7, 200, pytest.approx(table.shift))
    assert compare(np.arange(9.0), reference=np.arange(9.0), limit=4)[0].n == 4


def test_the_shared_generated_sets(eld, shared, scorer_folder):
    sets = sorted((shared / "generated").iterdir())
    rows = json.loads(eld("compare", *sets, "--scorer", scorer_folder, "--json").out)
    assert [row["n"] for row in rows] == [369, 118, 243, 369, 202, 336, 101, 263]
    done = eld("compare", sets[5], "--by", "folder", "--scorer", scorer_folder, "--json")
    assert [row["n"] for row in json.loads(done.out)] == [24] * 14
