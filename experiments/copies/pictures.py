"""Ways to copy a photograph, and simple pictures that are alike without being copies."""

import string
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps
from PIL.Image import Resampling

from experiments.verdict.processing import Process, plain, saved_as

Rng = np.random.Generator

_FILTERS = Resampling.BILINEAR, Resampling.BICUBIC, Resampling.LANCZOS, Resampling.BOX


def _resized(picture: Image.Image, rng: Rng) -> Image.Image:
    share = rng.uniform(0.25, 1.5)
    width, height = (max(round(share * side), 32) for side in picture.size)
    return picture.resize((width, height), _FILTERS[rng.integers(len(_FILTERS))])


def _recompressed(picture: Image.Image, rng: Rng) -> Image.Image:
    return saved_as(picture, str(rng.choice(["JPEG", "WEBP"])), int(rng.integers(20, 80)))


def _brightened(picture: Image.Image, rng: Rng) -> Image.Image:
    return ImageEnhance.Brightness(picture).enhance(rng.uniform(1.1, 1.4))


def _words(rng: Rng, count: int) -> str:
    letters = list(string.ascii_lowercase)
    return " ".join("".join(rng.choice(letters, rng.integers(2, 8))) for _ in range(count))


def _captioned(picture: Image.Image, rng: Rng) -> Image.Image:
    """A line that is 4 to 9% of the height, on a bar or with an outline, at the top or bottom."""
    draw, (width, height) = ImageDraw.Draw(picture := picture.copy()), picture.size
    size = max(round(height * rng.uniform(0.04, 0.09)), 6)
    middle = size if rng.random() < 0.3 else height - size
    if rng.random() < 0.5:
        draw.rectangle((0, middle - size, width, middle + size), "black")
    text, font = _words(rng, 4).title(), ImageFont.load_default(size)
    outline = {"stroke_width": size // 12, "stroke_fill": "black"}
    draw.text((width / 2, middle), text, "white", font, "mm", **outline)  # type: ignore[arg-type]
    return picture


def _reposted(picture: Image.Image, rng: Rng) -> Image.Image:
    return _recompressed(_resized(ImageOps.mirror(_brightened(picture, rng)), rng), rng)


def cropped(least: float, most: float) -> Process:
    """To a share of the area between these, anywhere, and not always of the same shape."""

    def crop(picture: Image.Image, rng: Rng) -> Image.Image:
        area, split = rng.uniform(least, most), rng.uniform()
        kept = np.round(picture.size * area ** np.array([split, 1 - split]))
        corner = np.round(rng.uniform(0, picture.size - kept))
        return picture.crop((*corner, *(corner + kept)))

    return crop


COPIES: dict[str, Process] = {
    "Resized": _resized,
    "Recompressed": _recompressed,
    "Brightened": _brightened,
    "Gray": plain(ImageOps.grayscale),
    "Mirrored": plain(ImageOps.mirror),
    "Captioned": _captioned,
    "Brightened, mirrored, resized and recompressed": _reposted,
}
CROPS = {"Cropped to 70-95%": cropped(0.7, 0.95), "Cropped to 70%": cropped(0.7, 0.7)}


def _colour(rng: Rng) -> tuple[int, ...]:
    return tuple(rng.integers(256, size=3).tolist())


def _shape(rng: Rng) -> Image.Image:
    picture = Image.new("RGB", (128, 128), _colour(rng))
    circle = (*rng.uniform(30, 98, 2), rng.uniform(6, 30))
    sides, turn = int(rng.choice([3, 4, 5, 40])), rng.uniform(0, 360)
    ImageDraw.Draw(picture).regular_polygon(circle, sides, turn, _colour(rng))
    return picture


def _word(rng: Rng) -> Image.Image:
    picture, font = Image.new("RGB", (256, 256), "white"), ImageFont.load_default(28)
    ImageDraw.Draw(picture).text((128, 128), _words(rng, 2), "black", font, "mm")
    return picture


def _page(rng: Rng) -> Image.Image:
    """Other text under the same letterhead."""
    draw = ImageDraw.Draw(picture := Image.new("RGB", (300, 400), "white"))
    draw.rectangle((0, 0, 300, 50), "navy")
    draw.ellipse((15, 8, 50, 43), "orange")
    draw.text((70, 12), "Quarterly report", "white", ImageFont.load_default(22))
    draw.multiline_text((20, 70), "\n".join(_words(rng, 8) for _ in range(20)), "black")
    return picture


def on_a_card(picture: Image.Image) -> Image.Image:
    """As in a shop's listings, where most of the edges are the template's."""
    draw = ImageDraw.Draw(card := Image.new("RGB", (400, 400), "white"))
    draw.text((20, 10), "MEGA SALE", "red", ImageFont.load_default(66))
    draw.text((20, 320), "Best prices", "navy", ImageFont.load_default(70))
    card.paste(picture.resize((200, 200)), (100, 100))
    return card


def _gradient(rng: Rng) -> Image.Image:
    along = np.tensordot(rng.normal(size=2), np.indices((64, 64)), 1)[..., None]
    along = (along - along.min()) / np.ptp(along)
    return Image.fromarray((along * _colour(rng) + (1 - along) * _colour(rng)).astype(np.uint8))


SIMPLE: dict[str, Callable[[Rng], Image.Image]] = {
    "One shape on a plain ground": _shape,
    "Two words on white": _word,
    "Pages under one letterhead": _page,
    "Gradients": _gradient,
}
