"""Samples, the flow over time, and MNIST's loss against time."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import eld_jax
from eld_jax import bfn
from eld_jax.models.bayesian_flows import BayesianFlowModel

_SAMPLES, _TIMES = 8, 10


def _show(axes: Axes, rows: list[np.ndarray], title: str) -> None:
    """Each row is images in [0, 1]."""
    mosaic = np.concatenate([np.concatenate(np.asarray(row), axis=1) for row in rows]).clip(0, 1)
    axes.imshow(np.broadcast_to(mosaic, (*mosaic.shape[:2], 3)), interpolation="nearest")
    axes.set_title(title, size="small")
    axes.set_axis_off()


@jax.jit
def _flow_over_time(
    model: BayesianFlowModel, pixels: np.ndarray, end: float, key: jax.Array
) -> list:
    """For one image: what the network is given, and what it predicts."""
    images = jnp.repeat(pixels[None] / 255, _TIMES, axis=0)
    x, t = model.encode(images, jnp.full(images.shape, 0.5)), jnp.linspace(0, end, _TIMES)
    noise = jax.random.normal(key, model.flow.noise_shape((1, *pixels.shape)))
    belief = model.flow.belief_at(x, t, noise)
    if isinstance(model.flow, bfn.Discrete):
        return [
            jax.nn.softmax(each)[..., 1]
            for each in (belief, model.flow.predict(model.predictor(), belief, t))
        ]
    assert isinstance(model.flow, bfn.Continuous | bfn.Discretised)
    estimate = model.flow.estimate(model.predictor(), belief, t)
    return [(belief.mean + 1) / 2, (estimate + 1) / 2]


def draw(
    scorers: Mapping[str, eld_jax.Scorer],
    curve: np.ndarray,
    steps: int,
    seed: int,
) -> Figure:
    figure = Figure(figsize=(10, 6), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False)[0]
    samples = {
        name: np.asarray(eld_jax.sample(scorer, _SAMPLES, steps=steps, seed=seed))
        for name, scorer in scorers.items()
    }
    for axes, name in zip(left.subplots(len(scorers)), scorers, strict=True):
        _show(axes, [samples[name] / 255], f"{name}: samples in {steps} steps")
    *flows, loss = right.subplots(3, height_ratios=(1, 1, 1.8))
    for axes, name, end in zip(flows, list(scorers)[:2], (0.45, 0.6), strict=True):
        rows = _flow_over_time(scorers[name].model, samples[name][0], end, jax.random.key(seed))
        _show(axes, rows, f"{name}: input and output, from t = 0 to {end}")
    loss.plot((np.arange(len(curve)) + 0.5) / len(curve), curve, "o-", ms=3)
    loss.set(
        xlabel="t", ylabel="nats per image", title="MNIST: the continuous-time loss", xlim=(0, 1)
    )
    return figure
