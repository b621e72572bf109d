"""The images of a TIFF file, by tifffile: each slice of a stack is one, and so is a pyramid."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from eld_jax.decode.layouts import is_channels_last
from eld_jax.decode.pixels import MAX_PIXELS, TIFF, TOO_LARGE, Raster, UnusableImage
from eld_jax.decode.tiff_directory import has_last_page

# It remarks on odd tags. A file that cannot be used is reported as skipped.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_MAX_BYTES = 4 * 2**30
_COLOURS: dict[int, int] = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.SEPARATED: 4}
_GRAYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
# What a slide scanner keeps beside the slide.
_NOT_THE_SLIDE = ("thumbnail", "label", "macro", "overview", "map")
_STATED_BITS = re.compile(r'SignificantBits="(\d+)"|"BitDepth": ?"?(\d+)')
_MAX_SAMPLE_VALUE, _ORIENTATION, _IMAGEJ_INFO, _NO_DATA = 281, 274, 50839, 42113
_MOST_CHANNELS, _NAMES_CHANNELS = 7, re.compile(r"mode=co|<Channel [^>]*Name=")
_SAME_PICTURE = 0.9
CUT_SHORT = "it is cut short"


class Series:
    """Images of one shape. The pages of one that differ only in their channel are its bands."""

    def __init__(
        self, levels: list[tifffile.TiffPageSeries], file: tifffile.TiffFile, stream: IO[bytes]
    ):
        self._stream = stream
        fitting = (each for each in levels if _pixels(each) <= MAX_PIXELS)
        self._series, self._file = next(fitting, levels[0]), file
        self._page = page = self._series.keyframe
        shape, axes = self._series.shape, self._series.axes
        pages = math.prod(shape) // max(page.size, 1)
        leading = next((i for i in range(len(shape)) if math.prod(shape[:i]) == pages), len(shape))
        grid = np.arange(pages).reshape(shape[:leading])
        channel = axes.find("C", 0, leading)
        # tifffile calls a stack's one axis channels, unless it is told otherwise.
        if (
            grid.shape == (pages,)
            and pages > _MOST_CHANNELS
            and not _NAMES_CHANNELS.search(page.description)
        ):
            channel = -1
        # tifffile writes an array `[h, w, 6]` as pages of `[w, 6]`, unless it is told otherwise.
        self._is_on_its_side = axes == "QYX" and is_channels_last(shape)
        if self._is_on_its_side:
            channel = 0
        grid = np.moveaxis(grid, channel, -1) if channel >= 0 else grid[..., None]
        self._pages = grid.reshape(-1, grid.shape[-1])
        self._depth = page.imagedepth

    def __len__(self) -> int:
        return len(self._pages) * self._depth

    @property
    def image_bytes(self) -> int:
        return self._page.nbytes * self._pages.shape[1] // self._depth

    def read(self, index: int) -> Raster | Image.Image:
        page, (group, level) = self._page, divmod(index, self._depth)
        if _pixels(self._series) > MAX_PIXELS:
            raise UnusableImage(TOO_LARGE)
        if self.image_bytes * self._depth > _MAX_BYTES:
            raise UnusableImage("is a TIFF with over 4 GiB of values in one image")
        if page.photometric in _SENSOR_DATA:
            raise UnusableImage("is a camera raw file; convert it to PNG or JPEG")
        is_plain = page.photometric in _GRAYS or page.photometric in _COLOURS
        if not is_plain or page.bitspersample < 8:
            return self._by_pillow(int(self._pages[group, 0]))
        # A page's five axes are planes, depth, rows, columns and samples.
        planes = [self._values(number)[:, level] for number in self._pages[group].tolist()]
        joined = planes[0] if len(planes) == 1 else np.concatenate(planes)
        values = np.moveaxis(joined, 0, 2).reshape(*joined.shape[1:3], -1)
        if values.dtype.kind in "if" and _NO_DATA in page.tags:
            is_missing = (values == page.nodata) | np.isnan(values)
            values = np.where(is_missing, values[~is_missing].min(initial=0), values)
        if self._is_on_its_side:
            return self._described._replace(values=np.moveaxis(values, 2, 0), colours=None)
        return self._described._replace(values=values[..., 0] if values.shape[2] == 1 else values)

    def is_smaller_copy_of(self, other: "Series") -> bool:
        """As a preview or a pyramid's level is, in a file that does not mark them."""
        own, whole = (
            np.array([each._page.imagewidth, each._page.imagelength]) for each in (self, other)
        )
        is_smaller = own[0] < whole[0] and abs(own[1] - whole[1] * own[0] / whole[0]) <= 1
        if not (is_smaller and len(self) == len(other) == 1):
            return False
        with suppress(UnusableImage), np.errstate(all="ignore"):
            return bool(np.corrcoef(self._sketch, other._sketch)[0, 1] > _SAME_PICTURE)
        return False

    @cached_property
    def _sketch(self) -> np.ndarray:
        image = self.read(0)
        values = image.values if isinstance(image, Raster) else np.asarray(image.convert("L"))
        gray = np.atleast_3d(values).mean(axis=2, dtype=np.float32)
        return np.asarray(Image.fromarray(gray).resize((8, 8), Image.Resampling.BOX)).ravel()

    @cached_property
    def _described(self) -> Raster:
        page = self._page
        return Raster(
            np.empty(0),
            TIFF,
            self._stated_white(),
            _COLOURS.get(page.photometric, 1),
            is_premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
            is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
            orientation=int(page.tags.valueof(_ORIENTATION, 1)),
        )

    def _values(self, number: int) -> np.ndarray:
        key, handle = self._page, self._file.filehandle
        if (start := self._series.dataoffset) is not None:  # A large stack lists only one page.
            if start + (number + 1) * key.nbytes > handle.size:
                raise ValueError(CUT_SHORT)
            handle.seek(start + number * key.nbytes)
            stored = np.dtype(self._file.byteorder + np.dtype(key.dtype).char)
            return handle.read_array(stored, key.size).reshape(key.shaped)
        if (page := self._series[number]) is None:
            raise UnusableImage("is a slice that the TIFF names and does not hold")
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > handle.size:
            raise ValueError(CUT_SHORT)
        return page.asarray(squeeze=False, maxworkers=1)

    def _by_pillow(self, number: int) -> Image.Image:
        """It converts palettes, faxes and other colour spaces, and turns them upright."""
        self._stream.seek(0)
        picture = Image.open(self._stream, formats=[TIFF])
        picture.seek(self._series[number].index)  # type: ignore[union-attr]
        picture.load()
        return picture

    def _stated_white(self) -> int | None:
        page = self._page
        if page.dtype is None or page.dtype.kind != "u":
            return None
        first = self._file.pages.first
        about = first.description + str(first.tags.valueof(_IMAGEJ_INFO, ""))
        bits = [page.bitspersample, *(int(a or b) for a, b in _STATED_BITS.findall(about)[:1])]
        largest = int(np.max(page.tags.valueof(_MAX_SAMPLE_VALUE, 0)))
        if largest >= 255 and largest & (largest + 1) == 0:  # Any other is this picture's own.
            bits.append(largest.bit_length())
        least = min(filter(None, bits))
        return 2**least - 1 if least < 8 * page.dtype.itemsize else None


