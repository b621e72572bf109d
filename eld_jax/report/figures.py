"""The report's figures. Each draws on the Matplotlib axes that it is given."""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from eld_jax.arguments import checked
from eld_jax.stats.arrays import Array
from eld_jax.stats.distances.wasserstein import doubled_ranks
from eld_jax.stats.samples import on_host

Energies = Float[Array, " n"]

SET, _REAL = "#1f6fb4", "#8a8a8a"
_BINS, _PERCENTILE_BINS, _CURVE_POINTS = 48, 20, 1000


@checked
def plot_histogram(
    axes: Axes,
    energies: Energies,
    *,
    reference: Energies,
    weights: Energies | None = None,
    unit: str = "",
    name: str = "energy",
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
    axes.stairs(shares(energies, weights), edges, color=SET, lw=1.8, label="this set")
    axes.set_xlabel(f"{name} ({unit})" if unit else name, parse_math=False)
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
    axes.fill_between(across, across, up, color=SET, alpha=0.25, lw=0, label="pELD")
    axes.plot(across, across, color=_REAL, lw=1)
    axes.plot(across, up, color=SET, lw=1.8, clip_on=False)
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
    axes.stairs(100 * counts / counts.sum(), 100 * edges, fill=True, color=SET, alpha=0.75)
    axes.axhline(100 / _PERCENTILE_BINS, color="#444", lw=1, ls="--", label="real")
    axes.set(xlabel="percentile of real images", ylabel="% of the set", xlim=(0, 100))
    axes.margins(y=0.2)
    axes.legend(frameon=False, loc="upper center")
