"""Simple codes that a trained model has to beat, in bits for each value."""

import io

import numpy as np
from jaxtyping import UInt8
from PIL import Image

Pixels = UInt8[np.ndarray, "n h w c"]


def png_bits(images: Pixels) -> float:
    def size(image: np.ndarray) -> int:
        Image.fromarray(image.squeeze()).save(stream := io.BytesIO(), "PNG", optimize=True)
        return stream.tell()

    return 8 * sum(map(size, images)) / images.size


def independent_pixel_bits(training: Pixels, held_out: Pixels) -> float:
    """For images in which each pixel is white with the probability of its value."""
    white, seen = (training.sum(axis=0) / 255 + 0.5) / (len(training) + 1), held_out / 255
    return float(-np.mean(seen * np.log2(white) + (1 - seen) * np.log2(1 - white)))


def bigram_bits(training: Pixels, held_out: Pixels) -> float:
    """A passage's first character is coded by its frequency."""
    fitted, tested = (each.reshape(len(each), -1) for each in (training, held_out))
    counts = np.full((27, 27), 0.5)
    np.add.at(counts, (fitted[:, :-1], fitted[:, 1:]), 1)
    first = counts.sum(axis=1)[tested[:, :1]] / counts.sum()
    rest = (counts / counts.sum(axis=1, keepdims=True))[tested[:, :-1], tested[:, 1:]]
    return float(-np.log2(np.hstack([first, rest])).mean())


def histogram_bits(training: Pixels, held_out: Pixels, bins: int) -> float:
    counts = np.bincount(training.ravel() // (256 // bins), minlength=bins) + 0.5
    return float(-np.log2(counts / counts.sum())[held_out // (256 // bins)].mean())
