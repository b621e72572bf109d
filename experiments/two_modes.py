"""Dual against single score matching, on an equal mixture of N(0, I) and N(0, 16 I).

python -m experiments.two_modes --figure docs/figures/two-modes.png

In 1,000 dimensions the modes are thin shells with no data between them. The gradient in space
then says nothing of their relative levels; the derivative in the noise variance does.
"""

import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import typer
from flax import nnx
from jaxtyping import Array, Float
from matplotlib.figure import Figure

from eld_jax.models.dual_score_matching import noise_variance, normalising_offsets, score_errors

SCALES = (1.0, 4.0)
_BATCH = 256
_WIDTH = 64


class RadialEnergy(nnx.Module):
    """A perceptron that sees only the norm and the noise variance."""

    def __init__(self, rngs: nnx.Rngs):
        sizes = [(2, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, _WIDTH)]
        hidden = [part for size in sizes for part in (nnx.Linear(*size, rngs=rngs), jax.nn.silu)]
        self.layers = nnx.Sequential(*hidden, nnx.Linear(_WIDTH, 1, rngs=rngs))

    def __call__(self, y: Float[Array, "n d"], t: Float[Array, " n"]) -> Float[Array, " n"]:
        features = jnp.log(jnp.stack([jnp.mean(y**2, axis=1), t + 0.1], axis=1))
        return y.shape[1] * self.layers(features - 2)[:, 0]


def true_energy(scales: Float[np.ndarray, " n"], d: int) -> Float[np.ndarray, " n"]:
    """`-log p` at points whose coordinates have these root mean squares."""
    each = [-d / 2 * (scales**2 / s**2 + math.log(2 * math.pi * s**2)) for s in SCALES]
    return math.log(2) - np.logaddexp(*each)


def sample(key: Array, d: int) -> Float[Array, "n d"]:
    return jnp.resize(jnp.array(SCALES), (_BATCH,))[:, None] * jax.random.normal(key, (_BATCH, d))


def learn(scales: np.ndarray, *, dual: bool, d: int, steps: int, seed: int) -> np.ndarray:
    """Train, normalise, and give the energies at `scales`."""
    graph, weights = nnx.split(RadialEnergy(nnx.Rngs(seed)))
    optimiser = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adam(optax.warmup_cosine_decay_schedule(0, 5e-3, steps // 20, steps)),
    )

    @jax.jit
    def step(weights: Any, state: Any, key: Array) -> tuple[Any, Any]:
        data_key, level_key, noise_key = jax.random.split(key, 3)
        x, z = sample(data_key, d), jax.random.normal(noise_key, (_BATCH, d))
        t = noise_variance((jnp.arange(_BATCH) + jax.random.uniform(level_key, (_BATCH,))) / _BATCH)

        def loss(weights: Any) -> Array:
            space, time = score_errors(nnx.merge(graph, weights), x, t, z)
            return jnp.mean(space + time if dual else space)

        updates, state = optimiser.update(jax.grad(loss)(weights), state)
        return optax.apply_updates(weights, updates), state

    state = optimiser.init(weights)
    data_key, noise_key, *keys = jax.random.split(jax.random.key(seed), steps + 2)
    for key in keys:
        weights, state = step(weights, state, key)
    energy = nnx.merge(graph, weights)
    constant = normalising_offsets(energy, sample(data_key, d), noise_key).mean()
    points = jnp.broadcast_to(jnp.asarray(scales)[:, None], (len(scales), d))
    return np.asarray(energy(points, jnp.zeros(len(scales))) + constant)


def draw(scales: np.ndarray, energies: dict[str, np.ndarray], d: int, path: Path) -> None:
    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for (name, values), style in zip(energies.items(), ("k-", "C0--", "C1--"), strict=True):
        axes.plot(scales, values / d, style, label=name)
    for scale in SCALES:
        spread = 3 * scale / math.sqrt(2 * d)
        label = "where the data lie" if scale == SCALES[0] else None
        axes.axvspan(scale - spread, scale + spread, color="0.9", label=label)
    axes.set(xlabel="root mean square of the coordinates", ylabel="energy, nats/dim")
    axes.legend()
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main(figure: Path | None = None, d: int = 1000, steps: int = 4000, seed: int = 0) -> None:
    scales = np.arange(50, 501) / 100
    energies = {"closed form": true_energy(scales, d)}
    for name, dual in (("dual score matching", True), ("single score matching", False)):
        energies[name] = learn(scales, dual=dual, d=d, steps=steps, seed=seed)
    gaps = {name: np.diff(np.interp(SCALES, scales, e))[0] for name, e in energies.items()}
    print("| Energy | Gap between the modes, nats | Error |\n|---|---|---|")
    for name, gap in gaps.items():
        print(f"| {name} | {gap:,.0f} | {gap / gaps['closed form'] - 1:+.1%} |")
    if figure:
        draw(scales, energies, d, figure)


if __name__ == "__main__":
    typer.run(main)
