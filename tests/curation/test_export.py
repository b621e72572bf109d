"""Each format, as its real reader gives it to a trainer."""

import io
import json
import os
import tarfile
import tracemalloc

import numpy as np
import pillow_heif
import pyarrow.parquet as pq
import pytest
import tifffile
import webdataset as wds
from PIL import Image

import eld_jax
from eld_jax import InputError, export_selection, score_to_table
from eld_jax.curation.export import work
from eld_jax.sources.images import open_images
from tests.curation.exports import FORMATS, contents, everything, load_dataset, manifest, members
from tests.helpers import (
    column_of,
    encode,
    photos,
    picture,
    read,
    saved,
    tar_bytes,
    webdataset,
    write_files,
    write_folder,
    write_parquet,
    zip_bytes,
)

RGB = photos(30)
JPEGS = [encode(image, "JPEG") for image in RGB]
CAPTIONS = ["=1+1", "../up", "two\nlines", "café", "w", "x"]
# The id of each of `RGB` in the mixed pool, its label and its caption.
EXPECTED = [
    *((f"a.tar.gz:{i:04d}.png", str(i % 3), f"caption {i}") for i in range(6)),
    *((f"b.parquet:{i}", "cat", CAPTIONS[i]) for i in range(6)),
    *((f"c.npz:{i}", None, None) for i in range(6)),
    *((f"d.zip:dog/{i}.jpeg", "dog", f"zipped {i}") for i in range(6)),
    *((f"o.w.l/{i:04d}.png", "o.w.l", None if i else "loose") for i in range(6)),
]


