"""A sample keeps its own label and caption, and never gets another's."""

import shutil
import subprocess
import zipfile

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from eld_jax import InputError, export_selection, score_to_table, select_images
from eld_jax.sources.formats import nested, tar_members, tar_stream
from eld_jax.sources.images import open_images
from eld_jax.sources.options import ReadOptions
from tests.helpers import (
    assert_reads_as,
    encode,
    photos,
    picture,
    read,
    saved,
    tar_bytes,
    write_files,
    write_parquet,
    zip_bytes,
)

RGB = photos(12)
PNGS = [encode(image) for image in RGB]
NAMES = ["{}", "sd1.5_{:03}", "cfg7.5.step.{}", "a.b/img.v{}", "x_jpg.rf.a{}f", "2024.01.{}"]


def members_of(pattern, count=12, caption=".txt"):
    stems = [pattern.format(i) for i in range(count)]
    parts = ((".png", PNGS.__getitem__), (".cls", str), (caption, "caption {}".format))
    return [(stem + suffix, make(i)) for i, stem in enumerate(stems) for suffix, make in parts]


def described(source):
    """Each image's number, with its label and every caption beside it."""
    found = open_images(source, ReadOptions(with_sidecars=True)).samples()
    return sorted(
        (
            PNGS.index(
                each.content if isinstance(each.content, bytes) else each.content.read_bytes()
            ),
            each.sidecars.get("cls", b"").decode(),
            [text.decode() for suffix, text in each.sidecars.items() if suffix != "cls"],
        )
        for each in found
    )


EXPECTED = [(i, str(i), [f"caption {i}"]) for i in range(12)]


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr(tar_members, "LISTED_AT_ONCE", 9)


@given(st.sampled_from(NAMES), st.sampled_from([".txt", ".png.txt", ".TXT", ".en.txt"]), st.data())
def test_in_any_order_with_any_name(tmp_path_factory, pattern, caption, data):
    members = data.draw(st.permutations(members_of(pattern, caption=caption)))
    folder = tmp_path_factory.mktemp("packed")
    packed = {
        "a.tar": tar_bytes(members),
        "a.tgz": tar_bytes(members, "w:gz"),
        "a.zip": zip_bytes(members),
    }
    write_files(folder, packed.items())
    for source in (*(folder / name for name in packed), write_files(folder / "loose", members)):
        assert described(source) == EXPECTED


@pytest.mark.usefixtures("short_stretches")
@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("order", ["images first", "labels first", "shuffled", "together"])
def test_a_long_archive_whose_samples_are_apart(tmp_path, rng, order, mode):
    members = members_of("sd1.5_{:03}")
    if order == "shuffled":
        rng.shuffle(members)
    elif order != "together":
        members.sort(key=lambda each: each[0].endswith("png") != (order == "images first"))
    path = write_files(tmp_path, [("a.tar", tar_bytes(members, mode))]) / "a.tar"
    assert described(path) == EXPECTED
    pixels, labels = read(path)
    np.testing.assert_array_equal(pixels, RGB[list(map(int, labels))])


@pytest.mark.usefixtures("short_stretches")
def test_captions_that_were_appended_to_a_stream_are_not_lost_in_silence(tmp_path):
    members = sorted(members_of("{}"), key=lambda each: each[0].endswith("txt"))
    write_files(tmp_path, [("a.tar", tar_bytes(members)), ("a.tgz", tar_bytes(members, "w:gz"))])
    assert described(tmp_path / "a.tar") == EXPECTED
    with pytest.raises(InputError, match=r"apart.*uncompressed"):
        described(tmp_path / "a.tgz")


def test_an_image_without_a_caption_gets_none(tmp_path):
    members = [("a.png", PNGS[0]), ("a.5.png", PNGS[1]), ("a.5.txt", "1"), ("a.6.txt", "stray")]
    members += [
        ("b.v1.png", PNGS[2]),
        ("b.v2.png", PNGS[3]),
        ("b.v2.txt", "3"),
        ("b.v3.txt", "stray"),
    ]
    path = write_files(tmp_path, [("a.tar", tar_bytes(members))])
    assert [captions for *_, captions in described(path)] == [[], ["1"], [], ["3"]]


def test_another_picture_of_a_sample_is_read_and_its_mask_is_not(tmp_path):
    names = ["a.png", "a.edited.png", "a.seg.png", "b.left.png", "b.right.png", "c.mask.png"]
    members = [*zip(names, PNGS, strict=False), ("b.cls", "7")]
    path = write_files(tmp_path, [("a.tar", tar_bytes(members))])
    assert_reads_as(path, RGB[[0, 1, 3, 4, 5]])
    assert read(path)[1] == [None, None, "7", "7", None]
    assert_reads_as(path, RGB[2:3], column="seg.png")


