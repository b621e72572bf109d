"""Signs that an image's values may not mean what they were taken to mean, and the way to say."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from eld_jax.decode.pixel_options import PixelOptions
from eld_jax.decode.pixels import ARRAY, UnusableImage

# "dim": the values fill little of their range. "either": they suit a range that was given for other
# sources, and their type's own as well. With "outside" and "bands" there are no pixels.
Kind = Literal["dim", "clipped", "either", "outside", "bands"]

_USUAL_BITS = (1, 8, 10, 12, 14, 16)


class Doubt(NamedTuple):
    """For "bands", `high` is how many there are. `span` is the range that was tried."""

    kind: Kind
    format: str
    dtype: str
    low: float
    high: float
    span: tuple[float, float] = (0, 0)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


class Ambiguous(UnusableImage):
    """An option would make this image readable."""

    def __init__(self, doubt: Doubt, options: PixelOptions):
        super().__init__(explain([doubt], options))
        self.doubt = doubt


def explain(alike: Sequence[Doubt], options: PixelOptions, is_mixed: bool = False) -> str:
    """What follows an image's name. `is_mixed` if others of its type and source are in range."""
    doubt = alike[0]._replace(low=min(d.low for d in alike), high=max(d.high for d in alike))
    if doubt.kind == "bands":
        return _about_bands(doubt, options)
    black, white = doubt.span
    span = f"[{black:g}, {white:g}]"
    fault = {
        "dim": f"which fill little of {span}",
        "clipped": f"many of them outside {span}",
        "either": "which may not be in the range that was given for other images too",
        "outside": f"outside {span}",
    }[doubt.kind]
    advice = _advice(doubt, options)
    if doubt.kind == "dim":
        advice += f", or {options.flag('value-range')} {black:g} {white:g} if it is simply dark"
    if doubt.kind == "either" and doubt.dtype == "uint8" and options.value_range:
        advice += " or {} {:g} {:g}".format(options.flag("value-range"), *options.value_range)
    if is_mixed:
        advice += "; the source's other images differ, so give these as a source of their own"
    elif not options.is_reference and (options.shares_range or doubt.kind == "either"):
        advice += (
            ", in an eld score of its own if other candidates or files differ, and with "
            "--reference-value-range if the reference does"
        )
    undone = " once normalising is undone" if options.normalised and doubt.is_float else ""
    undone = "" if doubt.kind == "either" else undone
    values = f"values from {doubt.low:.5g} to {doubt.high:.5g}{undone}"
    return f"is {_named(doubt)} with {values}, {fault}; give {advice}"


def _named(doubt: Doubt) -> str:
    article = "an" if doubt.dtype.startswith("int") else "a"
    return f"{article} {doubt.dtype} {'array' if doubt.format == ARRAY else doubt.format}"


def _advice(doubt: Doubt, options: PixelOptions) -> str:
    ranged, normalised = options.flag("value-range"), options.flag("normalised")
    low, high = doubt.low, doubt.high
    if not doubt.is_float:
        whites = (2**bits - 1 for bits in _USUAL_BITS)
        if low >= 0 and (white := next((each for each in whites if each >= high), None)):
            return f"{ranged} 0 {white}"
        return f"the values of black and white with {ranged} BLACK WHITE"
    if doubt.kind == "dim" and high < 2 / 255:
        return f"{ranged} 0 {1 / 255:.7f} if it was divided by 255 twice"
    if options.normalised and doubt.kind != "either":
        return f"the mean and SD that were used with {normalised}, or else {ranged} BLACK WHITE"
    if -0.52 < low < -0.45 and 0.45 < high < 0.52:
        return f"{ranged} -0.5 0.5"
    for black, white in ((0, 1), (-1, 1), (0, 255)):
        width = white - black
        fits = black - 0.2 * width < low and black + width / 4 < high < white + 0.2 * width
        if fits and not (options.value_range == (black, white) and doubt.kind != "either"):
            other = f" (for normalised tensors, {normalised})" if low < 0 else ""
            return f"{ranged} {black} {white}{other}"
    stated = f"the values of black and white with {ranged} BLACK WHITE"
    if low >= 0:
        return stated
    return f"{normalised} imagenet or {normalised} MEAN,SD if it was normalised, or else {stated}"


def _about_bands(doubt: Doubt, options: PixelOptions) -> str:
    count, flag = int(doubt.high), options.flag("bands")
    start = f"is {_named(doubt)} with {count} band{'s' * (count > 1)}"
    example = "1,2,3" if count > 2 else "1"
    if options.bands:
        given = ",".join(map(str, options.bands))
        return (
            f"{start}, which the bands {given} may not suit; choose others, as in {flag} {example}"
        )
    stacked = "as [n, h, w]" if doubt.format == ARRAY else "with the axes ZYX"
    alpha = f" ({flag} {example},alpha if the last is opacity)" if count in (2, 4) else ""
    return (
        f"{start} that are not plainly gray, RGB or a mask; choose one or three, "
        f"as in {flag} {example}{alpha}, or, if each is an image of its own, save them {stacked}"
    )
