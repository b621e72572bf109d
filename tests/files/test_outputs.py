"""Every output gives the same files in a bucket as on a disk."""

import json
import os

import fsspec
import numpy as np
import pytest

from eld_jax import InputError, export_selection, score, select_images
from eld_jax.files.locations import as_location, cache_folder
from eld_jax.files.remote import RemotePath
from eld_jax.files.writing import write_atomically
from tests.helpers import textures, write_shards


def content(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("pool") / "shards", textures(60), 2)


@pytest.fixture(autouse=True)
def _nothing_stays_here(tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    yield
    assert os.listdir(here) == []
    assert list(cache_folder().glob("outgoing/*")) == []


@pytest.mark.parametrize("kind", ["folder", "webdataset", "parquet", "arrayrecord"])
def test_a_selection(eld, bucket, shards, scorer_folder, tmp_path, kind):
    for root in (tmp_path / "local", f"{bucket.url}/out"):
        outputs = ("-o", f"{root}/picked.csv", "--export", f"{root}/export")
        options = ("--export-format", kind, "--shard-size", 8, "--scorer", scorer_folder)
        assert eld("select", shards, "-n", 20, *outputs, *options).status == 0
    assert content(bucket.download("out")) == content(tmp_path / "local")
    assert eld("select", shards, "-n", 20, *outputs, *options).refused("not an empty folder")
    done = eld("inspect", f"{root}/export", "--json")
    assert done.refused("local disk") if kind == "arrayrecord" else json.loads(done.out)["n"] == 20


def test_reports_lists_images_and_a_scorers_export(eld, bucket, shards, scorer_folder, tmp_path):
    for root in (tmp_path / "local", f"{bucket.url}/out"):
        for command in [
            ("generate", "spectrum", "-n", 5, "--size", 16, "-o", f"{root}/made #1"),
            ("duplicates", shards, "-o", f"{root}/copies.csv", "--report", f"{root}/copies.html"),
            ("export", "--scorer", scorer_folder, "-o", f"{root}/energy.jax"),
        ]:
            assert eld(*command).status == 0
    there, here = content(bucket.download("out")), content(tmp_path / "local")
    assert there.keys() == here.keys()
    assert [k for k in here if there[k] != here[k] and k.suffix != ".jax"] == []
    assert eld("duplicates", shards, "--report", f"{root}/copies.html").status == 0
    assert eld("duplicates", shards, "--report", f"{root}/copies.csv").refused("is not a report")
    assert eld("duplicates", shards, "--report", root).refused("is a folder")


def test_a_manifest_may_lie_inside_the_export(eld, bucket, shards, scorer_folder):
    outputs = ("-o", f"{bucket.url}/out/all.csv", "--export", f"{bucket.url}/out/")
    assert eld("select", shards, "-n", 5, *outputs, "--scorer", scorer_folder).status == 0
    assert {"all.csv", "manifest.csv"} < set(bucket.names("out"))


def test_an_upload_that_stopped_is_not_read_and_carries_on(
    bucket, shards, scorer, tmp_path, monkeypatch
):
    selection, url = select_images(shards, 40, scorer=scorer), f"{bucket.url}/out"
    options, write = {"format": "webdataset", "shard_size": 8}, RemotePath.write

    def failing(path, data):
        if path.name.endswith("3.tar"):
            raise InputError("gone")
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(RemotePath, "write", failing)
        with pytest.raises(InputError, match="gone"):
            export_selection(selection, url, **options)
    assert "manifest.csv" not in bucket.names("out")
    with pytest.raises(InputError, match="is unfinished"):
        score(url, scorer)
    bucket.relay.requests.clear()
    export_selection(selection, url, **options)
    assert not [p for m, p in bucket.relay.requests if m == "PUT" and p.endswith("0.tar")]
    export_selection(selection, tmp_path / "local", **options)
    assert content(bucket.download("out")) == content(tmp_path / "local")
    np.testing.assert_array_equal(score(url, scorer), score(tmp_path / "local", scorer))


def test_a_store_with_real_folders_never_shows_half_a_file(tmp_path, monkeypatch):
    path = as_location(f"local://{tmp_path}/new/file")
    write_atomically(path, b"old")

    def cut(_, name, data):
        with open(name, "wb") as stream:
            stream.write(data[:1])
        raise PermissionError

    monkeypatch.setattr(fsspec.get_filesystem_class("local"), "pipe_file", cut)
    with pytest.raises(InputError):
        write_atomically(path, b"new")
    assert (tmp_path / "new/file").read_bytes() == b"old"
