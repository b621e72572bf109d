import jax
import numpy as np
import pytest
from scipy import integrate, ndimage, stats

from eld_jax import InputError, generate, read_images
from eld_jax.synthetic import GENERATORS
from eld_jax.synthetic.dead_leaves import MIXED, leaf_radii
from eld_jax.synthetic.noise import spectrum
from eld_jax.synthetic.statistical import wavelet_filters


@pytest.mark.parametrize("name", GENERATORS)
def test_seeded_and_varied(name):
    images = generate(name, 40, size=12)
    assert (images.shape, images.dtype) == ((40, 12, 12, 3), np.uint8)
    assert len({image.tobytes() for image in images}) == 40
    assert images.std(axis=(1, 2, 3)).min() > 1
    np.testing.assert_array_equal(generate(name, 3, size=12), images[:3])
    assert (generate(name, 3, seed=1, size=12) != images[:3]).any()


def test_gaussian_has_the_papers_distribution():
    values = generate("gaussian", 8)
    for level in (0, 63, 127, 200):
        expected = stats.norm.cdf(level + 1, 127.5, 63.75)
        assert (values <= level).mean() == pytest.approx(expected, abs=0.005)


def test_value_noise_has_the_papers_roughness(rng):
    def one_channel():
        weights = 0.55 ** np.arange(6)
        octaves = [
            ndimage.map_coordinates(
                rng.random((g + 1, g + 1)), np.indices((64, 64)) * g / 64, order=1
            )
            for g in 2 ** np.arange(1, 7)
        ]
        field = np.average(octaves, axis=0, weights=weights)
        return 255 * (rng.uniform(0.65, 1.35) * (field - 0.5) + 0.5 + rng.uniform(-0.15, 0.15))

    expected = np.floor([one_channel() for _ in range(300)]).clip(0, 255)
    actual = generate("value-noise", 300)[..., 0].astype(float)
    for lag in (1, 4, 32):
        ours, theirs = (np.abs(x[:, lag:] - x[:, :-lag]).mean() for x in (actual, expected))
        assert ours == pytest.approx(theirs, rel=0.08)


def test_spectrum_has_its_slope():
    keys = jax.random.split(jax.random.key(0), 16)
    images = jax.jit(jax.vmap(lambda key: spectrum(key, 64, slopes=(1.0, 1.0))))(keys)
    amplitude = np.abs(np.fft.fft2(images, axes=(1, 2))).mean(axis=(0, 3))[0, 2:30]
    assert np.polyfit(np.log(np.arange(2, 30)), np.log(amplitude), 1)[0] == pytest.approx(
        -1, abs=0.1
    )


def test_leaf_radii_follow_their_density():
    def mass(radius):
        return integrate.quad(lambda r: r**-3 - 1, 0.03, radius)[0]

    shares = np.array([0.1, 0.5, 0.99])
    radii = leaf_radii(shares).tolist()
    np.testing.assert_allclose([mass(r) / mass(1) for r in radii], shares, atol=1e-3)


def test_dead_leaves_cover_the_canvas():
    assert (generate("dead-leaves", 32).max(axis=-1) == 0).mean() < 1e-4


def test_the_shapes_have_their_areas():
    u, v = np.meshgrid(*[np.linspace(-2, 2, 800)] * 2)
    areas = [16 * shape(u, v).mean() for shape in MIXED]
    expected = [np.pi, 4, np.pi, 4, 3 * 3**0.5 * 0.75**2, 2 * 3**0.5]
    np.testing.assert_allclose(areas, expected, rtol=0.01)


def test_the_wavelets_are_a_tight_frame_and_get_heavy_tails():
    np.testing.assert_allclose((wavelet_filters(32) ** 2).sum(axis=0), 1, atol=1e-5)

    def kurtosis(name):
        images = generate(name, 8, size=32).astype(float)
        details = ndimage.gaussian_laplace(images, 1, axes=(1, 2), mode="wrap")
        return np.median(stats.kurtosis(details, axis=(1, 2)))

    assert kurtosis("wmm") > 1 > 0.5 > abs(kurtosis("spectrum"))


def test_the_command_writes_what_the_call_gives(eld, tmp_path):
    arguments = "generate", "Dead_Leaves", "-n", 35, "--size", 12, "-o", tmp_path / "out"
    assert eld(*arguments).status == 0
    written = [image for image, _ in read_images(tmp_path / "out", 12)]
    np.testing.assert_array_equal(written, generate("dead-leaves", 35, size=12))
    assert eld(*arguments).refused("not an empty folder")


def test_an_unknown_name_lists_the_known():
    with pytest.raises(InputError, match="dead-leaves"):
        generate("perlin", 1)
