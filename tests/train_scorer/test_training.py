import json
import sys
from html.parser import HTMLParser
from itertools import cycle

import numpy as np
import pyarrow.parquet as pq
import pytest

from eld_jax import compare, load_scorer, score_to_table
from tests.helpers import photos, prepare_tfds, textures, write_folder, write_parquet
from train_scorer import report
from train_scorer.data.pixel_cache import ImageSet
from train_scorer.data.split import Split
from train_scorer.diagnosis import QUANTILES, Diagnosis, diagnose
from train_scorer.presets import make_config
from train_scorer.run import train


def test_a_run_learns_the_density_of_white_noise(eld_train, eld, tmp_path, rng):
    """Two contrasts, so that the levels of separate modes have to be right."""
    sds = np.repeat([4.0, 24.0], 300)
    images = np.rint(128 + sds[:, None, None, None] * rng.normal(size=(600, 8, 8, 1)))
    np.save(tmp_path / "x.npy", images.astype(np.uint8))
    done = eld_train(tmp_path / "x.npy", "-o", tmp_path / "run", "--size", 8, "--steps", 600)
    assert done.status == 0

    scorer = load_scorer(tmp_path / "run")
    assert len(scorer.reference) == 60
    for sd in (4.0, 24.0):
        fresh = np.rint(128 + sd * rng.normal(size=(200, 8, 8, 1))).astype(np.uint8)
        entropy = np.log(2 * np.pi * np.e * (sd / 255) ** 2) / 2 + np.log(2) / 64
        assert scorer(fresh).mean() / 64 == pytest.approx(entropy, abs=0.3)
    np.save(tmp_path / "smooth.npy", np.full((20, 8, 8), 128, np.uint8))
    done = eld("compare", tmp_path / "smooth.npy", "--scorer", tmp_path / "run", "--json")
    assert json.loads(done.out)[0]["regime"] == "too-smooth"

    # The best denoiser of Gaussian pixels of variance v leaves v t / (v + t).
    loud = np.rint(128 + 24 * rng.normal(size=(64, 8, 8, 1))).astype(np.uint8)
    loud.tofile(tmp_path / "pixels")
    index = np.rec.fromarrays([np.arange(64)], names="group")
    part = ImageSet(tmp_path / "pixels", (8, 8, 1), np.arange(64), index)
    diagnosis = diagnose(scorer, Split(part, part, part))
    t, error = (values[:8] for values in diagnosis.denoising)
    np.testing.assert_allclose(error, 1 / (1 / t + (255 / 24) ** 2), rtol=0.2)
    shown = [np.median(scorer(examples)) for examples in diagnosis.examples]
    assert shown == sorted(shown)
    assert shown[0] < shown[-1]


def test_it_trains_in_colour_with_a_given_reference(tmp_path):
    real = textures(7, channels=3, seed=1)[:, :8]
    config = make_config(steps=2, optimiser="adam", height=8, width=16, color=True)
    folder = write_folder(tmp_path / "a", textures(9))
    train(folder, tmp_path / "run", config.override({"model.widths": (2,)}), reference=real)
    scorer = load_scorer(tmp_path / "run")
    np.testing.assert_array_equal(scorer.reference, scorer(real))
    for name in ("scorer.json", "report.html"):
        assert str(tmp_path) not in (tmp_path / "run" / name).read_text()


