"""Fetch remote files that are about to be read whole, in blocks, while earlier ones are in use.

fsspec's caches look one block ahead, and within one open file. A reader would then wait for the
server at every block and at the start of every shard, and fetch again what it opens again.
"""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from eld_jax.files.ranges import Ranges

if TYPE_CHECKING:
    from eld_jax.files.remote import RemotePath

_BLOCK_BYTES, _BLOCKS_AHEAD, _BLOCKS_KEPT = 2**22, 12, 32

# A file's place among the others, and a block's place in that file.
_Block = tuple[int, int]

_expected: dict["RemotePath", "ReadAhead"] = {}


class ReadAhead:
    def __init__(self, paths: Sequence["RemotePath"], threads: ThreadPoolExecutor):
        self._places = {path: place for place, path in enumerate(paths)}
        self._counts = [-(-path.size_and_stamp()[0] // _BLOCK_BYTES) for path in paths]
        self._ranges = cache(lambda place: Ranges(paths[place]))
        self._threads, self._lock = threads, threading.Lock()
        self._blocks: OrderedDict[_Block, Future[bytes]] = OrderedDict()
        self._used: defaultdict[int, set[int]] = defaultdict(set)

    def around(self, path: "RemotePath", position: int) -> tuple[int, bytes]:
        """The block that holds a position, and where it starts."""
        block = self._places[path], position // _BLOCK_BYTES
        with self._lock:
            wanted = self._start(block)
            self._used[block[0]].add(block[1])
            for each in islice(self._after(*block), _BLOCKS_AHEAD):
                self._start(each)
        return block[1] * _BLOCK_BYTES, wanted.result()

    def _after(self, file: int, index: int) -> Iterator[_Block]:
        """A jump, as to a zip's directory or a column of labels, says nothing of what is next."""
        used, count = self._used[file], self._counts[file]
        if index == 0 or index - 1 in used:
            yield from ((file, later) for later in range(index + 1, count) if later not in used)
        if count - len(used) < _BLOCKS_AHEAD:
            for other in range(file + 1, len(self._counts)):
                yield from ((other, later) for later in range(self._counts[other]))

    def _start(self, block: _Block) -> Future[bytes]:
        if block not in self._blocks:
            self._blocks[block] = self._threads.submit(self._fetch, *block)
        self._blocks.move_to_end(block)
        if len(self._blocks) > _BLOCKS_KEPT:
            self._blocks.popitem(last=False)
        return self._blocks[block]

    def _fetch(self, file: int, index: int) -> bytes:
        return self._ranges(file).read(index * _BLOCK_BYTES, _BLOCK_BYTES)


@contextmanager
def expecting(paths: Sequence["RemotePath"]) -> Iterator[None]:
    """These pinned files will be read in turn."""
    threads = ThreadPoolExecutor(_BLOCKS_AHEAD, thread_name_prefix="fetch")
    _expected.update(dict.fromkeys(paths, ReadAhead(paths, threads)))
    try:
        yield
    finally:
        for path in paths:
            _expected.pop(path, None)
        threads.shutdown(wait=False, cancel_futures=True)


def read_ahead_of(path: "RemotePath") -> ReadAhead | None:
    return _expected.get(path)
