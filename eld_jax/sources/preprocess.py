"""The one path from a picture to the pixels that a scorer sees."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32, UInt8
from PIL import Image

from eld_jax.errors import InputError
from eld_jax.options import Resize

_FILTERS = {"box": Image.Resampling.BOX, "bicubic": Image.Resampling.BICUBIC}
LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Preprocessing:
    """Squash the whole image to one size.

    `box` resizes in RGB and then takes luma, as ImageNet64 was made. `bicubic` takes luma first,
    as the official ELD release does.
    """

    height: int = 64
    width: int = 64
    channels: int = 1
    resize: Resize = "box"

    def __post_init__(self) -> None:
        if self.resize not in _FILTERS:
            raise InputError(f"resize must be box or bicubic, not {self.resize!r}")
        if self.channels not in (1, 3) or min(self.height, self.width) < 1:
            raise InputError(f"images cannot have the shape {self.image_shape}")

    def __str__(self) -> str:
        colour = "gray" if self.channels == 1 else "RGB"
        return f"{self.width}x{self.height} {colour}, {self.resize} filter"

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def dimensions(self) -> int:
        return self.height * self.width * self.channels

    def __call__(self, picture: Image.Image) -> UInt8[np.ndarray, "h w c"]:
        """`picture` is opaque and 8-bit: mode L or RGB."""
        mode = "L" if self.channels == 1 else "RGB"
        if self.resize == "bicubic":
            picture = picture.convert(mode)
        picture = picture.resize((self.width, self.height), _FILTERS[self.resize])
        return np.asarray(picture.convert(mode)).reshape(self.image_shape)

    def resize_weights(self, before: int, after: int) -> Float32[np.ndarray, "after before"]:
        """The filter along one axis as a matrix, taken from Pillow so that the two agree."""
        identity = Image.fromarray(np.eye(before, dtype=np.float32))
        return np.asarray(identity.resize((before, after), _FILTERS[self.resize]))
