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


def settled(results: Iterable[Worked | Skipped], source: Source) -> Iterator[Worked | Skipped]:
    held: list[Worked | Skipped] = []
    doubts: list[tuple[str, Doubt]] = []
    ever: Counter[str] = Counter()
    lately: Counter[str] = Counter()
    waiting = 0

    def judge() -> None:
        dtypes = {name: max(lately[name], min(count, WINDOW)) for name, count in ever.items()}
        total = max(lately.total(), min(ever.total() + source.known, WINDOW))
        if refusal := why_refused(doubts, dtypes, total, source):
            raise refusal

    for result in results:
        if isinstance(result, Worked):
            ever += result.dtypes
            doubts += result.doubts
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


def why_refused(
    doubts: list[tuple[str, Doubt]], dtypes: dict[str, int], total: int, source: Source
) -> InputError | None:
    """`doubts`, each with its image's id, arose among `total` images of these types."""
    groups = defaultdict(list)
    for image_id, doubt in doubts:
        groups[doubt.kind, doubt.dtype, doubt.format == ARRAY].append((image_id, doubt))
    # Images that have no pixels at all say most about the range.
    for (_, dtype, _), members in sorted(groups.items(), key=lambda g: g[0][0] != "outside"):
        ids, alike = zip(*members, strict=True)
        if _are_too_many(alike, dtypes.get(dtype, 0), total):
            peers = (
                alike
                if alike[0].kind == "bands"
                else [d for _, d in doubts if _is_like(d, alike[0])]
            )
            others = f" (as are {len(ids) - 1} others near it)" if ids[1:] else ""
            fault = explain([alike[0], *peers], source.options.pixels)
            return InputError(f"{source.name}: image {ids[0]}{others} {fault}")
    return None


def _is_like(doubt: Doubt, first: Doubt) -> bool:
    return doubt.dtype == first.dtype and doubt.kind != "bands"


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
