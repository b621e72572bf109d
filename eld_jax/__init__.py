"""Judge image data by how well it covers the energies of real images.

Names are imported on first use, so that the command line starts without JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eld_jax import bfn as bfn
    from eld_jax.curation.diagnostics import FeatureDiagnostics as FeatureDiagnostics
    from eld_jax.curation.diagnostics import feature_diagnostics as feature_diagnostics
    from eld_jax.curation.export import export_selection as export_selection
    from eld_jax.curation.features import classify_features as classify_features
    from eld_jax.curation.features import extract_features as extract_features
    from eld_jax.curation.manifest import write_manifest as write_manifest
    from eld_jax.curation.mixing import Mixture as Mixture
    from eld_jax.curation.mixing import mix_sources as mix_sources
    from eld_jax.curation.selecting import Selection as Selection
    from eld_jax.curation.selecting import select_images as select_images
    from eld_jax.errors import InputError as InputError
    from eld_jax.nn.layers import Arithmetic as Arithmetic
    from eld_jax.report.figures import plot_atlas as plot_atlas
    from eld_jax.report.figures import plot_cdf as plot_cdf
    from eld_jax.report.figures import plot_histogram as plot_histogram
    from eld_jax.report.figures import plot_percentiles as plot_percentiles
    from eld_jax.report.page import write_report as write_report
    from eld_jax.scorers.base import DataSummary as DataSummary
    from eld_jax.scorers.base import DensityModel as DensityModel
    from eld_jax.scorers.base import Draws as Draws
    from eld_jax.scorers.base import ModelConfig as ModelConfig
    from eld_jax.scorers.exporting import export_scorer as export_scorer
    from eld_jax.scorers.loading import load_scorer as load_scorer
    from eld_jax.scorers.sampling import sample as sample
    from eld_jax.scorers.scorer import Scorer as Scorer
    from eld_jax.scoring.comparison import Comparison as Comparison
    from eld_jax.scoring.comparison import compare as compare
    from eld_jax.scoring.scores import score as score
    from eld_jax.scoring.update import score_to_table as score_to_table
    from eld_jax.sources.reading import read_images as read_images
    from eld_jax.stats.distances import eld as eld
    from eld_jax.stats.distances import peld as peld
    from eld_jax.stats.distances import percentile_ranks as percentile_ranks
    from eld_jax.stats.features import fid as fid
    from eld_jax.stats.mixing import mix as mix
    from eld_jax.stats.selection import select as select
    from eld_jax.stats.summary import Regime as Regime
    from eld_jax.stats.summary import Summary as Summary
    from eld_jax.stats.summary import band_mass as band_mass
    from eld_jax.stats.summary import count_duplicates as count_duplicates
    from eld_jax.stats.summary import shift as shift
    from eld_jax.stats.summary import spread_ratio as spread_ratio
    from eld_jax.stats.summary import summarise as summarise
    from eld_jax.stats.uncertainty import peld_floor as peld_floor
    from eld_jax.stats.uncertainty import peld_interval as peld_interval
    from eld_jax.synthetic import GENERATORS as GENERATORS
    from eld_jax.synthetic import generate as generate

_EXPORTS = {
    "curation.diagnostics": ["FeatureDiagnostics", "feature_diagnostics"],
    "curation.export": ["export_selection"],
    "curation.features": ["classify_features", "extract_features"],
    "curation.manifest": ["write_manifest"],
    "curation.mixing": ["Mixture", "mix_sources"],
    "curation.selecting": ["Selection", "select_images"],
    "errors": ["InputError"],
    "nn.layers": ["Arithmetic"],
    "report.figures": ["plot_atlas", "plot_cdf", "plot_histogram", "plot_percentiles"],
    "report.page": ["write_report"],
    "scorers.base": ["DataSummary", "DensityModel", "Draws", "ModelConfig"],
    "scorers.exporting": ["export_scorer"],
    "scorers.loading": ["load_scorer"],
    "scorers.sampling": ["sample"],
    "scorers.scorer": ["Scorer"],
    "scoring.comparison": ["Comparison", "compare"],
    "scoring.scores": ["score"],
    "scoring.update": ["score_to_table"],
    "sources.reading": ["read_images"],
    "stats.distances": ["eld", "peld", "percentile_ranks"],
    "stats.features": ["fid"],
    "stats.mixing": ["mix"],
    "stats.selection": ["select"],
    "stats.summary": [
        *("Regime", "Summary", "band_mass", "count_duplicates"),
        *("shift", "spread_ratio", "summarise"),
    ],
    "stats.uncertainty": ["peld_floor", "peld_interval"],
    "synthetic": ["GENERATORS", "generate"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "bfn":
        return import_module(f"{__name__}.bfn")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
