"""Judge image data by how well it covers the energies of real images.

Names are imported on first use, so that the command line starts without JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eld_jax.errors import InputError as InputError
    from eld_jax.scorers.exporting import export_scorer as export_scorer
    from eld_jax.scorers.loading import load_scorer as load_scorer
    from eld_jax.scorers.scorer import Scorer as Scorer
    from eld_jax.scoring.comparison import Comparison as Comparison
    from eld_jax.scoring.comparison import compare as compare
    from eld_jax.scoring.scores import score as score
    from eld_jax.scoring.update import score_to_table as score_to_table
    from eld_jax.stats.distances import eld as eld
    from eld_jax.stats.distances import peld as peld
    from eld_jax.stats.distances import percentile_ranks as percentile_ranks
    from eld_jax.stats.summary import Regime as Regime
    from eld_jax.stats.summary import Summary as Summary
    from eld_jax.stats.summary import band_mass as band_mass
    from eld_jax.stats.summary import count_duplicates as count_duplicates
    from eld_jax.stats.summary import shift as shift
    from eld_jax.stats.summary import spread_ratio as spread_ratio
    from eld_jax.stats.summary import summarise as summarise
    from eld_jax.stats.uncertainty import peld_floor as peld_floor
    from eld_jax.stats.uncertainty import peld_interval as peld_interval
    from eld_jax.synthetic import generate as generate

_EXPORTS = {
    "errors": ["InputError"],
    "scorers.exporting": ["export_scorer"],
    "scorers.loading": ["load_scorer"],
    "scorers.scorer": ["Scorer"],
    "scoring.comparison": ["Comparison", "compare"],
    "scoring.scores": ["score"],
    "scoring.update": ["score_to_table"],
    "stats.distances": ["eld", "peld", "percentile_ranks"],
    "stats.summary": [
        *("Regime", "Summary", "band_mass", "count_duplicates"),
        *("shift", "spread_ratio", "summarise"),
    ],
    "stats.uncertainty": ["peld_floor", "peld_interval"],
    "synthetic": ["generate"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
