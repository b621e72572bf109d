import dataclasses
import logging

import numpy as np
import pytest

from eld_jax import InputError, load_scorer, progress, score
from eld_jax.scorers import scorer as scorer_module
from eld_jax.scoring import pipeline
from eld_jax.sources.images import open_images
from tests.helpers import textures, write_shards

IMAGES = textures(200)


@pytest.mark.parametrize(
    ("decoding", "device", "limit"), [(1, 0, "decoding"), (1, 1, "the device")]
)
def test_the_progress_line_names_the_limit(scorer, monkeypatch, caplog, decoding, device, limit):
    """The clock is a made-up one, which only these two stages move."""
    now = [0.0]
    small = dataclasses.replace(scorer, batch_size=8)

    def taking(seconds, stage):
        def timed(*arguments, **options):
            for result in stage(*arguments, **options):
                now[0] += seconds
                yield result

        return timed

    monkeypatch.setattr(pipeline.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(pipeline, "decode_source", taking(decoding / 80, pipeline.decode_source))
    monkeypatch.setattr(small.compiled, "stream", taking(device / 10, small.compiled.stream))
    monkeypatch.setattr(progress, "_SECONDS_PER_LINE", 0)
    caplog.set_level(logging.INFO, "eld_jax")
    *_, last = pipeline.score_batches(open_images(IMAGES), small, print)
    assert last.limit == limit
    assert "200 of 200" in caplog.messages[-1]
    assert caplog.messages[-1].endswith(f"limited by {limit}")


@pytest.fixture(scope="module")
def half(scorer_folder):
    return load_scorer(scorer_folder, precision="half")


@pytest.fixture(scope="module")
def error(half, scorer):
    unchecked = dataclasses.replace(half, checks_precision=False)
    return np.abs(unchecked(IMAGES) - scorer(IMAGES)).max() * 10 / (256 * np.log(10))


def test_half_passes_within_the_bound_and_loses_no_image(half, scorer, error, monkeypatch):
    monkeypatch.setattr(scorer_module, "TOLERANCE_DB", 1.01 * error)
    assert half.precision == "float16"
    assert half.check_precision(IMAGES) == pytest.approx(error)
    np.testing.assert_array_equal(score(iter(np.split(IMAGES, 10)), half), half(IMAGES))


def test_half_is_refused_past_the_bound_before_it_starts(
    half, error, eld, scorer_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(scorer_module, "TOLERANCE_DB", error / 10)
    shards = write_shards(tmp_path / "shards", IMAGES, 3)
    flags = ("--scorer", scorer_folder, "--precision", "half")
    assert eld("score", shards, "-o", tmp_path / "table", *flags).refused("float16 is off by")
    assert not (tmp_path / "table").exists()
    for use in (half, lambda x: score(x, half), lambda x: score([x], half)):
        with pytest.raises(InputError, match="--precision float32"):
            use(IMAGES)
