"""Only a frame with nothing in it is blank."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from eld_jax import generate, select_images
from tests.helpers import encode, photos


def drawn(count, side, ground, draw):
    rng, images = np.random.default_rng(0), []
    for _ in range(count):
        image = Image.new("L", (side, side), ground)
        draw(ImageDraw.Draw(image), rng.integers(side // 8, side - side // 8, 8).tolist())
        images.append(np.asarray(image))
    return np.stack(images)


def noisy(images, deviation):
    return np.uint8(np.rint(np.random.default_rng(0).normal(images, deviation)).clip(0, 255))


def cells(pen, at):
    for x, y in zip(at[::2], at[1::2], strict=True):
        pen.ellipse((x, y, x + 2, y + 2), 14)


LEVELS = np.arange(0, 250, 25)[:, None, None] + np.zeros((64, 64))
PICTURES = {
    "strokes": lambda: drawn(10, 28, 0, lambda pen, at: pen.line(at[:4], 255, 2)),
    "thin lines on a large sheet": lambda: drawn(10, 2048, 255, lambda pen, at: pen.line(at, 0)),
    "fluorescence": lambda: noisy(drawn(10, 64, 3, cells), 0.7),
    "night": lambda: np.uint8(
        np.asarray([Image.fromarray(x).resize((64, 64)) for x in photos(10, 16)]) // 40
    ),
    "fractals": lambda: generate("fractal", 10),
}
FRAMES = {
    "flat": lambda: np.uint8(LEVELS),
    "sensor noise": lambda: noisy(LEVELS, 1.5),
    "compressed": lambda: np.stack(
        [Image.open(io.BytesIO(encode(x, "JPEG"))) for x in noisy(LEVELS, 1)]
    ),
}


@pytest.mark.parametrize("kind", [*PICTURES, *FRAMES])
def test_sparse_and_dark_pictures_are_not_blank(kind):
    pools = [(PICTURES | FRAMES)[kind](), photos(2, 64)]
    assert select_images(pools, 1).blanks == (10 if kind in FRAMES else 0)
