"""A selection and a mixture in plain sentences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from eld_jax.table.views import DETAIL, TINT, WHOLE

if TYPE_CHECKING:
    from eld_jax.curation.assessment import Assessment, Gap, Surplus, ViewChange
    from eld_jax.curation.mixing import Mixture
    from eld_jax.curation.selecting import Selection
    from eld_jax.stats.selection.shortfalls import Shortfall

MOST_NAMED = 4
_JUNK = {"noise": "Images like white noise", "thumbnails": "Thumbnails too small to judge"}
# Real images have up to this share that looks like noise.
_SOME_JUNK = 0.02
# Images that are low in a view, in the middle, and high.
_OVERALL = "smooth images", "images that are neither smooth nor busy", "busy or noisy images"
_KINDS = {
    WHOLE: _OVERALL,
    "half": _OVERALL,
    "quarter": _OVERALL,
    DETAIL: (
        "images with little fine detail",
        "images with ordinary fine detail",
        "images with strong fine detail or grain",
    ),
    "fine_step": (
        "soft or blurred images",
        "images of ordinary sharpness",
        "sharp or grainy images",
    ),
    "coarse_step": (
        "images of large, plain shapes",
        "images with both large shapes and texture",
        "images of texture without large shapes",
    ),
    "structure": (
        "images with flat areas and hard edges",
        "images with an ordinary mix of edges and texture",
        "images of random texture",
    ),
    "colourfulness": (
        "gray or dull images",
        "images of ordinary colourfulness",
        "strongly coloured or mottled images",
    ),
    "hue": ("green or blue images", "images of neutral hue", "red images"),
    TINT: ("cool, bluish images", "images of neutral tint", "warm, yellowish images"),
    "brightness": ("dark images", "images of middling brightness", "light images"),
}


def about_selection(selection: Selection) -> list[str]:
    s = selection
    content = f", with content by {s.encoder}" if s.encoder else ""
    lines = [f"Picked {s.n:,} of {s.pool_size:,} images by the {s.method} method{content}."]
    if s.views and len(s.views) > 1:
        lines.append(
            f"The mismatch over the views is {s.mismatch_after:.3f}, "
            f"from {s.mismatch_before:.3f} for the pool."
        )
    lines.append(
        f"{_papers_peld(s.views)} is {s.peld_after:.4f}, from {s.peld_before:.4f} for the pool and "
        f"{s.peld_uniform:.4f} for a uniform mixture."
    )
    if s.peld_after_fresh != s.peld_after:
        lines.append(
            f"That is against the reference that guided it; expect {s.peld_after_fresh:.4f} "
            "against other real images."
        )
    for name, kind in _JUNK.items():
        if (found := getattr(s, name)) and found.picked > _SOME_JUNK * s.n + 1:
            lines.append(f"{kind} are {found.picked:,} of the picks, for lack of other images.")
    return lines


def _papers_peld(views: Mapping[str, ViewChange] | None) -> str:
    """Unlike the view `whole`, it takes in the images that are too small for it."""
    is_same = not views or (WHOLE in views and "half" not in views)
    return "The whole image's pELD" if is_same else "With small images enlarged, the paper's pELD"


def junk_left_out(found: Assessment | Selection, usable: int) -> dict[str, str]:
    """By the name of the tally, for those that real images would not have by chance."""
    tallies = {name: getattr(found, name) for name in _JUNK}
    return {
        name: f"{_JUNK[name]}: {each.images - each.picked:,} of {each.images:,}."
        for name, each in tallies.items()
        if each and each.images > max(each.picked, _SOME_JUNK * usable * (name == "noise"))
    }


def screened_out(selection: Selection) -> dict[str, str]:
    """By the name of the count, for those that are not zero."""
    texts = {
        "blanks": "Blank frames: {:,}. --keep-blanks allows them.",
        "excluded": "Copies of test images: {:,}.",
        "duplicates": "Exact copies of another image: {:,}.",
        "near_duplicates": "Near copies of a better image: {:,}. --keep-copies allows them.",
    }
    counts = {name: getattr(selection, name) for name in texts}
    return {name: texts[name].format(count) for name, count in counts.items() if count}


def about_surplus(surplus: Surplus) -> str:
    kind, side = _KINDS[surplus.view][2 * surplus.is_high], "above" if surplus.is_high else "below"
    return (
        f"{kind.capitalize()}: {surplus.images - surplus.picked:,} of {surplus.images:,}. "
        f"They are {side} 99% of real images in {surplus.view}."
    )


def left_out(selection: Selection) -> list[str]:
    junk = junk_left_out(selection, int(selection.screened.is_usable.sum()))
    surpluses = map(about_surplus, (selection.surpluses or [])[:MOST_NAMED])
    return [*screened_out(selection).values(), *junk.values(), *surpluses]


def about_gap(gap: Gap) -> str:
    middle = (gap.low + gap.high) / 2
    kind = _KINDS[gap.view][(middle > 35) + (middle >= 65)]
    return f"About {gap.missing:,} more {kind}: percentiles {gap.low}-{gap.high} of {gap.view}."


def to_generate(selection: Selection) -> list[str]:
    """Without any `gaps` to go by, it is what the pool lacks in the whole image's energy."""
    gaps = selection.gaps
    return (
        _of_energies(selection.shortfalls) if gaps is None else [*map(about_gap, gaps[:MOST_NAMED])]
    )


def _of_energies(shortfalls: Sequence[Shortfall]) -> list[str]:
    if not shortfalls:
        return []
    listed = ", ".join(f"{each.missing:,} at {each.low}-{each.high}" for each in shortfalls)
    return [f"For an even set, generate more at these percentiles (0 is smoothest): {listed}."]


def about_mixture(mixture: Mixture) -> list[str]:
    m, bands = mixture, ", ".join(f"{low}-{high}" for low, high in mixture.uncovered)
    lines = [f"The weights match content too, by {m.encoder}."] if m.encoder else []
    if m.views and len(m.views) > 1:
        lines.append(
            f"The mismatch over the views is {m.mismatch:.3f}, "
            f"from {m.mismatch_uniform:.3f} for a uniform mixture."
        )
    return [
        *lines,
        f"{_papers_peld(m.views)} is {m.peld:.4f}, "
        f"from {m.peld_uniform:.4f} for a uniform mixture.",
        f"No source covers the percentiles {bands} (0 is smoothest)."
        if bands
        else "Every band of percentiles is covered by at least one source.",
        *_of_energies(m.shortfalls or []),
    ]