@pytest.mark.skipif(shutil.which("tar") is None, reason="needs the tar program")
@pytest.mark.parametrize("flags", ["cf", "czf"])
def test_gnu_tar_on_an_unsorted_folder(tmp_path, rng, flags):
    members = members_of("sd1.5_{:03}")
    rng.shuffle(members)
    write_files(tmp_path / "set", members)
    subprocess.run(["tar", flags, "a.tar", "-C", "set", "."], cwd=tmp_path, check=True)
    assert described(tmp_path / "a.tar") == EXPECTED


@pytest.mark.parametrize("suffix", ["png", "npy"])
def test_what_webdataset_writes_and_reads_again(tmp_path, scorer, suffix):
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        for i, image in enumerate(RGB):
            content = picture(image) if suffix == "png" else image
            sample = {suffix: content, "cls": i, "txt": f"caption {i}", "emb.npy": np.ones(9)}
            writer.write({"__key__": f"{i:06d}", **sample})
    assert_reads_as(tmp_path / "a.tar", RGB)
    assert read(tmp_path / "a.tar")[1] == list(map(str, range(12)))
    selection = select_images(tmp_path / "a.tar", 5, scorer=scorer)
    export_selection(selection, tmp_path / "out", format="webdataset")
    exported = list(
        webdataset.WebDataset(str(tmp_path / "out/000000.tar"), shardshuffle=False).decode("rgb8")
    )
    assert len(exported) == 5
    for sample in exported:
        np.testing.assert_array_equal(sample["png"], RGB[sample["cls"]])
        assert sample["txt"] == f"caption {sample['cls']}"


def classes(mode="w"):
    halves = [[(f"{i}.png", PNGS[i]) for i in range(start, start + 6)] for start in (0, 6)]
    return [(f"n0{i}.tar", tar_bytes(half, mode)) for i, half in enumerate(halves)]


OUTER = {
    "a.tar": tar_bytes,
    "a.tgz": lambda members: tar_bytes(members, "w:gz"),
    "a.zip": zip_bytes,
    "deflated.zip": lambda members: zip_bytes(members, zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("held", [2**24, 1000])
@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("name", OUTER)
def test_an_archive_of_tars_as_imagenet_comes(tmp_path, scorer, monkeypatch, name, mode, held):
    for module in (nested, tar_stream):
        monkeypatch.setattr(module, "MOST_HELD_BYTES", held)
    path = write_files(tmp_path, [(name, OUTER[name](classes(mode)))]) / name
    assert_reads_as(path, RGB)
    assert read(path)[1] == ["n00"] * 6 + ["n01"] * 6
    assert next(open_images(path).samples()).id == f"{name}:n00.tar:0.png"
    runs = [score_to_table(path, tmp_path / "t", scorer, limit=n)[:3] for n in (5, None, None)]
    assert runs == [(5, 0, 0), (7, 5, 0), (0, 12, 0)]
    export_selection(select_images(tmp_path / "t", 12, scorer=scorer), tmp_path / "out")
    assert {each.read_bytes() for each in (tmp_path / "out/n01").glob("*.png")} == set(PNGS[6:])


@pytest.mark.parametrize("name", OUTER)
def test_other_containers_in_an_archive(tmp_path, name):
    parquet = write_parquet(tmp_path / "x", RGB[4:8]).read_bytes()
    members = [("a.npz", saved(np.savez, RGB[:4])), ("b.parquet", parquet)]
    members.append(("c.zip", zip_bytes((f"{i:02}.png", PNGS[i]) for i in range(8, 12))))
    assert_reads_as(write_files(tmp_path, [(name, OUTER[name](members))]) / name, RGB)


def test_a_damaged_inner_archive_is_reported_and_the_others_are_read(tmp_path, scorer):
    (name, first), second = classes()
    path = write_files(tmp_path / "set", [("a.tar", tar_bytes([(name, first[:100]), second]))])
    update = score_to_table(path, tmp_path / "t", scorer)
    assert (update.scored, name in update.skipped[0].cause) == (6, True)


def test_archives_nest_only_so_deep(tmp_path):
    content = tar_bytes([("a.png", PNGS[0])])
    for _ in range(4):
        content = tar_bytes([("a.tar", content)])
    with pytest.raises(InputError, match="limit"):
        read(write_files(tmp_path, [("a.tar", content)]))
