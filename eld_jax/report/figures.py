"""The report's figures. Each draws on the Matplotlib axes that it is given."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from eld_jax.arguments import as_numbers, checked
from eld_jax.stats.arrays import Array
from eld_jax.stats.distances.wasserstein import doubled_ranks
from eld_jax.stats.samples import on_host
from eld_jax.stats.summary import BROAD, FAR_SDS, NARROW

Energies = Float[Array, " n"]

_SET, _REAL = "#1f6fb4", "#8a8a8a"
_BINS, _PERCENTILE_BINS, _CURVE_POINTS = 48, 20, 1000
_LEAST_RATIO = 0.05
# A numbered disc's width and height, as shares of the axes.
_DISC = np.array([0.034, 0.055])
_MOST_NAMED = 25


@checked
def plot_histogram(
    axes: Axes,
    energies: Energies,
    *,
    reference: Energies,
    weights: Energies | None = None,
    unit: str = "",
) -> None:
    """The set's energies over the reference's. Each side's farthest 0.2% join its end bins."""
    ends = np.concatenate(
        [np.quantile(np.asarray(each), [0.002, 0.998]) for each in (energies, reference)]
    )
    edges = np.histogram_bin_edges(ends, _BINS)

    def shares(values: Energies, weights: Energies | None) -> np.ndarray:
        counts, _ = np.histogram(np.clip(values, edges[0], edges[-1]), edges, weights=weights)
        return 100 * counts / counts.sum()

    axes.stairs(shares(reference, None), edges, fill=True, color=_REAL, alpha=0.45, label="real")
    axes.stairs(shares(energies, weights), edges, color=_SET, lw=1.8, label="this set")
    axes.set_xlabel(f"energy ({unit})" if unit else "energy", parse_math=False)
    axes.set_ylabel("% of images")
    axes.legend(frameon=False)


def _ranks(energies: Energies, reference: Energies) -> np.ndarray:
    x, y = on_host(energies, reference)
    return doubled_ranks(x, np.sort(y)) / (2 * y.size)


@checked
def plot_cdf(
    axes: Axes, energies: Energies, *, reference: Energies, weights: Energies | None = None
) -> None:
    """The set's CDF against the reference's. The shaded area is pELD."""
    counts, edges = np.histogram(
        _ranks(energies, reference), _CURVE_POINTS, (0, 1), weights=weights
    )
    across, up = 100 * edges, np.append(0, 100 * counts.cumsum() / counts.sum())
    axes.fill_between(across, across, up, color=_SET, alpha=0.25, lw=0, label="pELD")
    axes.plot(across, across, color=_REAL, lw=1)
    axes.plot(across, up, color=_SET, lw=1.8, clip_on=False)
    axes.set(
        xlabel="percentile of real images",
        ylabel="% of the set below",
        xlim=(0, 100),
        ylim=(0, 100),
    )
    axes.legend(frameon=False, loc="lower right" if up.mean() > 50 else "upper left")


@checked
def plot_percentiles(
    axes: Axes, energies: Energies, *, reference: Energies, weights: Energies | None = None
) -> None:
    """The set's share of each twentieth of the reference. A matched set is flat."""
    counts, edges = np.histogram(
        _ranks(energies, reference), _PERCENTILE_BINS, (0, 1), weights=weights
    )
    axes.stairs(100 * counts / counts.sum(), 100 * edges, fill=True, color=_SET, alpha=0.75)
    axes.axhline(100 / _PERCENTILE_BINS, color="#444", lw=1, ls="--", label="real")
    axes.set(xlabel="percentile of real images", ylabel="% of the set", xlim=(0, 100))
    axes.margins(y=0.2)
    axes.legend(frameon=False, loc="upper center")


@checked
def plot_atlas(
    axes: Axes, sets: Mapping[str, Energies], *, reference: Energies, legend: bool = True
) -> None:
    """Every set by its shift and spread, numbered in order. The lines part the regimes."""
    real = as_numbers(reference, "reference").astype(np.float64)
    deviation = real.std() or 1.0
    shifts = (
        np.array(
            [
                np.mean(as_numbers(each, "a set"), dtype=np.float64) - real.mean()
                for each in sets.values()
            ]
        )
        / deviation
    )
    ratios = np.array([np.std(each, dtype=np.float64) for each in sets.values()]) / deviation
    ratios = ratios.clip(_LEAST_RATIO)

    reach, low, high = max(1.6 * FAR_SDS, 1.25 * np.abs(shifts).max()), ratios.min(), ratios.max()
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

    guide = {"color": _REAL, "lw": 0.7, "ls": ":"}
    axes.vlines([-FAR_SDS, FAR_SDS], *axes.get_ylim(), **guide)  # type: ignore[arg-type]
    axes.hlines([NARROW, BROAD], -FAR_SDS, FAR_SDS, **guide)  # type: ignore[arg-type]
    regimes = [(0.01, 0.95, "left", "too smooth"), (0.99, 0.95, "right", "too noisy")]
    regimes += [(0.5, 0.95, "center", "broad"), (0.5, 0.02, "center", "over-concentrated")]
    for across, up, side, name in regimes:
        axes.text(across, up, name, ha=side, color="#666", size="small", transform=axes.transAxes)
    handles = axes.plot(0, 1, "*", color="#222", ms=13, zorder=4)

    if len(sets) > 4 * _MOST_NAMED:
        axes.plot(shifts, ratios, ".", color=_SET, alpha=0.5)
        return
    _number(axes, np.column_stack([shifts, ratios]))
    names = ["real"]
    if legend and len(sets) <= _MOST_NAMED:
        names += [f"{number}  {name}" for number, name in enumerate(sets, start=1)]
        handles += axes.plot([], [], "o", color=_SET) * len(sets)
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if names[1:] else {"loc": "lower left"}
    for text in axes.legend(handles, names, frameon=False, fontsize="small", **beside).get_texts():
        text.set_parse_math(False)


def _number(axes: Axes, places: Float[np.ndarray, "n 2"]) -> None:
    """A number that would hide another moves aside, with a line to its place."""
    true = (axes.transScale + axes.transLimits).transform([(0, 1), *places])
    turns = np.exp(2j * np.pi * np.arange(12) / 12)
    rings = np.append(0, np.outer([1.3, 2.2, 3.1], turns))
    offsets, taken = np.column_stack([rings.real, rings.imag]) * _DISC, true.copy()
    disc = {"boxstyle": "circle,pad=0.2", "fc": _SET, "ec": "white", "lw": 0.6}
    for number, place in enumerate(places, start=1):
        others = np.concatenate([np.delete(taken, number, 0), np.delete(true, number, 0)])
        room = np.linalg.norm((true[number] + offsets[:, None] - others) / _DISC, axis=2).min(
            axis=1
        )
        best = np.minimum(room, 1).argmax()
        taken[number] += offsets[best]
        if best:
            axes.plot(*place, ".", color=_SET, ms=5)
        axes.annotate(
            str(number),
            tuple(place),
            tuple(taken[number]),
            textcoords="axes fraction",
            arrowprops={"arrowstyle": "-", "color": _SET, "lw": 0.7, "shrinkB": 0}
            if best
            else None,
            color="white",
            size=7,
            ha="center",
            va="center",
            bbox=disc,
        )
