"""Find a scorer by name or path, and set it up for this machine."""

import dataclasses
import os
from pathlib import Path

import jax

from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.files.locations import as_location
from eld_jax.files.retrying import without_secrets
from eld_jax.measures.scorers import packaged
from eld_jax.measures.scorers.description import DESCRIPTION, RUN_RECORD
from eld_jax.measures.scorers.precision import TOLERANCE_DB, default_precision, half_precision
from eld_jax.measures.scorers.published.named import PUBLISHED
from eld_jax.measures.scorers.published.torch_checkpoint import read_checkpoint
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.measures.scorers.storage import read_scorer
from eld_jax.notices import notice
from eld_jax.options import Precision, Resize


@checked
def load_scorer(
    scorer: str | os.PathLike[str] | None = None,
    *,
    precision: Precision = "auto",
    resize: Resize | None = None,
    batch_size: int | None = None,
    views: bool = True,
) -> Scorer:
    """Load a scorer.

    Args:
        scorer: A name from `eld scorers`, a folder or URL that `eld-train` wrote, or a PyTorch
            checkpoint of the published network. By default, `fast`.
        precision: The network's arithmetic. `auto` is float32 on a CPU, and on an accelerator the
            fastest precision that passed its check on these weights. `half` is checked on the
            images that it is asked to score.
        resize: A filter other than the scorer's own. Its reference then no longer applies.
        batch_size: Images per step, over all devices. It changes speed and memory, not energies.
        views: False scores only the whole image, which is quicker.
    """
    if batch_size is not None and batch_size < 1:
        raise InputError(f"the batch size must be at least 1, not {batch_size}")

    loaded = _find(packaged.DEFAULT if scorer is None else scorer)
    if resize not in (None, loaded.preprocessing.resize):
        preprocessing = dataclasses.replace(loaded.preprocessing, resize=resize)
        loaded = dataclasses.replace(loaded, preprocessing=preprocessing, reference=None)
    return dataclasses.replace(
        loaded,
        precision=_resolve(precision, loaded),
        checks_precision=precision == "half",
        batch_size=batch_size,
        with_views=bool(views),
    )


def _find(scorer: str | os.PathLike[str]) -> Scorer:
    if isinstance(scorer, str) and scorer in packaged.FINGERPRINTS:
        return read_scorer(packaged.folder(scorer), scorer, location=scorer)
    if isinstance(scorer, str) and scorer in PUBLISHED:
        return PUBLISHED[scorer].load()
    name, path = without_secrets(os.fspath(scorer)), as_location(scorer)
    if (path / DESCRIPTION).is_file():
        return read_scorer(path, name)
    if isinstance(path, Path) and path.is_file():
        return read_checkpoint(path, name)
    if (path / RUN_RECORD).is_file():
        raise InputError(f"{name} is unfinished; run the same eld-train command to complete it")
    names = ", ".join([*packaged.FINGERPRINTS, *PUBLISHED])
    raise InputError(
        f"{name} is not a scorer's name ({names}), a finished eld-train run or a checkpoint file"
    )


def _resolve(precision: Precision, scorer: Scorer) -> str:
    if precision == "auto":
        return default_precision(scorer.precision_errors, jax.default_backend())
    if precision == "half":
        return half_precision(jax.default_backend())
    if precision == "float32":
        return precision
    error = scorer.precision_errors.get(precision)
    if error is None:
        notice(f"{precision} has passed no check on the weights of {scorer.name}")
    elif error > TOLERANCE_DB:
        notice(
            f"{precision} failed its check on {scorer.name}, with errors up to {error:.2g} dB/dim "
            f"against a limit of {TOLERANCE_DB:g}"
        )
    return precision
