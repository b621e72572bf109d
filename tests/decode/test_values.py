"""Depths, ranges and normalised tensors: each is read rightly, or refused with its option."""

import json
import re
import struct
import zlib
from functools import partial

import imagecodecs
import jax
import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from eld_jax import InputError, compare, score, score_to_table
from eld_jax.pipeline import ambiguity
from tests.helpers import assert_reads_as, encode, photos, read, saved, textures, write_files

RGB = photos(12)
GRAY = RGB[..., 1].copy()
MEAN, SD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def in_bits(images, bits):
    return np.rint(images * ((2**bits - 1) / 255)).astype(np.uint16)


def netpbm(values, white=65535):
    mark = b"P5" if values.ndim == 2 else b"P6"
    return b"%b\n# a remark\n32 32\n%d\n" % (mark, white) + values.astype(">u2").tobytes()


def with_stated_bits(values, bits):
    whole, chunk = imagecodecs.png_encode(values), b"sBIT" + bytes([bits])
    return whole[:33] + b"\0\0\0\1" + chunk + struct.pack(">I", zlib.crc32(chunk)) + whole[33:]


def tiff(values, **options):
    return saved(tifffile.imwrite, values, **options)


WRITERS = {"png": imagecodecs.png_encode, "tif": tiff, "ppm": netpbm}


def files(folder, images, write=imagecodecs.png_encode, suffix="png"):
    return write_files(folder, ((f"{i:03d}.{suffix}", write(x)) for i, x in enumerate(images)))


def hinted(source, **options):
    """The range that a refusal tells the user to give."""
    with pytest.raises(InputError) as refusal:
        read(source, **options)
    return tuple(
        map(float, re.search(r"give --value-range (\S+) ([\d.]+)", str(refusal.value)).groups())
    )


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("images", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("container", [*WRITERS, "array"])
def test_few_bits_in_sixteen_are_refused_with_the_range_that_reads_them(
    tmp_path, container, images, bits
):
    source = values = in_bits(images, bits)
    if container != "array":
        source = files(tmp_path, values, WRITERS[container], container)
    assert hinted(source) == (0, 2**bits - 1)
    assert_reads_as(source, images, value_range=(0, 2**bits - 1))


@pytest.mark.parametrize("container", WRITERS)
def test_sixteen_bits_in_colour_are_rounded(tmp_path, container):
    values = (in_bits(RGB, 16).astype(int) - 100).clip(0).astype(np.uint16)
    assert_reads_as(files(tmp_path, values, WRITERS[container], container), RGB)


STATED = {
    "PNG's sBIT": lambda x: with_stated_bits(x, 12),
    "PNG's sBIT, scaled": lambda x: with_stated_bits(np.uint16(np.rint(x * (65535 / 4095))), 12),
    "maxval": lambda x: netpbm(x, 4095),
    "MaxSampleValue": lambda x: tiff(x, extratags=[(281, "H", 1, 4095, True)]),
    "packed": lambda x: tiff(x, bitspersample=12),
    "OME": lambda x: tiff(x, ome=True, metadata={"SignificantBits": 12}),
    "JPEG 2000": lambda x: imagecodecs.jpeg2k_encode(x, bitspersample=12, reversible=True),
}


@pytest.mark.parametrize("how", STATED)
def test_the_depth_that_a_file_states_is_used(tmp_path, how):
    assert_reads_as(files(tmp_path, in_bits(GRAY, 12), STATED[how], "img"), GRAY)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.uint16])
def test_zeros_and_ones_are_not_taken_for_black(tmp_path, dtype):
    binary = (GRAY > 128).astype(dtype)
    mostly_empty = np.concatenate([binary, np.zeros((30, 32, 32), dtype)])
    sources = [binary, mostly_empty]
    if dtype == np.uint8:
        sources.append(files(tmp_path, binary.repeat(3, axis=1), encode))
    for source in sources:
        assert hinted(source) == (0, 1)
    assert_reads_as(binary, 255 * (GRAY > 128), value_range=(0, 1))
    assert_reads_as(GRAY > 128, 255 * (GRAY > 128))


def test_a_dead_sensor_cell_does_not_hide_twelve_bits():
    values = in_bits(GRAY, 12)
    values[:, 3, 3] = 65535
    assert hinted(values) == (0, 4095)


def test_floats_that_were_divided_twice():
    assert_reads_as(RGB / 255**2, RGB, value_range=hinted(RGB / 255**2))