def pixels_of(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


PIXELS = [*RGB[:18], *map(pixels_of, JPEGS[18:24]), *RGB[24:]]


@pytest.fixture(scope="module")
def mixed(scorer, tmp_path_factory):
    root = tmp_path_factory.mktemp("pool")
    (root / "a.tar.gz").write_bytes(webdataset(RGB[:6], "w:gz"))
    write_parquet(root / "b.parquet", RGB[6:12], label=["cat"] * 6, Caption=CAPTIONS)
    np.savez(root / "c.npz", RGB[12:18])
    zipped = [(f"dog/{i}.jpeg", JPEGS[18 + i]) for i in range(6)]
    zipped += [(f"dog/{i}.txt", f"zipped {i}") for i in range(6)]
    (root / "d.zip").write_bytes(zip_bytes(zipped))
    write_folder(root / "e/o.w.l", RGB[24:])
    (root / "e/o.w.l/0000.txt").write_text("loose")
    score_to_table(root / "d.zip", root / "d.scores", scorer)
    pools = [root / name for name in ("a.tar.gz", "b.parquet", "c.npz", "d.scores", "e")]
    return everything(pools, 30, scorer)


@pytest.fixture(scope="module")
def exports(mixed, tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    for kind in FORMATS:
        export_selection(mixed, root / kind, format=kind, shard_size=8)
    return root


def assert_is_the_pool(samples):
    """Each is pixels, a label, a caption and a class number, in any order."""
    found, numbers = {}, {}
    for pixels, label, caption, number in samples:
        found[np.asarray(pixels).tobytes()] = label or None, caption or None
        assert numbers.setdefault(label or None, number) == number
    assert found == {p.tobytes(): each[1:] for p, each in zip(PIXELS, EXPECTED, strict=True)}
    assert numbers == {None: -1, "0": 0, "1": 1, "2": 2, "cat": 3, "dog": 4, "o.w.l": 5}


@pytest.mark.parametrize("kind", ["folder", "parquet"])
def test_datasets_loads_it_with_no_arguments(exports, kind):
    rows = load_dataset(exports / kind)
    assert_is_the_pool((r["image"], r["label"], r["caption"], r["cls"]) for r in rows)
    assert {"prompt": "p2"} in [json.loads(each) for each in rows["metadata"] if each]
    if kind == "parquet":
        assert rows.features["cls"].names == ["0", "1", "2", "cat", "dog", "o.w.l"]
        assert sorted(rows["file"]) == sorted(row["file"] for row in manifest(exports / kind))


@pytest.mark.parametrize("shard_size", [2, 8, 100])
def test_datasets_loads_tars_of_mixed_sources(mixed, tmp_path, shard_size):
    export_selection(mixed, tmp_path / "out", format="webdataset", shard_size=shard_size)
    rows = load_dataset(tmp_path / "out")
    assert_is_the_pool((r["jpg"], r["label"].decode(), r["txt"], r["cls"]) for r in rows)
    assert {each["prompt"] for each in rows["json"]} == {None, "p0", "p1", "p2"}


def test_webdataset_finds_the_same_fields_in_every_sample(exports):
    shards = sorted(map(str, (exports / "webdataset").glob("*.tar")))
    samples = list(wds.WebDataset(shards, shardshuffle=False).decode("rgb8"))
    fields = {frozenset(key for key in each if key[:2] != "__") for each in samples}
    assert fields == {frozenset(["jpg", "txt", "json", "cls", "label"])}
    assert [each["__key__"] for each in samples] == [f"{number:09d}" for number in range(30)]
    assert_is_the_pool((s["jpg"], s["label"].decode(), s["txt"], s["cls"]) for s in samples)


def as_tuple(example):
    return example["image"], example["label"].decode(), example["caption"].decode(), example["cls"]


def test_tfds_and_grain_read_arrayrecord(exports):
    import grain
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(exports / "arrayrecord")
    source = builder.as_data_source()["train"]
    assert builder.info.features["cls"].names == ["0", "1", "2", "cat", "dog", "o.w.l"]
    assert_is_the_pool(map(as_tuple, grain.MapDataset.source(source)))
    records = grain.sources.ArrayRecordDataSource(sorted(exports.glob("*/*.array_record-*")))
    examples = grain.MapDataset.source(records).shuffle(seed=0)
    examples = examples.map(builder.info.features.deserialize_example_np)
    assert_is_the_pool(as_tuple(examples[index]) for index in range(len(examples)))


@pytest.mark.parametrize("kind", FORMATS)
def test_eld_reads_it_back_and_the_manifest_names_each_sample(exports, mixed, scorer, kind):
    out = exports / kind
    pixels, labels = read(out)
    captions = column_of(out, "txt" if kind == "webdataset" else "caption")
    by_id = {row["id"]: row["file"] for row in manifest(out)}
    ids = [each.id for each in open_images(out).samples()]
    for image, (image_id, label, caption) in zip(PIXELS, EXPECTED, strict=True):
        row = ids.index(by_id[image_id])
        np.testing.assert_array_equal(pixels[row], image)
        assert (labels[row], captions[row] or None) == (label, caption)
    (row,) = eld_jax.compare(out, scorer=scorer)
    assert row.peld == pytest.approx(mixed.peld_after, abs=1e-6)
    assert not [name for name in os.listdir(out) if name.startswith(".")]


@pytest.mark.parametrize("kind", FORMATS)
def test_the_bytes_are_the_originals_in_a_shuffled_order(exports, kind):
    whole = b"".join(contents(exports / kind).values())
    assert all(each in whole for each in [*JPEGS[18:24], encode(RGB[0]), encode(RGB[29])])
    names = [row["file"] for row in manifest(exports / kind)]
    assert names[:6] != sorted(names[:6])


def test_a_folder_has_each_images_own_files(exports):
    files = contents(exports / "folder")
    stems = {r["id"]: r["file"].rpartition(".")[0] for r in manifest(exports / "folder")}
    for image_id, expected in {
        "a.tar.gz:0004.png": {
            **{"png": encode(RGB[4]), "txt": b"caption 4"},
            **{"cls": b"1\n", "json": b'{"prompt": "p2"}'},
        },
        "c.npz:5": {"png": encode(RGB[17])},
        "d.zip:dog/2.jpeg": {"jpg": JPEGS[20], "txt": b"zipped 2", "label": b"dog"},
    }.items():
        own = {n.rpartition(".")[2]: c for n, c in files.items() if n.startswith(stems[image_id])}
        assert own == expected


@pytest.mark.parametrize("nesting", ["none", "in a tar", "in a compressed tar"])
def test_large_members_of_a_tar_are_copied_from_where_they_lie(scorer, tmp_path, nesting):
    pngs = [encode(image, compress_level=0) for image in photos(5, size=128)]
    content = tar_bytes((f"{i}.png", each) for i, each in enumerate(pngs))
    if nesting != "none":
        content = tar_bytes([("n01.tar", content)], "w" if nesting == "in a tar" else "w:gz")
    pool = write_files(tmp_path / "pool", [("a.tar", content)])
    export_selection(everything(pool, 5, scorer), tmp_path / "out", format="parquet")
    assert sorted(each.content for each in open_images(tmp_path / "out").samples()) == sorted(pngs)


def export_tar(scorer, tmp_path, files, kind="webdataset"):
    """`files` has a dict for each sample, by suffix."""
    samples = [{"png": encode(RGB[i])} | own for i, own in enumerate(files)]
    listed = [(f"{i}.{s}", c) for i, own in enumerate(samples) for s, c in own.items()]
    pool = write_files(tmp_path, [("a.tar", tar_bytes(listed))]) / "a.tar"
    export_selection(everything(pool, len(files), scorer), tmp_path / "out", format=kind)
    return tmp_path / "out"


def test_json_of_any_shape_loads_and_keeps_its_values(scorer, tmp_path):
    records = [{"id": i, "score": i, "note": None, "boxes": []} for i in range(20)]
    records[7] |= {"id": "seven", "score": 0.5, "note": "rare"}
    records[11] |= {"boxes": [{"x": 1}], "origin": {"site": "a"}, "caption": "in the JSON"}
    files = [{"json": json.dumps(each)} for each in records]
    files += [{"json": "{broken"}, {"json": "[1, 2]", "txt": b"caf\xe9"}, {}]
    rows = load_dataset(export_tar(scorer, tmp_path, files))
    by_id = {row["json"]["id"]: row for row in rows}
    assert (by_id["seven"]["json"]["note"], by_id["seven"]["json"]["score"]) == ("rare", 0.5)
    assert by_id["11"]["json"]["boxes"] == [{"x": 1}]
    assert (by_id["11"]["json"]["origin"], by_id["11"]["txt"]) == ({"site": "a"}, "in the JSON")
    assert set(rows["txt"]) == {"", "in the JSON", r"caf\xe9"}
    assert b"{broken" in contents(tmp_path / "out")["000000.tar"]


@pytest.mark.parametrize("kind", FORMATS[1:])
def test_files_that_only_some_samples_have(scorer, tmp_path, kind):
    mask, vector = encode(RGB[29, ..., :1]), saved(np.save, np.zeros(3))
    long = ".".join(["s" * 32] * 3) + ".txt"
    files = [{} for _ in range(24)] + [{"mask.png": mask, "emb.npy": vector, long: "long"}]
    out = export_tar(scorer, tmp_path, files, kind)
    assert len(read(out)[0]) == 25
    if kind == "arrayrecord":
        import tensorflow_datasets as tfds

        rows = list(tfds.builder_from_directory(out).as_data_source("train"))
        assert {(row["mask"], row["emb_npy"]) for row in rows} == {(b"", b""), (mask, vector)}
    elif kind == "parquet":
        rows = load_dataset(out)
        assert [each.size for each in rows["mask"] if each] == [(32, 32)]
        assert set(rows["emb_npy"]) == {None, vector}
    else:
        rows = load_dataset(out)
        assert sorted(each.size for each in rows["mask.png"]) == [(1, 1)] * 24 + [(32, 32)]
        assert (set(rows["emb.npy.bin"]), set(rows[long])) == ({b"", vector}, {"", "long"})
        shard = wds.WebDataset(str(out / "000000.tar"), shardshuffle=False)
        assert len(list(shard.decode("rgb8"))) == 25


def test_a_tar_is_what_tarfile_would_write(exports):
    shard = exports / "webdataset/000001.tar"
    ours = shard.read_bytes()
    assert tar_bytes(members(shard).items()).startswith(ours)
    assert len(ours) % tarfile.BLOCKSIZE == 0


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([{}, {}], [{}, {}]),
        ([{"cls": "7"}, {"cls": "3"}], [{"cls": b"7"}, {"cls": b"3"}]),
        ([{"cls": "cat"}, {}], [{"cls": b"0", "label": b"cat"}, {"cls": b"-1", "label": b""}]),
        (  # A number that two labels claim.
            [{"cls": "0", "label": "dog"}, {"cls": "0"}, {"cls": "4", "label": "owl"}],
            [{"cls": n, "label": t} for n, t in [(b"5", b"dog"), (b"0", b"0"), (b"4", b"owl")]],
        ),
        (  # Numbers that say more than the labels.
            [{"cls": "1", "label": "pets"}, {"cls": "2", "label": "pets"}],
            [{"cls": b"1", "label": b"pets"}, {"cls": b"2", "label": b"pets"}],
        ),
    ],
)
def test_class_numbers(scorer, tmp_path, files, expected):
    found = members(out := export_tar(scorer, tmp_path, files) / "000000.tar")
    stems = [row["file"].partition(":")[2].removesuffix("png") for row in manifest(out.parent)]
    assert [
        {s: found[stem + s] for s in ("cls", "label") if stem + s in found} for stem in stems
    ] == expected


