import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from eld_jax import InputError, compare, score_to_table
from tests.helpers import random_scorer, textures, write_folder

IMAGES = textures(40, seed=1)
DB_PER_NAT = 10 / (256 * np.log(10))


def column(path, name, values):
    np.savetxt(path, values, header=name, comments="")
    return path


def test_images_and_their_table_agree_in_db_per_dim(tmp_path, scorer):
    images = np.concatenate([IMAGES[:37], IMAGES[:3]])
    folder = write_folder(tmp_path / "images", images)
    score_to_table(folder, tmp_path / "table", scorer)
    rows = compare([folder, tmp_path / "table", images], scorer=scorer)
    assert [row.name for row in rows] == ["images", "table", "candidate 3"]
    x, y = scorer(images) * DB_PER_NAT, scorer.reference * DB_PER_NAT
    for row in rows:
        assert (row.n, row.n_reference, row.unit, row.duplicates) == (40, 200, "dB/dim", 3)
        assert row.peld == rows[0].peld
        assert row.eld == pytest.approx(wasserstein_distance(x, y), rel=1e-4)
        assert row.shift == pytest.approx(x.mean() - y.mean(), rel=1e-3)


def test_equal_names_are_told_apart(tmp_path, scorer):
    paths = [write_folder(tmp_path / run / "samples", IMAGES) for run in "ab"]
    assert [row.name for row in compare(paths, scorer=scorer)] == list(map(str, paths))


def test_each_file_has_its_own_sign(tmp_path, scorer):
    energy = column(tmp_path / "a.csv", "energy", scorer.reference)
    logp = column(tmp_path / "b.csv", "logp", -scorer.reference)
    (row,) = compare(logp, reference=energy)
    assert (row.regime, row.eld, row.unit, row.duplicates) == ("matched", 0, "score", None)


@pytest.mark.parametrize(("name", "factor"), [("energy", 1), ("logp_db_dim", -DB_PER_NAT)])
def test_plain_scores_against_images(tmp_path, scorer, caplog, name, factor):
    plain = column(tmp_path / "real.csv", name, scorer.reference * factor)
    (row,) = compare(IMAGES, reference=plain, scorer=scorer)
    (direct,) = compare(IMAGES, scorer=scorer)
    assert (row.unit, row.eld) == ("dB/dim", pytest.approx(direct.eld, rel=1e-4))
    assert "records no scorer" in caplog.text


def test_plain_scores_on_another_scale_are_refused(scorer):
    with pytest.raises(InputError, match="names no unit"):
        compare(IMAGES, reference=scorer.reference / 1e4, scorer=scorer)


def test_tables_from_two_scorers_are_refused(tmp_path, scorer):
    folder = write_folder(tmp_path / "images", IMAGES[:2])
    score_to_table(folder, tmp_path / "a", scorer)
    score_to_table(folder, tmp_path / "b", random_scorer(seed=1))
    for options in ({"reference": tmp_path / "a"}, {"reference": folder}, {}):
        with pytest.raises(InputError, match="different scorers"):
            compare(tmp_path / "b", scorer=scorer, **options)


def test_tables_need_no_model(tmp_path, scorer):
    score_to_table(write_folder(tmp_path / "images", IMAGES), tmp_path / "a", scorer)
    (row,) = compare(tmp_path / "a", reference=tmp_path / "a", scorer="missing")
    assert row.regime == "matched"


@pytest.mark.parametrize(
    ("size", "reference_size", "notice"),
    [(8, None, True), (8, 40, True), (16, 8, True), (8, 8, False), (16, 40, False)],
)
def test_upscaling_gets_a_notice_unless_both_sides_have_it(
    scorer, caplog, size, reference_size, notice
):
    reference = reference_size and textures(200, size=reference_size)
    compare(textures(40, size=size), reference=reference, scorer=scorer)
    assert ("Upscaling alone makes images look smooth" in caplog.text) == notice
