"""Whatever stops a run, a rerun gives the rows of an unbroken one."""

import errno
import os
import random
import shutil
import signal
import time

import filelock
import pyarrow.parquet as pq
import pytest

from eld_jax import InputError, compare, score_to_table
from eld_jax.pipeline import writer
from eld_jax.sources.formats import tar_files
from eld_jax.table import folder as table
from tests.helpers import finish, joining, kill_when
from tests.pipeline.jobs import rows


def test_kills_at_random_moments(job, tmp_path):
    chance = random.Random(0)
    for _ in range(3):
        parts = len(table.parts(tmp_path)) + chance.randint(1, 25)
        process, delay = job.start(tmp_path), chance.uniform(0, 0.03)
        kill_when(
            process, lambda n=parts, d=delay: len(table.parts(tmp_path)) >= n and not time.sleep(d)
        )
    with pytest.raises(InputError, match="unfinished"):
        compare(tmp_path, scorer=job.scorer)
    assert score_to_table(job.source, tmp_path, job.scorer).kept >= 4 * parts
    assert rows(tmp_path) == job.rows


def test_two_hosts_share_the_shards(job, tmp_path):
    hosts = [job.start(tmp_path, *flags) for flags in joining(2)]
    try:
        assert all("400 rows; 400 scored" in finish(host) for host in hosts)
    finally:
        hosts[1].kill()
    assert rows(tmp_path) == job.rows
    shards = [set(pq.read_table([*tmp_path.glob(f"*-000{i}.parquet")])["shard"]) for i in (0, 1)]
    assert [len(each) for each in shards] == [4, 3]


@pytest.mark.parametrize(("lost", "hosts_after"), [(0, 1), (1, 3)])
def test_a_lost_host_stops_no_other_and_any_number_resumes(job, tmp_path, lost, hosts_after):
    hosts = [job.start(tmp_path, *flags) for flags in joining(2)]
    survivor = hosts[1 - lost]
    try:
        kill_when(hosts[lost], lambda: len([*tmp_path.glob(f"*-000{lost}.parquet")]) > 3)
        _, errors = survivor.communicate(timeout=300)
    finally:
        survivor.kill()
    assert survivor.returncode == 1
    assert f"error: host {lost} stopped early" in errors.splitlines()[-1]
    assert 171 < table.count_rows(tmp_path) < 400

    if hosts_after == 1:
        score_to_table(job.source, tmp_path, job.scorer)
    else:
        for host in [job.start(tmp_path, *flags) for flags in joining(hosts_after)]:
            finish(host)
    assert rows(tmp_path) == job.rows
    assert compare(tmp_path, scorer=job.scorer)[0].n == 400


def test_a_host_that_outlives_its_run_keeps_others_out(job, tmp_path):
    with filelock.FileLock(tmp_path / ".host-1.lock"), pytest.raises(InputError, match="still"):
        score_to_table(job.source, tmp_path, job.scorer)


@pytest.mark.parametrize("writes", [0, 1, 8, 9])
def test_a_full_disk(job, eld, scorer_folder, tmp_path, monkeypatch, writes):
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    command = ("score", job.source, "-o", tmp_path, "--scorer", scorer_folder, "--batch-size", 4)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr(writer, "ROWS_PER_PART", 40)
        assert eld(*command).refused("No space left", tmp_path)
    assert score_to_table(job.source, tmp_path, job.scorer).kept == 40 * max(0, (writes - 1) // 2)
    assert rows(tmp_path) == job.rows


def test_sigterm_saves_all_that_was_scored(job, tmp_path, monkeypatch):
    add = writer.PartWriter.add
    with monkeypatch.context() as patch:
        patch.setattr(
            writer.PartWriter, "add", lambda *a: (add(*a), signal.raise_signal(signal.SIGTERM))
        )
        with pytest.raises(InputError, match="stopped"):
            score_to_table(job.source, tmp_path, job.scorer)
    assert score_to_table(job.source, tmp_path, job.scorer).kept == 4


def test_repeated_and_rotten_rows_are_mended(job, tmp_path):
    score_to_table(job.source, tmp_path, job.scorer)
    (part,) = table.parts(tmp_path)
    shutil.copy(part, table.part_path(tmp_path, 7, 3))
    assert score_to_table(job.source, tmp_path, job.scorer)[:3] == (0, 400, 400)
    energy = pq.read_metadata(part).row_group(0).column(1)
    content = bytearray(part.read_bytes())
    content[energy.data_page_offset + energy.total_compressed_size - 9] ^= 1
    part.write_bytes(content)
    with pytest.raises(InputError, match="eld score again"):
        compare(tmp_path, scorer=job.scorer)
    score_to_table(job.source, tmp_path, job.scorer)
    assert rows(tmp_path) == job.rows


def test_a_cut_shard_is_reported_and_its_repair_adds_the_rest(job, eld, scorer_folder, tmp_path):
    source, output = shutil.copytree(job.source, tmp_path / "shards"), tmp_path / "table"
    (source / "002.tar").write_bytes((job.source / "002.tar").read_bytes()[: 10 * 4096 + 2600])
    command = ("score", source, "-o", output, "--scorer", scorer_folder, "--batch-size", 4)
    for done in (eld(*command), eld(*command), eld("compare", output, "--scorer", scorer_folder)):
        assert done.status == 1
        assert "the rest of 002.tar, which cannot be read: it is cut short" in done.err
    assert len(rows(output)) == 400 - 57 + 10
    shutil.copy2(job.source / "002.tar", source)
    assert eld(*command).status == 0
    assert rows(output) == job.rows


def test_a_finished_tar_is_not_read_again(job, tmp_path, monkeypatch):
    score_to_table(job.source, tmp_path, job.scorer)
    monkeypatch.delattr(tar_files, "headers")
    for _ in range(2):
        assert score_to_table(job.source, tmp_path, job.scorer)[:3] == (0, 400, 0)


def test_a_limit_may_grow_and_never_costs_finished_work(job, tmp_path):
    def run(limit, seed=0):
        return score_to_table(job.source, tmp_path, job.scorer, limit=limit, seed=seed)[:3]

    assert [run(30), run(30), run(50)] == [(30, 0, 0), (0, 30, 0), (20, 30, 0)]
    for limit, seed, message in [(49, 0, "limit 50, not 49"), (50, 1, "seed 0, not 1")]:
        with pytest.raises(InputError, match=message):
            run(limit, seed)
    assert run(None) == (350, 50, 0)
    assert rows(tmp_path) == job.rows


def test_a_list_of_files_may_grow_or_follow_deletions_but_not_drop_work(job, tmp_path):
    shards = sorted(shutil.copytree(job.source, tmp_path / "shards").iterdir())

    def run(paths):
        return score_to_table(paths, tmp_path / "table", job.scorer)[:3]

    assert [run(shards[1:3]), run(shards[1:4])] == [(114, 0, 0), (57, 114, 0)]
    with pytest.raises(InputError, match="made with the source"):
        run(shards[2:])
    shards[1].unlink()
    assert run(shards[2:4]) == (0, 114, 57)
