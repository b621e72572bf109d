import dataclasses
import json

import numpy as np
import pytest

from eld_jax import InputError, load_scorer
from eld_jax.scorers.dual_score_matching import SmallConfig, UNetConfig
from eld_jax.sources.base import ReadOptions
from eld_jax.sources.images import open_images
from eld_jax.sources.preprocess import Preprocessing
from tests.helpers import textures, write_folder, write_parquet
from train_scorer import data
from train_scorer.config import make_config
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


def test_the_published_network_trains_in_colour_with_a_given_reference(tmp_path):
    real = textures(7, channels=3, seed=1)
    config = make_config(model="dsm-unet", steps=2, size=16, color=True)
    config = dataclasses.replace(config, model=UNetConfig(width=2))
    folder, reference = (
        write_folder(tmp_path / "a", textures(9)),
        write_folder(tmp_path / "b", real),
    )
    train(folder, tmp_path / "run", config, reference=reference)
    scorer = load_scorer(tmp_path / "run")
    np.testing.assert_array_equal(scorer.reference, scorer(real))
    assert scorer.model.network.layers[0].scale[...].tolist() != [1, 1]
    assert str(tmp_path) not in (tmp_path / "run/scorer.json").read_text()


def test_a_diverged_run_saves_no_scorer(tmp_path):
    config = make_config(steps=20, size=8, learning_rate=1e30)
    config = dataclasses.replace(config, model=SmallConfig(widths=(2,)))
    with pytest.raises(InputError, match="stopped being finite"):
        train(write_folder(tmp_path / "a", textures(4)), tmp_path / "run", config)
    assert not (tmp_path / "run/scorer.json").exists()


@pytest.mark.parametrize("group", ["photo", None])
def test_groups_and_copies_are_held_out_together(tmp_path, group):
    images = textures(60) if group else np.repeat(textures(20), 3, axis=0)
    path = write_parquet(tmp_path / "x.parquet", images, photo=np.arange(60) // 3)
    loaded = data.load_images(open_images(path, ReadOptions(group=group)), Preprocessing(16, 16))
    photo_of = {image.tobytes(): row // 3 for row, image in enumerate(images)}
    training, held_out = (
        {photo_of[image.tobytes()] for image in part.pixels} for part in data.split(loaded, 0.25, 0)
    )
    assert (len(training), len(held_out)) == (15, 5)


def test_crops_are_windows_mirrored_or_not(rng):
    image = np.arange(36, dtype=np.uint8).reshape(6, 6)
    windows = np.lib.stride_tricks.sliding_window_view(image, (4, 4)).reshape(-1, 4, 4)
    crops = data.random_crops(image[None, ..., None], 300, 4, rng)
    assert {crop.tobytes() for crop in crops} == {
        w.tobytes() for w in [*windows, *windows[..., ::-1]]
    }


def test_refusals(eld_train, tmp_path):
    folder, run = write_folder(tmp_path / "a", textures(3)), tmp_path / "run"
    assert eld_train(folder, "-o", folder).refused("not an empty folder")
    assert eld_train(folder / "0000.png", "-o", run).refused("two or more")
    assert eld_train(folder, "-o", run, "--reference", tmp_path / "gone").refused("gone")
    assert eld_train(folder, "-o", run, "--model", "vae").refused("dsm-unet")
    assert eld_train(folder, "-o", run, "--steps", 0).refused("steps")
    assert eld_train(folder, "-o", run, "--group", "photo").refused("photo")
    assert eld_train(folder, "-o", run, "--model", "dsm-unet", "--size", 20).refused("of 8")
    assert not run.exists()
