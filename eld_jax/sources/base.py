"""What every image source gives: shards, which cut themselves into pieces for the workers."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Bool

from eld_jax.decode.media import IMAGES, Medium
from eld_jax.errors import InputError, Unreadable
from eld_jax.files.locations import Location
from eld_jax.files.remote import RemotePath
from eld_jax.sources.batch import Batch, Offsets, Sample, StoredFile
from eld_jax.sources.left_out import LeftOut
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.skipped import Skipped

# Asked once for each image, by its id, before the image is read.
Wanted = Callable[[pa.StringArray], Bool[np.ndarray, " n"]]
# Some of a shard's images, to be read by whichever thread or process calls it.
Piece = Callable[[], Batch]

# Small enough to keep every worker busy to the end, and large enough to be worth sending.
PIECE_BYTES = 2**21
_MAX_ROWS = 10**9
_IDS_AT_ONCE = 2**16
_LOOSE_PER_FILE = 64


def everything(ids: pa.StringArray) -> Bool[np.ndarray, " n"]:
    return np.ones(len(ids), bool)


def at_hand(batch: Batch) -> Piece:
    """A piece that has been read already."""
    return partial(Batch, batch.rows, batch.contents, dict(batch.columns), batch.sidecars)


@dataclass
class Glance:
    """What a reader has learnt of a shard whose reading may be cut off at any point.

    Attributes:
        share: Of the file, how much the ids that it has asked about so far account for.
    """

    share: float = 1.0
    columns: dict[str, None] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True)
class Request:
    """What is asked of a shard.

    Attributes:
        most: The images in a piece.
        run: Calls a function in a worker, for a listing that would hold the main process up.
        unread_from: An image of this many bytes or more, which lies as it is in a local archive,
            is given as a `Window` and not read.
    """

    wanted: Wanted = everything
    most: int = 256
    run: Callable[[Callable[[], Any]], Any] = lambda job: job()
    glance: Glance | None = None
    unread_from: float = math.inf

    def reached(self, share: float) -> None:
        if self.glance:
            self.glance.share = share

    def among(self, file: StoredFile, start: int, stop: int) -> Offsets:
        """The wanted ones of these rows of a file."""
        offsets = np.arange(start, stop)
        return offsets if self.wanted is everything else offsets[self.wanted(file.ids(offsets))]

    def blocks(self, file: StoredFile, count: int, size: int, first: int = 0) -> Iterator[Offsets]:
        """The wanted rows of a file, up to `size` at a time."""
        if count > _MAX_ROWS:
            raise Unreadable(file.name, f"it claims {count:,} images, over the limit of a billion")
        size = max(1, min(size, self.most))
        for start in range(first, count, _IDS_AT_ONCE):
            offsets = self.among(file, start, min(start + _IDS_AT_ONCE, count))
            yield from (offsets[i : i + size] for i in range(0, len(offsets), size))


@dataclass(frozen=True)
class Shard:
    """The unit that hosts share out: one file's images, or some loose ones.

    Attributes:
        read: Raises `Unreadable` after the last whole image of a damaged file. So may a piece.
        file: None unless one file holds them all.
        count: None if it takes reading the file to know.
        travels: Whether its pieces can be sent to another process, and are worth sending.
        columns: Its own, as far as they are known without reading it.
        classes: For a column, the names of its classes in the order of their numbers.
        is_aside: Whether its arrays look like masks or features.
        has_large_arrays: Whether its images are bytes that an accelerator can shrink.
        remote: Its file, if that lies on a server and all of it will be read.
    """

    read: Callable[[Request], Iterator[Piece]]
    file: StoredFile | None = None
    count: int | None = None
    travels: bool = True
    columns: tuple[str, ...] = ()
    classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    is_aside: bool = False
    kind: str = "image file"
    has_large_arrays: bool = False
    remote: RemotePath | None = None

    def only(self, keep: Wanted, count: int | None = None) -> "Shard":
        def read(request: Request) -> Iterator[Piece]:
            def both(ids: pa.StringArray) -> np.ndarray:
                kept = keep(ids)
                kept[kept] = request.wanted(ids.filter(kept))
                return kept

            return self.read(dataclasses.replace(request, wanted=both))

        return dataclasses.replace(self, read=read, count=count, remote=None)

    def visit_ids(self, visit: Callable[[pa.StringArray], object]) -> bool:
        """Reads no image. Returns whether it came to the shard's end, and not to damage."""

        def none(ids: pa.StringArray) -> np.ndarray:
            visit(ids)
            return np.zeros(len(ids), bool)

        try:
            next(self.read(Request(none)), None)
        except Unreadable:
            return False
        return True

    def skipped(self, damage: Unreadable) -> Skipped:
        """The note of a damaged file. Other damage ends the run."""
        if self.file is None:
            raise damage
        return Skipped(self.file.name, damage.cause, is_shard=True)


@dataclass(frozen=True)
class Stored:
    """Where a source lies.

    Attributes:
        paths: Open the source again from any working folder. They hold no password or token.
        root: What the names of its files are relative to.
        files: Looks at each of them.
        given: The paths as they were typed, with any password. They are never written.
    """

    paths: tuple[str, ...]
    root: Location
    files: Callable[[], Iterator[StoredFile]]
    given: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Source:
    """Images in a fixed order.

    Attributes:
        name: For messages.
        title: A name that is safe to share: no more of a path than its last part.
        stored: None for images in memory.
        includes: Which images a sample of the source has.
        known: How many more images it has, which an earlier run has read.
    """

    name: str
    title: str
    shards: Sequence[Shard]
    options: ReadOptions
    stored: Stored | None = None
    includes: Wanted = everything
    medium: Medium = IMAGES
    left_out: Sequence[LeftOut] = ()
    refusals: Sequence[InputError] = ()
    loose_columns: Sequence[str] = ()
    known: int = 0

    @property
    def classes(self) -> dict[str, tuple[str, ...]]:
        """Of the columns whose classes have the same numbers in every shard."""
        pairs = {pair for shard in self.shards for pair in shard.classes.items()}
        uses = Counter(column for column, _ in pairs)
        return {column: names for column, names in sorted(pairs) if uses[column] == 1}

    @property
    def count(self) -> int | None:
        counts = [shard.count for shard in self.shards]
        return None if None in counts else sum(filter(None, counts))

    @property
    def containers(self) -> int:
        """What a damaged file is weighed against. Loose images count as a file for each 64."""
        loose = sum(shard.count or 0 for shard in self.shards if shard.file is None)
        return sum(shard.file is not None for shard in self.shards) + -(-loose // _LOOSE_PER_FILE)

    @property
    def is_stream(self) -> bool:
        """Whether it can be read only once."""
        return self.stored is None and self.count is None

    def with_shards(self, shards: Sequence[Shard]) -> "Source":
        return dataclasses.replace(self, shards=shards)

    def batches(self, request: Request = Request()) -> Iterator[Batch | Skipped]:
        """Read on this thread. A damaged shard gives what it has, then a note of the damage."""
        for shard in self.shards:
            try:
                yield from (piece() for piece in shard.read(request))
            except Unreadable as damage:
                yield shard.skipped(damage)

    def samples(self) -> Iterator[Sample | Skipped]:
        for batch in self.batches():
            yield from [batch] if isinstance(batch, Skipped) else batch.samples()
