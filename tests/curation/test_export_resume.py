"""An export that was stopped carries on, and never mixes with another."""

import os
import resource
import signal

import pytest

from eld_jax import InputError, export_selection, score_to_table, select_images
from eld_jax.curation.export import work
from eld_jax.curation.export.formats import FORMATS as WRITERS
from eld_jax.table.originals import Originals
from tests.curation.exports import FORMATS, contents, everything
from tests.helpers import encode, photos, start_python, webdataset, write_files, write_folder

RGB = photos(96)


@pytest.fixture
def table(scorer, tmp_path):
    write_folder(tmp_path / "pool/loose", RGB[:48])
    shards = [(f"{i}.tar", webdataset(RGB[i : i + 16])) for i in (48, 64, 80)]
    score_to_table(write_files(tmp_path / "pool", shards), tmp_path / "table", scorer)
    return tmp_path / "table"


@pytest.fixture
def selection(table, scorer):
    return everything(table, 96, scorer)


def stop_after(count, function, stop):
    calls = []

    def counted(*arguments):
        result = function(*arguments)
        if calls.append(None) or len(calls) == count:
            stop()
        return result

    return counted


def interrupt():
    raise KeyboardInterrupt


def stopped(selection, out, step="sign_off", count=2, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(work, "_MOST_HELD_BYTES", 0)
        patch.setattr(work.Work, step, stop_after(count, getattr(work.Work, step), interrupt))
        with pytest.raises(KeyboardInterrupt):
            export_selection(selection, out, **options)
    assert os.listdir(out) == [".eld.partial"]
    return out / ".eld.partial"


def finished(selection, out, **options):
    """How many images were read from their source and how many shards written, on the way."""
    read, written, writer = [], [], WRITERS[options.get("format", "folder")]
    save, write = work.Work._save, writer.write
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(work.Work, "_save", lambda w, parts: read.extend(parts) or save(w, parts))
        patch.setattr(writer, "write", lambda *a: written.append(0) or write(*a))
        export_selection(selection, out, **options)
    export_selection(selection, fresh := out.with_name("fresh"), **options)
    assert contents(out) == contents(fresh)
    return sum(len(part.records) for part in read), len(written)


@pytest.mark.parametrize("kind", FORMATS)
def test_shards_that_were_written_are_kept(selection, tmp_path, kind):
    options = {"format": kind, "shard_size": 32}
    stopped(selection, tmp_path / "out", **options)
    assert finished(selection, tmp_path / "out", **options) == (0, 1)


def test_images_that_were_shrunk_are_kept_though_the_last_write_was_torn(selection, tmp_path):
    options = {"format": "webdataset", "size": 16}
    hidden = stopped(selection, tmp_path / "out", "_save", 13, **options)
    for path in hidden.glob(".*/*"):
        with path.open("ab") as stream:
            stream.write((999).to_bytes(8) + b"torn")
    assert finished(selection, tmp_path / "out", **options) == (32, 1)


@pytest.mark.parametrize("pattern", ["000001.tar", ".*/2.spool", ".*/journal", ".*/1.receipt"])
def test_work_that_lost_its_end_is_done_again(selection, tmp_path, pattern):
    options = {"format": "webdataset", "shard_size": 32}
    (path,) = stopped(selection, tmp_path / "out", **options).glob(pattern)
    os.truncate(path, path.stat().st_size // 2)
    assert finished(selection, tmp_path / "out", **options) == (96, 3)


@pytest.mark.parametrize(
    "change", [{"format": "parquet"}, {"size": 16}, {"shard_size": 48}, {"seed": 1}, {}]
)
def test_another_export_starts_afresh(selection, table, scorer, tmp_path, change):
    options = {"format": "webdataset", "shard_size": 32}
    first = selection if change else select_images(table, 95, method="uniform", scorer=scorer)
    stopped(first, tmp_path / "out", **options)
    assert finished(selection, tmp_path / "out", **options | change)[0] == 96


def test_a_shard_with_new_captions_starts_it_afresh(selection, tmp_path):
    stopped(selection, tmp_path / "out")
    shard = tmp_path / "pool/48.tar"
    shard.write_bytes(shard.read_bytes().replace(b"caption", b"CAPTION"))
    assert finished(selection, tmp_path / "out")[0] == 96


def test_loose_images_that_were_touched_or_changed_meanwhile(selection, tmp_path):
    loose = sorted((tmp_path / "pool/loose").iterdir())
    stopped(selection, tmp_path / "out")
    stopped(selection, tmp_path / "changed")
    for path in loose:
        os.utime(path, (1, 1))
    assert finished(selection, tmp_path / "out")[0] == 96
    for path, image in zip(loose, RGB, strict=False):
        path.write_bytes(encode(~image))
    with pytest.raises(InputError, match="has changed since it was scored"):
        export_selection(selection, tmp_path / "changed")
    assert os.listdir(tmp_path / "changed") == []


def test_the_same_command_finishes_what_sigkill_stopped(eld, table, scorer_folder, tmp_path):
    script = """
import os, signal
from eld_jax.cli.main import main
from eld_jax.curation.export.work import Work
def sign_off(work, shard, receipt, original=Work.sign_off):
    original(work, shard, receipt)
    if shard == 7:
        os.kill(os.getpid(), signal.SIGKILL)
Work.sign_off = sign_off
main()
"""
    start = ["select", table, "-n", 90, "-o", tmp_path / "m.csv", "--scorer", scorer_folder]
    start += ["--method", "uniform", "--export-format", "parquet", "--shard-size", 9, "--export"]
    process = start_python("-c", script, *start, out := tmp_path / "out")
    assert (process.communicate()[0], process.returncode) == ("", -signal.SIGKILL)
    whole = sorted(out.glob(".*/*.parquet"))[:8]
    times = [path.stat().st_mtime_ns for path in whole]
    assert "Carrying on" in eld(*start, out).err
    assert [(out / path.name).stat().st_mtime_ns for path in whole] == times
    assert eld(*start, tmp_path / "fresh").status == 0
    assert contents(out) == contents(tmp_path / "fresh")


def test_a_server_that_fails_costs_only_what_was_not_fetched(scorer, server, tmp_path, monkeypatch):
    server.files = {f"set/{i}.tar": webdataset(RGB[4 * i : 4 * i + 4]) for i in range(3)}
    server.files["set/a.png"] = encode(RGB[12])
    selection = everything(f"{server.url}/set", 13, scorer)
    batches = Originals.batches

    def failing_at_the_last_shard(*arguments):
        server.broken["set/2.tar"] = 503
        return batches(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Originals, "batches", failing_at_the_last_shard)
        with pytest.raises(InputError, match=r"2\.tar"):
            export_selection(selection, tmp_path / "out")
    server.broken.clear()
    assert finished(selection, tmp_path / "out")[0] < 13


@pytest.mark.parametrize("kind", FORMATS[1:])
def test_a_full_disk_is_an_os_error_and_keeps_the_work(scorer, tmp_path, kind):
    selection = everything(write_folder(tmp_path / "pool", RGB[:32]), 32, scorer)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**15, usual[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            export_selection(selection, tmp_path / "out", format=kind)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert finished(selection, tmp_path / "out", format=kind) == (0, 1)
