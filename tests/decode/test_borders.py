import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from eld_jax.decode.borders import border_widths, trimmed
from eld_jax.decode.preprocess import Preprocessing, resized
from tests.helpers import encode, photos, read

PHOTO = photos(1, 120)[0] // 2 + 60


@given(st.tuples(*[st.integers(0, 40)] * 4), st.sampled_from([0, 20, 240, 255]))
def test_any_padding_is_found_exactly(widths, level):
    padded = np.pad(PHOTO, (widths[:2], widths[2:], (0, 0)), constant_values=level)
    np.testing.assert_array_equal(trimmed(Image.fromarray(padded)), PHOTO)


@pytest.mark.parametrize("quality", [75, 95])
def test_padding_that_was_compressed_is_cut_to_within_a_pixel(quality):
    padded = ImageOps.expand(Image.fromarray(PHOTO), (0, 21), "white")
    data = encode(padded, "JPEG", quality=quality)
    assert np.abs(read([data], 120, trim=True)[0][0] - PHOTO.astype(int)).mean() < 5


def test_a_pale_sky_is_kept_as_far_as_the_other_side_shows_it_to_be_picture():
    picture = PHOTO.copy()
    picture[:30] = 255
    picture[30:60, :70] = 255
    padded = np.pad(picture, ((15, 15), (0, 0), (0, 0)), constant_values=255)
    assert border_widths(padded[None, ..., 0]).tolist() == [[15, 15, 0, 0]]


def test_a_plain_ground_a_gradient_and_a_blank_are_no_borders():
    ImageDraw.Draw(disc := Image.new("L", (64, 64), 255)).ellipse((8, 8, 55, 55), 40)
    gradient = np.tile(np.linspace(0, 250, 64).astype(np.uint8)[:, None], 64)
    ImageDraw.Draw(seven := Image.new("L", (64, 64))).line((12, 12, 50, 12, 25, 54), 255, 6)
    assert not border_widths(np.array([disc, seven, gradient, np.zeros((64, 64), np.uint8)])).any()


def test_most_padded_photographs_are_found_and_few_others(shared):
    pictures = [Image.open(p).convert("RGB") for p in shared.glob("real/imagenet-val-originals/*")]
    oblong = [each for each in pictures if min(each.size) < 0.9 * max(each.size)]
    padded = [ImageOps.pad(each, (256, 256), color="white") for each in oblong]
    plain, found = (
        border_widths(np.array([*map(Preprocessing(), own)])[..., 0]).any(axis=1).mean()
        for own in (pictures, padded)
    )
    assert plain <= 0.08
    assert found >= 0.95


@given(st.integers(1, 64), st.integers(1, 64))
def test_a_small_pictures_own_pixels_can_be_had_from_its_thumbnail(height, width):
    small = PHOTO[:height, :width]
    thumbnail = Preprocessing(64, 64, 3)(Image.fromarray(small))
    np.testing.assert_array_equal(
        resized(thumbnail[None], (width, height), Image.Resampling.NEAREST)[0], small
    )
