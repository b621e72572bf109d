"""The two kinds of input. A passage of text is an array one row high, whose levels are tokens."""

import io
from typing import Protocol

import numpy as np
from jaxtyping import UInt8

from eld_jax.decode.alphabet import to_text
from eld_jax.decode.pictures import Content, as_8_bits, opened
from eld_jax.decode.pixel_options import PixelOptions

Shape = tuple[int, int, int]


class Medium(Protocol):
    """`can_be_blank` is whether a nearly constant input is one that shows nothing."""

    can_be_blank: bool

    def describe(self, shape: Shape, resize: str) -> str: ...

    def for_people(self, stack: UInt8[np.ndarray, "n h w c"]) -> np.ndarray | list[str]: ...

    def as_file(self, content: Content, options: PixelOptions) -> tuple[str, bytes]:
        """The suffix and content for an input that came from no file of its own."""
        ...


class _Images:
    can_be_blank = True

    def describe(self, shape: Shape, resize: str) -> str:
        return f"{shape[1]}x{shape[0]} {'gray' if shape[2] == 1 else 'RGB'}, {resize} filter"

    def for_people(self, stack: UInt8[np.ndarray, "n h w c"]) -> np.ndarray:
        return stack

    def as_file(self, content: Content, options: PixelOptions) -> tuple[str, bytes]:
        with opened(content) as stored:
            as_8_bits(stored, options).image.save(stream := io.BytesIO(), "PNG")
        return "png", stream.getvalue()


class _Text:
    can_be_blank = False

    def describe(self, shape: Shape, resize: str) -> str:
        return f"passages of {shape[1]} characters"

    def for_people(self, stack: UInt8[np.ndarray, "n h w c"]) -> list[str]:
        return list(map(to_text, stack))

    def as_file(self, content: Content, options: PixelOptions) -> tuple[str, bytes]:
        return "txt", to_text(np.asarray(content)).encode()


IMAGES: Medium = _Images()
TEXT: Medium = _Text()
