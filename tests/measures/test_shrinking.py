import dataclasses

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

from eld_jax import score_to_table
from eld_jax.measures.shrinking import shrink
from eld_jax.pipeline import workers
from tests.helpers import scenes

sides = st.integers(20, 700)


@settings(max_examples=10, phases=[Phase.generate])
@given(sides, sides, st.sampled_from([(), (3,)]), st.sampled_from([(64, 64), (48, 31)]))
def test_it_gives_pillows_very_pixels(height, width, channels, size):
    stack = np.random.default_rng(1).integers(256, size=(3, height, width, *channels), dtype="u1")
    stack[0] = 255
    expected = [Image.fromarray(each).resize(size, Image.Resampling.BOX) for each in stack]
    np.testing.assert_array_equal(shrink(stack, size), expected)


@pytest.mark.parametrize("channels", [slice(None), 0])
def test_a_table_is_the_same_with_it(scorer, tmp_path, monkeypatch, channels):
    np.save(tmp_path / "x.npy", scenes(6, size=150)[:, :131, :, channels])
    score_to_table(tmp_path / "x.npy", tmp_path / "host", scorer)
    shrunk = []

    def counted(stack, size):
        shrunk.append(len(stack))
        return shrink(stack, size)

    monkeypatch.setattr("eld_jax.measures.scorers.scorer.device_shrink", lambda: counted)
    monkeypatch.setattr(workers, "IMAGES_BEFORE_PROCESSES", 0)
    score_to_table(tmp_path / "x.npy", tmp_path / "device", dataclasses.replace(scorer))
    assert shrunk
    assert pq.read_table(tmp_path / "device").equals(pq.read_table(tmp_path / "host"))
