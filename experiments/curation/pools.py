"""The four pools. Each is some named sources of images of one side."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from experiments.common import Study, generated, stored_pixels

SIDE = 32

Sources = dict[str, np.ndarray]

_GENERATORS = (
    *("gaussian", "spectrum", "value-noise", "fractal", "spectrum-color-wmm"),
    *("dead-leaves-mixed", "dead-leaves-textures", "stylegan"),
)
_OTHER_GENERATORS = "dead-leaves-oriented", "spectrum-color", "wmm"
_PHOTOGRAPHS = "IMagenet/tiny-imagenet-200/train"


def pixels(study: Study, source: str | Path, limit: int | None = None) -> np.ndarray:
    """In a seeded order, so that any run of them is a uniform sample."""
    images = stored_pixels(source, SIDE, study.root / "pixels", limit)[0]
    return images[np.random.default_rng(study.seed).permutation(len(images))]


def picked(study: Study) -> int:
    """How many images a method takes, which is also the unit of the pools' sizes."""
    return study.by_scale(16, 2000, 2000)


def _drawn(study: Study, names: tuple[str, ...]) -> Sources:
    kept = names[: study.by_scale(1, None, None)]
    return {name: np.load(generated(study, name, picked(study), SIDE)) for name in kept}


def procedural(study: Study) -> Sources:
    return _drawn(study, _GENERATORS)


def synthetic(study: Study) -> Sources:
    renders = pixels(study, study.data / "small/cifake-jpeg.parquet", picked(study))
    return procedural(study) | {"cifake": renders}


def _photographs(study: Study) -> list[np.ndarray]:
    """Those of the crawl, and the others."""
    unit = picked(study)
    return np.split(pixels(study, study.clones / _PHOTOGRAPHS, 8 * unit), [6 * unit])


def _compressed(picture: Image.Image, quality: int) -> Image.Image:
    picture.save(stream := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(stream)


def _reposted(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A third are exact copies."""
    if (kind := rng.integers(3)) == 1:
        return _compressed(picture, int(rng.integers(60, 96)))
    return ImageEnhance.Brightness(picture).enhance(rng.uniform(0.9, 1.1)) if kind else picture


def _each(images: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    return np.stack([np.asarray(change(Image.fromarray(each))) for each in images])


def _copies(images: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Of a few, whose popularity follows Zipf's law."""
    odds = 1 / np.arange(1, count // 25 + 2)
    originals = images[rng.choice(len(odds), count, p=odds / odds.sum())]
    return _each(originals, lambda picture: _reposted(picture, rng))


def crawl(study: Study) -> Sources:
    """One source, as a crawl does not say what is wrong with an image."""
    unit, rng = picked(study), np.random.default_rng(study.seed)
    clean, soft, blocky = np.split(_photographs(study)[0], [3 * unit, 9 * unit // 2])
    colours = rng.integers(0, 256, (unit // 2, 1, 1, 3), np.uint8)
    images = np.concatenate(
        [
            clean,
            _each(soft, lambda p: p.filter(ImageFilter.GaussianBlur(rng.uniform(1, 3)))),
            _each(blocky, lambda p: _compressed(p, int(rng.integers(3, 16)))),
            _copies(clean, 5 * unit // 2, rng),
            np.broadcast_to(colours, (len(colours), SIDE, SIDE, 3)),
        ]
    )
    return {"crawl": rng.permutation(images)}


def set_aside(study: Study) -> Sources:
    """It shares no source with the others but for photographs, and no image at all."""
    unit, rng = picked(study), np.random.default_rng(study.seed)
    good, spoilt = np.split(_photographs(study)[1], 2)
    dim, grainy = np.split(spoilt, 2)
    web = [
        good,
        _each(dim, lambda p: ImageEnhance.Contrast(p).enhance(rng.uniform(0.1, 0.4))),
        rng.normal(grainy, 40).round().clip(0, 255).astype(np.uint8),
        _copies(good, unit // 2, rng),
    ]
    scenes = study.clones / "intel-image-classification/datasets/seg_train"
    renders = [pixels(study, path) for path in sorted(study.data.glob("generated/*"))]
    return {
        "web": rng.permutation(np.concatenate(web)),
        "scenes": pixels(study, scenes, unit),
        "renders": np.concatenate(renders),
        "digits": pixels(study, study.data / "small/t10k-images-idx3-ubyte.gz", unit),
        **_drawn(study, _OTHER_GENERATORS),
    }


SET_ASIDE = "set aside"
POOLS: dict[str, Callable[[Study], Sources]] = {
    "synthetic": synthetic,
    "procedural": procedural,
    "crawl": crawl,
    SET_ASIDE: set_aside,
}
