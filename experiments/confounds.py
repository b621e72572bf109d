"""How far the resize filter, JPEG and the source's resolution move the same photographs.

python -m experiments.confounds

Each version is compared with the untouched photographs, so an ideal pELD is zero.
"""

import io
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from PIL import Image
from PIL.Image import Resampling

import eld_jax
from eld_jax.units import db_per_nat
from experiments.common import Study, command, table

Change = Callable[[Image.Image], Image.Image]


def _resized(picture: Image.Image, side: int, kind: Resampling = Resampling.LANCZOS) -> Image.Image:
    return picture.resize((side, side), kind)


def _compressed(picture: Image.Image, quality: int, side: int | None = None) -> Image.Image:
    picture = picture if side is None else _resized(picture, side, Resampling.BOX)
    picture.save(stream := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(stream)


def changes() -> Iterator[tuple[str, Change]]:
    for kind in (Resampling.NEAREST, Resampling.BILINEAR, Resampling.BICUBIC, Resampling.LANCZOS):
        yield f"Resized to 64 by {kind.name.lower()}", partial(_resized, side=64, kind=kind)
    for quality in (95, 75, 30):
        yield f"JPEG {quality} at full size", partial(_compressed, quality=quality)
    for quality in (95, 75, 30):
        yield f"JPEG {quality} at 64", partial(_compressed, quality=quality, side=64)
    for side in (32, 48, 80, 96, 128, 160, 224, 256, 512):
        yield f"A source of {side} pixels, by Lanczos", partial(_resized, side=side)


def main(study: Study) -> None:
    def photographs() -> Iterator[Image.Image]:
        if study.scale == "full":  # Large enough that no change is an upscaling.
            return (
                Image.fromarray(x)
                for x, _ in eld_jax.read_images(study.real_images, 512, limit=5000)
            )
        paths = sorted((study.data / "real/imagenet-val-originals").iterdir())
        return (Image.open(path).convert("RGB") for path in paths)

    def energies(name: str, change: Change) -> np.ndarray:
        def compute() -> list[float]:
            return eld_jax.score(map(change, photographs()), study.scorer).tolist()

        return np.array(study.remember(f"confound-{name}", compute, study.scorer.fingerprint))

    plain, rows = energies("untouched", lambda picture: picture), []
    for name, change in (("Untouched", lambda picture: picture), *changes()):
        changed = plain if name == "Untouched" else energies(name, change)
        shifts = (changed - plain) * db_per_nat(64 * 64)
        pelds = (eld_jax.peld(changed, reference=each) for each in (plain, study.reference))
        shift = f"{shifts.mean():+.2f} ± {shifts.std() / len(shifts) ** 0.5:.2f}"
        rows.append([name, shift, *(f"{each:.3f}" for each in pelds)])
    headers = [
        f"{len(plain):,} photographs",
        "Shift, dB/dim",
        "pELD to the untouched",
        "pELD to the reference",
    ]
    study.publish("confounds", table(headers, rows))


if __name__ == "__main__":
    command(main)
