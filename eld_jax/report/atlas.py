"""The atlas: every set by its shift and spread, on the zones of the regimes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from eld_jax.analysis.comparison import Comparison
from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.report.figures import SET, Energies
from eld_jax.stats.samples import on_host
from eld_jax.stats.summary import (
    BROAD,
    FAR_SDS,
    NARROW,
    SHIFTED_SDS,
    Regime,
    mismatch_regime,
    shape_of,
)

_COLOURS = {"matched": "#2b7a3d", "too-few": "#777", "too-small": "#777"}
_ZONES = {
    Regime.TOO_SMOOTH: ("#dfecf7", 0.01, 0.95, "left"),
    Regime.TOO_NOISY: ("#fbe5dc", 0.99, 0.95, "right"),
    Regime.BROAD_SHIFTED: ("#f4f1dc", 0.5, 0.95, "center"),
    Regime.OVER_CONCENTRATED: ("#ebe3f2", 0.5, 0.02, "center"),
}
_LEAST_RATIO = 0.05
# A numbered disc's width and height, as shares of the axes.
_DISC = np.array([0.034, 0.055])
_MOST_NAMED = 25


class _Place(NamedTuple):
    number: int
    name: str
    shift: float
    ratio: float
    colour: str = SET


def is_on_atlas(row: Comparison) -> bool:
    """A shift in a colour or in brightness is neither smooth nor noisy, so no zone holds it."""
    if row.worst_view is None:
        return False
    view = row.views[row.worst_view]
    zone = Regime(int(mismatch_regime(view.shift_sds, view.spread_ratio))).label
    return np.isfinite(view.shift_sds + view.spread_ratio) and (
        zone == row.regime or not view.differs
    )


@checked
def plot_atlas(
    axes: Axes, sets: Any, *, reference: Energies | None = None, legend: bool = True
) -> None:
    """Every set by its shift and spread, numbered in order. Each zone is one regime.

    Args:
        sets: Energies by name, with their `reference`. Or what `compare` returned: each is then
            drawn by its worst view, in green if it is matched and in gray if that is unknown.
    """
    places = _of_energies(sets, reference) if isinstance(sets, Mapping) else _of_results(sets)
    shifts = np.array([each.shift for each in places])
    ratios = np.array([each.ratio for each in places]).clip(_LEAST_RATIO)
    _lay_out(axes, np.abs(shifts).max(initial=0), ratios.min(initial=1), ratios.max(initial=1))
    _draw_zones(axes)
    handles = axes.plot(0, 1, "*", color="#222", ms=13, zorder=4)
    if len(places) > 4 * _MOST_NAMED:
        axes.scatter(shifts, ratios, 9, [each.colour for each in places], alpha=0.5)
        return
    _number(axes, places, np.column_stack([shifts, ratios]))
    if legend and len(places) <= _MOST_NAMED:
        names = ["real", *(f"{each.number}  {each.name}" for each in places)]
        handles += [axes.plot([], [], "o", color=each.colour)[0] for each in places]
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        for text in axes.legend(handles, names, fontsize="small", **beside).get_texts():
            text.set_parse_math(False)


def _of_energies(sets: Mapping[str, Energies], reference: Energies | None) -> list[_Place]:
    if reference is None:
        raise InputError("there is no reference: give the energies of real images")
    shapes = (shape_of(*map(np.sort, on_host(each, reference))) for each in sets.values())
    return [
        _Place(number, name, shape.shift_sds, shape.spread_ratio)
        for number, (name, shape) in enumerate(zip(sets, shapes, strict=True), start=1)
        if np.isfinite(shape.shift_sds)
    ]


def _of_results(rows: Any) -> list[_Place]:
    if not (isinstance(rows, Sequence) and all(isinstance(row, Comparison) for row in rows)):
        raise InputError("sets must be a dict of energies, or what compare returned")
    return [
        _Place(
            number,
            row.name,
            view.shift_sds,
            view.spread_ratio,
            _COLOURS.get(row.regime, SET),
        )
        for number, row in enumerate(rows, start=1)
        if is_on_atlas(row)
        for view in [row.views[row.worst_view]]
    ]


def _lay_out(axes: Axes, shift: float, low: float, high: float) -> None:
    reach = max(1.6 * FAR_SDS, 1.25 * shift)
    axes.set_xscale("asinh", linear_width=FAR_SDS)
    axes.set(yscale="log", xlim=(-reach, reach), ylim=(min(0.4, low / 1.6), max(2.2, high * 1.5)))
    ticks = [tick for tick in (0.5, 1, 2, 5, *10.0 ** np.arange(1, 7)) if tick <= reach]
    axes.set_xticks([*np.negative(ticks), 0, *ticks])
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
    floored = f" (less is drawn at {_LEAST_RATIO})" if low <= _LEAST_RATIO else ""
    axes.set(xlabel="shift, in SDs of real images", ylabel=f"spread ratio{floored}")


def _draw_zones(axes: Axes) -> None:
    """Each cell between the thresholds is coloured by the rule that gives a set its regime."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    across = pairwise([left, -FAR_SDS, -SHIFTED_SDS, SHIFTED_SDS, FAR_SDS, right])
    for (x0, x1), (y0, y1) in product(across, pairwise([bottom, NARROW, BROAD, top])):
        regime = Regime(int(mismatch_regime((x0 + x1) / 2, (y0 + y1) / 2)))
        cell = Rectangle((x0, y0), x1 - x0, y1 - y0, fc=_ZONES[regime][0], lw=0, zorder=0)
        cell.set(gid=regime.label, antialiased=False)
        axes.add_patch(cell)
    for regime, (_, x, y, side) in _ZONES.items():
        axes.text(x, y, regime.label, ha=side, color="#555", size="small", transform=axes.transAxes)


def _number(axes: Axes, places: list[_Place], points: Float[np.ndarray, "n 2"]) -> None:
    """A number that would hide another moves aside in its zone, with a line to its place."""
    to_axes = axes.transScale + axes.transLimits
    true = to_axes.transform([(0, 1), *points])
    turns = np.exp(2j * np.pi * np.arange(12) / 12)
    rings = np.append(0, np.outer([1.3, 2.2, 3.1], turns))
    offsets, taken = np.column_stack([rings.real, rings.imag]) * _DISC, true.copy()
    for index, (place, point) in enumerate(zip(places, points, strict=True), start=1):
        others = np.concatenate([np.delete(taken, index, 0), np.delete(true, index, 0)])
        room = np.linalg.norm((true[index] + offsets[:, None] - others) / _DISC, axis=2).min(axis=1)
        zones = mismatch_regime(*to_axes.inverted().transform(true[index] + offsets).T)
        best = (np.minimum(room, 1) * (zones == zones[0])).argmax()
        taken[index] += offsets[best]
        if best:
            axes.plot(*point, ".", color=place.colour, ms=5)
        line = {"arrowstyle": "-", "color": place.colour, "lw": 0.7, "shrinkB": 0}
        axes.annotate(
            str(place.number),
            tuple(point),
            tuple(taken[index]),
            textcoords="axes fraction",
            arrowprops=line if best else None,
            color="white",
            size=7,
            ha="center",
            va="center",
            bbox={"boxstyle": "circle,pad=0.2", "fc": place.colour, "ec": "white", "lw": 0.6},
        )