def test_a_class_has_the_same_number_whichever_images_are_picked(scorer, tmp_path):
    for index, name in enumerate(["ant", "bee\n", "cat"]):
        write_folder(tmp_path / "pool" / name, RGB[index : index + 1])
    options = {"scorer": scorer, "method": "uniform", "quota": {"cat": 1}}
    selection = eld_jax.select_images(tmp_path / "pool", 1, **options)
    export_selection(selection, tmp_path / "parquet", format="parquet")
    (shard,) = (tmp_path / "parquet").glob("*.parquet")
    assert pq.read_table(shard, columns=["label", "cls"]).to_pylist() == [
        {"label": "cat", "cls": 2}
    ]
    import tensorflow_datasets as tfds

    export_selection(selection, out := tmp_path / "{odd} @2", format="arrayrecord")
    assert tfds.builder_from_directory(out).info.features["cls"].num_classes == 3


@pytest.mark.parametrize("kind", FORMATS[1:])
def test_images_that_a_reader_would_misread_are_converted(scorer, tmp_path, kind):
    pillow_heif.from_pillow(picture(RGB[0])).save(heic := io.BytesIO())
    deep = Image.fromarray(RGB[3, ..., 0].astype(np.uint16) * 257)
    files = {
        "0.heic": heic.getvalue(),
        "1.tif": saved(tifffile.imwrite, np.float32(RGB[1] / 255), photometric="rgb"),
        "2.png": encode(picture(RGB[2]).quantize(64)),
        "3.png": encode(deep),
        "4.jpg": encode(picture(RGB[4]).convert("CMYK"), "JPEG"),
        "5.png": encode(picture(RGB[5]).convert("RGBA")),
        "6.jpg": encode(RGB[6, ..., :1], "JPEG"),
        "7.webp": encode(RGB[7], "WEBP"),
        "8.gif": encode(RGB[8], "GIF"),
    }
    pool = write_files(tmp_path / "pool", files.items())
    export_selection(everything(pool, 9, scorer), out := tmp_path / "out", format=kind)
    expected = {each.tobytes() for each in read(pool)[0]}
    assert {each.tobytes() for each in read(out)[0]} == expected
    if kind == "arrayrecord":
        import tensorflow_datasets as tfds

        source = tfds.builder_from_directory(out).as_data_source("train")
        assert {each["image"].tobytes() for each in source} == expected
    else:
        images = load_dataset(out)["image" if kind == "parquet" else "jpg"]
        assert [each.size for each in images] == [(32, 32)] * 9


