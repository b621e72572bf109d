"""How to read a source where its files leave that open."""

import dataclasses
import fnmatch
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from eld_jax.arguments import require
from eld_jax.decode.pixel_options import PixelOptions
from eld_jax.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """
    Attributes:
        column: The column, key, TFDS feature or suffix that holds the images.
        ignore: Patterns for the files, folders and members of archives that are not to be read.
        columns: Other columns to read with each image.
        with_sidecars: Whether to read everything else that belongs to each image.
        side: Decides what messages call the column's option.
    """

    column: str | None = None
    pixels: PixelOptions = dataclasses.field(default_factory=PixelOptions)
    ignore: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    with_sidecars: bool = False
    side: Literal["", "candidate", "reference"] = ""

    @classmethod
    def of(
        cls,
        *,
        column: str | None = None,
        value_range: Any = None,
        normalised: Any = None,
        bands: Any = None,
        ignore: Any = None,
        trim: bool = False,
    ) -> "ReadOptions":
        """From the keywords that every call which reads images takes."""
        patterns = [ignore] if isinstance(ignore, str) else () if ignore is None else ignore
        if not isinstance(patterns, (list, tuple)) or not all(isinstance(p, str) for p in patterns):
            raise InputError(f"ignore takes a pattern or a list of them, not {ignore!r}")
        if not isinstance(column, str | None):
            raise InputError(f"a column is named by text, not by {column!r}")
        require("trim", trim, bool)
        pixels = PixelOptions.of(value_range, normalised, bands, bool(trim))
        return cls(column, pixels, tuple(patterns))

    def for_candidates(self, count: int) -> "ReadOptions":
        pixels = self.pixels.shared() if count > 1 else self.pixels
        return dataclasses.replace(self, pixels=pixels, side="candidate")

    def with_neighbours(self) -> "ReadOptions":
        pixels = dataclasses.replace(self.pixels, has_neighbours=self.pixels.scales)
        return dataclasses.replace(self, pixels=pixels)

    def for_reference(self, own: "ReadOptions") -> "ReadOptions":
        """These are the candidates' options, and `own` those given for the reference alone."""
        pixels = self.pixels.for_reference(own.pixels)
        return ReadOptions(own.column, pixels, self.ignore, side="reference")

    @property
    def column_flag(self) -> str:
        return f"--{self.side}-column" if self.side else "--column"

    def ignored(self) -> Callable[[str], object]:
        """A pattern matches a whole name, or any run of its folders and its last part."""
        patterns = (each.removeprefix("./").rstrip("/") for each in self.ignore)
        forms = (form for each in patterns for form in (re.escape(each), _as_regex(each)))
        return re.compile(f"(?:^|/)(?:{'|'.join(forms) or '(?!)'})(?:/|$)", re.DOTALL).search


def _as_regex(pattern: str) -> str:
    return re.sub(r"\\[Zz]$", "", fnmatch.translate(pattern))
