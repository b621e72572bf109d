"""Nothing that may be an image is left out unseen, and nothing ordinary is refused."""

import gzip
import json
import pickle
import struct

import numpy as np
import pillow_heif
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL.PngImagePlugin import PngInfo
from safetensors import numpy as safetensors

from eld_jax import InputError, compare, export_selection, score_to_table, select_images
from eld_jax.sources.images import open_images
from tests.helpers import (
    assert_reads_as,
    column_of,
    encode,
    photos,
    picture,
    prepare_tfds,
    read,
    saved,
    tar_bytes,
    write_files,
    write_parquet,
    zip_bytes,
)

RGB = photos(8)
PNGS = [(f"{i}.png", encode(image)) for i, image in enumerate(RGB)]
NOISE = np.random.default_rng(0).bytes(2**19)


@pytest.fixture(params=["folder", "tar", "tar.gz", "zip"])
def pack(request, tmp_path):
    def pack(members):
        if request.param == "folder":
            return write_files(tmp_path / "set", members)
        mode = "w:gz" if "gz" in request.param else "w"
        content = zip_bytes(members) if request.param == "zip" else tar_bytes(members, mode)
        return write_files(tmp_path, [(name := f"set.{request.param}", content)]) / name

    return pack


@pytest.mark.parametrize("form", ["PNG", "TGA", "BMP", "TIFF", "QOI", "PCX", "SGI", "PPM", "DDS"])
def test_files_are_known_by_their_content(pack, form):
    names = ["0f3a9c", "a.dat", "b.php", "c.txt", "d.jpg", f"e.{form}", "f.tif", ".g.png"]
    pairs = sorted(zip(names, RGB, strict=True), key=lambda pair: pair[0])
    source = pack([(name, encode(image, form)) for name, image in pairs])
    assert_reads_as(source, [image for _, image in pairs])


@pytest.mark.parametrize("name", ["a.HEIC", "a", "a.jpg"])
def test_heic_is_read_and_exported(tmp_path, scorer, name):
    heif = pillow_heif.from_pillow(picture(RGB[0]))
    source = write_files(
        tmp_path / "set", [(name, saved(heif.save, quality=-1, chroma=444, matrix_coefficients=0))]
    )
    assert_reads_as(source, RGB[:1])
    export_selection(select_images(source, 1, scorer=scorer), tmp_path / "out")
    assert (tmp_path / "out/000000000.heic").read_bytes() == (source / name).read_bytes()


def test_a_stereo_jpeg_is_its_first_picture(tmp_path):
    both = encode(RGB[0], "MPO", save_all=True, append_images=[picture(RGB[1])], quality=98)
    assert_reads_as(write_files(tmp_path, [("a.mpo", both)]), RGB[:1], atol=20)


def test_containers_are_known_by_their_content(tmp_path):
    contents = [
        tar_bytes(PNGS),
        tar_bytes(PNGS, "w:xz"),
        zip_bytes(PNGS),
        saved(np.save, RGB),
        saved(np.savez, RGB),
        write_parquet(tmp_path / "x", RGB).read_bytes(),
        safetensors.save({"images": RGB}),
    ]
    for content in contents:
        assert_reads_as(write_files(tmp_path / "set", [("shard-00", content)]), RGB)


