import tracemalloc
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eld_jax import InputError
from eld_jax.sources.images import open_images
from eld_jax.sources.options import ReadOptions
from tests.helpers import prepare_tfds, textures, write_folder, write_parquet
from train_scorer.data import pixel_cache
from train_scorer.data.batches import stream_batches
from train_scorer.data.pixel_cache import ImageSet, write_cache
from train_scorer.data.split import split
from train_scorer.presets import make_config

CONFIG = make_config(height=16, width=16, holdout=0.25)


def cached(images, folder, config=CONFIG, group=None):
    source = open_images(images, ReadOptions(columns=(group,) if group else ()))
    contents = write_cache(source, config.preprocessing, folder / "cache")
    return ImageSet.open(folder / "cache", contents, config.preprocessing)


def as_set(images):
    return {image.tobytes() for image in images}


@pytest.mark.parametrize("group", ["photo", "folder", None])
def test_groups_and_copies_are_held_out_together(tmp_path, group):
    images = textures(60) if group else np.repeat(textures(20), 3, axis=0)
    path = write_parquet(tmp_path / "x.parquet", images, photo=np.arange(60) // 3)
    if group == "folder":
        path = tmp_path / "slides"
        for slide, tiles in enumerate(np.split(images, 20)):
            write_folder(path / str(slide), tiles)
    photo_of = {image.tobytes(): row // 3 for row, image in enumerate(images)}
    data = split(cached(path, tmp_path, group=group), None, CONFIG)
    training, held_out = ({photo_of[key] for key in as_set(part.read())} for part in data[:2])
    assert (len(training), len(held_out)) == (15, 5)


def test_the_held_out_sample_is_seeded_random_and_capped(tmp_path):
    images = cached(textures(400), tmp_path)
    first, again, other, capped = (
        split(images, None, CONFIG.override(changes)).held_out.rows
        for changes in ({}, {}, {"seed": 1}, {"max_held_out": 7})
    )
    assert first.tolist() == again.tolist() != other.tolist()
    assert np.bincount(first // 100).min() > 12
    assert (len(first), len(capped)) == (100, 7)


def test_no_copy_of_a_held_out_or_reference_image_is_trained_on(tmp_path, caplog):
    images = np.tile(textures(20), (2, 1, 1, 1))
    path = write_parquet(tmp_path / "x.parquet", images, photo=np.arange(40))
    data = split(cached(path, tmp_path, group="photo"), cached(images[:8], tmp_path), CONFIG)
    unseen = as_set(data.held_out.read()) | as_set(images[:8])
    assert as_set(data.training.read()) == as_set(images) - unseen
    assert "in the reference too" in caplog.text


def test_with_nothing_held_out_the_reference_stands_in(tmp_path):
    images, reference = cached(textures(5), tmp_path), cached(textures(3, seed=1), tmp_path)
    data = split(images, reference, CONFIG.override({"holdout": 0}))
    assert [len(part) for part in data] == [5, 3, 3]


def test_a_disk_that_is_too_small_is_named_at_once(tmp_path, monkeypatch):
    usage = pixel_cache.shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(pixel_cache.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="MB free"):
        cached(textures(5), tmp_path)


def test_each_epoch_has_every_image_once_in_a_new_order(tmp_path):
    config = CONFIG.override({"steps": 10, "batch_size": 6, "flip": False})
    images = textures(30)
    batches = stream_batches(cached(images, tmp_path), config, 0)
    first, second = np.split(np.concatenate([batch.crops for batch in batches]), 2)
    assert as_set(first) == as_set(second) == as_set(images)
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, images)


def test_crops_are_windows_mirrored_or_not(tmp_path):
    image = np.arange(48, dtype=np.uint8).reshape(6, 8)
    config = make_config(height=6, width=8, crop=4, batch_size=600)
    windows = np.lib.stride_tricks.sliding_window_view(image, (4, 4)).reshape(-1, 4, 4)
    batch = next(stream_batches(cached(image, tmp_path, config), config, 0))
    assert as_set(batch.crops) == as_set([*windows, *windows[..., ::-1]])


@pytest.fixture(scope="module")
def some_images(tmp_path_factory):
    return cached(textures(13), tmp_path_factory.mktemp("images"))


@settings(max_examples=15)
@given(size=st.integers(1, 9), hosts=st.integers(1, 5), step=st.integers(0, 6))
def test_hosts_share_out_the_batch_that_one_would_take(some_images, size, hosts, step):
    config = CONFIG.override({"steps": 7, "batch_size": size, "crop": 4, "wide_share": 0.3})
    whole = list(stream_batches(some_images, config, 0))[step]
    shares = [next(stream_batches(some_images, config, step, i, hosts)) for i in range(hosts)]
    assert len({share.crops.shape for share in shares}) == 1
    taken = Counter()
    for share in shares:
        real = share.places < share.size
        np.testing.assert_array_equal(share.crops[real], whole.crops[share.places[real]])
        taken.update(share.places[real].tolist())
    assert taken == Counter(range(len(whole.crops)))


def test_memory_stays_flat_at_ten_times_the_data(tmp_path, rng):
    config = make_config(color=True, height=128, width=128, batch_size=4)
    images = rng.integers(256, size=(3000, 4, 4, 3), dtype=np.uint8)

    def peak(count):
        folder = prepare_tfds(tmp_path / str(count), images[:count])
        tracemalloc.start()
        try:
            data = split(cached(folder, tmp_path, config), None, config)
            assert sum(1 for _ in islice(stream_batches(data.training, config, 0), 50)) == 50
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    added_pixels = 2700 * config.preprocessing.dimensions
    assert -peak(300) + peak(3000) < 0.1 * added_pixels
