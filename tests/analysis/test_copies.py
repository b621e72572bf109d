"""Copies are one draw in the interval and the floor."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eld_jax import compare, mix_sources
from eld_jax.stats.repeats import count_copies
from tests.helpers import textures, write_parquet

IMAGES = textures(60, seed=3)
TENFOLD = np.tile(IMAGES, (10, 1, 1, 1))


def test_tenfold_says_what_once_does_on_either_side(scorer):
    real = textures(80, seed=4)
    (once,) = compare(IMAGES, reference=real, scorer=scorer)
    for ours, theirs in (TENFOLD, real), (IMAGES, np.tile(real, (5, 1, 1, 1))):
        (row,) = compare(ours, reference=theirs, scorer=scorer)
        assert row.peld_floor == pytest.approx(once.peld_floor, rel=0.03)
        assert row.peld_interval == pytest.approx(once.peld_interval, abs=0.01)


def test_copies_in_different_groups_are_still_one_draw(scorer, tmp_path):
    path = write_parquet(tmp_path / "x.parquet", TENFOLD, prompt=np.arange(600) // 2)
    (once,), (grouped,) = (
        compare(IMAGES, scorer=scorer),
        compare(path, scorer=scorer, group="prompt"),
    )
    assert grouped.peld_floor >= once.peld_floor
    assert np.diff(grouped.peld_interval) > 0.8 * np.diff(once.peld_interval)


def test_repeating_one_image_does_not_buy_a_match(scorer):
    collapsed = np.concatenate([IMAGES, np.tile(IMAGES[:1], (500, 1, 1, 1))])
    assert compare(collapsed, scorer=scorer)[0].regime != "matched"


def test_unevenly_copied_samples_of_one_distribution_are_mostly_matched(scorer, rng):
    sets = [textures(60, seed=seed).repeat(rng.geometric(0.3, 60), 0) for seed in range(100, 160)]
    assert sum(row.regime == "matched" for row in compare(sets, scorer=scorer)) >= 52


def test_copies_do_not_narrow_the_weights_of_a_mixture(scorer):
    ordered = IMAGES[np.argsort(scorer(IMAGES))]
    once, tenfold = (
        mix_sources(
            [np.tile(half, (times, 1, 1, 1)) for half in (ordered[:40], ordered[20:])],
            scorer=scorer,
        )
        for times in (1, 10)
    )
    widths = [np.diff(each.weight_intervals["candidate 1"]) for each in (once, tenfold)]
    assert widths[1] == pytest.approx(widths[0], rel=0.2)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=80))
def test_the_number_of_draws_is_kishs_with_the_heaviest_twentieth_capped(times):
    words = np.arange(len(times), dtype=np.uint32).repeat(times)[:, None].repeat(4, axis=1)
    weights = np.minimum(times, sorted([1, 1, *times])[-(len(times) // 20 + 2)])
    copies = count_copies(words)
    assert len(copies.repeats) == sum(times) - len(times)
    assert copies.draws == round(weights.sum() ** 2 / (weights**2).sum())
