"""TIFFs as tifffile, ImageJ and Pillow write them."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image

from eld_jax import InputError, compare, export_selection, score_to_table, select_images
from eld_jax.decode import tiff as tiff_reader
from eld_jax.sources.images import open_images
from tests.helpers import assert_reads_as, encode, photos, picture, read, tar_bytes, zip_bytes

RGB = photos(6)
GRAY = RGB[..., 0]
FIRST = np.moveaxis(RGB[0], 2, 0)
SIX = np.dstack([RGB[1], RGB[0]])


@pytest.fixture
def write(tmp_path):
    def write(values, name="x.tif", **options):
        tifffile.imwrite(tmp_path / name, values, **options)
        return tmp_path / name

    return write


SINGLE = {
    "planar": (FIRST, {"photometric": "rgb", "planarconfig": "separate"}),
    "planar, 16 bits": (FIRST * np.uint16(257), {"photometric": "rgb", "planarconfig": "separate"}),
    "float": (np.float32(RGB[0] / 255), {"photometric": "rgb"}),
    "half": (np.float16(RGB[0] / 255), {"photometric": "rgb"}),
    "big-endian BigTIFF": (RGB[0] * np.uint16(257), {"byteorder": ">", "bigtiff": True}),
    "tiles": (RGB[0], {"tile": (16, 16), "compression": "zstd"}),
    "predictor": (RGB[0] * np.uint16(257), {"compression": "lzw", "predictor": True}),
    "CMYK, 16 bits": (
        np.dstack([~RGB[0], 0 * GRAY[0]]) * np.uint16(257),
        {"photometric": "separated"},
    ),
    "opaque alpha": (np.dstack([RGB[0], 0 * GRAY[0] + 255]), {"photometric": "rgb"}),
}


@pytest.mark.parametrize("kind", SINGLE)
def test_one_picture_however_it_is_stored(write, kind):
    assert_reads_as(write(SINGLE[kind][0], **SINGLE[kind][1]), RGB[:1])


def test_white_as_zero(write):
    assert_reads_as(write(~GRAY[0] * np.uint16(257), photometric="miniswhite"), GRAY[:1])


STACKS = {
    "shaped": (GRAY, {}),
    "plain pages": (GRAY, {"metadata": None, "compression": "zlib"}),
    "ImageJ": (GRAY.reshape(2, 3, 32, 32), {"imagej": True, "metadata": {"axes": "TZYX"}}),
    "one directory": (GRAY, {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}),
    "OME": (GRAY * np.uint16(257), {"ome": True, "metadata": {"axes": "ZYX"}}),
    "volume": (GRAY, {"volumetric": True, "tile": (2, 16, 16), "photometric": "minisblack"}),
    "colour": (RGB, {"photometric": "rgb"}),
    "planar colour": (np.moveaxis(RGB, 3, 1), {"photometric": "rgb", "planarconfig": "separate"}),
}


@pytest.mark.parametrize("kind", STACKS)
@pytest.mark.parametrize("inside", [None, "x.tar", "x.tgz", "x.zip"])
def test_each_slice_of_a_stack_is_an_image(write, tmp_path, kind, inside):
    path = write(STACKS[kind][0], **STACKS[kind][1])
    if inside:
        members = [("scans/x.tif", path.read_bytes())]
        packed = tar_bytes(members, "w:gz" if "gz" in inside else "w")
        (path := tmp_path / inside).write_bytes(zip_bytes(members) if "zip" in inside else packed)
    assert_reads_as(path, RGB if "colour" in kind else GRAY)


def test_pages_of_any_size_and_mode_are_all_read(tmp_path):
    pages = [picture(GRAY[1]).convert("P"), picture(RGB[2].repeat(2, 0)), picture(RGB[3, :16, :16])]
    (tmp_path / "x.tif").write_bytes(encode(RGB[0], "TIFF", save_all=True, append_images=pages))
    found = read(tmp_path)[0]
    assert len(found) == 4
    for expected in (RGB[0], np.dstack([GRAY[1]] * 3), RGB[2]):
        assert any((each == expected).all() for each in found)


@pytest.mark.parametrize("how", ["subifds", "reduced", "unmarked", "preview first"])
def test_a_pyramid_is_one_image(tmp_path, how):
    base = RGB[0].repeat(2, 0).repeat(2, 1)
    with tifffile.TiffWriter(tmp_path / "x.tif") as file:
        if how == "preview first":
            file.write(base[::4, ::4], subfiletype=1)
        file.write(base, subifds=2 if how == "subifds" else None, tile=(16, 16))
        for step in (2, 4):
            file.write(base[::step, ::step], subfiletype=int(how != "unmarked"))
    assert [each.id for each in open_images(tmp_path).samples()] == ["x.tif"]
    assert_reads_as(tmp_path, RGB[:1])


def test_a_slide_over_the_limit_is_read_at_its_largest_level_within_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_reader, "MAX_PIXELS", 32 * 32)
    with tifffile.TiffWriter(tmp_path / "x.tif") as file:
        file.write(np.zeros((64, 64, 3), np.uint8), subifds=2)
        file.write(RGB[0], subfiletype=1)
        file.write(RGB[0, ::2, ::2], subfiletype=1)
    assert_reads_as(tmp_path, RGB[:1])


BANDS = {
    "together": (SIX, {"photometric": "minisblack", "planarconfig": "contig"}),
    "apart": (np.moveaxis(SIX, 2, 0), {"photometric": "minisblack", "planarconfig": "separate"}),
    "RGB and more": (SIX, {"photometric": "rgb", "extrasamples": (0, 0, 0), "planarconfig": 1}),
    "as tifffile guesses": (SIX, {}),
    "channels": (np.moveaxis(SIX, 2, 0), {"imagej": True, "metadata": {"axes": "CYX"}}),
}


@pytest.mark.parametrize("kind", BANDS)
def test_many_bands_need_a_choice(write, kind):
    path = write(BANDS[kind][0], **BANDS[kind][1])
    with pytest.raises(InputError, match=r"6 bands.*--bands 1,2,3"):
        read(path)
    assert_reads_as(path, RGB[:1], bands="4,5,6")
    assert_reads_as(path, GRAY[1:2], bands=1)
    with pytest.raises(InputError, match="--bands"):
        read(path, bands=(5, 6, 7))


def test_the_channels_of_a_hyperstack_are_bands_of_each_slice(write):
    path = write(np.moveaxis(RGB, 3, 1), imagej=True, metadata={"axes": "ZCYX"})
    assert_reads_as(path, RGB[..., ::-1], bands=(3, 2, 1))


@pytest.mark.parametrize("axis", [1, 3])
def test_arrays_have_bands_too(axis):
    array = np.moveaxis(np.concatenate([RGB[::-1], RGB], axis=3), 3, axis)
    with pytest.raises(InputError, match="--bands"):
        read(array)
    assert_reads_as(array, RGB, bands=[4, 5, 6])


@pytest.mark.parametrize("tag", ["unassalpha", "assocalpha", "unspecified"])
@pytest.mark.parametrize("margin", [0, 20])
def test_infrared_is_no_mask_whatever_it_is_called(write, tag, margin):
    values = np.dstack([RGB[0], GRAY[1]])
    values[:margin] = 0
    for source in (write(values, photometric="rgb", extrasamples=[tag]), values[None]):
        with pytest.raises(InputError, match="--bands 1,2,3"):
            read(source)
        assert_reads_as(source, values[None, ..., :3], bands="1,2,3")


ROWS = np.arange(32)[:, None] + np.zeros(32, int)
MASKS = {"cut out": 255 * (GRAY[1] > 128), "gradient": ROWS * 8 + 7, "even": 0 * ROWS + 100}


@pytest.mark.parametrize("kind", [*MASKS, "a picture"])
def test_a_mask_is_composited_on_white(write, kind):
    mask = np.uint8(MASKS.get(kind, GRAY[1]))
    expected = 255 - (255 - RGB[:1]) * (mask[..., None] / 255)
    path = write(np.dstack([RGB[0], mask]), photometric="rgb", extrasamples=["unassalpha"])
    assert_reads_as(path, expected, atol=1, bands=None if kind in MASKS else "1,2,3,alpha")
    multiplied = np.dstack([np.uint8(np.rint(RGB[0] * (mask[..., None] / 255))), mask])
    assert_reads_as(write(multiplied, photometric="rgb", extrasamples=[1]), expected, atol=1)


def test_a_reference_shares_the_bands_only_where_it_needs_them(write, scorer, tmp_path):
    path = write(SIX, **BANDS["together"][1])
    Image.fromarray(RGB[0]).save(tmp_path / "real.png")
    for real in (path, tmp_path / "real.png", RGB[:1]):
        assert compare(path, reference=real, scorer=scorer, bands="4,5,6")[0].eld == 0
    given = {"reference": RGB, "scorer": scorer, "bands": "3,2,1"}
    with pytest.raises(InputError, match="--reference-bands 1,2,3"):
        compare(RGB[..., ::-1], **given)
    assert compare(RGB[..., ::-1], **given, reference_bands="1,2,3")[0].eld == 0


@pytest.mark.parametrize("kind", ["shaped", "plain pages", "one directory"])
def test_a_stack_cut_short_never_passes_for_whole(write, scorer, tmp_path, kind):
    whole = write(STACKS[kind][0], **STACKS[kind][1]).read_bytes()
    for end in range(500, len(whole) - 200, 700):
        (tmp_path / "x.tif").write_bytes(whole[:end])
        update = score_to_table(tmp_path / "x.tif", tmp_path / str(end), scorer)
        assert update.failure or update.scored == 6, end


def test_a_stack_is_sampled_resumed_and_exported(write, scorer, tmp_path):
    path, table = write(GRAY * np.uint16(16)), tmp_path / "table"
    assert score_to_table(path, table, scorer, limit=2, value_range=(0, 4080))[:2] == (2, 0)
    assert score_to_table(path, table, scorer, value_range=(0, 4080))[:2] == (4, 2)
    assert sorted(pq.read_table(table)["id"].to_pylist()) == [f"x.tif:{i}" for i in range(6)]
    export_selection(select_images(table, 6, scorer=scorer), tmp_path / "out")
    exported = sorted(each[..., 0].tobytes() for each in read(tmp_path / "out")[0])
    assert exported == sorted(each.tobytes() for each in GRAY)


def test_pages_that_form_a_loop_are_reported(write):
    path = write(GRAY, metadata=None)
    with tifffile.TiffFile(path) as file:
        last, first = file.pages.next_page_offset, file.pages.first.offset
    content = bytearray(path.read_bytes())
    content[last : last + 4] = first.to_bytes(4, "little")
    path.write_bytes(content)
    with pytest.raises(InputError, match="could not be read"):
        read(path)


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_a_stack_whose_axes_were_not_named(write, flavour):
    assert_reads_as(write(slices := photos(12)[..., 0], **{flavour: True}), slices)
