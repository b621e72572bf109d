import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from eld_jax.measures.pixels import GRAY
from eld_jax.stats.copies import signatures as sig
from eld_jax.stats.copies.search import cluster, exact_labels, first_of_each, joined
from tests.helpers import scenes

IMAGES = scenes(40, 64)


def signatures_of(images):
    hashes, edges = sig.hashes_and_edges(GRAY.of_stack(images)[..., 0])
    return sig.Signatures(hashes, edges, sig.colours_of(images))


def components(is_linked):
    parts = connected_components(is_linked, directed=False)[1]
    return (parts[:, None] == parts[None]).argmax(axis=1)


def test_a_signature_depends_on_its_image_alone():
    whole = signatures_of(IMAGES)
    for rows in ([7], [9, 3, 30]):
        for own, expected in zip(signatures_of(IMAGES[rows]), whole.take(rows), strict=True):
            np.testing.assert_array_equal(own, expected)


def test_a_mirror_image_needs_no_second_decoding():
    own, mirror = signatures_of(IMAGES), signatures_of(IMAGES[:, :, ::-1])
    assert sig.distances(own.hashes, mirror.hashes).max() <= 1
    np.testing.assert_array_equal(sig.mirrored(own.edges), mirror.edges)
    assert sig.distances(own.hashes[1:], own.hashes[:-1]).min() > 80


def test_colours_are_means_and_doubled_deviations():
    rows = IMAGES[:, ::2]
    expected = np.hstack([rows.mean(axis=(1, 2)), 2 * rows.std(axis=(1, 2))])
    np.testing.assert_array_equal(sig.colours_of(IMAGES), expected.round())


def test_the_search_finds_what_checking_every_pair_does(rng):
    noise = rng.normal(size=(400, 64, 64, 1)) * rng.uniform(0, 25, (400, 1, 1, 1))
    images = (scenes(150, 64)[rng.integers(150, size=400)] + noise).clip(0, 255).astype(np.uint8)
    images[::3] = images[::3, :, ::-1]
    own, (a, b) = signatures_of(images), np.indices((400, 400)).reshape(2, -1)
    expected = components(sig.are_copies(own.take(a), own.take(b)).reshape(400, 400))
    assert 100 < len(set(expected)) < 300
    np.testing.assert_array_equal(cluster(own, np.arange(400)), expected)


def test_a_heap_of_one_image_among_many(rng):
    """Large enough for the threads and the chunks."""
    count = 80_000
    hashes = rng.integers(2**64, size=(count, 4), dtype=np.uint64)
    edges = rng.integers(2**16, size=(count, 2, 16), dtype=np.uint16)
    edges[:, 1] &= ~edges[:, 0]
    expected = np.arange(count)
    expected[::10], expected[-5001::10] = 0, np.arange(1, 5002, 10)
    flips = np.packbits(rng.random((count, 256)) < 0.04, axis=1).view(np.uint64)
    own = sig.Signatures(hashes[expected] ^ flips, edges[expected], np.zeros((count, 6), np.uint8))
    np.testing.assert_array_equal(cluster(own, np.arange(count)), expected)


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=30))
def test_joining_in_two_steps_gives_the_components(links):
    pairs, is_linked = np.array(links, int).reshape(-1, 2).T, np.zeros((30, 30), bool)
    is_linked[*pairs] = True
    labels = joined(joined(np.arange(30), pairs[:, ::2]), pairs[:, 1::2])
    np.testing.assert_array_equal(labels, components(is_linked))


@pytest.mark.parametrize("distinct", [1, 50, 10**6])
def test_exact_labels(rng, distinct):
    numbers = rng.integers(distinct, size=70_000)
    identities = rng.integers(2**32, size=(distinct, 4), dtype=np.uint32)[numbers]
    _, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(exact_labels(identities), firsts[inverse])
    np.testing.assert_array_equal(first_of_each(numbers), firsts[inverse])
