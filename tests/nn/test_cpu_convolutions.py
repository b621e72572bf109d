import jax
import jax.numpy as jnp
import numpy as np
import pytest

from eld_jax.nn.cpu_convolutions import for_scoring, for_training
from eld_jax.nn.layers import EXACT, direct


@pytest.mark.parametrize(("height", "outputs"), [(4, 130), (8, 128), (6, 130), (4, 48), (4, 1)])
def test_scoring_gets_the_same_convolution(rng, height, outputs):
    x, kernel = rng.normal(size=(2, height, 5, 128)), rng.normal(size=(3, 3, 128, outputs))
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    expected = sum(padded[:, i : i + height, j : j + 5] @ kernel[i, j] for i, j in np.ndindex(3, 3))
    ours = jax.jit(for_scoring, static_argnums=2)(np.float32(x), np.float32(kernel), EXACT)
    np.testing.assert_allclose(ours, expected, atol=5e-5 * expected.std())


def test_training_gets_the_same_second_derivatives(rng):
    x, kernel = (np.float32(rng.normal(size=s)) for s in [(2, 3, 5, 64), (3, 3, 64, 66)])

    def gradients(convolution):
        def loss(x, kernel):
            slope = jax.grad(lambda x: jnp.sin(convolution(x, kernel, EXACT) / 24).sum())(x)
            return jnp.sum((slope - x) ** 2)

        return jax.jit(jax.grad(loss, (0, 1)))(x, kernel)

    for ours, expected in zip(gradients(for_training), gradients(direct), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4 * np.std(expected))
