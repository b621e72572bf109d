import io
import struct
import zlib
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from eld_jax.decode.batches import decode_batch
from eld_jax.decode.pictures import decode
from eld_jax.decode.pixel_options import PixelOptions
from eld_jax.decode.pixels import UnusableImage
from eld_jax.decode.png import plain_png
from eld_jax.decode.preprocess import Preprocessing
from tests.helpers import encode, picture, textures

GRAY = textures(1, size=40)[0, :30, :, 0]
COLOUR = textures(1, size=40, channels=3)[0, :30]


class Decoded(NamedTuple):
    pixels: list
    width: int
    height: int
    format: str


def decoded(content, preprocessing=None, value_range=None):
    """A batch, with its shortcuts, has to give what the plain way gives, or the same fault."""
    prepare, options = preprocessing or Preprocessing(16, 16), PixelOptions.of(value_range)
    batch = decode_batch([content], [prepare], options)
    try:
        picture = decode(content, options)
    except UnusableImage as error:
        if repr(batch.faults) != repr({0: error}):
            pytest.fail(f"a batch gave {batch.faults}, not {error!r}")
        raise
    alone = Decoded([prepare(picture.image)], *picture.image.size, picture.format)
    np.testing.assert_array_equal(batch.stacks[0], alone.pixels)
    assert (*batch.sizes[0], *batch.formats) == alone[1:]
    return alone


def pixels(content, value_range=None):
    return decoded(content, value_range=value_range).pixels[0][..., 0]


def test_box_filter_averages_rgb_and_then_takes_luma():
    image = textures(1, size=32, channels=3)[0]
    expected = image.reshape(16, 2, 16, 2, 3).mean(axis=(1, 3)) @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(pixels(image), expected, atol=1.5)
    exact = picture(image).resize((16, 16), Image.Resampling.BOX).convert("L")
    np.testing.assert_array_equal(pixels(image), exact)


def test_bicubic_takes_luma_first():
    expected = picture(COLOUR).convert("L").resize((16, 16), Image.Resampling.BICUBIC)
    actual = decoded(COLOUR, Preprocessing(16, 16, 1, "bicubic")).pixels[0][..., 0]
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "content",
    [
        *(encode(picture(GRAY).convert(mode)) for mode in ("RGB", "RGBA", "LA", "P")),
        *(encode(GRAY.astype(np.uint16) * 257, format) for format in ("PNG", "TIFF", "PPM")),
        encode(np.float32(GRAY / 255), "TIFF"),
        encode(GRAY, "WEBP", lossless=True),
        encode(GRAY, "BMP"),
    ],
    ids=lambda _: "",
)
def test_one_picture_in_any_mode(content):
    np.testing.assert_array_equal(pixels(content), pixels(encode(GRAY)))


def test_transparency_is_composited_on_white():
    alpha = np.tile(np.uint8([0, 128, 255, 255]), (16, 4))
    for hidden in (0, 77):
        gray = np.where(alpha == 0, hidden, 55).astype(np.uint8)
        image = np.dstack([gray, gray, gray, alpha])
        for content in (image, encode(image)):
            np.testing.assert_array_equal(pixels(content), np.tile([255, 155, 55, 55], (16, 4)))


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_a_transparent_colour_is_white(dtype, scale):
    image = np.tile(np.array([10, 20], dtype) * scale, (16, 8))
    content = encode(image, transparency=10 * scale)
    np.testing.assert_array_equal(pixels(content), np.tile([255, 20], (16, 8)))


STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).T,
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_exif_orientation(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encode(STORED[orientation](GRAY).copy(), format, exif=exif, lossless=True)
    np.testing.assert_array_equal(pixels(content), pixels(GRAY))
    assert decoded(content)[1:] == (40, 30, format)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("image", [GRAY, COLOUR], ids=["gray", "colour"])
def test_a_jpeg_is_what_pillow_makes_of_it(orientation, image):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encode(image, "JPEG", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(pixels(content), pixels(np.asarray(expected)))


def test_exif_orientation_of_real_jpegs(shared):
    upright, *others = (pixels(path) for path in sorted((shared / "formats/exif").iterdir()))
    assert len(others) == 7
    for other in others:
        assert np.abs(other.astype(int) - upright).mean() < 2


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_only_the_first_frame_counts(format):
    content = encode(GRAY, format, save_all=True, append_images=[picture(~GRAY)], lossless=True)
    np.testing.assert_array_equal(pixels(content), pixels(GRAY))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_cut_short_is_never_scored(format, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # As many scripts do.
    whole = encode(textures(1, size=128, channels=3)[0], format)
    with pytest.raises(UnusableImage):
        pixels(whole[: len(whole) * 2 // 3])
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encode(np.float32(GRAY), "TIFF"), "float32 TIFF.*--value-range 0 255"),
        (np.full((4, 4), np.nan), "NaN"),
    ],
    ids=lambda _: "",
)
def test_causes(content, cause):
    with pytest.raises(UnusableImage, match=cause):
        pixels(content)


@pytest.mark.parametrize("side", [17_500, 32_000, 2**31 - 1])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_header_is_refused(side):
    content = bytearray(encode(GRAY))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(UnusableImage, match="300 megapixels"):
        pixels(bytes(content))


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photograph_passes():
    limit = Image.MAX_IMAGE_PIXELS
    assert (pixels(encode(Image.new("L", (16_320, 12_288), 90), "JPEG")) == 90).all()
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_are_rounded(dtype):
    nearly = np.clip((COLOUR - 0.3) / 255, 0, 1).astype(dtype)
    np.testing.assert_array_equal(pixels(nearly), pixels(encode(COLOUR)))


@pytest.mark.parametrize(("black", "white"), [(-1, 1), (0, 255)])
def test_other_ranges_must_be_stated(black, white):
    values = black + (white - black) * (np.vstack([GRAY, 0 * GRAY]) / 255)
    with pytest.raises(UnusableImage, match="--value-range"):
        pixels(values)
    np.testing.assert_array_equal(
        pixels(values, (black, white)), pixels(np.vstack([GRAY, 0 * GRAY]))
    )


def test_overshoot_is_clipped_but_a_wrong_range_is_refused():
    assert (pixels(np.full((4, 4), 1.2), (-1, 1)) == 255).all()
    with pytest.raises(UnusableImage, match="--value-range"):
        pixels(np.float32(GRAY), (-1, 1))


def test_every_real_format_decodes_or_names_its_cause(shared):
    for path in sorted((shared / "formats").glob("[mp]*/*.*")):
        assert pixels(path).shape == (16, 16), path
    with pytest.raises(UnusableImage, match="TIFF"):
        pixels(shared / "formats/exotic/rgb32f_color.tiff")


@pytest.mark.parametrize(("content", "flip"), [(b"\0\0", 0), (b"\0\0\0\1", 1)])
def test_a_damaged_chunk_beside_the_pixels_changes_nothing(content, flip):
    whole, chunk = encode(COLOUR), b"gAMA" + content
    added = struct.pack(">I", len(content)) + chunk + struct.pack(">I", zlib.crc32(chunk) ^ flip)
    np.testing.assert_array_equal(pixels(whole[:33] + added + whole[33:]), pixels(COLOUR))


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]), st.integers(0, 9))
def test_the_quick_png_decoder_gives_what_was_saved(height, width, channels, level):
    image = textures(1, size=40, channels=channels, seed=level)[0, :height, :width]
    content = encode(image, compress_level=level, dpi=(72, 72), icc_profile=b"any profile")
    np.testing.assert_array_equal(plain_png(content), picture(image))


def test_it_agrees_with_pillow_wherever_it_takes_a_file_of_pngsuite(shared):
    quick = {p: plain_png(p.read_bytes()) for p in (shared / "formats/pngsuite").glob("*.png")}
    taken = {path: pixels for path, pixels in quick.items() if pixels is not None}
    assert len(taken) > 10
    for path, found in taken.items():
        with Image.open(path) as expected:
            assert not expected.has_transparency_data
            np.testing.assert_array_equal(found, expected)
