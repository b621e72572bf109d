"""Each flow with the ideal predictor of one known distribution over two correlated dimensions."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy.special import ndtri
from scipy import stats

from eld_jax import bfn
from eld_jax.bfn.base import draw_noise
from eld_jax.bfn.bins import BinnedGaussian, centres

BINS = 4
# Each dimension takes two neighbouring values, so that a binned Gaussian can be its posterior.
STATES = np.array([[0, 2], [0, 3], [1, 2], [1, 3]])
SHARES = np.array([0.45, 0.1, 0.15, 0.3])
ENTROPY = stats.entropy(SHARES)
VALUES = np.float32(centres(STATES, BINS))
FLOWS = {
    "continuous": bfn.Continuous(0.05, BINS),
    "discretised": bfn.Discretised(0.05, BINS),
    "discrete": bfn.Discrete(BINS, 6.0),
}
each_flow = pytest.mark.parametrize("name", FLOWS)


@cache
def ideal(name):
    flow = FLOWS[name]

    def discrete(probabilities, t):
        fit = jnp.log(probabilities[:, np.arange(2)[None], STATES] + 1e-30).sum(-1)
        posterior = jax.nn.softmax(fit + np.log(SHARES)[None])
        return jnp.log(jnp.einsum("ns,sdk->ndk", posterior, np.eye(BINS)[STATES]) + 1e-30)

    def gaussian(mean, t):
        y, variance = flow.noisy_view(mean, t)
        fit = (y @ VALUES.T - (VALUES**2).sum(-1)[None] / 2) / variance[:, None]
        posterior = jax.nn.softmax(fit + np.log(SHARES)[None])
        deviation = jnp.sqrt(variance)[:, None]
        if name == "continuous":
            return (y - posterior @ VALUES) / deviation
        upper = (posterior @ np.float32(STATES % 2)).clip(1e-6, 1 - 1e-6)
        location = VALUES.mean(0)[None] + 0.05 * ndtri(upper)
        log_scale = jnp.broadcast_to(jnp.log(0.05 / deviation), y.shape)
        return jnp.stack([(y - location) / deviation, log_scale], axis=-1)

    return discrete if name == "discrete" else gaussian


def data(name, count):
    states = np.repeat(np.arange(4), np.round(SHARES * count).astype(int))
    return jnp.asarray((STATES if name == "discrete" else VALUES)[states])


def mean_and_error(losses):
    return float(np.mean(losses)), float(stats.sem(np.asarray(losses)))


@each_flow
def test_the_bound_meets_the_entropy_and_more_steps_approach_it(name):
    flow, network, x, key = FLOWS[name], ideal(name), data(name, 400_000), jax.random.key(0)

    @jax.jit
    def limit(x):
        last = bfn.reconstruction_loss(flow, network, x, jax.random.key(1))
        return bfn.continuous_time_loss(flow, network, x, key), last

    sending, last = limit(x)
    bound, error = mean_and_error(sending + last)
    assert error < 0.006 * ENTROPY
    assert ENTROPY - 3 * error < bound < 1.03 * ENTROPY

    stepped = jax.jit(lambda x, steps: bfn.step_loss(flow, network, x, key, steps))
    means, errors = np.transpose([mean_and_error(stepped(x[::4], n)) for n in (2, 5, 20, 2000)])
    assert (np.diff(means) < 0).all()
    assert means[0] > 1.05 * ENTROPY
    assert means[-1] == pytest.approx(float(sending.mean()), abs=3 * np.hypot(errors[-1], error))


@each_flow
def test_two_updates_are_one_of_the_summed_accuracy_and_reach_the_flow_distribution(name):
    flow, x = FLOWS[name], data(name, 20_000)[:9000]
    first, second, third = (draw_noise(flow, x.shape, jax.random.key(i)) for i in range(3))
    a, b = (flow.step_accuracy(jnp.array([i]), 5) for i in (1, 2))
    np.testing.assert_allclose(a + b, flow.accuracy(jnp.array([0.4])), rtol=1e-5)

    def receive(belief, accuracy, noise):
        return flow.update(belief, flow.send(x, accuracy, noise), accuracy)

    def values(belief):
        return jax.nn.log_softmax(belief)[:, 0, 0] if name == "discrete" else belief.mean[:, 0]

    twice = values(receive(receive(flow.prior(x.shape), a, first), b, second))
    once = values(receive(flow.prior(x.shape), a + b, third))
    assert stats.ks_2samp(twice, once).pvalue > 0.01
    assert stats.ks_2samp(twice, values(receive(flow.prior(x.shape), a, third))).pvalue < 1e-6
    np.testing.assert_allclose(values(flow.belief_at(x, jnp.array([0.4]), third)), once, atol=1e-4)


@each_flow
def test_the_sampler_reproduces_the_distribution(name):
    drawn = np.asarray(bfn.sample(FLOWS[name], ideal(name), jax.random.key(0), (8000, 2), 300))
    states = STATES if name == "discrete" else VALUES
    matches = np.abs(drawn[:, None] - states).max(-1) < 0.01
    np.testing.assert_allclose(matches.mean(0), SHARES, atol=0.02)


def test_the_sampler_takes_every_step_and_then_predicts_at_the_end():
    times = []

    def network(mean, t):
        jax.debug.callback(lambda t: times.append(float(t[0])), t, ordered=True)
        return jnp.zeros_like(mean)

    bfn.sample(bfn.Continuous(), network, jax.random.key(0), (1, 2), 4).block_until_ready()
    assert times == [0, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize("flow", [bfn.Continuous(), bfn.Discretised(), bfn.Discrete(256, 9.0)])
def test_losses_and_gradients_are_finite_at_the_ends(flow):
    indices = jnp.tile(jnp.array([0, 255, 128]), (4, 1))
    x = indices if isinstance(flow, bfn.Discrete) else centres(indices, 256)
    noise, t = draw_noise(flow, x.shape, jax.random.key(0)), jnp.array([0, 1e-6, 0.5, 1])

    def loss(weight):
        def network(inputs, _):
            out = weight * (inputs + 1)
            return jnp.stack([out, -out], -1) if isinstance(flow, bfn.Discretised) else out

        step = flow.loss_of_step(
            network, x, jnp.array([1, 2, 50, 100]), 100, noise, jax.random.key(1)
        )
        return (
            flow.loss_at(network, x, t, noise) + flow.final_loss(network, x, noise) + step
        ).sum()

    value_and_grad = jax.jit(jax.value_and_grad(loss))
    for weight in (0.0, 1.0, -300.0, 300.0):
        assert np.isfinite(value_and_grad(weight)).all(), weight


@given(location=st.floats(-2, 2), log_scale=st.floats(-6.9, 2.3))
def test_bin_masses_against_scipy(location, log_scale):
    scale = np.exp(log_scale)
    edges = np.concatenate([[-np.inf], np.linspace(-1, 1, 17)[1:-1], [np.inf]])
    masses = np.diff(stats.norm.cdf(edges, location, scale))
    ours = BinnedGaussian(jnp.float32([location]), jnp.float32([scale]))
    log_masses = jax.jit(BinnedGaussian.log_masses, static_argnums=1)(ours, 16)[0]
    assert np.isfinite(log_masses).all()
    np.testing.assert_allclose(np.exp(log_masses), masses, atol=1e-4)
    assert float(ours.mean(16)[0]) == pytest.approx(
        masses @ np.linspace(-15 / 16, 15 / 16, 16), abs=1e-4
    )
