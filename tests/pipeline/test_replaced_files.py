"""A file that keeps its size and time may have been replaced, or only moved."""

import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from eld_jax import InputError, compare, export_selection, score_to_table, select_images
from eld_jax.pipeline import resume
from tests.helpers import encode, saved, tar_bytes, textures, write_files

IMAGES = textures(8)
CHANGED = np.concatenate([IMAGES[:5], ~IMAGES[5:6], IMAGES[6:]])


def members(images):
    files = [(f"{i}.bmp", encode(image, "BMP")) for i, image in enumerate(images)]
    return files + [(f"{i}.txt", f"{image[0, 0, 0]:03}") for i, image in enumerate(images)]


CONTAINERS = {
    "files": members,
    "tar": lambda images: [("a.tar", tar_bytes(members(images)))],
    "npz": lambda images: [("a.npz", saved(np.savez, images, txt=images[:, 0, 0, 0]))],
}


@pytest.fixture(params=CONTAINERS)
def build(request):
    """As a build that fixes its times does."""

    def build(folder, images):
        for path in write_files(folder, CONTAINERS[request.param](images)).iterdir():
            os.utime(path, (1, 1))
        return folder

    return build


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_replaced_image_is_scored_again(build, scorer, tmp_path, is_swapped):
    other, table = build(tmp_path / "other", CHANGED), tmp_path / "table"
    score_to_table(source := build(tmp_path / "set", IMAGES), table, scorer)
    if is_swapped:  # Its files are older than the table in every way.
        source.rename(tmp_path / "old"), other.rename(source)
    else:
        build(source, CHANGED)
    with pytest.raises(InputError, match="has changed"):
        export_selection(select_images(table, 8, scorer=scorer), tmp_path / "out")
    with pytest.raises(InputError, match="has changed"):
        compare(table, scorer=scorer, by="txt")
    assert score_to_table(source, table, scorer)[:3] == (1, 7, 1)
    energies = pq.read_table(table).sort_by("id")["energy"]
    np.testing.assert_allclose(energies, scorer(CHANGED), rtol=1e-5)


def test_data_that_was_only_moved_is_accepted_and_checked_once(
    build, scorer, tmp_path, monkeypatch
):
    score_to_table(source := build(tmp_path / "set", IMAGES), table := tmp_path / "table", scorer)
    moved = shutil.copytree(source, tmp_path / "moved")
    shutil.rmtree(source)
    assert compare(table, scorer=scorer, group="txt", source_root=moved)[0].n == 8
    export_selection(select_images(table, 8, scorer=scorer, source_root=moved), tmp_path / "out")
    assert score_to_table(moved, table, scorer, source_root=moved)[:3] == (0, 8, 0)
    monkeypatch.delattr(resume, "reread")
    assert score_to_table(moved, table, scorer)[:3] == (0, 8, 0)
