"""A folder of many files that appears whole, or is known to be unfinished."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from eld_jax.errors import InputError
from eld_jax.files.holding import LOCK, hold
from eld_jax.files.locations import Location, workspace
from eld_jax.files.remote import RemotePath
from eld_jax.files.sending import names_below, send, unlink_all
from eld_jax.files.writing import MOVING, PARTIAL_SUFFIX, remove, write_atomically
from eld_jax.progress import track


def is_vacant(folder: Location) -> bool:
    """Whether `folder` is missing or empty, but for what a killed run leaves."""
    if not folder.is_dir():
        return not folder.exists()
    names = {each.name for each in folder.iterdir()}.difference(_half_moved(folder))
    return all(name.startswith(".") and name.endswith((LOCK, PARTIAL_SUFFIX)) for name in names)


def require_vacant(folder: Location) -> None:
    if not is_vacant(folder):
        raise InputError(f"{folder} exists and is not an empty folder; choose another, or empty it")


@contextmanager
def filling(folder: Location, last: str = "", notes: str = "") -> Iterator[Path]:
    """A hidden folder on the disk, whose content moves to a vacant one once whole, `last` last.

    If the move is stopped, what has moved is taken back: at once, or by the next run. An upload
    carries on instead, if it has `notes`.

    Args:
        notes: The name of a subfolder in which the work keeps track of itself. It is not moved.
            While it holds anything, a stopped run leaves its work for the next with that name.
    """
    require_vacant(folder)
    hidden = (local := workspace(folder)) / f".eld{PARTIAL_SUFFIX}"

    def tidy() -> None:
        _take_back(local, hidden)
        if not (notes and any((hidden / notes).glob("*"))):
            shutil.rmtree(hidden, ignore_errors=True)

    with ExitStack() as at_end:
        if local != folder or not local.exists():
            at_end.callback(_remove_if_empty, local)
        held = at_end.enter_context(hold(folder, tidy=True))
        require_vacant(held)
        at_end.callback(tidy)
        tidy()
        (hidden / notes).mkdir(parents=True, exist_ok=True)
        yield hidden
        names = sorted(filter(notes.__ne__, os.listdir(hidden)), key=last.__eq__)
        if isinstance(held, Path):
            _begin_move(held, names)
            for name in names:
                (hidden / name).rename(held / name)
        else:
            _upload(hidden, held, names, last, notes)
        (held / MOVING).unlink()
        shutil.rmtree(hidden, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _begin_move(folder: Location, names: list[str]) -> None:
    write_atomically(folder / MOVING, os.fsencode("/".join(names)))


def _half_moved(folder: Location) -> list[str]:
    listed = folder / MOVING
    return os.fsdecode(listed.read_bytes()).split("/") if listed.is_file() else []


def _take_back(folder: Path, hidden: Path) -> None:
    if not (moved := set(_half_moved(folder))):
        return
    for name in moved.intersection(os.listdir(folder)):
        if hidden.is_dir() and not os.path.lexists(hidden / name):
            (folder / name).rename(hidden / name)
        else:
            remove(folder / name)
    (folder / MOVING).unlink()


def _upload(hidden: Path, folder: RemotePath, names: list[str], last: str, notes: str) -> None:
    """A file is not sent again if this same work sent it, and has not written it since."""
    files = [name for name in names_below(hidden) if name.partition("/")[0] != notes]
    marks = {name: f"{(hidden / name).stat().st_mtime_ns} {name!a}\n" for name in files}
    journal, moved = hidden / notes / f".sent{PARTIAL_SUFFIX}", set(_half_moved(folder))
    with journal.open("a+" if notes and notes in moved else "w+", buffering=1) as stream:
        stream.seek(0)
        sent, there = set(stream), [n for n in folder.find()[1] if n.partition("/")[0] in moved]
        kept = {name for name in there if name != last and marks.get(name) in sent}
        unlink_all(folder, set(there) - kept)
        _begin_move(folder, [*names, notes])
        with track("Uploading", len(files) - len(kept), unit="files") as advance:

            def note(name: str) -> None:
                stream.write(marks[name])
                advance(1)

            send(hidden, folder, (n for n in files if n not in kept and n != last), note)
            send(hidden, folder, (n for n in files if n == last), note)
