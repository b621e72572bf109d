"""What a student is shown: real images, spoilt copies of them, and procedural ones."""

import io
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from eld_jax.synthetic import BASIC, GENERATORS, generate_batches
from train_scorer.config import TrainConfig
from train_scorer.data.pixel_cache import ImageSet

_PLAIN_SHARE, _PROCEDURAL_SHARE = 0.35, 0.25
_CHROMA_SHARE = 0.12
# Under this many lessons, compiling every generator would take longer than the training.
_LESSONS_FOR_EVERY_GENERATOR = 5000
_SPOILERS = {
    "blur": 0.22,
    "noise": 0.2,
    "fade": 0.14,
    "tone": 0.1,
    "sharpen": 0.07,
    "compress": 0.09,
    "enlarge": 0.1,
    "frame": 0.08,
}


def lessons(real: ImageSet, config: TrainConfig) -> Iterator[Image.Image]:
    """`config.lessons` pictures, which follow from the seed."""
    rng = np.random.default_rng(config.seed)
    names = list(GENERATORS if config.lessons >= _LESSONS_FOR_EVERY_GENERATOR else BASIC)
    per_generator = int(_PROCEDURAL_SHARE * config.lessons / len(names))
    order = cycle(rng.permutation(len(real)).tolist())
    for index, position in enumerate(islice(order, config.lessons - per_generator * len(names))):
        (pixels,) = real.read(np.array([position]))
        picture = Image.fromarray(pixels if config.color else pixels[..., 0])
        if index >= len(real):
            picture = _turn(picture, rng)
        yield picture if index < _PLAIN_SHARE * config.lessons else _spoil(picture, rng)
    for name in names if per_generator else ():
        side, seed = max(config.height, config.width), int(rng.integers(2**31))
        for batch in generate_batches(name, per_generator, seed=seed, size=side):
            for pixels in batch[:, : config.height, : config.width]:
                picture = Image.fromarray(pixels)
                if not config.color and rng.random() < _CHROMA_SHARE:
                    picture = picture.convert("YCbCr").getchannel(int(rng.integers(1, 3)))
                yield picture


def _turn(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A mirror image or a rotation of the same size."""
    turned = (picture.transpose(Image.Transpose(way)) for way in rng.permutation(7).tolist())
    return next(each for each in turned if each.size == picture.size)


def _spoil(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def from_levels(levels: np.ndarray) -> Image.Image:
        return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))

    def shrunk(share: float, kind: Image.Resampling) -> Image.Image:
        width, height = (max(1, round(share * side)) for side in picture.size)
        return picture.resize((width, height), kind)

    match rng.choice(list(_SPOILERS), p=list(_SPOILERS.values())):
        case "blur":
            return picture.filter(ImageFilter.GaussianBlur(log_uniform(0.3, 4)))
        case "noise":
            return from_levels(rng.normal(np.asarray(picture), log_uniform(0.5, 150)))
        case "fade":
            fade = ImageEnhance.Contrast if rng.random() < 0.5 else ImageEnhance.Brightness
            return fade(picture).enhance(log_uniform(0.002, 1))
        case "tone":  # Clipped highlights and shadows are flat, which lowers an energy a lot.
            pivot = rng.uniform(0, 255)
            return from_levels(pivot + log_uniform(1, 5) * (np.asarray(picture) - pivot))
        case "sharpen":
            return ImageEnhance.Sharpness(picture).enhance(log_uniform(1.5, 6))
        case "compress":
            picture.save(stream := io.BytesIO(), "JPEG", quality=int(rng.integers(10, 96)))
            return Image.open(stream).copy()
        case "enlarge":
            small = shrunk(log_uniform(0.2, 0.9), Image.Resampling.BOX)
            return small.resize(picture.size, Image.Resampling(int(rng.integers(5))))
        case _:  # As a product on a plain ground, or a padded download.
            small = shrunk(rng.uniform(0.2, 0.95), Image.Resampling.BOX)
            level = int(rng.choice([0, 255, 255, int(rng.integers(256))]))
            framed = Image.new("L", picture.size, level).convert(picture.mode)
            left, top = rng.integers(np.subtract(picture.size, small.size) + 1).tolist()
            framed.paste(small, (left, top))
            return framed
