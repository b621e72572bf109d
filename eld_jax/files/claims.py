"""What stands in for a lock in a bucket: a small file that its holder writes again and again.

A run makes its claim before it looks for others, so of two that start together at least one sees
the other. A claim that has stopped changing is dead. No clocks are compared, and a holder that was
held up for long makes sure of its claim before it writes anything else.
"""

import logging
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import filelock

from eld_jax.errors import InputError
from eld_jax.files.remote import RemotePath, Version

log = logging.getLogger(__name__)

FOLDER = ".claims.lock"

_SECONDS_PER_LOOK = 1.0
_LOOKS_PER_RENEWAL, _LOOKS_TRUSTED, _LOOKS_UNTIL_DEAD = 3, 15, 30


class Taken(Exception):
    pass


class _Claim:
    def __init__(self, folder: RemotePath, role: str):
        self._folder = folder
        self.path = replace(folder, guard=None) / FOLDER / f"{role}.{uuid.uuid4().hex}"
        self._lock, self._is_lost = threading.Lock(), False
        self._renewed = time.monotonic()
        self.is_released = threading.Event()

    def keep(self) -> None:
        while not self.is_released.wait(_LOOKS_PER_RENEWAL * _SECONDS_PER_LOOK):
            with suppress(Exception):  # The next write meets a failure that lasts.
                self._renew()

    def confirm(self) -> None:
        if self._is_lost or time.monotonic() - self._renewed > _LOOKS_TRUSTED * _SECONDS_PER_LOOK:
            self._renew()

    def _renew(self) -> None:
        with self._lock:
            began = time.monotonic()
            try:
                self.path.ask("info")
            except FileNotFoundError:
                self._is_lost = True
            if self._is_lost:
                raise InputError(f"another run has taken over {self._folder}")
            self.path.put(str(began).encode())
            self._renewed = began


@contextmanager
def claiming(folder: RemotePath, role: str, *, alone: bool) -> Iterator[RemotePath]:
    """Gives the folder, which refuses to be written once the claim is lost.

    Raises:
        Taken: If it has to be `alone`, and another's claim of any role is alive.
    """
    claim = _Claim(folder, role)
    keeper = threading.Thread(target=claim.keep, daemon=True)
    with filelock.FileLock(_sign_of(claim.path)):
        try:
            claim.path.write(b"new")
            keeper.start()
            if alone:
                _take_over(folder, claim.path)
            yield replace(folder, guard=claim.confirm)
        finally:
            claim.is_released.set()
            if keeper.ident:
                keeper.join()
            with suppress(Exception):  # It dies by itself.
                claim.path.ask("rm_file")
            with suppress(OSError):
                _sign_of(claim.path).unlink()


def wait_for_release(folder: RemotePath, roles: str) -> None:
    """Until the claims of the roles that match are gone or dead."""
    for _ in _watch(folder, roles):
        pass


def _take_over(folder: RemotePath, own: RemotePath) -> None:
    for looks, (is_alive, dead) in enumerate(_watch(folder, "*", own)):
        if is_alive:
            raise Taken
        if looks == 2 * _LOOKS_PER_RENEWAL:
            log.info("Waiting up to half a minute, to be sure that the last run has ended")
        for claim in dead:
            claim.unlink()
            with suppress(OSError):
                _sign_of(claim).unlink()


def _watch(
    folder: RemotePath, roles: str, own: RemotePath | None = None
) -> Iterator[tuple[bool, list[RemotePath]]]:
    """At each look, whether any claim has shown life, and the dead ones. It ends with the last.

    Looks are counted, and not seconds, so that no claim dies while the store is out of reach.
    """
    seen: dict[RemotePath, tuple[Version, int]] = {}
    while True:
        listed = (folder / FOLDER).glob(f"{roles}.{'[0-9a-f]' * 32}")
        claims, is_alive, dead = [each for each in listed if each != own], False, []
        for claim in claims:
            now = claim.size_and_stamp()
            before, silences = seen.get(claim, (now, 0))
            seen[claim] = now, silences + 1 if now == before else 0
            is_running = _is_running_here(claim)
            is_alive |= now != before or bool(is_running)
            if is_running is False or (seen[claim][1] > _LOOKS_UNTIL_DEAD and not is_running):
                dead.append(claim)
        yield is_alive, dead
        if len(dead) == len(claims):
            return
        time.sleep(_SECONDS_PER_LOOK)


def _sign_of(claim: RemotePath) -> Path:
    """A holder locks this too, so that others on its machine need not wait to learn of it."""
    return Path(tempfile.gettempdir(), f"eld-jax-{claim.name.rpartition('.')[2]}.lock")


def _is_running_here(claim: RemotePath) -> bool | None:
    """None if its holder is on another machine."""
    try:
        if not (sign := _sign_of(claim)).exists():
            return None
        with filelock.FileLock(sign, timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:
        return None
