"""Tables on a real S3 server. Whatever fails, a rerun gives the rows of an unbroken run."""

import threading

import numpy as np
import pytest

from eld_jax import InputError, compare, inspect_source, score, score_to_table
from eld_jax.files import read_ahead, retrying
from eld_jax.pipeline import writer
from tests.helpers import (
    encode,
    finish,
    joining,
    kill_when,
    photos,
    tar_bytes,
    textures,
    write_files,
    write_folder,
    write_parquet,
    zip_bytes,
)
from tests.pipeline.jobs import rows


def parts_sent(bucket, host=0):
    sent = (path for method, path in bucket.relay.requests if method == "PUT")
    return sum(path.endswith(f"-000{host}.parquet") for path in sent)


def after_parts(monkeypatch, count, action):
    flush, calls = writer.PartWriter.flush, iter(range(1, 10**6))
    monkeypatch.setattr(writer, "ROWS_PER_PART", 40)
    monkeypatch.setattr(
        writer.PartWriter, "flush", lambda own: (flush(own), next(calls) == count and action())
    )


def test_a_table_is_written_compared_and_left_alone(job, bucket, encoder):
    url = f"{bucket.url}/table"
    assert score_to_table(job.source, url, job.scorer)[:3] == (400, 0, 0)
    copy = bucket.download("table")
    assert rows(copy) == job.rows
    (there,), (here,) = (compare(each, scorer=job.scorer) for each in (url, copy))
    assert (there.name, there.n, there.peld) == ("table", 400, here.peld)
    assert inspect_source(url).n == 400
    assert not [name for name in bucket.names("table") if name.startswith(".")]
    update = score_to_table(job.source, url, job.scorer, encoder=f"{encoder}@28")
    assert (*update[:3], update.embedded) == (0, 400, 0, 400)
    assert score_to_table(job.source, url, job.scorer, content=True).embedded == 0


@pytest.mark.parametrize("lost", [0, 1])
def test_a_killed_host_stops_no_other_and_two_resume(job, bucket, lost):
    url = f"{bucket.url}/table"
    hosts = [job.start(url, *flags) for flags in joining(2)]
    try:
        kill_when(hosts[lost], lambda: parts_sent(bucket, lost) > 3)
        _, errors = hosts[1 - lost].communicate(timeout=300)
    finally:
        hosts[1 - lost].kill()
    assert f"error: host {lost} stopped early" in errors.splitlines()[-1]
    assert 171 < len(rows(bucket.download("table"))) < 400
    if lost:
        for host in [job.start(url, *flags) for flags in joining(2)]:
            assert "400 rows" in finish(host)
    else:
        score_to_table(job.source, url, job.scorer)
    assert rows(bucket.download("table")) == job.rows


def test_a_second_run_is_refused(job, bucket, monkeypatch):
    url, refusals = f"{bucket.url}/table", []

    def second():
        with pytest.raises(InputError, match="another run is writing") as refusal:
            score_to_table(job.source, url, job.scorer)
        refusals.append(refusal)

    after_parts(monkeypatch, 2, second)
    score_to_table(job.source, url, job.scorer)
    assert refusals
    assert rows(bucket.download("table")) == job.rows


def test_a_run_outlasts_a_server_that_is_killed_and_started_again(job, bucket, monkeypatch):
    source, url = bucket.upload(job.source, "shards"), f"{bucket.url}/table"
    restart = threading.Timer(1, bucket.server.start)
    monkeypatch.setattr(retrying, "_LATER_PAUSES_SECONDS", (0.5,) * 400)
    monkeypatch.setattr(retrying, "_PAUSES_SECONDS", ())
    after_parts(monkeypatch, 3, lambda: (bucket.server.kill(), restart.start()))
    try:
        assert score_to_table(source, url, job.scorer).scored == 400
    finally:
        restart.join()
    found = [(row["id"], row["energy"]) for row in rows(bucket.download("table"))]
    assert found == [(row["id"], row["energy"]) for row in job.rows]


