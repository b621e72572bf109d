"""Train on Gaussian images with a known spectrum, and compare the energies with the true ones.

python -m experiments.gaussian_spectrum
"""

import tempfile

import numpy as np
import typer
from jaxtyping import Float, UInt8
from scipy import fft

from eld_jax.allocator import keep_freed_memory
from train_scorer.presets import make_config
from train_scorer.run import train

# Large beside the rounding to 8 bits, and small beside the range, so that the images stay Gaussian.
_PIXEL_SD = 0.11


def spectrum(size: int) -> Float[np.ndarray, "size size"]:
    """The variances of the cosine transform. They fall as 1/f^2, like those of photographs."""
    frequency = np.hypot(*np.meshgrid(*2 * [np.arange(size) / (2 * size)]))
    power = 1 / (0.03**2 + frequency**2)
    return power * _PIXEL_SD**2 / power.mean()


def sample(count: int, size: int, rng: np.random.Generator) -> UInt8[np.ndarray, "n h w 1"]:
    coefficients = np.sqrt(spectrum(size)) * rng.normal(size=(count, size, size))
    images = 0.5 + fft.idctn(coefficients, axes=(1, 2), norm="ortho")
    return np.rint(255 * images).clip(0, 255).astype(np.uint8)[..., None]


def true_energies(images: UInt8[np.ndarray, "n h w 1"]) -> Float[np.ndarray, " n"]:
    variances = spectrum(images.shape[1])
    coefficients = fft.dctn(images[..., 0] / 255 - 0.5, axes=(1, 2), norm="ortho")
    return np.sum(coefficients**2 / variances + np.log(2 * np.pi * variances), axis=(1, 2)) / 2


def main(size: int = 32, images: int = 10_000, steps: int = 4000, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    config = make_config(height=size, width=size, steps=steps, seed=seed)
    with tempfile.TemporaryDirectory() as run:
        scorer = train(sample(images, size, rng), run, config)
    fresh = sample(1000, size, rng)
    ours, truth = scorer(fresh) / size**2, true_energies(fresh) / size**2
    print("| True mean | Trained mean | Mean absolute error | Correlation |\n|---|---|---|---|")
    error, correlation = np.abs(ours - truth).mean(), np.corrcoef(ours, truth)[0, 1]
    print(f"| {truth.mean():.3f} | {ours.mean():.3f} | {error:.3f} | {correlation:.3f} |")


if __name__ == "__main__":
    keep_freed_memory()
    typer.run(main)
