"""What would be read from a source, told quickly and with no model: what `eld inspect` does."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from eld_jax.arguments import checked
from eld_jax.decode.batches import decode_batch
from eld_jax.decode.doubts import Doubt
from eld_jax.decode.media import TEXT
from eld_jax.decode.pictures import Stored, opened
from eld_jax.decode.pixels import ARRAY, UnusableImage
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError, Unreadable
from eld_jax.files.locations import Location
from eld_jax.pipeline.ambiguity import why_refused
from eld_jax.sources import left_out
from eld_jax.sources.base import Glance, Request, Shard, Source
from eld_jax.sources.batch import BUILT_IN_COLUMNS, Sample
from eld_jax.sources.images import Name, survey, why_no_images
from eld_jax.sources.options import ReadOptions
from eld_jax.table import folder as table
from eld_jax.table.plain.scores import has_scores, read_plain_scores

_IMAGES, _FILES, _LOOSE_SHARDS, _EXAMPLES = 64, 4, 16, 5
# Of the processor, for each kind of container, so that a busy machine takes the same sample.
_SECONDS = 0.4
_THUMBNAIL = Preprocessing(8, 8)


class Containers(NamedTuple):
    """The files of one kind. `images` is None for text, and counts the rows of scores."""

    kind: str
    files: int
    images: int | None
    is_estimate: bool = False


class LeftOutFiles(NamedTuple):
    reason: str
    count: int  # type: ignore[assignment]
    examples: list[str]


@dataclass(frozen=True)
class Inspection:
    """
    Attributes:
        n: The images, with any that will prove unreadable.
        sampled: How many were decoded. `sizes` to `unreadable` count among those.
        sizes: As `WIDTHxHEIGHT`, the commonest first.
        classes: For a column, the names of its classes in the order of their numbers.
        unreadable: The cause for each image or damaged file, by its id.
        refusals: What would stop a run, each with the option that settles it.
        estimated: The fields that come from a sample, and not from the whole source.
    """

    name: str
    n: int | None
    containers: list[Containers]
    columns: list[str]
    sampled: int = 0
    sizes: dict[str, int] = field(default_factory=dict)
    formats: dict[str, int] = field(default_factory=dict)
    depths: dict[str, int] = field(default_factory=dict)
    bands: dict[str, int] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    left_out: list[LeftOutFiles] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    estimated: list[str] = field(default_factory=list)


@checked
def inspect_source(source: Name | Sequence[Name], **reading: Any) -> Inspection:
    """`source` is a path, a URL, a pattern or a list of them. `reading` is as for `score`."""
    names = [source] if isinstance(source, (str, os.PathLike)) else source
    options = ReadOptions.of(**reading)
    is_one = isinstance(source, (list, tuple, str, os.PathLike)) and len(names) == 1
    if is_one and (path := table.named_table(names[0])):
        return _of_table(path)
    found = survey(names, options, partial(has_scores, column=options.column, needs_name=True))
    if found is None:
        return _of_scores(names[0], options)
    if found.medium is TEXT:
        return Inspection(found.name, None, [Containers("text", len(found.shards), None)], [])
    return _Look(found).inspection()


def _of_table(path: Location) -> Inspection:
    description, rows = table.read_description(path), table.count_rows(path)
    kind = f"score table, by {description.origin.scorer}"
    unfinished = f"{path} is unfinished; run the same eld score command to complete it"
    return Inspection(
        str(path),
        rows,
        [Containers(kind, len(table.parts(path)), rows)],
        table.read_schema(path).names,
        classes=description.classes,
        refusals=[unfinished] if description.rows is None else [],
    )


def _of_scores(name: Name, options: ReadOptions) -> Inspection:
    try:
        count = len(read_plain_scores(Path(name), options, "energy").energies)
    except InputError:
        raise why_no_images(name, options) from None
    return Inspection(os.fspath(name), count, [Containers("plain scores", 1, count)], [])


class _TimeIsUp(BaseException):
    """Not an `Exception`, which a reader would take for damage."""


class _Look:
    """A few images from the starts of a few files of each kind."""

    def __init__(self, source: Source):
        self._source = source
        self._glance = Glance(columns=dict.fromkeys(source.loose_columns))
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._doubts: list[tuple[str, Doubt]] = []
        self._dtypes: Counter[str] = Counter()
        self._unreadable: dict[str, str] = {}
        self._refusals = list(map(str, source.refusals))
        self._sampled, self._is_listed_whole = 0, True

    def inspection(self) -> Inspection:
        source, by_kind = self._source, defaultdict(list)
        for shard in source.shards:
            by_kind[shard.kind].append(shard)
            self._glance.columns.update(dict.fromkeys(shard.columns))
        containers = [self._of_kind(kind, shards) for kind, shards in by_kind.items()]
        if refusal := why_refused(self._doubts, self._dtypes, self._sampled, source):
            self._refusals.append(str(refusal))
        n = sum(each.images or 0 for each in containers)
        if n == 0 and not (self._refusals or self._unreadable):
            self._refusals.append(f"{source.name} holds no images")
        is_estimate = any(each.is_estimate for each in containers)
        of_sample = ["sizes", "formats", "depths", "bands", "labels", "unreadable", "refusals"]
        files = left_out.by_reason([*source.left_out, *self._glance.left_out])
        return Inspection(
            source.name,
            n,
            containers,
            list(dict.fromkeys([*BUILT_IN_COLUMNS, *self._glance.columns])),
            self._sampled,
            **{name: dict(counts.most_common()) for name, counts in self._counts.items()},  # type: ignore[arg-type]
            unreadable=self._unreadable,
            classes=source.classes,
            left_out=[LeftOutFiles(k, len(v), v[:_EXAMPLES]) for k, v in files.items()],
            refusals=list(dict.fromkeys(self._refusals)),
            estimated=["n"] * is_estimate
            + of_sample * (is_estimate or self._sampled < n)
            + ["left_out"] * (not self._is_listed_whole),
        )

    def _of_kind(self, kind: str, shards: list[Shard]) -> Containers:
        is_loose = shards[0].file is None
        most = min(len(shards), _LOOSE_SHARDS if is_loose else _FILES)
        chosen = np.linspace(0, len(shards) - 1, most).round().astype(int).tolist()
        start, each = time.process_time(), math.ceil(_IMAGES / most)
        counts, is_estimate = {}, False
        for turn, index in enumerate(chosen, start=1):
            if turn == 1 or time.process_time() < start + 2 * _SECONDS:
                listed, share = self._look_at(shards[index], each, start + _SECONDS * turn / most)
                if shards[index].count is None:
                    counts[index], is_estimate = listed / (share or 1), is_estimate or share < 1
        known = sum(shard.count or 0 for shard in shards)
        if is_loose:
            return Containers(kind, known, known)
        sizes = {i: s.file.size for i, s in enumerate(shards) if s.file and s.count is None}
        if rest := sum(sizes.values()) - (seen := sum(map(sizes.__getitem__, counts))):
            known, is_estimate = known + round(sum(counts.values()) * rest / max(seen, 1)), True
        if kind in ("tar", "zip") and (is_estimate or len(chosen) < len(shards)):
            self._is_listed_whole = False
        return Containers(kind, len(shards), known + round(sum(counts.values())), is_estimate)

    def _look_at(self, shard: Shard, most: int, deadline: float) -> tuple[int, float]:
        """How many images were listed, and the share of the file that they take up."""
        listed = taken = 0
        glance = replace(self._glance, share=1.0)
        share = 0.0

        def first_few(ids: pa.StringArray) -> np.ndarray:
            nonlocal listed, taken, share
            is_over = taken >= most and (shard.count is not None or time.process_time() > deadline)
            if is_over and glance.share > share:
                raise _TimeIsUp
            wanted = np.arange(len(ids)) < most - taken
            listed, taken, share = listed + len(ids), taken + int(wanted.sum()), glance.share
            return wanted

        try:
            with closing(shard.read(Request(first_few, most, glance=glance))) as pieces:  # type: ignore[type-var]
                for piece in pieces:
                    for number, sample in enumerate(piece().samples()):
                        if number == 0 or time.process_time() < deadline + _SECONDS:
                            self._describe(sample)
                    if shard.count is not None and taken >= most:
                        break
        except _TimeIsUp:
            return listed, share
        except Unreadable as damage:
            self._unreadable[shard.skipped(damage).id] = damage.cause
            return listed, 1.0
        except InputError as refusal:
            self._refusals.append(str(refusal))
        return listed, glance.share

    def _describe(self, sample: Sample) -> None:
        self._sampled += 1
        if sample.label is not None:
            self._counts["labels"][sample.label] += 1
        try:
            with opened(sample.content) as stored:
                batch = decode_batch([stored], [_THUMBNAIL], self._source.options.pixels)
                for name, value in _about(stored).items():
                    self._counts[name][value] += 1
        except UnusableImage as fault:
            self._unreadable[sample.id] = str(fault)
            return
        self._dtypes += batch.dtypes
        self._doubts += [(sample.id, doubt) for doubt in batch.doubts.values()]
        for error in batch.faults.values():
            if isinstance(error, InputError):
                raise InputError(f"{self._source.name}, image {sample.id}: {error}")
            self._unreadable[sample.id] = str(error)


def _about(stored: Stored) -> dict[str, str]:
    if isinstance(stored, Image.Image):
        (width, height), bands = stored.size, len(stored.getbands())
        depth = {"F": "float32", "I": "uint16"}.get(stored.mode[0], "uint8")
    else:
        (height, width), bands = stored.values.shape[:2], stored.bands
        depth = stored.values.dtype.name
        depth += f" ({stored.white.bit_length()} bits)" if stored.white else ""
    return {
        "sizes": f"{width}x{height}",
        "formats": stored.format or ARRAY,
        "depths": depth,
        "bands": str(bands),
    }
