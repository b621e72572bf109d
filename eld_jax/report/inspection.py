"""What `eld inspect` prints."""

from collections.abc import Iterator, Mapping

from eld_jax.analysis.inspection import Inspection
from eld_jax.progress import inert
from eld_jax.report.tables import Table
from eld_jax.report.terminal import print_table

_SHOWN = 5


def print_inspection(found: Inspection) -> None:
    rows = [
        [each.kind, f"{each.files:,}", _count(each.images, each.is_estimate)]
        for each in found.containers
    ]
    if len(rows) > 1:
        files = sum(each.files for each in found.containers)
        rows.append(["all", f"{files:,}", _count(found.n, "n" in found.estimated)])
    if rows:
        print_table(Table(["kind", "files", "images"], rows))
    print("\n".join(map(inert, _lines(found))).removeprefix("" if rows else "\n"))


def _count(count: int | None, is_estimate: bool) -> str:
    return "-" if count is None else f"about {count:,} (estimated)" if is_estimate else f"{count:,}"


def _lines(found: Inspection) -> Iterator[str]:
    if found.sampled:
        yield ""
        is_sample = "sizes" in found.estimated
        yield f"Estimated from a sample of {found.sampled}:" if is_sample else "Of all the images:"
        for name in ("sizes", "formats", "depths", "bands", "labels"):
            yield f"  {name:<8} {_commonest(getattr(found, name))}"
    if found.columns and found.containers:
        yield from ("", f"Columns: {', '.join(found.columns)}")
    for column, names in found.classes.items():
        more = f" and {len(names) - _SHOWN:,} more" if names[_SHOWN:] else ""
        yield f"Classes of {column}: {', '.join(names[:_SHOWN])}{more}"

    among = ", of the part that was listed" if "left_out" in found.estimated else ""
    if found.left_out or not found.refusals:
        yield from ("", f"Left out{among}:" if found.left_out else f"Nothing is left out{among}.")
    for reason, count, examples in found.left_out:
        more = f" and {count - len(examples):,} more" if count > len(examples) else ""
        yield f"  {', '.join(examples)}{more} ({reason})"
    if found.refusals:
        yield from ("", "A run would be refused:", *(f"  {each}" for each in found.refusals))
    elif found.unreadable:
        yield from ("", f"A run would skip {len(found.unreadable)} of those that were looked at:")
        yield from (f"  {name} {cause}" for name, cause in [*found.unreadable.items()][:_SHOWN])


def _commonest(counts: Mapping[str, int]) -> str:
    shown = ", ".join(f"{name} ({count})" for name, count in [*counts.items()][:_SHOWN])
    return shown + (f" and {len(counts) - _SHOWN} more" if len(counts) > _SHOWN else "") or "none"
