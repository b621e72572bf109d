"""Write images that were made here, as a source that can be read again."""

import os
from collections.abc import Iterable
from itertools import chain

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from eld_jax.decode.layouts import channels_last
from eld_jax.files.filling import filling
from eld_jax.files.writing import as_output
from eld_jax.progress import track


def save_images(
    batches: Iterable[UInt8[np.ndarray, "n h w c"]], count: int, output: str | os.PathLike[str]
) -> None:
    """As numbered PNGs, in a folder that is new or empty."""
    with filling(as_output(output, is_folder=True)) as folder, track("Writing", count) as advance:
        for number, image in enumerate(chain.from_iterable(batches)):
            Image.fromarray(channels_last(image)).save(folder / f"{number:07d}.png")
            advance(1)
