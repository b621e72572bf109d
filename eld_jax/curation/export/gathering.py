"""Read the chosen samples of one source, in its own order, as records."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from eld_jax.curation.export.options import ExportOptions
from eld_jax.curation.export.records import Files, Record, Span
from eld_jax.curation.export.shrinking import shrunk
from eld_jax.curation.export.tally import Tally
from eld_jax.decode.pictures import Content, Stored, fetch
from eld_jax.decode.pixels import UnusableImage
from eld_jax.errors import InputError
from eld_jax.sources import kinds, sidecars
from eld_jax.sources.base import Request
from eld_jax.sources.batch import Sample
from eld_jax.sources.names import is_mask
from eld_jax.sources.window import Window
from eld_jax.table.originals import Found, Originals
from eld_jax.table.store import Rows
from eld_jax.threads import available_cores, in_order

IMAGES = kinds.IMAGE_SUFFIXES + kinds.TIFF_SUFFIXES

_SUFFIX_OF = {"JPEG": "jpg", "MPO": "jpg", "JPEG2000": "jp2", "HEIF": "heic"}
_SAFE_SUFFIX = re.compile(r"[a-z0-9_-]{1,32}(\.[a-z0-9_-]{1,32}){0,3}")
# A smaller member of an archive costs more to seek out later than to copy twice.
_UNREAD_FROM = 2**15
_PER_PIECE, _DECODED_PER_PIECE = 1024, 16
_AT_HAND, _DECODED = bytes | Path | Window, np.ndarray | Stored


class Gathered(NamedTuple):
    """Packed records, with their places in the selection."""

    places: Rows
    records: list[bytes]
    tally: Tally


class _Spans:
    """For one batch, whose windows are onto one archive."""

    def __init__(self) -> None:
        self._archive: Span | None = None

    def of(self, content: Content) -> bytes | Span:
        if isinstance(content, bytes):
            return content
        if isinstance(content, Path):
            return Span.of_file(content)
        if isinstance(content, Window) and isinstance(content.within, Path):
            whole = self._archive = self._archive or Span.of_file(content.within)
            return Span(whole.path, content.start, content.size, whole.version)
        return content.read_bytes()  # type: ignore[union-attr]


class Gatherer:
    """`places` says where each of the rows of `originals` is in the selection."""

    def __init__(self, number: int, originals: Originals, places: Rows, options: ExportOptions):
        self._number, self.originals, self.places = number, originals, places
        self._side, self._with_json_types = options.size, options.format == "webdataset"
        self._may_shrink = np.full(len(places), options.size is not None)
        pixels = originals.pixel_options
        if options.size and not (pixels.scales or pixels.bands or pixels.trim):
            sides = (originals.rows[name].to_numpy() for name in ("width", "height"))
            self._may_shrink = np.minimum(*sides) > options.size

    def gather(self, is_done: np.ndarray) -> Iterator[Gathered]:
        """Those that are not done yet. Any decoding and fetching is spread over the cores."""
        is_remote = (stored := self.originals.source.stored) and not isinstance(stored.root, Path)
        most = _DECODED_PER_PIECE if is_remote or self._may_shrink.any() else _PER_PIECE
        request = Request(most=most, unread_from=_UNREAD_FROM)
        batches = self.originals.batches(~is_done[self.places], request)
        return in_order(map(self._job, batches), available_cores())

    def _job(self, found: Found) -> partial[Gathered]:
        """Threads would only hinder each other where nothing is decoded, so that is done now."""
        is_at_hand = all(isinstance(each, _AT_HAND) for each in found.batch.contents)
        if self._may_shrink[found.places].any() or len(found.touched) or not is_at_hand:
            return partial(self._records, found)
        return partial(Gathered, *self._records(found))

    def _records(self, found: Found) -> Gathered:
        self.originals.verify(found)
        places, tally, records = self.places[found.places], Tally(), []
        formats = self.originals.rows["format"].take(found.places).to_pylist()
        rows = places.tolist(), found.batch.samples(), formats, self._may_shrink[found.places]
        spans, pack = _Spans(), msgspec.msgpack.Encoder().encode
        for place, sample, format_name, may_shrink in zip(*rows, strict=True):
            try:
                record = self._record(sample, format_name, may_shrink, spans)
            except UnusableImage as error:
                raise InputError(f"{self.originals.source.name}: {sample.id} {error}") from None
            tally.add(place, record, with_json_types=self._with_json_types)
            records.append(pack(record))
        return Gathered(places, records, tally)

    def _record(self, sample: Sample, format_name: str, may_shrink: bool, spans: _Spans) -> Record:
        """An array or a slice has no bytes of its own, so is written as a PNG or as text."""
        content, pixels = sample.content, self.originals.pixel_options
        files = _files(sample.sidecars) if sample.sidecars else {}
        if may_shrink and self._side:
            if not isinstance(content, Path):  # Not to fetch it twice.
                content = fetch(content)
            if smaller := shrunk(content, files, self._side, pixels):
                image, suffix, files = smaller
                return Record(self._number, image, suffix, False, sample.label, files)
        if isinstance(content, _DECODED):
            suffix, image = self.originals.preprocessing.medium.as_file(content, pixels)
            return Record(self._number, image, suffix, False, sample.label, files)
        return Record(
            self._number, spans.of(content), _suffix(format_name), True, sample.label, files
        )


@lru_cache
def _suffix(format_name: str) -> str:
    if f".{(suffix := _SUFFIX_OF.get(format_name, format_name.lower()))}" not in IMAGES:
        raise UnusableImage(f"has the format {format_name!r}; score it again")
    return suffix


def _files(beside: Mapping[str, bytes]) -> Files:
    """Wherever the source keeps a caption, it becomes `txt`."""
    files = {suffix: content for suffix, content in beside.items() if _is_kept(suffix)}
    if "txt" not in files:
        caption = next(filter(None, map(files.get, sidecars.CAPTIONS)), None)
        if not caption and "json" in files:
            caption = sidecars.caption_in(sidecars.parsed(files["json"]))
        if caption:
            files["txt"] = caption
    return files


@lru_cache
def _is_kept(suffix: str) -> bool:
    """Any other picture but a mask would be taken for another sample."""
    is_image = f".{suffix}".endswith(IMAGES) and not is_mask(f".{suffix}")
    return bool(_SAFE_SUFFIX.fullmatch(suffix)) and not is_image
