import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from eld_jax import InputError, score
from eld_jax.measures import memory
from eld_jax.measures.compiled import Compiled
from eld_jax.measures.encoders import Encoder
from tests.helpers import photos, textures

IMAGES = textures(21)


def scratch_bytes(compiled):
    return [each.memory_analysis().temp_size_in_bytes for each in compiled._programs.values()]


def test_a_scorers_batches_shrink_to_the_room_unless_they_are_given(scorer, monkeypatch):
    expected = scorer(IMAGES)
    monkeypatch.setattr(memory, "_CPU_BYTES", room := scratch_bytes(scorer.compiled)[0] // 5)
    short, given = (dataclasses.replace(scorer, batch_size=size) for size in (None, 64))
    np.testing.assert_allclose(score(IMAGES, short), expected, rtol=1e-4)
    assert room / 2 < max(scratch_bytes(short.compiled)) <= room
    np.testing.assert_allclose(given(IMAGES), expected, rtol=1e-4)
    assert given.compiled.batch_size == 64


def test_an_encoders_batch_shrinks_too(encoder, monkeypatch):
    images, usual = photos(5, size=56), Encoder(f"{encoder}@56").measure.function
    expected = usual(images)
    monkeypatch.setattr(memory, "_CPU_BYTES", scratch_bytes(usual)[0] // 3)
    short = Encoder(f"{encoder}@56").measure.function
    np.testing.assert_allclose(short(images), expected, atol=1e-5)
    assert short.batch_size < usual.batch_size / 2


def greedy(most):
    """Each image's mean. A larger batch asks XLA for more memory than any machine has."""

    def mean(images):
        means = images.mean(axis=(1, 2, 3))
        if len(images) <= most:
            return means
        return means + jnp.sort(jnp.broadcast_to(images[0, 0], (16, 2**45)), axis=0)[0, 0]

    return Compiled(jax.tree_util.Partial(mean), "mean", 16, is_given=True)


def test_a_batch_halves_when_memory_runs_out_with_others_in_flight():
    compiled = greedy(5)
    waits = [compiled.start(part) for part in (IMAGES[:9], IMAGES[9:])]
    found = np.concatenate([wait()["mean"] for wait in waits])
    np.testing.assert_allclose(found, IMAGES.mean(axis=(1, 2, 3)) / 255, rtol=1e-5)
    assert compiled.batch_size == 4
    with pytest.raises(InputError, match="even one image"):
        greedy(0)(IMAGES)
