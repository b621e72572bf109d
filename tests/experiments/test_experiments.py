import numpy as np
import pytest
from PIL import Image
from scipy import fft
from scipy.stats import multivariate_normal

from eld_jax import compare, generate
from experiments import gaussian_spectrum, two_modes
from experiments.benchmarks.inputs import Inputs
from experiments.verdict import bench, processing
from tests.helpers import photos


def test_dual_score_matching_finds_the_gap_between_two_modes():
    scales = np.array(two_modes.SCALES)
    truth = two_modes.true_energy(scales, 200)
    assert truth[1] - truth[0] == pytest.approx(200 * np.log(4))
    learnt = two_modes.learn(scales, dual=True, d=200, steps=2000, seed=0)
    assert np.diff(learnt) == pytest.approx(np.diff(truth), rel=0.05)


def test_the_gaussian_images_have_the_stated_density(rng):
    basis = fft.dctn(np.eye(16).reshape(16, 4, 4), axes=(1, 2), norm="ortho").reshape(16, 16)
    density = multivariate_normal(
        np.full(16, 0.5), basis * gaussian_spectrum.spectrum(4).ravel() @ basis.T
    )
    images = gaussian_spectrum.sample(4000, 4, rng)
    energies = gaussian_spectrum.true_energies(images)
    np.testing.assert_allclose(energies, -density.logpdf(images.reshape(-1, 16) / 255))
    assert energies.mean() == pytest.approx(density.entropy(), abs=0.2)


@pytest.mark.parametrize(("with_views", "views"), [(False, 1), (True, 9)])
def test_the_benchmarks_table_is_a_real_one(tmp_path, with_views, views):
    (row,) = compare(Inputs(tmp_path).table(1000, with_views=with_views))
    assert (row.n, row.duplicates, len(row.views)) == (1000, 10, views)


def test_every_damage_and_harmless_process_changes_a_picture(rng):
    picture = Image.fromarray(photos(1, 400)[0, :300])
    kinds = processing.KNOWN_DAMAGE | processing.OTHER_DAMAGE | processing.HARMLESS
    results = {process(picture, rng).tobytes() for process in kinds.values()}
    assert len(results - {picture.tobytes()}) == len(kinds)


def test_the_bench_gives_each_tool_the_same_draws():
    images = generate("spectrum", 80)
    tools = bench.Bench({"verdict": bench.verdict, "pELD": bench.peld_alone})
    found = tools.run(map(Image.fromarray, images), [np.arange(40), np.arange(40, 80)])
    rows = compare({"first": images[:40], "second": images[40:]})
    assert found == [["colourfulness 0.50"] * 2, [f"{row.peld:.2f}" for row in rows]]
