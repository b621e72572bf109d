"""Stop a run whose images are, by the look of many of them, being read in the wrong range.

One dim picture is a dark one, and a set of them has 12 bits in 16. So from the first doubt on,
results are held back until enough images have been seen to tell. None that is refused is scored.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from eld_jax.decode.doubts import Doubt, explain
from eld_jax.decode.pixels import ARRAY
from eld_jax.errors import InputError
from eld_jax.pipeline.workers import Worked
from eld_jax.sources.base import Source
from eld_jax.sources.skipped import Skipped

WINDOW = 256
# Fewer dim pictures than this, among others, are dark ones, unless they are all but black.
_SEVERAL, _TWELVE_BITS = 3, 4095
_FAILED_SAMPLES_SHARE = 0.1
# This many in a row are a file or a folder of their own kind, however many others there are.
_RUN = 16
_WINDOW_WIDTHS = 8


def settled(results: Iterable[Worked | Skipped], source: Source) -> Iterator[Worked | Skipped]:
    held: list[Worked | Skipped] = []
    doubts: list[tuple[str, Doubt]] = []
    ever: Counter[str] = Counter()
    lately: Counter[str] = Counter()
    waiting, run = 0, list[tuple[str, Doubt]]()

    def judge() -> None:
        dtypes = {name: max(lately[name], min(count, WINDOW)) for name, count in ever.items()}
        total = max(lately.total(), min(ever.total() + source.known, WINDOW))
        if refusal := why_refused(doubts, dtypes, total, source):
            raise refusal

    for result in results:
        if isinstance(result, Worked):
            ever += result.dtypes
            doubts += result.doubts
            telling = [doubt for _, doubt in result.doubts if not _may_be_meant(doubt)]
            is_all_doubted = len(telling) >= result.dtypes.total() and not result.skipped
            run = [*run, *result.doubts][:WINDOW] if is_all_doubted else []
            if len(run) >= _RUN and ever[run[0][1].dtype] - len(doubts) >= _RUN:
                raise _refusal(run, [doubt for _, doubt in run], source, is_mixed=True)
            if doubts:
                lately += result.dtypes
                waiting += len(result.rows) + len(result.skipped)
        held.append(result)
        if waiting >= WINDOW:
            judge()
            doubts, lately, waiting = [], Counter(), 0
        if not doubts:
            yield from held
            held.clear()
    judge()
    yield from held


def _may_be_meant(doubt: Doubt) -> bool:
    """As clouds are to be white, in a window on a satellite's values."""
    return (
        doubt.kind == "clipped"
        and not doubt.is_float
        and doubt.high < _WINDOW_WIDTHS * doubt.span[1]
    )


def why_refused(
    doubts: list[tuple[str, Doubt]], dtypes: dict[str, int], total: int, source: Source
) -> InputError | None:
    """`doubts`, each with its image's id, arose among `total` images of these types."""
    groups = defaultdict(list)
    for image_id, doubt in doubts:
        groups[doubt.kind, doubt.dtype, doubt.format == ARRAY].append((image_id, doubt))
    # Images that have no pixels at all say most about the range.
    for (_, dtype, _), members in sorted(groups.items(), key=lambda g: g[0][0] != "outside"):
        alike = tuple(doubt for _, doubt in members)
        if _are_too_many(alike, dtypes.get(dtype, 0), total):
            return _refusal(members, [doubt for _, doubt in doubts], source, is_mixed=False)
    return None


def _refusal(
    members: list[tuple[str, Doubt]], every: list[Doubt], source: Source, *, is_mixed: bool
) -> InputError:
    """Its advice suits the values of every doubted image of that type."""
    image_id, first = members[0]
    peers = [
        d
        for d in every
        if d.dtype == first.dtype and (d.kind == "bands") == (first.kind == "bands")
    ]
    others = f" (as are {len(members) - 1} others near it)" if members[1:] else ""
    fault = explain([first, *peers], source.options.pixels, is_mixed)
    return InputError(f"{source.name}: image {image_id}{others} {fault}")


def _are_too_many(alike: tuple[Doubt, ...], of_their_type: int, total: int) -> bool:
    count, first = len(alike), alike[0]
    if first.kind in ("outside", "bands"):  # A few such files are skipped, and listed.
        return first.format == ARRAY or 2 * count > total
    if first.kind == "clipped" and first.is_float:
        return count > _FAILED_SAMPLES_SHARE * of_their_type
    if first.kind == "dim" and count < _SEVERAL and 2 * count <= total:
        is_deep = first.span[1] > _TWELVE_BITS >= max(each.high for each in alike)
        return is_deep and 2 * count > of_their_type
    return 2 * count > of_their_type
