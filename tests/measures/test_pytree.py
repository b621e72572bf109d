import dataclasses
import pickle

import jax
import numpy as np
import pytest

from eld_jax import InputError, compare, load_scorer, peld
from tests.helpers import random_scorer, textures

IMAGES = textures(9)


def test_it_pickles_after_it_has_been_used(scorer):
    expected = scorer(IMAGES)
    scorer.energy_fn(IMAGES / 255)
    copy = pickle.loads(pickle.dumps(scorer))
    np.testing.assert_array_equal(copy(IMAGES), expected)
    np.testing.assert_array_equal(copy.reference, scorer.reference)
    assert copy.origin == scorer.origin


def test_it_is_an_argument_of_jit_and_other_weights_need_no_new_trace(scorer):
    traces = []

    @jax.jit
    def mismatch(scorer, images):
        traces.append(1)
        energies = scorer.energy_fn(images)
        return energies, peld(energies, reference=scorer.reference)

    other = dataclasses.replace(scorer, model=random_scorer(seed=1).model)
    for each in (scorer, other):
        energies, distance = mismatch(each, IMAGES / 255)
        np.testing.assert_allclose(energies, each(IMAGES), rtol=1e-4)
        np.testing.assert_allclose(
            distance, peld(each(IMAGES), reference=each.reference), atol=1e-3
        )
    assert len(traces) == 1


@pytest.mark.parametrize("name", ["fast", "builtin"])
def test_the_gradient_is_the_same_as_an_argument_and_in_a_closure(name):
    scorer, images = load_scorer(name), np.float32(textures(2, size=64) / 255)
    as_argument = jax.jit(jax.grad(lambda x, own: own.energy_fn(x).sum()))(images, scorer)
    closed_over = jax.jit(jax.grad(lambda x: scorer.energy_fn(x).sum()))(images)
    np.testing.assert_allclose(as_argument, closed_over, atol=1e-3 * np.abs(closed_over).max())


def test_one_that_has_been_on_a_device_still_compares(scorer):
    assert compare(IMAGES, scorer=jax.device_put(scorer)) == compare(IMAGES, scorer=scorer)
    with pytest.raises(InputError, match="energy_fn"):
        jax.jit(lambda own, images: own(images))(scorer, IMAGES)


def test_its_weights_have_a_gradient():
    """`fast` adds its head's bias, times the teacher's spread, to the energy of each pixel."""
    fast, images = load_scorer("fast"), np.float32(textures(2, size=64) / 255)
    gradient = jax.jit(jax.grad(lambda own: own.energy_fn(images).sum()))(fast)
    expected = images.size * fast.model.target_deviation[...]
    np.testing.assert_allclose(gradient.model.head.bias[...], [expected], rtol=1e-5)
