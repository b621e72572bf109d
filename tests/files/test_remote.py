import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest

from eld_jax import InputError, score, score_to_table
from eld_jax.files import read_ahead, remote_file
from tests.helpers import encode, textures, webdataset, write_parquet, zip_bytes

IMAGES = textures(12)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(read_ahead, "_BLOCK_BYTES", 2048)
    monkeypatch.setattr(remote_file, "_LEAST_BYTES", 512)


@pytest.fixture
def shards(server):
    for index, part in enumerate(np.split(IMAGES, 3)):
        server.files[f"set/{index}.tar"] = webdataset(part)
    return server


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("name", ["x.tar", "x.tar.gz", "x.zip", "x.npz", "x.parquet"])
def test_every_container_is_read_through_faults(server, scorer, tmp_path, name, has_ranges):
    np.savez(tmp_path / "x.npz", IMAGES)
    write_parquet(tmp_path / "x.parquet", IMAGES)
    server.files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    server.files["x.tar"], server.files["x.tar.gz"] = webdataset(IMAGES), webdataset(IMAGES, "w:gz")
    server.files["x.zip"] = zip_bytes((f"{i}.png", encode(x)) for i, x in enumerate(IMAGES))
    server.has_ranges = has_ranges
    server.faults += [503, None, "cut"]
    np.testing.assert_array_equal(score(f"{server.url}/{name}", scorer), scorer(IMAGES))
    assert not server.faults


@pytest.mark.parametrize("pattern", ["set/{0..2}.tar", "set/*.tar", "set", "set/"])
def test_ranges_globs_and_folders(shards, scorer, pattern):
    np.testing.assert_array_equal(score(f"{shards.url}/{pattern}", scorer), scorer(IMAGES))


def test_another_filesystem_with_loose_images(scorer, tmp_path):
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/{tmp_path.name}/cats/{i:02d}.png": encode(x) for i, x in enumerate(IMAGES)})
    try:
        score_to_table(f"memory://{tmp_path.name}", tmp_path / "table", scorer)
    finally:
        memory.rm(f"/{tmp_path.name}", recursive=True)
    rows = pq.read_table(tmp_path / "table")
    np.testing.assert_array_equal(rows["energy"], scorer(IMAGES))
    assert (rows["id"][0].as_py(), rows["label"][0].as_py()) == ("cats/00.png", "cats")


def test_a_rerun_fetches_only_what_has_changed(shards, scorer, tmp_path):
    url = f"{shards.url}/set/{{0..2}}.tar"
    score_to_table(url, tmp_path, scorer)
    shards.files["set/1.tar"] = webdataset(~IMAGES[:4])
    shards.requests.clear()
    assert score_to_table(url, tmp_path, scorer)[:3] == (4, 8, 4)
    assert set(shards.requests) == {"/set/1.tar"}


def test_a_lasting_failure_keeps_the_finished_work(server, eld, scorer, scorer_folder, tmp_path):
    images = textures(300)
    server.files = {"0.tar": webdataset(images[:290]), "1.tar": webdataset(images[290:])}
    server.broken["1.tar"] = "cut"
    url = f"{server.url}/{{0..1}}.tar"
    done = eld("score", url, "-o", tmp_path, "--scorer", scorer_folder, "--batch-size", 8)
    assert done.refused("1.tar cannot be reached")
    server.broken.clear()
    update = score_to_table(url, tmp_path, scorer)
    assert update.kept > 100
    np.testing.assert_allclose(pq.read_table(tmp_path)["energy"], scorer(images), rtol=1e-4)


def test_secrets_reach_the_server_and_nothing_else(shards, eld, scorer_folder, tmp_path):
    url = shards.url.replace("://", "://me:hunter2@") + "/set/0.tar?token=hunter2"
    outputs = [eld("score", url, "-o", tmp_path, "--scorer", scorer_folder)]
    outputs.append(eld("compare", url, url, "--scorer", scorer_folder, "--json"))
    shards.broken["set/0.tar"] = 403
    outputs.append(eld("compare", url, "--scorer", scorer_folder))
    assert [done.status for done in outputs] == [0, 0, 1]
    assert set(shards.requests) == {"/set/0.tar?token=hunter2"}
    assert "hunter2" not in repr(outputs) + repr([p.read_bytes() for p in tmp_path.iterdir()])


def test_refusals(shards, scorer, tmp_path):
    with pytest.raises(InputError, match=r"3\.tar does not exist"):
        score(f"{shards.url}/set/{{0..3}}.tar", scorer)
    with pytest.raises(InputError, match="nosuch"):
        score("nosuch://bucket/x.tar", scorer)
    with pytest.raises(InputError, match="can only be read"):
        score_to_table(f"{shards.url}/set", f"{shards.url}/table", scorer)
