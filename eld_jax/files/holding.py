"""Keep other runs out of an output, and learn when the hosts of this one have ended.

A disk has locks, which the system frees when their holder dies. A bucket has claims.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from eld_jax.errors import InputError
from eld_jax.files import claims
from eld_jax.files.locations import Location

LOCK = ".lock"


@contextmanager
def hold(folder: Location, advice: str = "", *, tidy: bool = False) -> Iterator[Location]:
    """Make `folder`, and give it as it is to be written. `tidy` leaves no lock file behind."""
    with ExitStack() as at_end:
        try:
            if isinstance(folder, Path):
                at_end.enter_context(_locked(folder, tidy))
            else:
                folder = at_end.enter_context(claims.claiming(folder, "run", alone=True))
        except (filelock.Timeout, claims.Taken):
            raise InputError(f"another run is writing {folder}{advice}") from None
        yield folder


@contextmanager
def _locked(folder: Path, tidy: bool) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as after_release, filelock.FileLock(folder / LOCK, timeout=0):
        for path in folder.glob(f".host-*{LOCK}"):  # A host may outlive the first host of its run.
            try:
                with filelock.FileLock(path, timeout=0):
                    pass
            except filelock.Timeout:
                raise InputError(f"a host of another run is still writing {folder}") from None
        try:
            yield
        finally:
            # Elsewhere it must go while it is held. Windows cannot unlink a file that is open.
            if tidy and not _unlink(folder / LOCK):
                after_release.callback(_unlink, folder / LOCK)


def _unlink(path: Path) -> bool:
    with suppress(PermissionError):
        path.unlink(missing_ok=True)
    return not path.exists()


@contextmanager
def hold_share(folder: Location, host: int) -> Iterator[Location]:
    """Show that this host is writing, in a folder that the first host holds."""
    if isinstance(folder, Path):
        with filelock.FileLock(folder / f".host-{host}{LOCK}"):
            yield folder
    else:
        with claims.claiming(folder, f"host-{host}", alone=False) as held:
            yield held


def wait_for_shares(folder: Location, hosts: int) -> None:
    """Until every host has ended or died."""
    if not isinstance(folder, Path):
        claims.wait_for_release(folder, "host-*")
        return
    for host in range(hosts):
        with hold_share(folder, host):
            pass
