"""`--export-size`."""

import io

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps

from eld_jax import InputError, export_selection, select_images
from eld_jax.sources.images import open_images
from tests.curation.exports import FORMATS, everything, manifest, members
from tests.helpers import encode, picture, saved, scenes, tar_bytes, write_files

SCENES = scenes(10, size=192)
WIDE = SCENES[:, :128]


def tagged(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def opened(content):
    return Image.open(io.BytesIO(content))


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def shrink(scorer, tmp_path, files, size, kind="folder", **reading):
    """The exported bytes, by the name of the original."""
    pool = write_files(tmp_path / "pool", files.items())
    selection = select_images(pool, len(files), method="uniform", scorer=scorer, **reading)
    export_selection(selection, out := tmp_path / "out", format=kind, size=size)
    found = {each.id: each.content for each in open_images(out).samples()}
    found = {k: v if isinstance(v, bytes) else v.read_bytes() for k, v in found.items()}
    return {row["id"]: found[row["file"]] for row in manifest(out)}


@pytest.mark.parametrize("kind", FORMATS)
def test_the_short_side_shrinks_and_a_small_image_keeps_its_bytes(scorer, tmp_path, kind):
    files = {
        "wide.jpg": encode(WIDE[0], "JPEG", quality=95),
        "tall.png": encode(SCENES[1, :, :96]),
        "exact.jpg": encode(SCENES[2, :32], "JPEG"),
        "small.png": encode(SCENES[3, :20, :30]),
        "array.tar": tar_bytes([("a.npy", saved(np.save, WIDE[4:5]))]),
    }
    found = shrink(scorer, tmp_path, files, 32, kind)
    assert (found["exact.jpg"], found["small.png"]) == (files["exact.jpg"], files["small.png"])
    for name, original, format_name, size in [
        ("wide.jpg", WIDE[0], "JPEG", (48, 32)),
        ("tall.png", SCENES[1, :, :96], "PNG", (32, 64)),
        ("array.tar:a.npy:0", WIDE[4], "PNG", (48, 32)),
    ]:
        image = opened(found[name])
        assert (image.format, image.size) == (format_name, size)
        expected = picture(original).resize(size, Image.Resampling.LANCZOS)
        assert difference(image, expected) <= (5 if format_name == "JPEG" else 0)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP"])
def test_every_orientation_comes_out_upright(scorer, tmp_path, format_name):
    files = {
        f"{turn}.{format_name}": encode(WIDE[turn], format_name, exif=tagged(turn), quality=95)
        for turn in range(1, 9)
    }
    for name, content in shrink(scorer, tmp_path, files, 32).items():
        image, upright = opened(content), ImageOps.exif_transpose(opened(files[name]))
        assert (image.format, dict(image.getexif())) == (format_name, {})
        assert image.size == (upright.width // 4, upright.height // 4)
        assert difference(image, upright.resize(image.size, Image.Resampling.LANCZOS)) < 5


def test_transparency_palettes_depth_and_colour_profiles(scorer, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    with_alpha = np.dstack([WIDE[0], np.full((128, 192), 128, np.uint8)])
    files = {
        "alpha.png": encode(with_alpha),
        "palette.png": encode(picture(WIDE[1]).quantize(200)),
        "deep.png": encode(WIDE[2, ..., 0].astype(np.uint16) * 257),
        "profile.jpg": encode(WIDE[3], "JPEG", icc_profile=profile),
        "cmyk.jpg": encode(picture(WIDE[4]).convert("CMYK"), "JPEG"),
        "lossless.webp": encode(WIDE[5], "WEBP", lossless=True),
    }
    found = {k: opened(v) for k, v in shrink(scorer, tmp_path, files, 64).items()}
    small = [picture(each).resize((96, 64), Image.Resampling.LANCZOS) for each in WIDE]
    assert found["alpha.png"].getchannel("A").getextrema() == (128, 128)
    assert found["profile.jpg"].info["icc_profile"] == profile
    assert difference(found["palette.png"], small[1]) < 4
    assert difference(found["deep.png"], small[2].getchannel("R")) == 0
    assert difference(found["cmyk.jpg"], small[4]) < 5
    assert difference(found["lossless.webp"], small[5]) == 0


def test_reading_options_apply_to_the_small_images_too(scorer, tmp_path):
    images = {"large.png": WIDE[0], "small.png": SCENES[1, :20, :20]}
    files = {k: imagecodecs.png_encode(v.astype(np.uint16, "C") * 4) for k, v in images.items()}
    found = shrink(scorer, tmp_path, files, 32, value_range=(0, 1020))
    assert difference(opened(found["small.png"]), images["small.png"]) == 0
    assert np.mean(opened(found["large.png"])) == pytest.approx(WIDE[0].mean(), abs=0.5)


def with_masks(scorer, tmp_path, files):
    pool = write_files(tmp_path, [("a.tar", tar_bytes((f"a.{s}", c) for s, c in files.items()))])
    selection = everything(pool / "a.tar", 1, scorer)
    export_selection(selection, tmp_path / "out", format="webdataset", size=32)
    return {name[10:]: c for name, c in members(tmp_path / "out/000000.tar").items()}


@pytest.mark.parametrize("drawn_on", ["stored", "upright", "tagged"])
@pytest.mark.parametrize(("turn", "width"), [(1, 192), (3, 192), (6, 192), (7, 192), (8, 128)])
def test_a_mask_stays_aligned(scorer, tmp_path, turn, width, drawn_on):
    classes = np.zeros((128, width), np.uint8)
    classes[:48, :80] = 9
    image = encode(np.uint8(WIDE[0, :, :width] // 4 + 20 * classes[..., None]), exif=tagged(turn))
    mask = encode(classes, exif=tagged(turn))
    if drawn_on != "tagged":
        mask = encode(classes if drawn_on == "stored" else ImageOps.exif_transpose(opened(mask)))
    found = with_masks(scorer, tmp_path, {"png": image, "mask.png": mask})
    image, mask = opened(found["png"]), opened(found["mask.png"])
    assert ImageOps.exif_transpose(image).size[turn > 4] == width // 4
    if drawn_on != "stored":  # Each is read in the way that aligned the originals.
        image, mask = map(ImageOps.exif_transpose, (image, mask))
    assert set(np.unique(mask)) == {0, 9}
    np.testing.assert_array_equal(np.asarray(image)[..., 0] > 128, np.asarray(mask) == 9)


def test_masks_keep_their_kind_of_values(scorer, tmp_path, rng):
    values = rng.integers(2**16, size=(128, 192), dtype=np.uint16)
    palette = picture(WIDE[1]).quantize(5)
    files = {
        "png": encode(WIDE[0]),
        "depth.png": encode(values),
        "seg.png": encode(palette),
        "normal.tif": encode(np.float32(values), "TIFF"),
        "mask.npy": saved(np.save, values > 9000),
        "label.json": b"{}",
    }
    found = with_masks(scorer, tmp_path, files)
    np.testing.assert_array_equal(opened(found["depth.png"]), values[2::4, 2::4])
    np.testing.assert_array_equal(opened(found["seg.png"]), np.asarray(palette)[2::4, 2::4])
    np.testing.assert_array_equal(opened(found["normal.tiff"]), values[2::4, 2::4])
    np.testing.assert_array_equal(np.load(io.BytesIO(found["mask.npy"])), values[2::4, 2::4] > 9000)
    assert found["label.json"] == b"{}"


def test_a_damaged_mask_is_named(scorer, tmp_path):
    with pytest.raises(InputError, match=r"a\.tar:a\.png has a mask\.png that cannot be decoded"):
        with_masks(scorer, tmp_path, {"png": encode(WIDE[0]), "mask.png": encode(WIDE[1])[:999]})
    assert not (tmp_path / "out").exists()
