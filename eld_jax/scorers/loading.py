"""Find a scorer by name or folder, and set it up for this machine."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import get_args

import jax

from eld_jax.errors import InputError
from eld_jax.options import Precision, Resize
from eld_jax.scorers.precision import TOLERANCE_DB, default_precision
from eld_jax.scorers.scorer import Scorer
from eld_jax.scorers.storage import DESCRIPTION, read_scorer

log = logging.getLogger(__name__)

BUILTIN = "builtin"
NAMED_SCORERS = {BUILTIN: Path(__file__).parent / "builtin"}


def load_scorer(
    scorer: str | os.PathLike[str] | None = None,
    *,
    precision: Precision = "auto",
    resize: Resize | None = None,
    batch_size: int | None = None,
) -> Scorer:
    """Load a scorer.

    Args:
        scorer: A name from `eld scorers`, or a folder that `eld-train` wrote. By default, the
            built-in scorer.
        precision: The network's arithmetic. `auto` is float32 on a CPU, and on an accelerator the
            fastest precision that passed its check on these weights.
        resize: A filter other than the scorer's own. Its reference then no longer applies.
        batch_size: Images per step, over all devices. It changes speed and memory, not energies.
    """
    name = BUILTIN if scorer is None else os.fspath(scorer)
    folder = Path(name) if isinstance(scorer, os.PathLike) else NAMED_SCORERS.get(name, Path(name))
    if not (folder / DESCRIPTION).is_file():
        names = ", ".join(NAMED_SCORERS)
        raise InputError(f"{name} is not a scorer's name ({names}) or a finished eld-train run")
    if precision not in get_args(Precision):
        raise InputError(f"precision must be one of {get_args(Precision)}, not {precision!r}")
    if batch_size is not None and batch_size < 1:
        raise InputError(f"the batch size must be at least 1, not {batch_size}")

    loaded = read_scorer(folder, name)
    if resize not in (None, loaded.preprocessing.resize):
        preprocessing = dataclasses.replace(loaded.preprocessing, resize=resize)
        loaded = dataclasses.replace(loaded, preprocessing=preprocessing, reference=None)
    return dataclasses.replace(loaded, precision=_resolve(precision, loaded), batch_size=batch_size)


def _resolve(precision: Precision, scorer: Scorer) -> str:
    if precision == "auto":
        return default_precision(scorer.precision_errors, jax.default_backend())
    error = scorer.precision_errors.get(precision, float("inf"))
    if precision != "float32" and error > TOLERANCE_DB:
        log.warning(
            "%s failed its check on %s, with errors up to %.2g dB/dim against a limit of %g",
            *(precision, scorer.name, error, TOLERANCE_DB),
        )
    return precision
