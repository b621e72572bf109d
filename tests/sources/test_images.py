import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from eld_jax import InputError, score
from eld_jax.pipeline.reading import read_images
from eld_jax.sources.images import open_images
from tests.helpers import (
    column_of,
    encode,
    picture,
    run_python,
    textures,
    write_folder,
    write_parquet,
)

IMAGES = textures(5, size=24, channels=3)
PLANAR = IMAGES.transpose(0, 3, 1, 2)


def ids(path):
    return [sample.id for sample in open_images(path).samples()]


@pytest.fixture(scope="module")
def expected(scorer):
    return scorer(np.stack([scorer.preprocessing(picture(image)) for image in IMAGES]))


def test_folders_give_every_image_once(tmp_path):
    wanted = ["a.JPEG", "b.PNG", "deep/er/c.WebP", "deep/er/still/d.tif", "e.png/f.jpg"]
    other = ["a.txt", "a.json", "NOTES", "._a.JPEG", ".cache/a.png", "__MACOSX/a.png"]
    for name in wanted + other:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "deep/er")
    np.save(tmp_path / "masks.npy", IMAGES)
    pq.write_table(pa.table({"caption": ["a"]}), tmp_path / "metadata.parquet")
    assert ids(tmp_path) == wanted


def test_links_out_of_the_folder_are_followed(tmp_path):
    write_folder(tmp_path / "store", IMAGES[:1])
    (tmp_path / "set").mkdir()
    (tmp_path / "set/all").symlink_to(tmp_path / "store")
    assert ids(tmp_path / "set") == ["all/0000.png"]


def test_dead_links_and_pipes_are_skipped(tmp_path, scorer, caplog):
    write_folder(tmp_path, IMAGES)
    (tmp_path / "dead.png").symlink_to(tmp_path / "gone")
    os.mkfifo(tmp_path / "pipe.png")
    assert len(score(tmp_path, scorer)) == 5
    assert "dead.png" in caplog.text
    assert "pipe.png" in caplog.text


def test_mixed_sizes_are_all_scored(tmp_path, scorer):
    shapes = [(1, 1), (1, 90), (70, 3), (16, 16), (200, 300)]
    write_folder(tmp_path, [textures(1, size=300)[0, :h, :w] for h, w in shapes])
    assert np.isfinite(score(tmp_path, scorer)).tolist() == [True] * 5


def saved(path, save, *arrays, **named):
    save(path, *arrays, **named)
    return path


def split_in_two(folder, write):
    write(folder / "a", IMAGES[:2])
    write(folder / "b", IMAGES[2:])
    return folder


def bytes_column(path):
    pq.write_table(pa.table({"text": list("abcde"), "jpg": [encode(i) for i in IMAGES]}), path)
    return path


def refilled_buffer():
    buffer = np.empty_like(IMAGES[:1])
    for image in IMAGES:
        buffer[0] = image
        yield buffer


CONTAINERS = {
    "png files": lambda d: write_folder(d, IMAGES),
    "npy": lambda d: saved(d / "x.npy", np.save, IMAGES),
    "npy, channels first": lambda d: saved(d / "x.npy", np.save, PLANAR.copy()),
    "npy, Fortran order": lambda d: saved(d / "x.npy", np.save, np.asfortranarray(IMAGES)),
    "npy, big-endian floats": lambda d: saved(d / "x.npy", np.save, (IMAGES / 255).astype(">f4")),
    "npz with labels": lambda d: saved(d / "x.npz", np.savez_compressed, IMAGES, np.arange(5)),
    "folder of npy": lambda d: split_in_two(d, np.save),
    "parquet struct": lambda d: write_parquet(d / "x.PARQUET", IMAGES),
    "parquet bytes": lambda d: bytes_column(d / "x.parquet"),
    "folder of parquet": lambda d: split_in_two(d, lambda p, x: write_parquet(f"{p}.parquet", x)),
    "array": lambda _: IMAGES,
    "int64 array": lambda _: IMAGES.astype(int),
    "batches": lambda _: iter([PLANAR[:3] / 255, PLANAR[3:] / 255]),
    "batches with labels": lambda _: [(IMAGES[:3], np.arange(3)), [IMAGES[3:], np.arange(2)]],
    "dict batches": lambda _: [{"pixel_values": IMAGES, "label": np.arange(5)}],
    "a batch that is a list": lambda _: [{"image": list(IMAGES)}],
    "pictures": lambda _: [picture(image) for image in IMAGES],
    "pictures with labels": lambda _: [(picture(image), "cat") for image in IMAGES],
    "paths": lambda d: sorted(write_folder(d, IMAGES).iterdir()),
    "a refilled buffer": lambda _: refilled_buffer(),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_same_pixels_give_the_same_energies(tmp_path, scorer, expected, container):
    np.testing.assert_array_equal(score(CONTAINERS[container](tmp_path), scorer), expected)


def test_one_image_gives_one_energy(tmp_path, scorer, expected):
    for one in (IMAGES[0], picture(IMAGES[0]), write_folder(tmp_path, IMAGES) / "0000.png"):
        np.testing.assert_array_equal(score(one, scorer), expected[:1])


def test_several_image_columns_need_a_choice(tmp_path, scorer, expected):
    np.savez(tmp_path / "x.npz", real=~IMAGES, image=IMAGES)
    write_parquet(tmp_path / "x.parquet", IMAGES, real=[b""] * 5)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"several image.*real"):
            open_images(path)
        np.testing.assert_array_equal(score(path, scorer, column="image"), expected)


def test_labels_and_groups_come_along(tmp_path):
    np.savez(tmp_path / "x.npz", IMAGES[:2], [7, 8])
    write_parquet(tmp_path / "x.parquet", IMAGES[:2], Label=[7, 8], photo=["a", None])
    for path in tmp_path.iterdir():
        assert [sample.label for sample in open_images(path).samples()] == ["7", "8"]
    assert column_of(tmp_path / "x.parquet", "photo") == ["a", None]


@pytest.mark.parametrize("container", ["npz with labels", "parquet struct"])
def test_a_container_cut_short_is_named(tmp_path, scorer, container):
    path = CONTAINERS[container](tmp_path)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match=path.name):
        score(path, scorer)


def test_a_bad_image_in_memory_is_an_error_as_rows_must_line_up(scorer):
    images = IMAGES / 255
    images[3, 0, 0] = np.nan
    with pytest.raises(InputError, match="image 3 holds NaN"):
        score(images, scorer)


def test_a_script_needs_no_main_guard(tmp_path, scorer_folder):
    write_folder(tmp_path, IMAGES)
    script = tmp_path / "script.py"
    script.write_text("import sys, eld_jax\nprint(len(eld_jax.score(*sys.argv[1:])))\n")
    assert run_python(script, tmp_path, scorer_folder) == "5\n"


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()])
@pytest.mark.parametrize("limit", [10, 4995])
def test_a_sample_of_a_long_row_group_holds_the_right_rows_in_any_bytes_type(tmp_path, kind, limit):
    levels = np.arange(5000) % 251
    encoded = [encode(np.full((2, 2, 3), level, np.uint8)) for level in range(251)]
    images = pa.array([encoded[level] for level in levels], kind)
    pq.write_table(pa.table({"image": images, "label": levels}), tmp_path / "long.parquet")
    read = list(read_images(tmp_path / "long.parquet", 2, limit=limit, progress=False))
    assert len(read) == limit
    assert all(pixels[0, 0, 0] == int(label) for pixels, label in read)
