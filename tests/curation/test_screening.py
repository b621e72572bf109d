"""Near copies, and copies of test images."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest
from PIL import Image

from eld_jax import InputError, find_duplicates, score_to_table, select_images
from tests.helpers import encode, scenes, write_files, write_folder

IMAGES = scenes(30)
FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"


def halved(image):
    return encode(Image.fromarray(image).reduce(2), "JPEG", quality=70)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """The first ten have a smaller copy, and the first three an exact one."""
    members = [(f"{'ab'[i % 2]}/{i:02d}.png", encode(x)) for i, x in enumerate(IMAGES)]
    members += [(f"{'ba'[i % 2]}/small-{i}.jpg", halved(x)) for i, x in enumerate(IMAGES[:10])]
    members += [(f"c/again-{i}.png", encode(x)) for i, x in enumerate(IMAGES[:3])]
    write_files(folder := tmp_path_factory.mktemp("pool"), members)
    return folder


def ids(selection):
    return selection.manifest()["id"].to_pylist()


@pytest.mark.parametrize("by", [None, "label"])
@pytest.mark.parametrize("method", ["coverage", "uniform"])
def test_only_the_best_of_some_copies_can_be_picked(pool, method, by):
    selection = select_images(pool, 30, method=method, by=by)
    found = find_duplicates(pool)
    assert (selection.duplicates, selection.near_duplicates) == (3, 10)
    assert (found.duplicates, found.near_duplicates) == (3, 10)
    assert not any("small" in each for each in ids(selection))
    assert sorted(int(each[:-4].split("-")[-1][-2:]) for each in ids(selection)) == [*range(30)]


def test_near_copies_can_be_kept_and_exact_ones_still_count_once(pool):
    with pytest.raises(InputError, match=r"has 30, besides 3 exact copies and 10 near copies \(--"):
        select_images(pool, 31)
    kept = select_images(pool, 40, keep_copies=True)
    assert (kept.duplicates, kept.near_duplicates) == (3, 0)


def test_copies_are_found_across_sources_even_beside_plain_scores(rng):
    small = np.stack([np.asarray(Image.fromarray(each).reduce(2)) for each in IMAGES[:8]])
    pools = {"small": small, "plain": rng.normal(-9000, 2000, 20), "large": IMAGES}
    selection = select_images(pools, 50, reference=IMAGES)
    assert selection.per_source == {"small": 0, "plain": 20, "large": 30}


@pytest.mark.parametrize("extra", [[], ["--keep-copies"], ["--by", "label"]])
def test_every_copy_of_a_test_image_is_left_out(eld, pool, tmp_path, extra):
    write_files(tmp_path / "test", [(f"{i}.jpg", halved(IMAGES[i, :, ::-1])) for i in (0, 5)])
    np.save(tmp_path / "more.npy", np.concatenate([IMAGES[20:22], scenes(3, seed=9)]))
    score_to_table(tmp_path / "more.npy", tmp_path / "more")
    arguments = "--exclude", tmp_path / "test", "--exclude", tmp_path / "more", *extra
    arguments += "-n", 26, "-o", tmp_path / "m.csv", "--report", tmp_path / "page.html"
    assert json.loads(eld("select", pool, *arguments, "--json").out)["excluded"] == 7
    listed = " ".join(pyarrow.csv.read_csv(tmp_path / "m.csv")["id"].to_pylist())
    assert not any(f"{name}." in listed for name in ("/00", "-0", "/05", "-5", "/20", "/21"))
    page = (tmp_path / "page.html").read_text()
    assert "Copies of test images: 7." in page
    assert 'title="more.npy:0, above a/20.png"' in page


def test_with_content_a_crop_of_a_test_image_is_left_out_too(pool, encoder):
    crops = [each[8:116, 12:120] for each in IMAGES[20:24]]
    options = {"exclude": {"test": crops}, "reference": scenes(12, seed=1)}
    assert select_images(pool, 5, **options).excluded == 0
    selection = select_images(pool, 26, encoder=encoder, **options)
    assert selection.excluded == 4
    assert not {"a/20.png", "b/21.png", "a/22.png", "b/23.png"} & set(ids(selection))


def test_a_table_without_perceptual_hashes_lets_no_test_image_through(tmp_path, caplog):
    shutil.copytree(FORMAT_1 / "default-table", table := tmp_path / "table")
    images = np.load(FORMAT_1 / "images.npy")
    options = {"source_root": str(FORMAT_1), "keep_blanks": True}
    usable = select_images(table, 1, **options).screened.is_usable.sum()
    assert "its near copies stay in the pool" in caplog.text
    selection = select_images(table, usable - 2, exclude=images[[1, 3]], **options)
    assert selection.excluded == 2
    assert not {"images.npy:1", "images.npy:3"} & set(ids(selection))


def test_a_test_set_that_cannot_serve_is_refused(eld, pool, tmp_path, rng):
    np.save(scores := tmp_path / "energies.npy", rng.normal(size=9))
    write_folder(tmp_path / "test", IMAGES[:2])

    def run(*arguments):
        return eld("select", *arguments, "-n", 2, "-o", tmp_path / "m.csv")

    assert run(pool, "--exclude", tmp_path / "nowhere").refused("nowhere")
    assert run(pool, "--exclude", scores).refused("plain scores")
    assert run(scores, "--reference", scores, "--exclude", tmp_path / "test").refused(
        "plain scores"
    )
    assert run(pool, "--exclude", pool).refused("43 copies of test images")
    assert not (tmp_path / "m.csv").exists()
