"""Archives, patterns and samples of them."""

import gzip
import io
import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy
from scipy.stats import chisquare

from eld_jax import InputError, score
from eld_jax.decode.batches import decode_batch
from eld_jax.decode.pictures import decode
from eld_jax.decode.pixel_options import PixelOptions
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures import pixels as of_pixels
from eld_jax.pipeline.loop import run_measures
from eld_jax.sources.batch import Sample
from eld_jax.sources.images import open_images, open_paths
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sampling import Sampling
from tests.helpers import (
    column_of,
    encode,
    run_python,
    tar_bytes,
    textures,
    webdataset,
    write_folder,
    write_parquet,
    write_shards,
    zip_bytes,
)

IMAGES = textures(6)
PNGS = [encode(image) for image in IMAGES]
PLAIN = PixelOptions()
SIZE = Preprocessing(16, 16)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def idx_bytes(array):
    return struct.pack(f">2x2B{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def samples(path, **options):
    return list(open_images(path, ReadOptions(**options)).samples())


def ids(source):
    return [sample.id for sample in source.samples()]


def pixels(path):
    steps = run_measures(open_images(path), [of_pixels.pixels(SIZE)], lambda _: None)
    return np.concatenate([step.columns[0]["pixels"] for step in steps])


def sample_of(source, limit, seed):
    return Sampling(limit, seed).of_source(source)


@pytest.mark.parametrize(
    ("name", "mode"), [("a.tar", "w"), ("a.TGZ", "w:gz"), ("a.tar.xz", "w:xz"), ("a.tar", "w:gz")]
)
def test_a_webdataset_sample_is_one_row_with_its_columns(tmp_path, name, mode):
    path = write(tmp_path / name, webdataset(IMAGES, mode, prefix="./"))
    found = samples(path, columns=("prompt", "txt"))
    assert [sample.id for sample in found] == [f"{name}:{i:04d}.png" for i in range(6)]
    assert [sample.label for sample in found] == list("012012")
    assert (column_of(path, "prompt")[5], column_of(path, "txt")[5]) == ("p2", "caption 5")
    np.testing.assert_array_equal(pixels(path), IMAGES)


def test_equal_keys_get_their_own_ids(tmp_path):
    write(tmp_path / "a.tar", webdataset(IMAGES[:2]) + webdataset(IMAGES[2:4]))
    write(tmp_path / "deep/a.tar", webdataset(IMAGES[4:]))
    assert len(set(ids(open_images(tmp_path)))) == 6
    np.testing.assert_array_equal(pixels(tmp_path), IMAGES)


def test_a_plain_tar_gives_every_image_and_a_sample_its_main_one(tmp_path):
    names = ["cats/run.1.png", "cats/run.2.png", "cats/._run.2.png", "b.mask.png", "b.png"]
    path = write(tmp_path / "x.tar", tar_bytes(zip(names, PNGS, strict=False)))
    assert [(s.id[6:], s.label) for s in samples(path)] == [
        ("cats/run.1.png", "cats"),
        ("cats/run.2.png", "cats"),
        ("b.png", None),
    ]
    assert [sample.content for sample in samples(path, column="mask.png")] == [PNGS[3]]


def test_a_tar_cut_anywhere_keeps_its_whole_samples_and_says_so(tmp_path):
    whole = webdataset(IMAGES)
    sample_bytes = 4 * 1024
    for end in range(sample_bytes, 6 * sample_bytes + 1, 256):
        *found, damage = samples(write(tmp_path / "x.tar", whole[:end]))
        assert (damage.is_shard, "cut short" in damage.cause) == (True, True)
        assert [sample.content for sample in found] == PNGS[: end // sample_bytes]


@pytest.mark.parametrize("kind", ["header", "gzip", "empty", "zeros", "npy", "idx"])
def test_other_damage_is_reported_after_what_is_whole(tmp_path, kind):
    tar, array = webdataset(IMAGES), io.BytesIO()
    np.save(array, IMAGES)
    name, content, whole = {
        "header": ("x.tar", tar[:8192] + b"?" * 512 + tar[8704:], {2}),
        "gzip": ("x.tgz", webdataset(IMAGES, "w:gz")[:-500], {3, 4, 5}),
        "empty": ("x.tar", b"", {0}),
        "zeros": ("x.tar", bytes(len(tar)), {0}),
        "npy": ("x.npy", array.getvalue()[:-300], {4}),
        "idx": ("x-images-idx3-ubyte", idx_bytes(IMAGES[..., 0])[:-300], {4}),
    }[kind]
    *found, damage = samples(write(tmp_path / name, content))
    assert (damage.id, damage.is_shard) == (name, True)
    assert len(found) in whole
    assert all(isinstance(sample, Sample) for sample in found)


def test_a_shard_that_cannot_be_listed_does_not_stop_the_others(tmp_path):
    write_parquet(tmp_path / "a.parquet", IMAGES)
    write(tmp_path / "b.parquet", (tmp_path / "a.parquet").read_bytes()[:-9])
    write(tmp_path / "c.zip", zip_bytes([("a.png", PNGS[0])])[:-30])
    assert [each.id for each in samples(tmp_path)[6:]] == ["b.parquet", "c.zip"]


@pytest.mark.parametrize("has_labels", [True, False])
def test_stylegan_zips_take_their_labels_from_the_json(tmp_path, has_labels):
    names = [f"00000/img{i:08d}.png" for i in range(6)]
    labels = [[name, i % 2] for i, name in enumerate(names)] if has_labels else None
    members = [*zip(names, PNGS, strict=True), ("dataset.json", json.dumps({"labels": labels}))]
    path = write(tmp_path / "x.zip", zip_bytes(members))
    assert [s.label for s in samples(path)] == (list("010101") if has_labels else [None] * 6)
    np.testing.assert_array_equal(pixels(path), IMAGES)


def test_a_plain_zip_has_folders_and_loses_only_a_damaged_member(tmp_path):
    members = [("cats/a.png", PNGS[0]), ("__MACOSX/cats/._a.png", b""), ("dogs\\b.PNG", PNGS[1])]
    content = zip_bytes([*members, ("c.png", PNGS[2])]).replace(PNGS[2], PNGS[2][::-1])
    path = write(tmp_path / "x.zip", content)
    assert column_of(path, "folder") == ["cats", "dogs", None]
    np.testing.assert_array_equal(pixels(path), IMAGES[:2])


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files_come_with_their_labels(tmp_path, suffix):
    pack = gzip.compress if suffix else bytes
    write(tmp_path / f"t10k-images-idx3-ubyte{suffix}", pack(idx_bytes(IMAGES[..., 0])))
    write(tmp_path / f"t10k-labels-idx1-ubyte{suffix}", pack(idx_bytes(np.uint8([7, 2] * 3))))
    assert [sample.label for sample in samples(tmp_path)] == list("727272")
    np.testing.assert_array_equal(pixels(tmp_path), IMAGES)


def test_real_mnist(shared):
    digits = samples(shared / "small/t10k-images-idx3-ubyte.gz")
    assert (len(digits), digits[0].content.shape) == (10_000, (28, 28))
    assert "".join(digit.label for digit in digits[:10]) == "7210414959"


def test_a_large_npz_streams_with_its_labels(tmp_path):
    count, image = 500, bytes(256 * 256 * 3)
    with zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as npz:
        with npz.open("arr_0.npy", "w") as member:
            header = {"descr": "|u1", "fortran_order": False, "shape": (count, 256, 256, 3)}
            npy.write_array_header_1_0(member, header)
            for _ in range(count):
                member.write(image)
        with npz.open("arr_1.npy", "w") as member:
            np.save(member, np.arange(count))
    tracemalloc.start()
    try:
        labels = [sample.label for sample in open_images(tmp_path / "x.npz").samples()]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert labels == list(map(str, range(count)))
    assert peak < 20 * len(image)


def test_a_folder_is_read_whole_but_for_what_was_unpacked(tmp_path):
    write_folder(tmp_path / "set", IMAGES[:1])
    write(tmp_path / "set.zip", zip_bytes([("0000.png", PNGS[0])]))
    write(tmp_path / "model.pth.tar", b"weights")
    write(tmp_path / "more.tar", webdataset(IMAGES[:1]))
    assert ids(open_images(tmp_path)) == ["set/0000.png", "more.tar:0000.png"]


def test_loose_files_have_columns_too(tmp_path):
    write_folder(tmp_path, IMAGES[:2])
    write(tmp_path / "0000.json", b'\xef\xbb\xbf{"prompt": "a cat"}')
    write(tmp_path / "0001.json", b"{broken")
    assert column_of(tmp_path, "prompt") == ["a cat", None]


def test_patterns_ranges_and_lists_name_the_same_images(tmp_path, monkeypatch):
    write_shards(tmp_path / "[run]/shards", IMAGES, 3)
    monkeypatch.chdir(tmp_path)
    wanted = [f"00{shard}.tar:000{row}.png" for shard in range(2) for row in range(2)]
    for pattern in ("{000..001}.tar", "00[01].tar", "{001,000,001}.t*"):
        assert ids(open_images(f"[run]/shards/{pattern}")) == wanted
    listed = ["[run]/shards/001.tar", tmp_path / "[run]/shards/000.tar"]
    assert ids(open_paths(listed, ReadOptions())) == wanted
    assert open_images("**/*.tar").stored.paths == (f"{tmp_path}/**/*.tar",)
    for pattern, message in [
        ("{000..003}.tar", "003.tar does not exist"),
        ("*.zip", "matches no file"),
        ("{0..99999}{0..99999}.tar", "limit"),
        ("{0..999999999999}.tar", "limit"),
        ("{0..1.tar", "braces"),
    ]:
        with pytest.raises(InputError, match=message):
            open_images(f"[run]/shards/{pattern}")


@pytest.mark.parametrize("container", ["folder", "parquet", "npz", "tar"])
def test_a_limit_samples_all_of_a_sorted_source(tmp_path, container):
    images, classes = textures(300, size=2), np.arange(300) // 60
    if container == "parquet":
        write_parquet(tmp_path / "x.parquet", images, label=classes)
    elif container == "npz":
        np.savez(tmp_path / "x.npz", images, classes)
    elif container == "tar":
        names = (f"{label}/{row}.png" for row, label in enumerate(classes))
        write(tmp_path / "x.tar", tar_bytes(zip(names, map(encode, images), strict=True)))
    else:
        for label, part in enumerate(np.split(images, 5)):
            write_folder(tmp_path / str(label), part)
    source = open_images(tmp_path)
    sample = sample_of(source, 50, 0)
    chosen = list(sample.samples())
    assert sample.count == len(chosen) == 50
    assert {each.label for each in chosen} == set("01234")
    assert (
        ids(sample_of(open_images(tmp_path), 50, 0)) == ids(sample) != ids(sample_of(source, 50, 1))
    )
    assert set(ids(sample)) < set(ids(sample_of(source, 51, 0)))
    assert len(ids(sample_of(source, 301, 0))) == 300
    whole = {each.id: decode(each.content, PLAIN).image.tobytes() for each in source.samples()}
    assert all(decode(each.content, PLAIN).image.tobytes() == whole[each.id] for each in chosen)


def test_every_image_is_as_likely_to_be_sampled():
    source = open_images(np.zeros((20, 2, 2, 1), np.uint8))
    rows = [int(row) for seed in range(400) for row in ids(sample_of(source, 5, seed))]
    assert chisquare(np.bincount(rows, minlength=20)).pvalue > 0.01


def test_a_stream_cannot_be_sampled(scorer):
    with pytest.raises(InputError, match="only once"):
        score(iter([IMAGES]), scorer, limit=2)


@pytest.mark.parametrize(
    "shape", [(16, 16), (16, 16, 1), (16, 16, 3), (1, 1), (7, 7, 3), (37, 37), (64, 64, 3), (61, 9)]
)
@pytest.mark.parametrize(
    "target", [SIZE, Preprocessing(16, 16, 3), Preprocessing(16, 16, 1, "bicubic")]
)
def test_small_images_take_a_shortcut_that_changes_nothing(rng, shape, target):
    arrays = list(rng.integers(256, size=(3, *shape), dtype=np.uint8))
    for contents in (arrays, np.stack(arrays), list(map(encode, arrays))):
        fast = decode_batch(contents, [target], PLAIN)
        for row, content in enumerate(contents):
            slow = decode(content, PLAIN)
            np.testing.assert_array_equal(fast.stacks[0][row], target(slow.image))
            assert (*fast.sizes[row], fast.formats[row]) == (*slow.image.size, slow.format)


def test_processes_decode_as_threads_do_with_no_main_guard_and_no_jax(tmp_path):
    images = textures(40)
    folder = write_folder(tmp_path / "images", images)
    write(folder / "0030.png", b"broken")
    write(folder / "a.tar", webdataset(images)[:-20_000])
    write(folder / "b.tgz", webdataset(images, "w:gz"))
    write(folder / "c.zip", zip_bytes((f"{i}.png", png) for i, png in enumerate(PNGS)))
    write_parquet(folder / "d.parquet", images)
    np.save(tmp_path / "x.npy", images)
    script = """
import sys
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.pixels import hash_and_contrast
from eld_jax.pipeline import loop, workers
from eld_jax.sources.images import open_images
workers.IMAGES_BEFORE_PROCESSES = int(sys.argv[1])
children, start = [], workers.WorkerProcess
workers.WorkerProcess = lambda: children.append(1) or start()
for source in map(open_images, sys.argv[2:]):
    for step in loop.run_measures(source, [hash_and_contrast(Preprocessing(16, 16))], print):
        print(*zip(step.rows.to_pylist(), step.columns[0]["hash"].tolist()), sep="\\n")
print(bool(children), "jax" in sys.modules)
"""
    path, sources = write(tmp_path / "script.py", script.encode()), (folder, tmp_path / "x.npy")
    threads, processes = (run_python(path, after, *sources).splitlines() for after in (999, 0))
    assert threads[:-1] == processes[:-1]
    assert len(threads) == 40 + 37 + 1 + 40 + 6 + 40 + 40 + 1
    assert (threads[-1], processes[-1]) == ("False False", "True False")