def _pixels(series: tifffile.TiffPageSeries) -> int:
    return series.keyframe.imagewidth * series.keyframe.imagelength


@contextmanager
def opened(stream: IO[bytes]) -> Iterator[tuple[list[Series], bool]]:
    """The file's series, and whether its last page is there. No other file is opened."""
    is_whole = has_last_page(stream)
    stream.seek(0)
    with tifffile.TiffFile(stream, name="image.tif", _multifile=False) as file:
        found = [each for each in file.series if not _is_accessory(each, file)] or file.series[:1]
        if not found:
            raise ValueError(CUT_SHORT)
        first, *others = (
            Series(levels, file, stream) for each in found for levels in _pyramids(each)
        )
        kept = [each for each in others if not each.is_smaller_copy_of(first)]
        yield [first, *kept], is_whole and not _has_lost_slices(file)


def _pyramids(series: tifffile.TiffPageSeries) -> list[list[tifffile.TiffPageSeries]]:
    """tifffile takes any page of half the size for a level, though it may be another picture."""
    pages = [each.keyframe for each in series.levels[1:]]
    is_marked = all(page.is_reduced or page.is_subifd or page.is_tiled for page in pages)
    return [series.levels] if is_marked else [[each] for each in series.levels]


def _is_accessory(series: tifffile.TiffPageSeries, file: tifffile.TiffFile) -> bool:
    page = series.keyframe
    is_named = series is not file.series[0] and series.name.lower() in _NOT_THE_SLIDE
    return page.is_reduced or page.is_mask or is_named


def _has_lost_slices(file: tifffile.TiffFile) -> bool:
    """Of a stack that lists only its first page, which is all that tifffile finds in a cut one."""
    first = file.pages.first
    is_demoted = (file.is_imagej or file.is_shaped) and file.series[0].kind in (
        "generic",
        "uniform",
    )
    if not is_demoted or len(file.pages) > 1:
        return False
    return (
        first.offset < first.dataoffsets[-1] + first.databytecounts[-1] < file.filehandle.size - 1
    )