@pytest.mark.usefixtures("quick_finish")
def test_a_scorers_own_reference_has_the_views_and_groups_of_its_held_out_images(tmp_path):
    images = [each[:side, :side] for each, side in zip(photos(100, 70), cycle([70, 30, 12]))]
    data = write_parquet(tmp_path / "a.parquet", images, photo=np.arange(100) // 2)
    config = make_config(steps=2, optimiser="adam", height=16, width=16, holdout=0.5)
    train(data, tmp_path / "run", config.override({"model.widths": (2,)}), group="photo")
    scorer = load_scorer(tmp_path / "run")
    score_to_table(data, tmp_path / "table", scorer)
    rows = pq.read_table(tmp_path / "table").sort_by("offset")
    held_out = np.abs(rows["energy"].to_numpy() - scorer.reference[:, None]).argmin(axis=1)
    columns = dict(scorer.reference_columns)
    groups = columns.pop("held_out_group")
    assert ((groups[:, None] == groups) == (held_out[:, None] // 2 == held_out // 2)).all()
    assert len(columns) == 13
    for name, values in columns.items():
        np.testing.assert_allclose(values, rows[name].to_numpy()[held_out], atol=1e-3, err_msg=name)
    assert len(compare(tmp_path / "table")[0].views) == 10


def test_tfds_photographs_train_without_tensorflow(tiny, shared, eld_train, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    prepare_tfds(tmp_path, np.load(shared / "small/cifar10-lossless.npz")["arr_0"][:100])
    run = tmp_path / "run"
    done = eld_train("tfds:textures/small", "-o", run, *tiny.flags, "--group", "origin/photo")
    assert done.status == 0
    provenance = load_scorer(run).provenance
    assert provenance["data"] == "tfds:textures/small:1.0.0@train"
    assert (provenance["training_images"], provenance["held_out_images"]) == (90, 10)
    assert "tensorflow" not in sys.modules


def test_bfloat16_changes_the_arithmetic_and_hardly_the_loss(tiny, tmp_path):
    half = train(tiny.data, tmp_path, tiny.config.override({"precision": "bfloat16"}))
    ours, exact = (sum(s.provenance["held_out_loss"].values()) for s in (half, tiny.scorer))
    assert ours != exact
    assert ours == pytest.approx(exact, rel=0.01)


def test_the_report_is_one_page_and_names_stay_text(tiny, tmp_path):
    name = "<script>alert(1)&amp;.npy"
    (tmp_path / name).write_bytes(tiny.data.read_bytes())
    train(tmp_path / name, tmp_path / "run", tiny.config)
    tags, text = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed((tmp_path / "run/report.html").read_text())
    assert f"A scorer for {name}" in text
    assert "script" not in dict(tags)
    sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(sources) == 1 + len(QUANTILES)
    assert all(source.startswith("data:image/png") for source in sources)


@pytest.mark.parametrize(
    ("gap", "error", "is_overfitted"), [(1, 0.1, True), (1, 0.5, False), (0.05, 0.001, False)]
)
def test_a_gap_counts_if_it_is_both_certain_and_large(gap, error, is_overfitted):
    diagnosis = Diagnosis(np.array([-1.0, 1.0]), np.zeros(2), gap, error, None, [])
    assert ("is overfitted" in report.verdict(diagnosis)) == is_overfitted


def test_refusals(eld_train, tmp_path):
    folder, run = write_folder(tmp_path / "a", textures(3)), tmp_path / "run"
    assert eld_train(folder, "-o", folder).refused("neither empty nor a run")
    assert eld_train(folder / "0000.png", "-o", run).refused("two or more")
    for flags, word in [
        (("--reference", tmp_path / "gone"), "gone"),
        (("--reference", folder), "none is left"),
        (("--model", "vae"), "dsm-unet"),
        (("--preset", "huge"), "gpu-hour"),
        (("--steps", 0), "steps"),
        (("--steps", 5, "--set", "steps=6"), "twice"),
        (("--set", "steps"), "NAME=VALUE"),
        (("--size", "big"), "WIDTHxHEIGHT"),
        (("--group", "photo"), "photo"),
        (("--group", "folder"), "to group by"),
        (("--holdout", 0), "--reference"),
        (("--hosts", 2), "--coordinator"),
        (("--model", "dsm-unet", "--size", "16x20"), "of 8"),
    ]:
        assert eld_train(folder, "-o", run, *flags).refused(word)
    assert not run.exists()
    assert len(list(folder.iterdir())) == 3
