"""Whatever happens to a table or its source, each row's embedding is that of its image."""

import dataclasses
import errno
import os
import signal

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from eld_jax import InputError, compare, extract_features, score_to_table
from eld_jax.pipeline import writer
from tests.helpers import encode, finish, joining, scenes, start_python, write_folder, write_shards

IMAGES = scenes(40, 32)


@pytest.fixture
def table(tmp_path):
    return tmp_path / "table"


@pytest.fixture
def small(scorer):
    return dataclasses.replace(scorer, batch_size=4)


def assert_holds(table, images, encoder):
    (folder,) = (table / "_embeddings").iterdir()
    stored = pq.read_table(folder).sort_by("id")
    assert stored["id"].to_pylist() == sorted(pq.read_table(table)["id"].to_pylist())
    expected = extract_features(images, encoder=encoder)
    np.testing.assert_allclose(stored["embedding"].to_pylist(), expected, atol=1e-5)


def test_they_follow_the_files(tmp_path, table, scorer, encoder):
    folder = write_folder(tmp_path / "set", IMAGES[:20])
    assert score_to_table(folder, table, scorer).embedded == 0
    added = score_to_table(folder, table, scorer, encoder=encoder)
    assert (added.scored, added.embedded) == (0, 20)
    assert score_to_table(folder, table, scorer, content=True).embedded == 0

    (folder / "0000.png").unlink()
    (folder / "0001.png").write_bytes(encode(IMAGES[30]))
    score_to_table(folder, table, scorer)
    now = IMAGES[[30, *range(2, 20)]]
    (row,) = compare(table, reference=now, content=True, scorer=scorer)
    assert row.content.fd == pytest.approx(0, abs=1e-4)
    assert score_to_table(folder, table, scorer, content=True).embedded == 1
    assert_holds(table, now, encoder)


@pytest.mark.parametrize("is_scored", [False, True])
def test_a_stopped_run_carries_on(tmp_path, table, small, encoder, monkeypatch, is_scored):
    source, add = write_shards(tmp_path / "shards", IMAGES, 3), writer.PartWriter.add
    if is_scored:
        score_to_table(source, table, small)
    with monkeypatch.context() as patch:
        stop = lambda *a: (add(*a), signal.raise_signal(signal.SIGTERM))  # noqa: E731
        patch.setattr(writer.PartWriter, "add", stop)
        with pytest.raises(InputError, match="stopped"):
            score_to_table(source, table, small, encoder=encoder)
    assert 30 < score_to_table(source, table, small, encoder=encoder).embedded < 40
    assert_holds(table, IMAGES, encoder)


@pytest.mark.parametrize("writes", range(2, 8))
def test_a_full_disk_at_any_write(tmp_path, table, small, encoder, monkeypatch, writes):
    folder, left = write_folder(tmp_path / "set", IMAGES[::-1]), iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr(writer, "ROWS_PER_PART", 8)
        with pytest.raises(OSError, match="No space"):
            score_to_table(folder, table, small, encoder=encoder)
    score_to_table(write_folder(folder, IMAGES), table, small, encoder=encoder)
    assert_holds(table, IMAGES, encoder)


def test_a_file_that_lost_its_colour_in_disguise(tmp_path, table, scorer, encoder):
    (folder := tmp_path / "set").mkdir()
    picture = Image.fromarray(IMAGES[0]).resize((16, 16))
    picture.save(file := folder / "a.bmp")
    score_to_table(folder, table, scorer, encoder=encoder)
    before = file.stat().st_mtime_ns
    (gray := picture.convert("L").convert("RGB")).save(file)
    os.utime(file, ns=(before, before))
    score_to_table(folder, table, scorer, encoder=encoder)
    assert_holds(table, [gray], encoder)


def test_a_damaged_part_is_named_and_mended(tmp_path, table, scorer, encoder):
    score_to_table(folder := write_folder(tmp_path / "set", IMAGES), table, scorer, encoder=encoder)
    (part,) = table.glob("_embeddings/*/part-*")
    content = bytearray(part.read_bytes())
    content[len(content) // 2] ^= 1
    part.write_bytes(content)
    with pytest.raises(InputError, match="run eld score again"):
        compare(table, reference=table, content=True)
    assert score_to_table(folder, table, scorer, content=True)[:2] == (0, 40)
    assert_holds(table, IMAGES, encoder)


def test_two_hosts_share_old_rows_and_new(tmp_path, table, scorer, scorer_folder, encoder):
    source = write_shards(tmp_path / "shards", IMAGES, 4)
    score_to_table(source, table, scorer, limit=15)
    command = "-m", "eld_jax", "score", source, "-o", table, "--scorer", scorer_folder
    hosts = [start_python(*command, "--encoder", encoder, *flags) for flags in joining(2)]
    try:
        assert all(
            "25 scored, 15 kept" in out and "40 embedded" in out for out in map(finish, hosts)
        )
    finally:
        hosts[1].kill()
    assert len([*table.glob("_embeddings/*/part-*")]) == 2
    assert_holds(table, IMAGES, encoder)
