"""Selecting and mixing over all the views, and by content."""

import json
import pickle
import re
import shutil

import numpy as np
import pytest
from scipy import ndimage

import eld_jax
from eld_jax import InputError, compare, mix_sources, score_to_table, select_images
from eld_jax.analysis.features import Extractor
from eld_jax.table.folder import read_part, write_part
from experiments.does_it_help import matched_noise
from tests.helpers import scenes

REAL, GOOD = scenes(300, 64, seed=1), scenes(450, 64, seed=2)


def gray(images):
    return np.uint8((images @ [[0.299], [0.587], [0.114]]).round()).repeat(3, axis=3)


@pytest.fixture(scope="module")
def tables(tmp_path_factory, encoder):
    folder, fast = tmp_path_factory.mktemp("pools"), eld_jax.load_scorer()
    noise = matched_noise(fast, eld_jax.score(REAL), 150, 64, 0)
    sets = {"real": REAL, "good": GOOD, "noise": noise, "gray-noise": gray(noise)}
    sets |= {"gray": gray(scenes(450, 64, seed=3)), "tiny": scenes(300, 8, seed=4)}
    sets["small"], sets["small-noise"] = scenes(300, 16, seed=6), noise[:, :24, :24]
    sets["soft"] = ndimage.gaussian_filter(scenes(300, 64, seed=5), (0, 2, 2, 0))
    for name, images in sets.items():
        np.save(folder / f"{name}.npy", images)
        score_to_table(folder / f"{name}.npy", folder / name, encoder=f"{encoder}@56")
    return folder


def picks(tables, names, n, **options):
    return select_images([tables / name for name in names], n, reference=tables / "real", **options)


@pytest.mark.parametrize("noise", ["noise", "gray-noise"])
@pytest.mark.parametrize("rest", ["good", "gray"])
def test_a_quarter_of_white_noise_at_real_energies_gives_under_2_percent(tables, rest, noise):
    selection = picks(tables, [rest, noise], 150)
    assert selection.method == "coverage"
    assert selection.per_source[noise] < 3
    assert picks(tables, [rest, noise], 150, method="quantile").per_source[noise] > 15


def test_noise_is_taken_when_there_is_nothing_else(tables):
    assert picks(tables, ["good", "noise"], 500).per_source == {"good": 450, "noise": 50}


def test_its_figures_are_those_of_comparing_the_picks(tables):
    selection = picks(tables, ["good", "gray", "soft"], 100)
    images = np.concatenate([np.load(tables / f"{name}.npy") for name in selection.per_source])
    before, after = compare([images, images[selection.chosen]], reference=tables / "real")
    assert selection.mismatch_before == pytest.approx(before.mismatch, abs=1e-5)
    assert selection.mismatch_after == pytest.approx(after.mismatch, abs=1e-5)
    assert {k: v.after for k, v in selection.views.items()} == pytest.approx(
        {k: v.peld for k, v in after.views.items()}, abs=1e-5
    )
    assert (before.regime != "matched", after.regime) == (True, "matched")
    assert selection.per_source["good"] > 90
    assert selection.gaps == []
    assert ("colourfulness", False) in [each[:2] for each in selection.surpluses]


@pytest.mark.parametrize("junk", ["tiny", "small", "small-noise", "noise"])
@pytest.mark.parametrize("rest", ["soft", "gray"])
def test_junk_is_not_preferred_even_to_a_poor_match(tables, rest, junk):
    assert picks(tables, [rest, junk], 100, keep_copies=True).per_source[junk] < 2
    mixture = mix_sources([tables / rest, tables / junk], reference=tables / "real")
    assert mixture.weights[junk] < 0.02


def test_a_view_says_how_much_of_the_selection_it_judged(eld, tables, tmp_path):
    arguments = tables / "good", tables / "small", "--reference", tables / "real", "-n", 600
    arguments += "--keep-copies", "-o", tmp_path / "m.csv"
    result = json.loads(eld("select", *arguments, "--json").out)
    assert result["thumbnails"] == {
        "images": 300,
        "picked": (count := result["per_source"]["small"]),
    }
    assert result["views"]["whole"]["judged"] == pytest.approx(1 - count / 600)
    out = eld("select", *arguments).out
    assert f"Thumbnails too small to judge are {count} of the picks" in out
    assert re.search(r"share large enough +7\d%", out)
    assert "With small images enlarged" in out


def test_the_default_is_quantile_where_a_side_has_no_views(tables, caplog):
    energies = eld_jax.score(REAL)
    assert select_images(eld_jax.score(GOOD), 50, reference=energies).method == "quantile"
    selection = select_images(tables / "good", 50, reference=energies)
    assert (selection.method, selection.views) == ("quantile", None)
    assert "has no views, so only the whole image's energy is matched" in caplog.text
    pool = np.append(own := eld_jax.score(GOOD), own - 2 * own.std())
    forced = select_images(pool, 150, reference=energies, method="coverage")
    assert [*forced.views] == ["whole"]
    assert forced.peld_after < forced.peld_before / 10