def test_dark_photographs_are_not_refused(tmp_path):
    dark = GRAY // 24
    assert_reads_as(dark, dark)
    assert_reads_as(dark / 255, dark)
    assert_reads_as(files(tmp_path / "widened", dark * np.uint16(257)), dark)
    some_dark = np.concatenate([in_bits(GRAY, 16), in_bits(GRAY[:4], 12)])
    assert_reads_as(files(tmp_path / "some", some_dark), np.rint(some_dark / 257))
    lone = [*GRAY, in_bits(GRAY[0], 13)]
    assert len(read(files(tmp_path / "lone", lone))[0]) == 13


def test_a_range_leaves_the_bytes_beside_it_alone(tmp_path):
    source = files(tmp_path, [*GRAY[:10], *in_bits(GRAY[10:], 12)])
    assert hinted(source) == (0, 4095)
    assert_reads_as(source, GRAY, value_range=(0, 4095))


@pytest.mark.parametrize(
    ("dtype", "black", "white"), [("i2", -1024, 1016), ("i4", 0, 255_000), ("f4", 200, 310)]
)
def test_a_range_applies_to_signed_and_float_tiffs(tmp_path, dtype, black, white):
    values = np.asarray(black + GRAY * np.float64((white - black) / 255) + 1e-3, dtype)
    source = files(tmp_path, values, tiff, "tif")
    with pytest.raises(InputError, match=r"000\.tif.*TIFF with values from.*--value-range"):
        read(source)
    assert_reads_as(source, GRAY, atol=1, value_range=(black, white))


def test_a_range_that_is_too_narrow_is_refused():
    assert hinted(in_bits(GRAY, 12), value_range=(0, 1023)) == (0, 4095)


