"""Results in plain sentences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from eld_jax.stats.selection.coverage import Shortfall

if TYPE_CHECKING:
    from eld_jax.analysis.comparison import Comparison
    from eld_jax.curation.mixing import Mixture
    from eld_jax.curation.selecting import Selection


def verdict(row: Comparison) -> str:
    low, high, middle = sum(row.band_mass[:2]), sum(row.band_mass[3:]), row.band_mass[2]
    spread = f"{row.spread_ratio:.2g} times as widely as real ones"
    return {
        "matched": f"Its energies cannot be told from those of real images, on {row.n:,} images.",
        "too-smooth": f"It is too smooth: {low:.0%} of it lies in the smoothest quarter of real "
        f"images, and {high:.0%} in the noisiest.",
        "too-noisy": f"It is too noisy: {high:.0%} of it lies in the noisiest quarter of real "
        f"images, and {low:.0%} in the smoothest.",
        "over-concentrated": f"It is too alike: its energies spread only {spread}.",
        "broad-shifted": f"It is uneven: {low:.0%}, {middle:.0%} and {high:.0%} of it lie in the "
        "smoothest quarter, middle half and noisiest quarter of real images.",
    }[row.regime]


def _what_to_generate(shortfalls: Sequence[Shortfall]) -> list[str]:
    if not shortfalls:
        return []
    listed = ", ".join(f"{each.missing:,} at {each.low}-{each.high}" for each in shortfalls)
    return [f"For an even set, generate more at these percentiles (0 is smoothest): {listed}."]


def about_selection(selection: Selection) -> list[str]:
    s = selection
    lines = [
        f"Picked {s.n:,} of {s.pool_size:,} images by the {s.method} method, leaving out "
        f"exact copies ({s.duplicates:,}) and blank frames ({s.blanks:,}).",
        f"pELD is {s.peld_after:.4f}, from {s.peld_before:.4f} for the pool and "
        f"{s.peld_uniform:.4f} for a uniform mixture.",
    ]
    if s.peld_after_fresh != s.peld_after:
        lines.append(
            f"That is against the reference that guided it; expect {s.peld_after_fresh:.4f} "
            "against other real images."
        )
    return lines + _what_to_generate(s.shortfalls)


def about_mixture(mixture: Mixture) -> list[str]:
    bands = ", ".join(f"{low}-{high}" for low, high in mixture.uncovered)
    return [
        f"pELD is {mixture.peld:.4f}, from {mixture.peld_uniform:.4f} for a uniform mixture.",
        f"No source covers the percentiles {bands} (0 is smoothest)."
        if bands
        else "Every band of percentiles is covered by at least one source.",
        *_what_to_generate(mixture.shortfalls or []),
    ]
