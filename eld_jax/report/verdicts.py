"""Results in plain sentences."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING

from eld_jax.analysis.ranking import MOST_PAIRED

if TYPE_CHECKING:
    from eld_jax.analysis.comparison import Comparison
    from eld_jax.analysis.duplicates import Duplicates


_MOVES = {"closer": "gets closer to", "further": "moves away from", None: "shows no trend against"}
ABOUT_VIEWS = (
    "The pELD of each view runs from 0 to 0.5. A star marks one that is over its floor, and the "
    "mismatch is their root mean square. A match is one of texture and colour, not of content."
)


def headline(row: Comparison) -> str:
    count = len(row.views)
    judged = "its one view" if count == 1 else f"any of {count} views"
    differing = sum(view.differs for view in row.views.values())
    if row.regime == "matched":
        return f"matched. {row.n:,} images cannot be told from real ones in {judged}."
    if differing:
        where = (
            "its one view"
            if count == 1
            else f"{differing} of {count} views, most in {row.worst_view}"
        )
        return f"{row.regime}. It differs from real images in {where}."
    lacking = (
        "are too few independent images" if row.regime == "too-few" else "are too many small images"
    )
    return f"{row.regime}. It is not matched, as there {lacking} to tell."


def as_sentence(reason: str) -> str:
    return f"{reason[0].upper()}{reason[1:]}."


def about_view(row: Comparison) -> str:
    if row.worst_view is None:
        return "No view applies, so this shows the energies of the upscaled images."
    view = row.views[row.worst_view]
    low, middle, high = sum(view.band_mass[:2]), view.band_mass[2], sum(view.band_mass[3:])
    return (
        f"Its worst view is {row.worst_view}, with a pELD of {view.peld:.3f} against a floor of "
        f"{view.peld_floor:.3f}. {low:.0%}, {middle:.0%} and {high:.0%} of it lie in the lowest "
        "quarter, middle half and highest quarter of real images."
    )


def about_ranking(rows: Sequence[Comparison]) -> list[str]:
    """The trend of a series. Otherwise each set against the next, or against the closest."""
    if trend := rows[0].trend:
        return [
            f"The series {_MOVES[trend.direction]} real images: its mismatch changes by "
            f"{trend.slope:+.3f} a step (95%: {_ends(trend.interval)}). "
            f"The closest is {trend.best}."
        ]
    ranked = sorted((row for row in rows if row.mismatch is not None), key=attrgetter("mismatch"))
    if len(ranked) > MOST_PAIRED:
        best = ranked[0].name
        worse = sum(row.versus[best].closer == best for row in ranked if best in row.versus)
        return [f"{best} is the closest, and surely closer than {worse:,} of the others."]
    return [_about_pair(*pair) for pair in pairwise(ranked) if pair[1].name in pair[0].versus]


def _about_pair(first: Comparison, second: Comparison) -> str:
    if first.versus[second.name].difference > 0:
        first, second = second, first
    gap = second.versus[first.name]
    shared = "".join(
        f", leaving out {', '.join(unshared)}, where {row.name} differs"
        for row in (first, second)
        if (unshared := [k for k, view in row.views.items() if view.differs and k not in gap.views])
    )
    figures = f"{gap.difference:.3f} (95%: {_ends(gap.interval)}){shared}"
    if gap.closer:
        return f"{first.name} is closer than {second.name}, by {figures}."
    return f"{first.name} and {second.name} cannot be ranked: they differ by {figures}."


def _ends(interval: tuple[float, float]) -> str:
    return "{:+.3f} to {:+.3f}".format(*interval)


def about_content(rows: Sequence[Comparison]) -> list[str]:
    """For rows that have it."""
    seen = [row.content for row in rows if row.content]
    lines = ["Sizes change these figures, so judge a set by its row at the split."]
    lines.append(
        "There, the set and as many real images are each put against the rest of the reference."
    )
    if not any(each.real for each in seen):
        lines = ["Real images' own figures need 6 images in the set, and 12 in the reference."]
    elif any(each.real and each.real.n < each.n for each in seen):
        lines.append(
            "The reference is too small for a split at full size, so it was split in half."
        )
    return lines


def about_duplicates(found: Duplicates) -> list[str]:
    lines = [
        f"Images: {found.n:,}. Exact copies: {found.duplicates:,}. "
        f"Near copies: {found.near_duplicates:,}. Clusters: {found.n_clusters:,}."
    ]
    if found.leaked is not None:
        lines.append(
            f"Copies of a test image: {found.leaked:,}. "
            f"Test images that have one: {found.found:,} of {found.n_against:,}."
        )
    if found.skipped:
        lines.append(f"Unreadable images and damaged shards that were skipped: {found.skipped:,}.")
    return lines + ["Crops were not looked for; --content finds them."] * (found.encoder is None)
