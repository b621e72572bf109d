"""An image's size as it is stored, and the EXIF orientation that turns it upright."""

from typing import NamedTuple

from PIL import ExifTags, Image

from eld_jax.decode.metadata import orientation_of, upright
from eld_jax.decode.pictures import Stored

UPRIGHT = 1
_TURNS, _SIDEWAYS = range(1, 9), range(5, 9)
# Any other turn undoes itself.
_UNDOING = {6: 8, 8: 6}


class Frame(NamedTuple):
    size: tuple[int, int]
    turn: int = UPRIGHT

    @classmethod
    def of(cls, stored: Stored) -> "Frame":
        if isinstance(stored, Image.Image):
            size, turn = stored.size, orientation_of(stored)
        else:
            size, turn = (stored.values.shape[1], stored.values.shape[0]), stored.orientation
        return cls(size, turn if turn in _TURNS else UPRIGHT)

    def scaled(self, scale: float) -> "Frame":
        width, height = (max(round(side * scale), 1) for side in self.size)
        return Frame((width, height), self.turn)

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.size[1], self.size[0]) if self.turn in _SIDEWAYS else self.size

    @property
    def is_wide(self) -> bool:
        return self.size[0] > self.size[1]

    @property
    def shows_its_turn(self) -> bool:
        """Whether the shape alone tells the stored image from the upright one."""
        return self.turn == UPRIGHT or self.upright_size != self.size

    def turned_back(self, picture: Image.Image) -> Image.Image:
        return upright(picture, _UNDOING.get(self.turn, self.turn))


def exif_of(turn: int) -> bytes:
    if turn == UPRIGHT:
        return b""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = turn
    return exif.tobytes()
