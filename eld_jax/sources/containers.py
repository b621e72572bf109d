"""Which files of a source hold its images, and the shards that they make."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from eld_jax.errors import Unreadable
from eld_jax.sources.base import Piece, ReadOptions, Request, Shard
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats import (
    idx_files,
    loose_files,
    numpy_files,
    parquet,
    tar_files,
    zip_files,
)
from eld_jax.sources.locate import Found
from eld_jax.sources.remote import Location

log = logging.getLogger(__name__)

_ENCODED = (parquet, tar_files, zip_files)
_ARRAYS = (numpy_files, idx_files)
SUFFIXES = tuple(s for kind in (loose_files, *_ENCODED, *_ARRAYS) for s in kind.SUFFIXES)
_ARCHIVES = tar_files.SUFFIXES + zip_files.SUFFIXES
_CHECKPOINTS = (".pth.tar", ".pt.tar")
_REQUESTS_AT_ONCE = 16


def has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().endswith(suffixes)


def open_shards(found: Found, options: ReadOptions) -> tuple[list[Shard], list[str]]:
    """The shards, and the names of the loose images among them."""
    root, names = found.root, found.names
    loose = [name for name in names if has_suffix(name, loose_files.SUFFIXES)]
    rest = set(names).difference(loose) if len(loose) < len(names) else ()
    others = sorted(name for name in rest if has_suffix(name, SUFFIXES))
    others = [name for name in others if not has_suffix(name, _CHECKPOINTS)]
    folders = {name[:i] for name in loose for i, c in enumerate(name) if c == "/"} if others else ()
    unpacked = {name for name in others if _stem(name, _ARCHIVES) in folders}

    def shards_of(kinds: tuple) -> list[Shard]:
        chosen = [(k, n) for n in others for k in kinds if has_suffix(n, k.SUFFIXES)]
        chosen = [pair for pair in chosen if pair[1] not in unpacked]
        opener = partial(_open, root, options, is_alone=len(names) == 1)
        with ThreadPoolExecutor(1 if isinstance(root, Path) else _REQUESTS_AT_ONCE) as pool:
            return [shard for shard in pool.map(opener, chosen) if shard is not None]

    shards: list[Shard] = [*loose_files.open_shards(root, loose, options), *shards_of(_ENCODED)]
    # Arrays beside encoded images are mostly their features, masks or copies.
    arrays = [n for n in others for kind in _ARRAYS if shards and has_suffix(n, kind.SUFFIXES)]
    for kind, passed_over in (("array", arrays), ("unpacked archive", sorted(unpacked))):
        if passed_over:
            what = f"{len(passed_over)} {kind} file(s), such as {passed_over[0]}"
            log.warning("%s: passed over %s", root, what)
    return shards or shards_of(_ARRAYS), loose


def _stem(name: str, suffixes: tuple[str, ...]) -> str | None:
    return next((name[: -len(s)] for s in suffixes if name.lower().endswith(s)), None)


def _open(root: Location, options: ReadOptions, chosen: tuple, *, is_alone: bool) -> Shard | None:
    kind, name = chosen
    try:
        return kind.open_shard(root / name, name, options)
    except Unreadable as error:
        if is_alone:
            raise
        # It cannot even be listed. The others are read all the same.
        return Shard(partial(_fail, error), StoredFile.of(root / name, name))


def _fail(error: Unreadable, _: Request) -> Iterator[Piece]:
    raise error
