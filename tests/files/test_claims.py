"""Holding a folder without file locks, with the other run as if on another machine."""

import os
import threading
import time
from pathlib import Path

import pytest

from eld_jax import InputError
from eld_jax.files import claims
from eld_jax.files.filling import filling
from eld_jax.files.holding import hold, hold_share, wait_for_shares
from eld_jax.files.locations import as_location

LOOK = 0.02


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "_SECONDS_PER_LOOK", LOOK)
    monkeypatch.setattr(claims, "_is_running_here", lambda _: None)
    return as_location(f"memory://{tmp_path.parent.name}/{tmp_path.name}")


def abandon(folder, role):
    (folder / claims.FOLDER / f"{role}.{'0' * 32}").write(b"1")


def test_a_living_claim_keeps_others_out_until_it_is_released(folder):
    for holder in (hold(folder), hold_share(folder, 3)):
        with holder, pytest.raises(InputError, match="another run is writing"), hold(folder):
            pass
    with hold(folder) as held:
        (held / "file").write(b"mine")
    assert folder.find()[1] == ["file"]


def test_dead_claims_are_taken_over(folder):
    abandon(folder, "run")
    abandon(folder, "host-1")
    with hold(folder):
        assert len(folder.find()[1]) == 1


def test_a_holder_that_was_held_up_writes_nothing_after_a_takeover(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(claims._Claim, "keep", lambda _: None)
        with hold(folder) as first:
            patch.undo()
            (first / "part").write(b"first")
            with hold(folder) as second:
                (second / "part").write(b"second")
                for change in (lambda path: path.write(b"late"), lambda path: path.unlink()):
                    with pytest.raises(InputError, match="taken over"):
                        change(first / "part")
    assert (folder / "part").read_bytes() == b"second"


def test_of_runs_that_start_together_no_two_hold(folder):
    start, holders, most = threading.Barrier(6), [], [0]

    def run():
        start.wait()
        try:
            with hold(folder):
                holders.append(1)
                time.sleep(10 * LOOK)
                most.append(len(holders))
                holders.pop()
        except InputError:
            most.append(0)

    threads = [threading.Thread(target=run) for _ in range(6)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(most) == 7
    assert max(most) <= 1


def test_hosts_wait_for_a_slow_one_and_not_for_a_dead_one(folder):
    abandon(folder, "host-0")
    has_begun, has_ended = threading.Event(), threading.Event()

    def slow():
        with hold_share(folder, 1):
            has_begun.set()
            time.sleep(3 * claims._LOOKS_UNTIL_DEAD * LOOK)
            has_ended.set()

    threading.Thread(target=slow).start()
    has_begun.wait()
    wait_for_shares(folder, 2)
    assert has_ended.is_set()


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs the list of open files")
def test_the_lock_goes_where_an_open_file_cannot_be_unlinked(tmp_path, monkeypatch):
    unlink, refused = os.unlink, []

    def as_on_windows(path, **options):
        if any(each.resolve() == Path(path) for each in Path("/proc/self/fd").iterdir()):
            refused.append(path)
            raise PermissionError(13, "The file is being used by another process")
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", as_on_windows)
    with filling(tmp_path / "out") as hidden:
        (hidden / "file").touch()
    assert refused
    assert os.listdir(tmp_path / "out") == ["file"]
