"""Ways to damage a photograph, and ways to process one that should not count as damage."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from PIL.Image import Resampling
from scipy import ndimage

Process = Callable[[Image.Image, np.random.Generator], Image.Image]


def plain(change: Callable[[Image.Image], Image.Image]) -> Process:
    return lambda picture, _: change(picture)


def _on_levels(change: Callable[[np.ndarray, np.random.Generator], np.ndarray]) -> Process:
    def process(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
        levels = change(np.asarray(picture, np.float32), rng)
        return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))

    return process


def saved_as(picture: Image.Image, kind: str, quality: int) -> Image.Image:
    picture.save(stream := io.BytesIO(), kind, quality=quality)
    return Image.open(stream).convert("RGB")


def _at_side(picture: Image.Image, side: int, kind: Resampling) -> Image.Image:
    """With this shorter side."""
    width, height = (round(each * side / min(picture.size)) for each in picture.size)
    return picture.resize((width, height), kind)


def _shrunk(picture: Image.Image, side: int, kind: Resampling = Resampling.LANCZOS) -> Image.Image:
    return _at_side(picture, min(side, *picture.size), kind)


def _enlarged_again(picture: Image.Image, side: int, kind: Resampling) -> Image.Image:
    return _shrunk(picture, side).resize(picture.size, kind)


def _checkerboard(levels: np.ndarray, _: np.random.Generator) -> np.ndarray:
    """Its squares are 1/128 of the shorter side, as an upsampling layer leaves them."""
    cells = np.indices(levels.shape[:2]) * 128 // min(levels.shape[:2])
    return levels + 4 * (2 * (cells.sum(axis=0) % 2) - 1)[..., None]


def _without_phases(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gaussian noise with this photograph's own spectrum, mean and colours."""
    turns = np.fft.rfft2(rng.normal(size=levels.shape[:2]))
    turns[0, 0] = 1
    spectrum = np.fft.rfft2(levels, axes=(0, 1)) * (turns / np.abs(turns))[..., None]
    return np.fft.irfft2(spectrum, levels.shape[:2], axes=(0, 1))


def _shuffled_tiles(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    height, width = (side // 7 for side in levels.shape[:2])
    tiles = levels[: 7 * height, : 7 * width].reshape(7, height, 7, width, 3).swapaxes(1, 2)
    tiles = rng.permutation(tiles.reshape(49, height, width, 3)).reshape(tiles.shape)
    return tiles.swapaxes(1, 2).reshape(7 * height, 7 * width, 3)


def _salted(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    draws = rng.random((*levels.shape[:2], 1))
    return np.where(draws < 0.005, 0, np.where(draws > 0.995, 255, levels))


def _watermarked(picture: Image.Image) -> Image.Image:
    marked, size = picture.copy(), min(picture.size) / 14
    for top in np.linspace(0.1, 0.8, 4) * picture.height:
        ImageDraw.Draw(marked).text((0, top), "stock photo   " * 6, "white", font_size=size)
    return Image.blend(picture, marked, 0.5)


def _fringed(levels: np.ndarray, _: np.random.Generator) -> np.ndarray:
    reach = max(1, min(levels.shape[:2]) // 100)
    return np.stack([np.roll(levels[..., c], reach * (c - 1), axis=1) for c in range(3)], axis=2)


# Those that the views were designed on.
KNOWN_DAMAGE: dict[str, Process] = {
    "Shrunk to 128 and enlarged": plain(
        partial(_enlarged_again, side=128, kind=Resampling.BICUBIC)
    ),
    "A faint checkerboard": _on_levels(_checkerboard),
    "JPEG 10": plain(partial(saved_as, kind="JPEG", quality=10)),
    "Made gray": plain(lambda picture: picture.convert("L")),
    "Saturated 1.8 times": plain(lambda picture: ImageEnhance.Color(picture).enhance(1.8)),
    "Red and blue swapped": _on_levels(lambda levels, _: levels[..., ::-1]),
}
OTHER_DAMAGE: dict[str, Process] = {
    "Blurred by 1.5 pixels": plain(lambda picture: picture.filter(ImageFilter.GaussianBlur(1.5))),
    "Motion blur of 9 pixels": _on_levels(lambda x, _: ndimage.uniform_filter1d(x, 9, axis=1)),
    "Denoised by a 5x5 median": plain(lambda picture: picture.filter(ImageFilter.MedianFilter(5))),
    "Pixelated to 96": plain(partial(_enlarged_again, side=96, kind=Resampling.NEAREST)),
    "Oversharpened": plain(lambda picture: picture.filter(ImageFilter.UnsharpMask(2, 150, 0))),
    "Noise of 8 levels": _on_levels(lambda levels, rng: rng.normal(levels, 8)),
    "Salt and pepper, 1%": _on_levels(_salted),
    "Posterised to 3 bits": plain(lambda picture: ImageOps.posterize(picture, 3)),
    "Dithered to the web palette": plain(lambda picture: picture.convert("P").convert("RGB")),
    "Contrast at 60%": plain(lambda picture: ImageEnhance.Contrast(picture).enhance(0.6)),
    "Gamma applied twice": _on_levels(lambda levels, _: 255 * (levels / 255) ** (1 / 2.2)),
    "A negative": plain(ImageOps.invert),
    "A blue cast": _on_levels(lambda levels, _: levels * np.array([0.9, 1, 1.1])),
    "Saturation at 60%": plain(lambda picture: ImageEnhance.Color(picture).enhance(0.6)),
    "Colour fringes": _on_levels(_fringed),
    "Padded with white": plain(lambda p: ImageOps.pad(p, (max(p.size),) * 2, color="white")),
    "Watermarked": plain(_watermarked),
    "Tiles shuffled": _on_levels(_shuffled_tiles),
    "Phases scrambled": _on_levels(_without_phases),
    "Upside down": plain(lambda picture: picture.rotate(180)),
}
HARMLESS: dict[str, Process] = {
    "JPEG 90": plain(partial(saved_as, kind="JPEG", quality=90)),
    "Shrunk to 256 by Lanczos": plain(partial(_shrunk, side=256)),
    "Shrunk to 256 by bicubic, as JPEG 95": plain(
        lambda picture: saved_as(_shrunk(picture, 256, Resampling.BICUBIC), "JPEG", 95)
    ),
    "WebP 90": plain(partial(saved_as, kind="WEBP", quality=90)),
    "Mirrored": plain(ImageOps.mirror),
    "2% cut from each edge": plain(lambda picture: ImageOps.crop(picture, min(picture.size) // 50)),
    "Squashed to 64x64": plain(lambda picture: picture.resize((64, 64), Resampling.BOX)),
    "Squashed to 32x32": plain(lambda picture: picture.resize((32, 32), Resampling.BOX)),
}
