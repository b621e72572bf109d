import io
import json
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rich.console import Console

from eld_jax import progress
from tests.helpers import encode, run_python, textures, write_folder

IMAGES = textures(40)
KEYS = {"name", "n", "n_reference", "peld", "peld_interval", "peld_floor", "eld", "shift", "unit"}
KEYS |= {"spread_ratio", "regime", "duplicates"}


@pytest.mark.parametrize("arguments", [["eld_jax"], ["eld_jax", "compare"], ["train_scorer"]])
def test_help_imports_no_jax(arguments):
    script = """
import runpy, sys
try:
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
finally:
    assert not {"jax", "numpy"} & set(sys.modules)
"""
    assert "Usage" in run_python("-c", script, *arguments, "--help")


def test_compare_prints_json_alone_on_standard_output(eld, tmp_path, scorer_folder):
    write_folder(tmp_path, textures(40, size=8))
    done = eld("compare", tmp_path, "--scorer", scorer_folder, "--json")
    (row,) = json.loads(done.out)
    assert done.status == 0
    assert set(row) >= KEYS
    assert row["peld_interval"][0] <= row["peld"] <= row["peld_interval"][1]
    assert "a reference of the same size" in done.err


def test_names_stay_text(eld, tmp_path, scorer_folder):
    folder = write_folder(tmp_path / "[bold]:smile:\x1b[31m", IMAGES)
    (folder / "[red]\x1b[2J\n.png").write_bytes(b"")
    done = eld("compare", folder, "--scorer", scorer_folder)
    assert "[bold]:smile:\\x1b[31m" in done.out
    assert "[red]\\x1b[2J\\n.png" in done.err
    assert "\x1b" not in done.out + done.err


@pytest.mark.parametrize("name", ["missing", "empty"])
def test_a_missing_or_empty_folder_is_named_before_any_model_loads(eld, tmp_path, name):
    (tmp_path / "empty").mkdir()
    good = write_folder(tmp_path / "good", IMAGES[:1])
    path, broken = tmp_path / name, ("--scorer", "no-such-scorer")
    assert eld("compare", good, path, *broken).refused(path)
    assert eld("compare", good, "--reference", path, *broken).refused(path)
    assert eld("score", path, "-o", tmp_path / "table", *broken).refused(path)
    assert not (tmp_path / "table").exists()


@pytest.mark.parametrize(("good", "status"), [(297, 0), (40, 1)])
def test_broken_files_are_listed_and_the_rest_kept(eld, tmp_path, scorer_folder, good, status):
    folder = write_folder(tmp_path / "images", textures(good))
    broken = {"cut.jpg": encode(IMAGES[0], "JPEG")[:-30], "empty.png": b"", "text.png": b"hello"}
    for name, content in broken.items():
        (folder / name).write_bytes(content)
    done = eld("score", folder, "-o", tmp_path / "table", "--scorer", scorer_folder)
    assert done.status == status
    assert "3 skipped" in done.out
    assert all(name in done.err for name in broken)
    assert pq.read_table(tmp_path / "table").num_rows == good
    listed = json.loads((tmp_path / "table/_skipped.json").read_text())
    assert listed[1] == {"id": "empty.png", "cause": "is empty", "is_shard": False}

    for candidate in (folder, tmp_path / "table"):
        done = eld("compare", candidate, "--scorer", scorer_folder, "--json")
        (row,) = json.loads(done.out)
        assert (done.status, row["n"], row["skipped"]) == (status, good, 3)


def test_a_null_image_is_a_skipped_row(eld, tmp_path, scorer_folder):
    images = [{"bytes": encode(IMAGES[0])}, None, {"bytes": None}]
    pq.write_table(pa.table({"image": images}), tmp_path / "x.parquet")
    done = eld("score", tmp_path / "x.parquet", "-o", tmp_path / "t", "--scorer", scorer_folder)
    assert "1 scored, 0 kept, 0 dropped, 2 skipped" in done.out


def test_value_range_mends_the_refused_run(eld, tmp_path, scorer, scorer_folder):
    np.save(tmp_path / "x.npy", IMAGES / 127.5 - 1)
    arguments = ("score", tmp_path / "x.npy", "-o", tmp_path / "t", "--scorer", scorer_folder)
    assert eld(*arguments).refused("x.npy", "--value-range")
    assert eld(*arguments, "--value-range", -1, 1).status == 0
    np.testing.assert_array_equal(pq.read_table(tmp_path / "t")["energy"], scorer(IMAGES))


def test_the_official_flags(eld, tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("a,b\n1,3\n2,4\n")
    assert eld("compare", path, "--reference", path).refused("a, b")
    flags = ("--candidate-column", "a", "--reference-column", "b", "--score-kind", "logp")
    (row,) = json.loads(eld("compare", path, "--reference", path, *flags, "--json").out)
    assert (row["shift"], row["peld"]) == (2, 0.5)


def test_a_constant_reference_gives_valid_json(eld, tmp_path):
    (tmp_path / "a.txt").write_text("1\n" * 20)
    done = eld("compare", tmp_path / "a.txt", "--reference", tmp_path / "a.txt", "--json")
    (row,) = json.loads(done.out, parse_constant=pytest.fail)
    assert (row["regime"], row["spread_ratio"]) == ("matched", None)


def test_refusals(eld, tmp_path, scorer_folder):
    folder = write_folder(tmp_path / "images", IMAGES[:1])
    (tmp_path / "a.txt").write_text("1\n2\n")
    assert eld("compare", tmp_path / "a.txt").refused("a.txt", "--reference")
    assert eld("compare", folder, "--scorer", tmp_path).refused(tmp_path)
    bicubic = ("--scorer", scorer_folder, "--resize", "bicubic")
    assert eld("compare", folder, *bicubic).refused("bicubic", "--reference")
    assert eld("score", tmp_path / "a.txt", "-o", tmp_path / "t").refused("a.txt")
    assert eld("score", "", "-o", tmp_path / "t").refused("empty")
    under_a_file = tmp_path / "a.txt/t"
    assert eld("score", folder, "-o", under_a_file, "--scorer", scorer_folder).refused("a.txt")


def test_a_terminal_gets_a_progress_bar(eld, tmp_path, scorer_folder, monkeypatch):
    screen = io.StringIO()
    terminal = Console(file=screen, force_terminal=True, force_interactive=True, width=200)
    monkeypatch.setattr(progress, "console", terminal)
    eld("compare", write_folder(tmp_path, IMAGES), "--scorer", scorer_folder)
    assert "40/40" in screen.getvalue()


def test_a_damaged_archive_is_not_lost_among_loose_images(eld, tmp_path, scorer_folder):
    (write_folder(tmp_path, textures(600, size=2)) / "broken.zip").write_bytes(b"PK")
    done = eld("compare", tmp_path, "--scorer", scorer_folder)
    assert (done.status, "1 of 11 shards are damaged" in done.err) == (1, True)


def test_version(eld):
    assert eld("--version") == (0, f"eld-jax {version('eld-jax')}\n", "")