def test_no_doubtful_row_reaches_a_table_and_the_option_then_finishes_it(
    tmp_path, scorer, monkeypatch
):
    monkeypatch.setattr(ambiguity, "WINDOW", 8)
    first = textures(600)
    (tmp_path / "set").mkdir()
    np.save(tmp_path / "set/a.npy", first)
    np.save(tmp_path / "set/b.npy", in_bits(textures(20, seed=1), 12))
    for _ in range(2):
        with pytest.raises(InputError, match=r"b\.npy:0.*--value-range 0 4095"):
            score_to_table(tmp_path / "set", tmp_path / "table", scorer)
    update = score_to_table(tmp_path / "set", tmp_path / "table", scorer, value_range=(0, 4095))
    assert update.kept > 0
    energies = pq.read_table(tmp_path / "table").sort_by(
        [("shard", "ascending"), ("offset", "ascending")]
    )
    expected = scorer(np.concatenate([first, textures(20, seed=1)]))
    np.testing.assert_allclose(energies["energy"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    "given", ["imagenet", "ImageNet", (MEAN, SD), "0.485,0.456,0.406:0.229,0.224,0.225"]
)
def test_normalised_tensors_are_undone(given):
    assert_reads_as(
        np.float32((RGB / 255 - MEAN) / SD).transpose(0, 3, 1, 2), RGB, normalised=given
    )


@pytest.mark.parametrize("value_range", [None, (-1, 1), (0, 1)])
@pytest.mark.parametrize(("mean", "sd"), [(MEAN, SD), (0.1307, 0.3081), (0.49, 0.25)])
def test_normalised_tensors_are_never_clipped_in_bulk(value_range, mean, sd):
    with pytest.raises(InputError, match="--normalised"):
        read((RGB / 255 - mean) / sd, value_range=value_range)


def test_the_command_takes_a_mean_and_an_sd_as_two_words(eld, scorer, scorer_folder, tmp_path):
    images = textures(5)
    np.save(tmp_path / "x.npy", (images / 255 - 0.4) / 0.2)
    command = "score", tmp_path / "x.npy", "--scorer", scorer_folder
    assert eld(*command, "--normalised", "0.4", "0.2", "-o", tmp_path / "t").status == 0
    np.testing.assert_allclose(pq.read_table(tmp_path / "t")["energy"], scorer(images), rtol=1e-5)
    for wrong in ("--normalised", "0.4"), ("--normalised", "imagenet"), ("--bands", "0"):
        assert eld(*command, *wrong, "-o", tmp_path / "u").refused(wrong[0])


@given(st.floats(0, 0.04), st.integers(0, 99))
def test_a_samplers_overshoot_is_clipped(noise, seed):
    values = RGB / 127.5 - 1 + np.random.default_rng(seed).normal(0, 2 * noise, RGB.shape)
    assert_reads_as(values, np.rint((values.clip(-1, 1) + 1) * 127.5), value_range=(-1, 1))


def test_the_pure_core_refuses_another_range_or_gives_nan(scorer):
    unit = np.float32(textures(3, seed=5) / 255)
    wrong = np.concatenate([unit[:2], (unit[2:] - 0.5) / 0.02])
    for function in (scorer.energy_fn, scorer.preprocess):
        with pytest.raises(InputError, match="--normalised"):
            function(wrong)
        is_nan = np.isnan(jax.jit(function)(wrong)).reshape(3, -1)
        assert (is_nan.any(axis=1).tolist(), is_nan[2].all()) == ([False, False, True], True)
    over = np.where(unit > 0.6, np.float32(1.05), unit)
    as_saved = np.uint8(np.rint(over.clip(0, 1) * 255))
    np.testing.assert_allclose(scorer.energy_fn(over), scorer(as_saved), rtol=1e-4)


SIDES = {
    "bytes": (lambda x: x, None),
    "unit": (lambda x: x / 255, (0, 1)),
    "signed": (lambda x: x / 127.5 - 1, (-1, 1)),
    "levels": (np.float32, (0, 255)),
    "twelve": (lambda x: in_bits(x, 12), (0, 4095)),
    "sixteen": (lambda x: in_bits(x, 16), (0, 65535)),
    "wide": (np.int64, (0, 255)),
}


@pytest.mark.parametrize("theirs", SIDES)
@pytest.mark.parametrize("ours", SIDES)
def test_each_side_is_read_in_its_own_range_or_the_hint_leads_there(scorer, ours, theirs):
    images = photos(30, 16)
    (make, value_range), (make_real, real_range) = SIDES[ours], SIDES[theirs]
    given = {"reference": make_real(images), "scorer": scorer, "value_range": value_range}
    try:
        (row,) = compare(make(images), **given)
    except InputError as refusal:
        assert theirs not in (ours, "bytes")
        hint = re.search(r"give --reference-value-range (\S+) (\d+)", str(refusal)).groups()
        assert tuple(map(float, hint)) == real_range
        (row,) = compare(make(images), **given, reference_value_range=real_range)
    assert row.eld == 0


def test_candidates_that_share_a_range_it_may_not_suit(eld, scorer_folder, tmp_path):
    images = photos(30, 16)
    for name, values in {"a": images / 127.5 - 1, "b": images, "c": images / 255}.items():
        np.save(tmp_path / name, values)
    options = "--value-range", -1, 1, "--scorer", scorer_folder, "--json"
    first, second = json.loads(eld("compare", tmp_path / "a.npy", tmp_path / "b.npy", *options).out)
    assert first["eld"] == second["eld"]
    done = eld("compare", tmp_path / "a.npy", tmp_path / "c.npy", *options)
    assert done.refused("c.npy", "--value-range 0 1", "eld score")


def test_an_energy_does_not_depend_on_the_set(scorer):
    mixed = np.concatenate([in_bits(GRAY, 16), in_bits(GRAY[:2], 12)])
    alone = score(mixed[-2:], scorer, value_range=(0, 65535))
    np.testing.assert_allclose(score(mixed, scorer)[-2:], alone, rtol=1e-5)


def test_options_that_were_meant_for_the_other_side(scorer):
    images = photos(30, 16)
    signed, given = images / 127.5 - 1, {"scorer": scorer}
    with pytest.raises(InputError, match="--reference-value-range -1 1"):
        compare((images / 255 - MEAN) / SD, reference=signed, normalised="imagenet", **given)
    with pytest.raises(InputError, match=r"--value-range 0 1.*--reference-value-range"):
        compare(images / 255, reference=signed, value_range=(-1, 1), **given)
    with pytest.raises(InputError, match="--reference-value-range 0 15"):
        compare(images // 16, reference=images // 16, value_range=(0, 15), **given)


@pytest.mark.parametrize("kind", ["bits", "floats", "files"])
def test_files_of_two_ranges_in_one_source(tmp_path, kind):
    first, second = np.split(photos(100), [70])
    parts, options = (in_bits(first, 16), in_bits(second, 12)), {}
    if kind == "floats":
        parts, options = (first / 127.5 - 1, second / 255), {"value_range": (-1, 1)}
    if kind == "files":
        files(tmp_path, np.concatenate(parts))
    else:
        np.save(tmp_path / "a.npy", parts[0]), np.save(tmp_path / "b.npy", parts[1])
    with pytest.raises(InputError, match="a source of their own"):
        read(tmp_path, **options)


def test_values_around_zero():
    assert hinted(RGB / 255 - 0.5) == (-0.5, 0.5)


def test_pixels_without_data(tmp_path):
    values, expected = np.float32(GRAY / 255), GRAY.copy()
    values[:, :5], expected[:, :5] = -9999, 0
    write = partial(tiff, extratags=[(42113, "s", 0, "-9999", True)])
    assert_reads_as(files(tmp_path, values, write, "tif"), expected)
