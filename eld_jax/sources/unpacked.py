"""An archive beside files, which may be all of it unpacked, a part, or neither."""

import posixpath
from collections.abc import Iterable
from contextlib import closing, suppress

import numpy as np
import pyarrow as pa

from eld_jax.errors import InputError, Unreadable
from eld_jax.files.locations import Location
from eld_jax.sources.base import Glance, Request, Shard
from eld_jax.sources.batch import printable
from eld_jax.sources.keys import among, id_keys

_COMPARED = 32


def folder_of(archive: str) -> str:
    folder, base = posixpath.split(archive)
    stem = base.rpartition(".")[0]
    return posixpath.join(folder, stem[:-4] if stem.lower().endswith(".tar") else stem)


def starts_among(shard: Shard, files: Iterable[str]) -> bool:
    """Whether one of its first images has the name of a file, as if unpacked where it lies."""
    assert shard.file is not None
    archive = shard.file.name
    with suppress(InputError), closing(shard.read(Request(glance=Glance()))) as pieces:  # type: ignore[type-var]
        for piece in pieces:
            members = (each[len(archive) + 1 :] for each in piece().rows["id"].to_pylist())
            names = {posixpath.join(posixpath.dirname(archive), each) for each in members}
            return not names.isdisjoint(map(printable, files))
    return False


def rest_of(shard: Shard, root: Location, unpacked: Iterable[str]) -> Shard | None:
    """The images that have no copy among these files, or None if all have one.

    Files are copies if their names are the same, and a sample of them have the same bytes.
    """
    assert shard.file is not None
    archive, files = shard.file.name, {printable(name): name for name in unpacked}
    starts = folder_of(archive), posixpath.dirname(archive)
    ids: list[str] = []
    is_whole = shard.visit_ids(lambda some: ids.extend(some.to_pylist()))
    copies = {}
    for image_id in ids:
        member = image_id[len(archive) + 1 :].split(":")[0]
        names = (posixpath.join(start, member) for start in starts)
        if name := next(filter(files.__contains__, names), None):
            copies[image_id] = files[name]
    if not copies or not _are_equal(shard, root, copies):
        return shard
    if is_whole and len(copies) == len(ids):
        return None
    keys = np.sort(id_keys(pa.array(list(copies))))
    count = len(ids) - len(copies) if is_whole else None
    return shard.only(lambda some: ~among(id_keys(some), keys), count)


def _are_equal(shard: Shard, root: Location, copies: dict[str, str]) -> bool:
    """A file that is the start of its member was cut short while it was unpacked."""
    sample = list(copies)[:: -(-len(copies) // _COMPARED)]
    keys = np.sort(id_keys(pa.array(sample)))
    try:
        for piece in shard.read(Request(lambda ids: among(id_keys(ids), keys))):
            for each in piece().samples():
                if not isinstance(each.content, bytes) or each.id.count(":") > 1:
                    continue
                if not each.content.startswith((root / copies[each.id]).read_bytes()):
                    return False
    except Unreadable:
        pass
    except OSError:
        return False
    return True