@pytest.mark.parametrize("refusals", [12, np.inf])
def test_a_spell_of_503s_is_outlasted_or_resumed(job, bucket, monkeypatch, refusals):
    url = f"{bucket.url}/table"
    monkeypatch.setattr(retrying, "_PAUSES_SECONDS", (0,))
    monkeypatch.setattr(retrying, "_LATER_PAUSES_SECONDS", (0,) * 12)
    after_parts(monkeypatch, 3, lambda: setattr(bucket.relay, "refusals", refusals))
    if refusals == np.inf:
        for _ in range(2):
            with pytest.raises(InputError, match=r"cannot be (reached|written).*Unavailable"):
                score_to_table(job.source, url, job.scorer)
        bucket.relay.refusals = 0
        monkeypatch.setattr("eld_jax.files.claims._SECONDS_PER_LOOK", 0.01)
    assert score_to_table(job.source, url, job.scorer).kept == (120 if refusals == np.inf else 0)
    assert bucket.relay.refusals == 0
    assert rows(bucket.download("table")) == job.rows


@pytest.mark.parametrize("suffix", ["tar", "zip", "parquet", "npy"])
def test_a_shard_is_fetched_once(bucket, scorer, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(read_ahead, "_BLOCK_BYTES", 2**17)
    images = photos(450, size=64)
    (folder := tmp_path / "shards").mkdir()
    for number, part in enumerate(np.split(images, 3)):
        path, members = (
            folder / f"{number}.{suffix}",
            [(f"{i:03d}.png", encode(x)) for i, x in enumerate(part)],
        )
        if suffix in ("tar", "zip"):
            path.write_bytes({"tar": tar_bytes, "zip": zip_bytes}[suffix](members))
        else:
            {"parquet": write_parquet, "npy": np.save}[suffix](path, part)
    url = bucket.upload(folder, "shards")
    np.testing.assert_array_equal(score(url, scorer), score(images, scorer))
    size = sum(path.stat().st_size for path in folder.iterdir())
    assert 0.99 < bucket.relay.answered_bytes / size < 1.1


@pytest.mark.parametrize("pattern", ["", "/*", "/*/*.png", "/{cats,dogs}/*"])
def test_a_loose_file_costs_one_request(bucket, scorer, tmp_path, pattern):
    images = textures(40)
    write_folder(tmp_path / "loose/cats", images[:20])
    write_folder(tmp_path / "loose/dogs", images[20:])
    url = bucket.upload(tmp_path / "loose", "loose")
    np.testing.assert_array_equal(score(url + pattern, scorer), scorer(images))
    assert [method for method, path in bucket.relay.requests if path.endswith("0.png")] == [
        "GET"
    ] * 4


def test_refusals(job, bucket, eld, scorer_folder, tmp_path):
    other = bucket.upload(write_files(tmp_path / "other", [("notes.txt", "mine")]), "other")
    command = ("score", job.source, "--scorer", scorer_folder, "-o")
    assert eld(*command, other).refused("is not a score table")
    assert eld(*command, f"{other}/notes.txt").refused("is not a score table")
    assert bucket.names("other") == ["notes.txt"]
    assert eld("compare", f"{bucket.url}/absent").refused("absent does not exist")
    assert eld(*command, "s3:/images/table").refused("lost a slash")
    assert eld(*command, f"{bucket.url}//table").refused("doubled slash")
    assert eld(*command, f"{other}/notes.txt/table").refused("notes.txt is a file")
    for unset in ("s3://", "s3:///table"):
        assert eld(*command, unset).refused("names no bucket")
    assert not [
        path for method, path in bucket.relay.requests if "table" in path and method == "PUT"
    ]


def test_a_name_with_brackets_is_no_pattern(bucket, scorer):
    images = textures(2)
    for name, image in zip(("a[1]/b[2].png", "a1/b2.png"), images, strict=True):
        bucket.server.files.pipe_file(f"{bucket.url}/{name}", encode(image))
    for name in ("a[1]", "a[1]/b[2].png", "a[1]/*.png"):
        np.testing.assert_array_equal(score(f"{bucket.url}/{name}", scorer), scorer(images[:1]))
