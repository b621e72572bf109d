"""The verdict on sets whose answer is known by how they were made."""

import dataclasses
import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats

import eld_jax
from eld_jax import InputError, compare, contrast, trend
from eld_jax.analysis.comparison import summarise_set
from eld_jax.analysis.sets import Scored
from eld_jax.decode.preprocess import Preprocessing
from experiments.does_it_help import matched_noise
from experiments.verdict import processing, simulation
from experiments.verdict.simulation import Draw, compared, simulated
from tests.helpers import photos, textures, write_folder, write_parquet

COLOUR = ["colourfulness", "hue", "tint"]
AT_FULL_SIZE = ["whole", "fine_step", "coarse_step", "structure", *COLOUR, "brightness"]
# `scorer` sees 16x16, so these have a detail.
REAL, OTHERS = photos(200, 64, seed=1), photos(80, 64, seed=2)


def changed(images, change):
    return [change(Image.fromarray(each)) for each in images]


def shrunk(images, side):
    return changed(images, lambda picture: picture.resize((side, side), Image.Resampling.BOX))


@pytest.fixture(scope="module")
def judged(scorer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    np.save(folder / "real.npy", REAL)
    eld_jax.score_to_table(folder / "real.npy", folder / "table", scorer)
    return lambda images, **options: compare(
        {"set": images}, **{"scorer": scorer, "reference": folder / "table"} | options
    )[0]


def test_a_second_sample_matches_in_every_view(judged):
    row = judged(OTHERS)
    assert (row.regime, row.reasons) == ("matched", ())
    assert list(row.views) == ["whole", "detail", *AT_FULL_SIZE[1:]]
    assert row.views["whole"].peld == pytest.approx(row.peld)
    assert row.views["whole"].shift == pytest.approx(row.shift)
    assert row.mismatch == pytest.approx(np.sqrt(np.mean([v.peld**2 for v in row.views.values()])))
    assert row.mismatch_interval[0] == 0
    assert all(view.peld_floor > row.peld_floor for view in row.views.values())


def test_gray_copies_keep_their_peld_and_lose_their_match(judged):
    row = judged(changed(OTHERS, lambda picture: picture.convert("L")))
    assert row.peld <= row.peld_floor
    assert row.worst_view in COLOUR
    assert row.regime == row.views[row.worst_view].regime != "matched"
    assert row.reasons[0] == "colours are duller than real ones: 100% of the images are gray"


def test_a_gray_reference_has_no_colour_views(scorer):
    (row,) = compare(OTHERS, reference=textures(100, 64), scorer=scorer)
    assert not set(row.views) & {*COLOUR}
    assert "colour was not judged, as the real images are gray" in row.reasons


@pytest.mark.parametrize(
    ("side", "views"),
    [
        (32, AT_FULL_SIZE),
        (8, ["half", *AT_FULL_SIZE[2:]]),
        (4, ["quarter", *AT_FULL_SIZE[3:]]),
    ],
)
def test_small_images_are_judged_at_their_own_size(judged, side, views):
    row = judged(shrunk(OTHERS, side))
    assert (list(row.views), row.regime) == (views, "matched")
    assert any("not judged" in reason for reason in row.reasons)


def test_images_that_no_view_fits_get_no_verdict_unless_the_reference_is_as_small(judged):
    row = judged(shrunk(OTHERS, 3))
    assert (row.regime, row.views, row.mismatch, row.worst_view) == ("too-small", {}, None, None)
    alike = judged(shrunk(OTHERS, 3), reference=shrunk(REAL, 3))
    assert (list(alike.views), alike.regime) == (AT_FULL_SIZE, "matched")
    assert (
        "both sides are smaller than the scorer's input, and were enlarged alike" in alike.reasons
    )
    for count, regime in ((4, "matched"), (20, "too-small")):
        row = judged(shrunk(OTHERS[:count], 3) + shrunk(OTHERS[count:], 64))
        assert row.regime == regime
        assert (
            f"{count} ({count / 80:.0%}) are too small for every view, and went unjudged"
            in row.reasons
        )


def test_a_reference_that_states_one_side_has_its_scorers_shape(scorer):
    wide = dataclasses.replace(scorer, preprocessing=Preprocessing(8, 32))
    images = textures(40, 32)[:, :8]
    wide = dataclasses.replace(wide, reference=wide(images), reference_side=8)
    assert compare(images, scorer=wide)[0].regime == "matched"


def test_a_collapsed_set_is_neither_matched_nor_ranked(judged):
    black, white = (judged(np.full((50, 64, 64, 3), level, np.uint8)) for level in (0, 255))
    assert (black.regime, black.reasons[0]) == ("too-few", "50 (100%) are blank frames")
    assert contrast(black, white).closer is None


def test_a_series_with_a_set_that_has_no_view_keeps_its_verdicts(scorer):
    sets = {"a": OTHERS, "b": shrunk(OTHERS, 3)}
    rows = compare(sets, reference=REAL, scorer=scorer, series=True)
    assert [(row.regime, row.trend) for row in rows] == [("matched", None), ("too-small", None)]
    assert "the series has no trend, as no view applies to b" in rows[0].notices
    assert pickle.loads(pickle.dumps(rows)) == rows


def test_small_images_against_plain_scores_get_a_notice(scorer):
    (row,) = compare(textures(30, 8), reference=scorer.reference, scorer=scorer)
    assert any("100% of the images were upscaled, from about 8 pixels" in n for n in row.notices)


def test_a_small_reference_is_not_upscaled_either(judged):
    row = judged(OTHERS, reference=shrunk(REAL, 8))
    assert (list(row.views), row.regime) == (["half", *AT_FULL_SIZE[2:]], "matched")


def test_the_large_images_of_a_set_need_not_be_a_sample_of_it(judged, scorer):
    ranked = OTHERS[np.argsort(eld_jax.score(OTHERS, scorer))]
    row = judged(shrunk(ranked[:40], 8) + shrunk(ranked[40:], 64))
    assert (row.views["whole"].n, row.views["half"].n) == (40, 80)
    assert row.views["whole"].peld > 0.2
    assert row.regime == "matched"
    assert "fine detail was judged only on the 50% that reach 64 pixels" in row.reasons


def test_few_independent_images_are_too_few_unless_they_differ(judged, tmp_path):
    assert [judged(OTHERS[:n]).regime for n in (1, 19, 20)] == ["too-few", "too-few", "matched"]
    assert judged(np.tile(OTHERS[:10], (30, 1, 1, 1))).regime == "too-few"
    assert [judged(OTHERS, reference=REAL[:m]).regime for m in (1, 15)] == ["too-few"] * 2
    assert judged(OTHERS[:12] // 3).regime not in ("too-few", "matched")
    grouped = write_parquet(tmp_path / "a.parquet", OTHERS, prompt=np.arange(80) % 8, one=[0] * 80)
    assert [judged(grouped, group=g).regime for g in ("prompt", "one")] == ["too-few"] * 2


def test_a_references_groups_widen_the_floors(judged, tmp_path):
    related = REAL[:40].repeat(5, axis=0) ^ (photos(200, 64, seed=3) & 3)
    own = write_parquet(tmp_path / "a.parquet", OTHERS, prompt=np.arange(80))
    floors = [
        judged(
            own, group="prompt", reference=write_parquet(tmp_path / f"{i}.parquet", related, **c)
        )
        .views["brightness"]
        .peld_floor
        for i, c in enumerate([{}, {"prompt": np.arange(200) // 5}])
    ]
    assert floors[1] / floors[0] == pytest.approx(np.sqrt((2 + 4) / (2 + 0.8)), rel=0.15)


def test_borders_blanks_and_copies_are_counted_and_trim_cuts_the_borders(
    eld, scorer_folder, tmp_path
):
    padded = changed(OTHERS, lambda picture: ImageOps.expand(picture, (0, 16), "white"))
    images = [*padded[:31], *changed(OTHERS[31:], Image.Image.copy)]
    images += [Image.new("RGB", (64, 64), (k, k, k)) for k in (0, 200)] + images[-18:]
    np.save(tmp_path / "real.npy", REAL)
    common = "--scorer", scorer_folder, "--reference", tmp_path / "real.npy"
    folder = write_folder(tmp_path / "set", images)
    (row,) = json.loads(eld("compare", folder, *common, "--json").out)
    assert (row["bordered"], row["blanks"], row["duplicates"]) == (31, 2, 18)
    printed = eld("compare", folder, *common).out
    assert "31% have flat borders; --trim scores what is inside." in printed
    assert "2 (2%) are blank frames." in printed
    assert "18 (18%) are exact copies of others." in printed

    folder, plain = (
        write_folder(tmp_path / "padded", padded),
        write_folder(tmp_path / "plain", OTHERS),
    )
    inside, untouched = json.loads(eld("compare", folder, plain, *common, "--json", "--trim").out)
    assert (inside["regime"], inside["views"]) == ("matched", untouched["views"])
    eld("score", folder, "-o", tmp_path / "table", *common[:2])
    assert eld("compare", tmp_path / "table", *common, "--trim").refused("without --trim")
    assert eld("score", folder, "-o", tmp_path / "table", "--trim").refused("trim=True")


def test_a_table_gives_the_verdict_of_its_images(judged, scorer, tmp_path):
    folder = write_folder(tmp_path / "set", shrunk(OTHERS[:30], 12) + shrunk(OTHERS[30:], 64))
    eld_jax.score_to_table(folder, tmp_path / "table", scorer)
    assert judged(tmp_path / "table") == judged(folder)


def test_one_view_is_said_to_be_one(eld, judged, scorer, scorer_folder, tmp_path, rng):
    (plain,) = compare(rng.normal(size=50), reference=rng.normal(size=500))
    assert list(plain.views) == ["whole"]
    assert (plain.mismatch, plain.mismatch_interval) == (
        pytest.approx(plain.peld),
        plain.peld_interval,
    )
    assert plain.views["whole"].peld_floor == plain.peld_floor
    assert plain.reasons == (
        "there is only one view, the whole image, as plain scores have no others",
    )

    folder, table = write_folder(tmp_path / "set", OTHERS[:30]), tmp_path / "table"
    eld("score", folder, "-o", table, "--scorer", scorer_folder, "--no-views")
    write_folder(folder, OTHERS)
    assert "begun without the views" in eld("score", folder, "-o", table).err
    row = judged(table)
    assert (row.n, list(row.views)) == (80, ["whole"])
    assert "only one view" in row.reasons[-1]
    assert "a --reference of images may give them" in compare(OTHERS, scorer=scorer)[0].reasons[-1]


def test_a_rerun_without_views_keeps_those_of_its_table(eld, judged, scorer_folder, tmp_path):
    folder, table = write_folder(tmp_path / "set", OTHERS[:30]), tmp_path / "table"
    eld("score", folder, "-o", table, "--scorer", scorer_folder)
    eld("score", write_folder(folder, OTHERS), "-o", table, "--no-views")
    assert {view.n for view in judged(table).views.values()} == {80}


def test_checkpoints_are_put_in_order_and_ranked(eld, scorer_folder, tmp_path):
    np.save(tmp_path / "real.npy", REAL)
    for step, colour in {5: 0.2, 20: 0.6, 100: 1.0}.items():
        faded = changed(OTHERS, lambda picture, c=colour: ImageEnhance.Color(picture).enhance(c))
        np.save(tmp_path / f"step-{step}.npy", faded)
    paths = sorted(tmp_path.glob("step-*"))
    common = "--scorer", scorer_folder, "--reference", tmp_path / "real.npy"
    rows = json.loads(eld("compare", *paths, *common, "--series", "--json").out)
    assert [row["name"] for row in rows] == ["step-5.npy", "step-20.npy", "step-100.npy"]
    found, mismatches = rows[0]["trend"], [row["mismatch"] for row in rows]
    assert (found["direction"], found["best"]) == ("closer", "step-100.npy")
    assert found["slope"] == pytest.approx(stats.linregress(range(3), mismatches).slope)
    gap = rows[0]["versus"]["step-100.npy"]
    assert gap["difference"] == pytest.approx(mismatches[0] - mismatches[2])
    assert (gap["closer"], gap["interval"][0] > 0) == ("step-100.npy", True)
    assert (
        "The series gets closer to real images" in eld("compare", *paths, *common, "--series").out
    )
    assert "step-100.npy is closer than step-5.npy" in eld("compare", *paths[::2], *common).out
    assert eld("compare", paths[0], *common, "--series").refused("two or more")


def test_sets_are_ranked_on_the_views_that_they_share(judged, rng):
    large, small = judged(OTHERS), judged(shrunk(OTHERS // 2, 8))
    gap = contrast(large, small)
    assert gap.views == tuple(AT_FULL_SIZE[2:])
    assert gap.interval[0] < gap.difference < gap.interval[1] < 0
    (plain,) = compare(rng.normal(size=50), reference=rng.normal(size=500))
    for call in (
        lambda: contrast(large, plain),
        lambda: contrast(large, 0.1),
        lambda: trend([large]),
    ):
        with pytest.raises(InputError):
            call()


def test_among_many_sets_each_is_set_against_the_closest(rng):
    sets = {f"{shift:.1f}": rng.normal(shift, size=200) for shift in np.arange(13) / 2}
    rows = compare(sets, reference=rng.normal(size=500))
    assert [list(row.versus) for row in rows] == [[], *[["0.0"]] * 12]


def test_summarise_gives_what_compare_gives(scorer):
    images = textures(40)
    (row,) = compare(images, scorer=scorer)
    found = eld_jax.summarise(eld_jax.score(images, scorer), scorer=scorer).as_dict()
    assert found.pop("regime") == row.regime
    assert found == {name: pytest.approx(getattr(row, name), rel=1e-4) for name in found}
    assert eld_jax.summarise(scorer.reference[:5], scorer=scorer).as_dict()["regime"] == "too-few"


@pytest.mark.parametrize("draw", [Draw(100), Draw(400, 5, is_mixed=True)])
def test_two_samples_of_one_distribution_are_matched_19_times_in_20(draw, rng):
    trials = 160
    low, high = stats.binom.interval(0.99, trials, 0.95)
    assert low <= trials * simulation.matched_share(draw, draw, trials, rng) <= high


def test_the_floors_are_those_of_a_permutation_test(rng):
    """The views are correlated, so the floors lie between one view's and Bonferroni's."""
    real = simulated(Draw(600), rng)
    row = compared(Draw(200), real, rng)
    values = np.array([*real.view_values([*row.views]).values()]).T
    pooled = np.concatenate(
        [values, np.array([*row.scored.candidate.view_values([*row.views]).values()]).T]
    )
    largest = []
    for _ in range(2000):
        own, others = np.split(rng.permutation(pooled), [200])
        ranks = np.sort(
            [np.sort(y).searchsorted(x) / 600 for x, y in zip(own.T, others.T, strict=True)]
        )
        largest.append(np.abs(ranks - (np.arange(200) + 0.5) / 200).mean(axis=1).max())
    floors = [view.peld_floor for view in row.views.values()]
    assert np.mean(floors) == pytest.approx(np.quantile(largest, 0.95), rel=0.04)


@pytest.mark.parametrize("draw", [Draw(300, shift=1), Draw(600, 6, shift=0.6)])
def test_the_intervals_are_as_wide_as_the_spread_of_fresh_samples(draw, rng):
    rows = [compared(draw, simulated(Draw(1000), rng), rng) for _ in range(60)]
    widths = [np.diff(row.mismatch_interval)[0] for row in rows]
    assert np.mean(widths) == pytest.approx(3.92 * np.std([r.mismatch for r in rows]), rel=0.25)


def test_the_noise_of_a_shared_reference_cancels_in_a_difference(rng):
    real = simulated(Draw(100), rng)
    rows = [
        summarise_set(Scored("a", simulated(Draw(4000, shift=1), rng), real, 1.0, "nats"), 0)
        for _ in range(21)
    ]
    gaps = [contrast(*pair) for pair in pairwise(rows)]
    width = np.mean([np.diff(each.interval) for each in gaps])
    assert width < np.diff(rows[0].mismatch_interval)[0] / 2
    assert width == pytest.approx(3.92 * np.std([each.difference for each in gaps]), rel=0.4)


@pytest.fixture(scope="module")
def originals(shared):
    return [
        Image.open(p).convert("RGB") for p in sorted(shared.glob("real/imagenet-val-originals/*"))
    ]


@pytest.mark.parametrize(
    ("damage", "view", "words"),
    [
        ("Shrunk to 128 and enlarged", "detail", "fine detail is missing"),
        ("A faint checkerboard", "detail", "fine detail is too strong"),
        ("Made gray", "colourfulness", "colours are duller"),
        ("Saturated 1.8 times", "colourfulness", "colours are stronger"),
        ("Red and blue swapped", "hue", "colours are less red"),
    ],
)
def test_damage_to_photographs_is_named(originals, damage, view, words, rng):
    (row,) = compare({"set": [processing.KNOWN_DAMAGE[damage](each, rng) for each in originals]})
    assert row.peld <= row.peld_floor
    assert (row.worst_view, row.reasons[0][: len(words)]) == (view, words)


@pytest.mark.parametrize("side", [64, 48, 32, 28])
@pytest.mark.parametrize("kind", ["BOX", "BICUBIC", "LANCZOS"])
def test_small_photographs_match_whichever_filter_made_them(originals, side, kind):
    small = np.array([each.resize((side, side), Image.Resampling[kind]) for each in originals])
    assert compare(small)[0].regime == "matched"


@pytest.mark.parametrize("side", [64, 32])
def test_white_noise_with_real_energies_does_not_pass(side):
    fast = eld_jax.load_scorer()
    noise = matched_noise(fast, fast.reference, 300, 64, seed=0)[:, :side, :side]
    (row,) = compare(noise, scorer=fast)
    assert side == 32 or row.peld <= row.peld_floor
    assert (row.regime, row.views["coarse_step"].peld > 0.4) == ("too-noisy", True)
