import json
import pickle

import numpy as np
import pytest

from eld_jax import inspect_source, score_to_table
from eld_jax.sources.formats import tar_members
from tests.helpers import (
    encode,
    photos,
    run_python,
    saved,
    tar_bytes,
    textures,
    webdataset,
    write_files,
    write_parquet,
)

RGB = photos(6)


@pytest.fixture
def folder(tmp_path):
    deep = RGB[0, :20, :, 0] * np.uint16(257)
    members = [("cats/a.jpg", encode(RGB[0], "JPEG")), ("cats/a.txt", "a cat"), ("b", encode(deep))]
    members += [
        ("broken.png", b"?"),
        ("notes.md", "words"),
        ("masks.npy", saved(np.save, RGB[..., 0])),
    ]
    write_files(tmp_path / "set", [*members, ("shard.tar", webdataset(RGB))])
    write_parquet(tmp_path / "set/rows.parquet", RGB[:2], photo=["a", "b"])
    return tmp_path / "set"


def test_a_small_source_is_described_exactly(eld, folder, scorer, tmp_path):
    found = json.loads(eld("inspect", folder, "--json").out)
    kinds = {each["kind"]: (each["files"], each["images"]) for each in found["containers"]}
    assert kinds == {"image file": (3, 3), "Parquet": (1, 2), "tar": (1, 6)}
    assert (found["n"], found["estimated"], found["refusals"]) == (11, [], [])
    assert (found["sizes"], found["depths"]) == (
        {"32x32": 9, "32x20": 1},
        {"uint8": 9, "uint16": 1},
    )
    assert {"txt", "prompt", "photo", "label"} <= set(found["columns"])
    assert {name for each in found["left_out"] for name in each["examples"]} == {
        "notes.md",
        "masks.npy",
    }
    update = score_to_table(folder, tmp_path / "table", scorer)
    assert (update.scored, {each.id: each.cause for each in update.skipped}) == (
        10,
        found["unreadable"],
    )
    assert inspect_source(tmp_path / "table").n == 10
    words = eld("inspect", folder).out
    assert ("masks.npy" in words, "stimated" in words) == (True, False)


def test_it_imports_no_jax(folder):
    script = (
        "import sys, eld_jax\nprint(eld_jax.inspect_source(sys.argv[1]).n, 'jax' in sys.modules)"
    )
    assert run_python("-c", script, folder) == "11 False\n"


@pytest.mark.parametrize("shards", [1, 9])
def test_what_needs_a_full_pass_is_estimated_and_marked(eld, tmp_path, monkeypatch, shards):
    monkeypatch.setattr(tar_members, "LISTED_AT_ONCE", 100)
    write_files(tmp_path, [(f"{i}.tar", webdataset(textures(200))) for i in range(shards)])
    found = inspect_source(tmp_path)
    assert found.n == pytest.approx(200 * shards, rel=0.1)
    assert {"n", "sizes"} <= set(found.estimated)
    assert "(estimated)" in eld("inspect", tmp_path).out


@pytest.mark.parametrize(("listed", "estimated"), [(100, True), (10_000, False)])
def test_a_tar_of_tars_is_counted_by_what_was_listed(tmp_path, monkeypatch, listed, estimated):
    monkeypatch.setattr(tar_members, "LISTED_AT_ONCE", listed)
    inner = [(f"{i}.tar", webdataset(textures(100))) for i in range(3)]
    found = inspect_source(write_files(tmp_path, [("a.tar", tar_bytes(inner))]))
    assert (found.n, "n" in found.estimated) == (pytest.approx(300, rel=0.1), estimated)


def test_a_refusal_inside_an_inner_archive_is_shown(tmp_path):
    inner = tar_bytes([("more.pkl", pickle.dumps(RGB))])
    found = inspect_source(write_files(tmp_path, [("a.tar", tar_bytes([("b.tar", inner)]))]))
    assert (found.n, "--ignore more.pkl" in found.refusals[0]) == (0, True)


def test_it_shows_what_would_stop_a_run_and_takes_the_options_that_settle_it(eld, tmp_path):
    scans = [(f"{i}.png", encode(image * np.uint16(16))) for i, image in enumerate(RGB[..., 0])]
    write_files(tmp_path, [("a.tar", tar_bytes(scans)), ("more.pkl", pickle.dumps(RGB))])
    first, second = inspect_source(tmp_path).refusals
    assert ("--ignore more.pkl" in first, "--value-range 0 4095" in second) == (True, True)
    done = eld("inspect", tmp_path, "--ignore", "*.pkl", "--value-range", 0, 4095, "--json")
    assert json.loads(done.out)["refusals"] == []
    assert eld("inspect", tmp_path / "missing").refused("does not exist")