@pytest.mark.usefixtures("exports")  # It has imported the libraries.
@pytest.mark.parametrize("kind", FORMATS)
def test_memory_does_not_grow_with_the_bytes(scorer, tmp_path, monkeypatch, kind):
    padded = [(f"{i}.jpg", each + bytes(2**21)) for i, each in enumerate(JPEGS)]
    pool = write_files(tmp_path / "pool", [("a.zip", zip_bytes(padded))])
    selection = everything(pool, 30, scorer)
    monkeypatch.setattr(work, "_MOST_HELD_BYTES", 2**20)
    monkeypatch.setattr("eld_jax.curation.export.gathering.available_cores", lambda: 2)
    tracemalloc.start()
    export_selection(selection, tmp_path / "out", format=kind)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 2**21 / 2


def test_the_command_takes_the_format_and_the_size(eld, scorer_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pool = write_folder(tmp_path / "pool", RGB[:4])
    start = "select", pool, "-n", 4, "-o", "m.csv", "--method", "uniform", "--scorer", scorer_folder
    assert eld(*start, "--export-size", 16).refused("needs --export")
    assert eld(*start, "--export", "out", "--export-size", 0).status != 0
    assert eld(*start, "--export", "out", "--export-size", 16, "--export-format", "parquet")[0] == 0
    assert [each.size for each in load_dataset(tmp_path / "out")["image"]] == [(16, 16)] * 4


@pytest.mark.parametrize("options", [{"size": 0}, {"size": 1.5}, {"format": "zip"}, {"seed": -1}])
def test_wrong_options_from_python(mixed, tmp_path, options):
    with pytest.raises(InputError):
        export_selection(mixed, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("size", [None, 64])
def test_a_value_range_is_applied_once(scorer, tmp_path, size):
    np.save(pool := tmp_path / "a.npy", RGB[:3] / 255)
    options = {"method": "uniform", "scorer": scorer, "value_range": (0, 1)}
    selection = eld_jax.select_images(pool, 3, **options)
    export_selection(selection, tmp_path / "out", format="arrayrecord", size=size)
    assert {each.tobytes() for each in read(tmp_path / "out")[0]} == set(map(bytes, RGB[:3]))


@pytest.mark.parametrize("labels", [["cat", "dog"], ["cat", "test"], ["a/b", "c/b"], ["one"]])
def test_datasets_finds_the_labels_of_a_folder(scorer, tmp_path, labels):
    for index, label in enumerate(labels):
        write_folder(tmp_path / "pool" / label, RGB[2 * index : 2 * index + 2])
    export_selection(everything(tmp_path / "pool", 2 * len(labels), scorer), tmp_path / "out")
    rows = load_dataset(tmp_path / "out")
    assert sorted(getattr(rows.features["label"], "names", None) or set(rows["label"])) == labels
    assert (tmp_path / "out/metadata.parquet").exists() == (labels != ["cat", "dog"])