def test_what_is_shown_to_be_no_image_is_passed_over(pack):
    others = {
        "notes.md": "BMW P6 GIF",
        "labels.csv": "a,b\n",
        "README": "words",
        "empty": b"",
        "paper.pdf": b"%PDF-1.4" + NOISE,
        "slides.pptx": zip_bytes(PNGS),
        "clip.mp4": b"\0\0\0\x18ftypisom" + NOISE,
        "Thumbs.db": NOISE,
        "small.bin": NOISE[:999],
        "captions.jsonl.gz": gzip.compress(b"{}"),
        "captions.pkl": pickle.dumps({"0.png": "a cat"}),
        "model.pkl": pickle.dumps({"conv.weight": np.ones((8, 3, 16, 16))}),
        "model.safetensors": safetensors.save({"patch.weight": np.ones((8, 3, 16, 16), "f4")}),
        "features.npy": saved(np.save, np.random.default_rng(0).normal(size=(8, 768))),
        "tokens.npy": saved(np.save, np.random.default_rng(0).normal(size=(8, 50, 384))),
        "stats.npz": saved(np.savez, mu=np.ones(64), sigma=np.eye(64)),
        "train_masks.npy": saved(np.save, RGB[..., 0] > 99),
        "labels.npy": saved(np.save, np.arange(8)),
        "0.npz": saved(np.savez, latents=np.ones((4, 8, 8))),
        "1.npy": saved(np.save, RGB[1] / 255),
        "2.mask.png": PNGS[0][1],
        "3.cr2": b"II*\0\x10\0\0\0CR" + NOISE,
        "urls.parquet": saved(lambda f: pq.write_table(pa.table({"sha": [NOISE[:32]]}), f)),
        ".ipynb_checkpoints/0-checkpoint.png": PNGS[0][1],
        "._0.png": b"\0\5\x16\7",
    }
    assert_reads_as(pack([*PNGS, *others.items()]), RGB)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("samples.pkl", pickle.dumps(RGB)),
        ("data_batch_1", pickle.dumps({"data": RGB}, 2)),
        ("samples.pt", zip_bytes([("samples/data.pkl", b"\x80\2ctorch._utils\n")])),
        ("more.7z", b"7z\xbc\xaf" + NOISE),
        ("more.tar.zst", b"\x28\xb5\x2f\xfd" + NOISE),
        ("samples.npy.gz", gzip.compress(saved(np.save, RGB))),
        ("a.ppm.gz", gzip.compress(encode(RGB[0] // 4 + 99, "PPM"))),
        ("train.csv", b"label,pixel0,pixel1,pixel2,pixel3\n"),
        ("lmdb/data.mdb", NOISE),
        ("train.tfrecord-00000-of-00001", NOISE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_may_hold_images_and_cannot_be_read_is_named(pack, name, content):
    source = pack([*PNGS, (name, content)])
    with pytest.raises(InputError, match=f"--ignore {name}"):
        read(source)
    assert_reads_as(source, RGB, ignore=name)


@pytest.mark.parametrize("name", ["samples.npz", "preview.npy", "deep/x.safetensors", "x.raw"])
def test_a_preview_does_not_stand_in_for_the_samples(tmp_path, name):
    content = {"npz": saved(np.savez, RGB), "npy": saved(np.save, RGB), "raw": NOISE}
    content = content.get(name.rpartition(".")[2], safetensors.save({"x": RGB}))
    write_files(tmp_path, [("preview.png", PNGS[0][1]), (name, content)])
    with pytest.raises(InputError, match=f"--ignore {name}"):
        read(tmp_path)
    assert_reads_as(tmp_path, RGB[:1], ignore=name)
    if name != "x.raw":
        assert_reads_as(tmp_path, RGB, ignore="*.png")


def test_a_preview_does_not_stand_in_for_a_tfds_dataset(tmp_path):
    write_files(prepare_tfds(tmp_path, RGB), PNGS[:1])
    with pytest.raises(InputError, match=r"TFDS.*--ignore \S*0\.png"):
        read(tmp_path)
    assert len(read(tmp_path, ignore="0.png")[0]) == 8


def test_an_image_that_cannot_be_decoded_is_counted(tmp_path, scorer):
    others = [("a.jxl", b"\xff\x0a12"), ("scan", bytes(128) + b"DICM"), ("b.nef", b"MM\0*")]
    update = score_to_table(write_files(tmp_path / "set", PNGS + others), tmp_path / "t", scorer)
    causes = {each.id: each.cause for each in update.skipped}
    assert all(
        w in causes[n] for (n, _), w in zip(others, ["JPEG XL", "DICOM", "raw"], strict=True)
    )


@pytest.mark.parametrize("unpacked", [0, 3, 8])
@pytest.mark.parametrize("prefix", ["", "shard/"])
@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "zip"])
def test_an_archive_and_its_folder_give_each_image_once(tmp_path, suffix, prefix, unpacked):
    members = [(prefix + name, content) for name, content in PNGS]
    packed = zip_bytes(members) if suffix == "zip" else tar_bytes(members, "w:" + suffix[4:])
    write_files(tmp_path, [(f"shard.{suffix}", packed), ("shard/notes.txt", "words")])
    write_files(tmp_path / "shard", PNGS[:unpacked])
    assert_reads_as(tmp_path, RGB)


def test_an_archive_is_no_copy_of_a_folder_that_only_has_its_names(tmp_path):
    write_files(tmp_path / "shard", [(f"{i}.bmp", encode(x, "BMP")) for i, x in enumerate(RGB[:4])])
    members = [(f"{i}.bmp", encode(x, "BMP")) for i, x in enumerate(RGB[4:])]
    assert_reads_as(write_files(tmp_path, [("shard.tar", tar_bytes(members))]), RGB)


def jpeg_with(marker, content):
    whole = encode(RGB[0], "JPEG")
    return whole[:2] + struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content + whole[2:]


@pytest.mark.parametrize(
    ("marker", "content"),
    [
        (0xE1, b"Exif\0\0not a TIFF header"),
        (0xE1, b"Exif\0\0MM\0*\0\0\0\x08\xff\xff"),
        (0xE1, b"Exif\0\0MM\0*\0\0\0\x08\0\1\x01\x12\0\2\0\0\0\4abc\0\0\0\0\0"),
        (0xE0, b"JFIF\0"),
        (0xEE, b"Adobe"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"MPF\0broken"),
        (0xED, b"Photoshop 3.0\x008BIM\x03\xed"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_broken_metadata_around_a_jpeg_changes_nothing(marker, content):
    assert_reads_as(jpeg_with(marker, content), read(encode(RGB[0], "JPEG"))[0])


@pytest.mark.parametrize("form", ["PNG", "WEBP"])
def test_broken_exif_in_other_formats(form):
    assert_reads_as(encode(RGB[0], form, exif=b"Exif\0\0broken", lossless=True), RGB[:1])


def test_a_text_chunk_that_is_broken_or_huge_changes_nothing():
    (notes := PngInfo()).add_text("workflow", "x" * 2**21, zip=True)
    whole = encode(RGB[0], pnginfo=notes)
    for content in (whole, whole.replace(b"workflow", b"workfloW")):
        assert_reads_as(content, RGB[:1])


@pytest.mark.parametrize(("status", "fails"), [("failed_to_download", False), ("success", True)])
def test_rows_that_their_writer_marked_as_failed(eld, scorer_folder, tmp_path, status, fails):
    rows = {"jpg": [png for _, png in PNGS] + [None] * 4, "status": ["success"] * 8 + [status] * 4}
    pq.write_table(pa.table(rows), path := tmp_path / "00000.parquet")
    assert eld("score", path, "-o", tmp_path / "t", "--scorer", scorer_folder).status == fails
    for source in (path, tmp_path / "t"):
        done = eld("compare", source, "--scorer", scorer_folder, "--json")
        (row,) = json.loads(done.out)
        assert (done.status, row["n"], row["skipped"]) == (fails, 8, 4)


METADATA = {
    "metadata.jsonl": "\n\n".join(
        json.dumps({"file_name": f"in/{i}.png", "text": f"é {i}", "label": "ab"[i % 2]})
        for i in range(8)
    ),
    "metadata.csv": "file_name,text,label\n"
    + "".join(f"in/{i}.png,é {i},{'ab'[i % 2]}\n" for i in range(8)),
    "Metadata.CSV": "\ufeffMy set\r\n\r\nLabel;File Name;text\r\n"
    + "".join(f"{'ab'[i % 2]};.\\in\\{i}.png;é {i}\r\n" for i in reversed(range(8))),
}


@pytest.mark.parametrize("name", METADATA)
def test_a_metadata_file_gives_labels_columns_and_captions(pack, scorer, tmp_path, name):
    source = pack([*((f"train/in/{n}", png) for n, png in PNGS), (f"train/{name}", METADATA[name])])
    assert read(source)[1] == list("abababab")
    assert column_of(source, "text") == [f"é {i}" for i in range(8)]
    export_selection(select_images(source, 3, scorer=scorer), tmp_path / "out")
    for image in (tmp_path / "out").rglob("*.png"):
        number = [png for _, png in PNGS].index(image.read_bytes())
        assert image.with_suffix(".txt").read_text() == f"é {number}"
        assert image.parent.name == "ab"[number % 2]


def test_a_table_follows_the_labels_of_a_metadata_file(tmp_path, scorer):
    source, table = write_files(tmp_path / "set/in", PNGS).parent, tmp_path / "table"
    for text, counts in (METADATA["metadata.csv"], [4, 4]), ("file_name,label\nin/0.png,a", [1, 7]):
        write_files(source, [("metadata.csv", text)])
        score_to_table(source, table, scorer)
        assert [row.n for row in compare(table, scorer=scorer, by="label")] == counts


def test_a_name_is_found_however_its_accents_are_stored(tmp_path):
    write_files(tmp_path, [("e\u0301.png", PNGS[0][1]), ("metadata.csv", "file_name,a\né.png,b")])
    assert column_of(tmp_path, "a") == ["b"]


def test_broken_metadata_stops_only_what_needs_it(tmp_path):
    write_files(tmp_path, [*PNGS, ("metadata.jsonl", '{"file_name": "0.png"}\n{broken')])
    assert_reads_as(tmp_path, RGB)
    with pytest.raises(InputError, match="line 2"):
        column_of(tmp_path, "text")


ORDER = [5, 0, 7, 5]
LISTS = {
    "plain": "{0}\n{1}\n\n{2}\n{3}",
    "Windows": "\ufeff# my list\r\n{0}\r\n{1}\r\n{2}\r\n{3}\r\n",
    "labels": "{0} 1\n{1} 0\n{2} 1\n{3} 1\n",
    "CSV": 'id,path,label\n1,"{0}",1\n2,{1},0\n3,{2},1\n4,{3},1\n',
    "titled": "Chosen;;\n\nLabel;Image;mask_path\n1;{0};{1}\n0;{1};{1}\n;;\n1;{2};{1}\n1;{3};{1}\n",
}


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize("start", ["../images/", "images/", "..\\images\\", "absolute"])
def test_a_list_of_paths_is_read_in_its_order(tmp_path, scorer, kind, start):
    images = write_files(tmp_path / "images", PNGS)
    paths = [f"{f'{images}/' if start == 'absolute' else start}{i}.png" for i in ORDER]
    listed = write_files(tmp_path / "lists", [("a.txt", LISTS[kind].format(*paths))]) / "a.txt"
    assert_reads_as(listed, RGB[ORDER])
    assert read(listed)[1] == ([None] * 4 if kind in ("plain", "Windows") else list("1011"))
    assert compare(listed, reference=RGB[ORDER], scorer=scorer)[0].eld == 0
    assert [score_to_table(listed, tmp_path / "t", scorer)[:3] for _ in "12"] == [
        (4, 0, 0),
        (0, 4, 0),
    ]


def test_a_list_reports_what_is_missing_and_downloads_nothing(tmp_path, scorer):
    lists = {
        "a.txt": "gone.png\n0.png\n1.png",
        "b.txt": "x/gone.png",
        "c.txt": "https://a.invalid/0.png",
    }
    write_files(tmp_path, [*PNGS, *lists.items(), ("0.txt", "a caption")])
    assert [s.id for s in score_to_table(tmp_path / "a.txt", tmp_path / "t", scorer).skipped] == [
        "gone.png"
    ]
    assert column_of(tmp_path / "a.txt", "txt") == [None, "a caption", None]
    for name, message in ("b.txt", "x/gone.png"), ("c.txt", "URLs"):
        with pytest.raises(InputError, match=message):
            open_images(tmp_path / name)


def test_a_table_with_paths_and_scores_is_still_scores(tmp_path):
    text = "path,{}\n" + "".join(f"{i}.png,{i}.5\n" for i in range(8))
    for column in ("energy", "value"):
        path = write_files(tmp_path, [*PNGS, ("s.csv", text.format(column))]) / "s.csv"
        assert compare(path, reference=np.arange(8) + 0.5)[0].eld == 0
    path.write_text("path,a,b\n0.png,0.5,1.5\n1.png,2.5,3.5\n")
    with pytest.raises(InputError, match=r"several.*\(a, b\)"):
        compare(path, reference=np.arange(8) + 0.5)


def test_an_archive_that_was_unpacked_where_it_lies(tmp_path):
    members = [(f"images/{name}", png) for name, png in PNGS]
    assert_reads_as(write_files(tmp_path, [*members, ("archive.zip", zip_bytes(members))]), RGB)


def test_images_of_different_sizes_in_an_array_of_objects_are_named(tmp_path):
    ragged = saved(np.save, np.array([RGB[0], RGB[1, :20]], object))
    with pytest.raises(InputError, match=r"--ignore more\.npy"):
        read(write_files(tmp_path, [*PNGS, ("more.npy", ragged)]))


@pytest.mark.parametrize("kind", ["json", "StyleGAN"])
def test_labels_are_the_same_packed_or_not(pack, kind):
    labels = [(f"00000/{i}.json", json.dumps({"label": i % 2})) for i in range(8)]
    if kind == "StyleGAN":
        pairs = [[f"00000/{i}.png", i % 2] for i in range(8)]
        labels = [("dataset.json", json.dumps({"labels": pairs}))]
    assert read(pack([*((f"00000/{n}", png) for n, png in PNGS), *labels]))[1] == list("01010101")


def test_photographs_whose_name_ends_as_that_of_masks_does(tmp_path):
    np.save(tmp_path / "a.npy", RGB[:4]), np.save(tmp_path / "no_mask.npy", RGB[4:])
    assert_reads_as(tmp_path, RGB)
