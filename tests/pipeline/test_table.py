import dataclasses
import json
import os

import filelock
import numpy as np
import pyarrow.parquet as pq
import pytest
import xxhash

from eld_jax import InputError, score_to_table
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.pipeline import update
from eld_jax.table.reader import read_table
from eld_jax.table.views import STORED
from tests.helpers import encode, random_scorer, textures, write_folder, write_parquet

IMAGES = textures(11)


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "images/cats", IMAGES).parent


@pytest.fixture
def table(tmp_path):
    return tmp_path / "table"


def rows(table):
    return pq.read_table(table).sort_by("id").to_pylist()


def snapshot(path):
    return {p: p.read_bytes() for p in [path, *path.rglob("*")] if p.is_file()}


def test_one_row_per_image_as_pyarrow_reads_it(folder, table, scorer):
    score_to_table(folder, table, dataclasses.replace(scorer, batch_size=4))
    written = rows(table)
    np.testing.assert_allclose([row.pop("energy") for row in written], scorer(IMAGES), rtol=1e-5)
    status = (folder / "cats/0003.png").stat()
    assert len({row.pop("file_mark") for row in written}) == len(written)
    views = {name: written[3].pop(f"view_{name}") for name in STORED}
    assert [name for name, value in views.items() if value is None] == ["detail"]
    assert [len(written[3].pop(name)) for name in ("perceptual_hash", "edge_signs")] == [32, 64]
    levels = [*written[3].pop("colour_levels")]
    np.testing.assert_allclose(levels, [IMAGES[3].mean()] * 3 + [2 * IMAGES[3].std()] * 3, atol=0.5)
    assert written[3] == {
        "encoded_size": status.st_size,
        "id": "cats/0003.png",
        "hash": xxhash.xxh3_128_digest(IMAGES[3].tobytes()),
        "contrast": pytest.approx(IMAGES[3].std()),
        "is_blank": False,
        "is_bordered": False,
        "width": 16,
        "height": 16,
        "format": "PNG",
        "label": "cats",
        "shard": "cats/0003.png",
        "offset": 0,
        "size": status.st_size,
        "stamp": str(status.st_mtime_ns),
    }
    description = json.loads((table / "_table.json").read_text())
    assert description["format_version"] == 2
    assert description["origin"]["fingerprint"] == scorer.fingerprint
    assert (description["precision"], description["source"]) == ("float32", [str(folder)])


def test_a_rerun_follows_the_source(folder, table, scorer, tmp_path):
    score_to_table(folder, table, scorer)
    assert score_to_table(folder, table, scorer)[:3] == (0, 11, 0)
    (folder / "cats/0000.png").unlink()
    (folder / "cats/0001.png").write_bytes(encode(~IMAGES[1]))
    write_parquet(folder / "more.parquet", IMAGES[:3])
    assert score_to_table(folder, table, scorer)[:3] == (4, 9, 2)
    score_to_table(folder, tmp_path / "fresh", scorer)
    assert rows(table) == rows(tmp_path / "fresh")


def test_an_interrupted_run_keeps_its_work_and_is_not_compared(folder, table, scorer, monkeypatch):
    whole = update.measured_rows

    def interrupted(*arguments, **options):
        yield next(whole(*arguments, **options))
        raise KeyboardInterrupt

    small = dataclasses.replace(scorer, batch_size=4)
    with monkeypatch.context() as patch:
        patch.setattr(update, "measured_rows", interrupted)
        with pytest.raises(KeyboardInterrupt):
            score_to_table(folder, table, small)
    with pytest.raises(InputError, match="unfinished"):
        read_table(table)
    assert score_to_table(folder, table, small)[:3] == (7, 4, 0)
    np.testing.assert_allclose(read_table(table).energies, scorer(IMAGES), rtol=1e-5)


@pytest.mark.parametrize("damage", [os.remove, lambda part: part.write_bytes(b"PAR1")])
def test_a_damaged_part_is_noticed_and_mended(folder, table, scorer, damage):
    score_to_table(folder, table, scorer)
    before = rows(table)
    damage(table / "part-000000-0000.parquet")
    with pytest.raises(InputError, match="eld score again"):
        read_table(table)
    score_to_table(folder, table, scorer)
    assert rows(table) == before


def test_another_job_is_refused_and_changes_nothing(folder, table, scorer):
    score_to_table(folder, table, scorer)
    before = snapshot(table)
    for source, other in [
        (folder / "cats", scorer),
        (folder, random_scorer(seed=1)),
        (folder, dataclasses.replace(scorer, precision="bfloat16")),
        (folder, dataclasses.replace(scorer, preprocessing=Preprocessing(16, 16, 1, "bicubic"))),
    ]:
        with pytest.raises(InputError, match="was made with"):
            score_to_table(source, table, other)
    assert snapshot(table) == before


def test_an_output_that_holds_something_else_is_left_alone(folder, scorer):
    before = snapshot(folder)
    for output in (folder, folder / "cats/0000.png"):
        with pytest.raises(InputError, match="not a score table"):
            score_to_table(folder, output, scorer)
    assert snapshot(folder) == before


def test_a_table_inside_its_source_is_not_taken_for_images(folder, scorer):
    score_to_table(folder, folder / "table", scorer)
    assert score_to_table(folder, folder / "table", scorer)[:3] == (0, 11, 0)


def test_two_runs_do_not_share_a_table(folder, table, scorer):
    table.mkdir()
    with filelock.FileLock(table / ".lock"), pytest.raises(InputError, match="another run"):
        score_to_table(folder, table, scorer)


def test_a_name_that_is_not_utf8(folder, table, scorer):
    (folder / os.fsdecode(b"caf\xe9.png")).write_bytes(encode(IMAGES[0]))
    score_to_table(folder, table, scorer)
    assert rows(table)[0]["id"] == "caf\\xe9.png"
    assert score_to_table(folder, table, scorer).kept == 12


def test_a_later_format_is_refused(folder, table, scorer):
    score_to_table(folder, table, scorer)
    (table / "_table.json").write_text('{"format_version": 3}')
    for use in (lambda: read_table(table), lambda: score_to_table(folder, table, scorer)):
        with pytest.raises(InputError, match="upgrade"):
            use()
