"""Copy folders between a disk and a bucket."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from eld_jax.errors import InputError
from eld_jax.files.locations import map_near, within
from eld_jax.files.remote import RemotePath
from eld_jax.threads import in_order

# A large file is sent in many parts at once, and they wait in memory.
_LARGE_BYTES, _LARGE_AT_ONCE = 2**24, 2


def names_below(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def send(
    local: Path, remote: RemotePath, names: Iterable[str], on_sent: Callable[[str], object] = str
) -> None:
    def one(name: str) -> str:
        (remote / name).write(local / name)
        return name

    is_large = {name: os.path.getsize(local / name) >= _LARGE_BYTES for name in names}
    large = (partial(one, name) for name in is_large if is_large[name])
    small = (name for name in is_large if not is_large[name])
    for sent in (in_order(large, _LARGE_AT_ONCE), map_near(remote, one, small)):
        for name in sent:
            on_sent(name)


def fetch(remote: RemotePath, local: Path) -> None:
    def one(name: str) -> None:
        if within(path := local / name, local) is None:
            raise InputError(f"{remote} holds {name}, which would lie outside it")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((remote / name).read_bytes())

    list(map_near(remote, one, remote.find()[1]))


def unlink_all(remote: RemotePath, names: Iterable[str]) -> None:
    list(map_near(remote, lambda name: (remote / name).unlink(), names))