def test_caps_hold_and_let_no_noise_in(tables):
    selection = picks(tables, ["good", "gray", "noise"], 200, cap={"good": 40})
    assert (selection.per_source["good"], selection.per_source["gray"] > 156) == (40, True)


def test_the_command_says_what_was_left_out_and_what_is_missing(eld, tables, tmp_path):
    arguments = tables / "gray", tables / "noise", "--reference", tables / "real", "-n", 100
    arguments += "-o", tmp_path / "m.csv"
    out = eld("select", *arguments, "--report", tmp_path / "page.html").out
    taken, left_out, next_up = (tmp_path / "page.html").read_text().split("<h2>What ")[1:]
    for text in (out, left_out):
        assert re.search(r"Images like white noise: 15\d of 15\d", text)
        assert "Gray or dull images" in text
        assert "grainy" not in text  # The noise is named once.
    for text in (out, next_up):
        assert "more images of ordinary colourfulness" in text
    assert "These are real ones." in next_up
    assert all(part.count("<figure ") >= 12 for part in (taken, left_out, next_up.split("<h2>")[0]))
    assert left_out.count('title="noise.npy:') >= 12
    result = json.loads(eld("select", *arguments, "--json").out)
    assert result["views"]["colourfulness"]["after"] > 0.45
    assert json.loads(eld("select", *arguments, "--no-views", "--json").out)["method"] == "quantile"


def test_content_from_a_table_or_from_images_is_the_same_and_is_made_once(
    tables, encoder, tmp_path, monkeypatch
):
    names, sized = ["good", "soft"], f"{encoder}@56"
    stored = picks(tables, names, 80, content=True)
    assert stored.encoder == "tiny@56"
    assert (stored.chosen != picks(tables, names, 80).chosen).sum() > 10
    assert len(pickle.dumps(stored)) < 2_000_000
    for name in names:
        shutil.copytree(tables / name, tmp_path / name)
    shutil.rmtree(tmp_path / "soft/_embeddings")
    (part,) = tmp_path.glob("good/_embeddings/*/*.parquet")
    write_part(part, read_part(part)[:200])
    counts, read_again = [], Extractor._read_again
    monkeypatch.setattr(
        Extractor, "_read_again", lambda *a: counts.append(len(a[2])) or read_again(*a)
    )
    for pools in ([tmp_path / name for name in names], [tables / f"{k}.npy" for k in names]):
        made = select_images(pools, 80, reference=tables / "real", encoder=sized)
        assert (made.chosen & stored.chosen).sum() >= 78
    assert sum(counts) == 550


def test_content_follows_a_reference_of_embeddings(tables, encoder):
    """The views are the packaged reference's, and so favour neither half."""
    features = eld_jax.extract_features(GOOD, encoder=f"{encoder}@56")
    leading = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)[0][:, 0]
    is_wanted = leading > np.median(leading)
    selection = select_images(tables / "good", 80, reference=features[is_wanted], content=True)
    assert is_wanted[selection.chosen].mean() > 0.9
    halves = {"wanted": GOOD[is_wanted], "other": GOOD[~is_wanted]}
    mixture = mix_sources(halves, reference=features[is_wanted], encoder=f"{encoder}@56")
    assert mixture.weights["wanted"] > 0.9


def test_content_needs_real_images_and_the_coverage_method(tables):
    with pytest.raises(InputError, match="needs real images"):
        select_images(tables / "good", 5, content=True)
    with pytest.raises(InputError, match="not for quantile"):
        picks(tables, ["good"], 5, content=True, method="quantile")
    with pytest.raises(InputError, match="a side runs from 28"):
        picks(tables, ["good"], 5, encoder="facebook/dinov2-small@3")


def test_a_mixture_is_not_fooled_by_noise_and_reports_its_mismatch(eld, tables):
    arguments = (
        *(tables / name for name in ("good", "noise", "gray")),
        "--reference",
        tables / "real",
    )
    result = json.loads(eld("mix", *arguments, "--json").out)
    assert result["weights"]["good"] > 0.93
    low, high = result["weight_intervals"]["good"]
    assert 0.005 < high - low < 0.15
    thirds = [np.load(tables / f"{name}.npy") for name in ("good", "gray", *["noise"] * 3)]
    (equal,) = compare(np.concatenate(thirds), reference=tables / "real")
    assert result["mismatch_uniform"] == pytest.approx(equal.mismatch, abs=1e-5)
    assert result["mismatch"] < equal.mismatch / 3
    by_energy = json.loads(eld("mix", *arguments, "--method", "quantile", "--json").out)
    assert by_energy["mismatch"] is None
    assert by_energy["peld"] <= result["peld"] + 1e-5
