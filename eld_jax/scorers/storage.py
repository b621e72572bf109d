"""A scorer on disk: JSON and safetensors, so that opening one runs no code."""

import dataclasses
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx

from eld_jax.errors import InputError, reading
from eld_jax.files import read_versioned, write_atomically
from eld_jax.scorers.base import DataSummary
from eld_jax.scorers.registry import model_config, model_name
from eld_jax.scorers.scorer import Scorer, named_weights
from eld_jax.sources.preprocess import Preprocessing

FORMAT_VERSION = 1
DESCRIPTION = "scorer.json"
_WEIGHTS = "weights.safetensors"
_REFERENCE = "reference.safetensors"


def write_scorer(scorer: Scorer, folder: Path) -> None:
    """The description is written last, so a folder that has one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: np.asarray(v[...]) for name, v in named_weights(scorer.model).items()}
    write_atomically(folder / _WEIGHTS, safetensors.numpy.save(weights))
    reference = None
    if scorer.reference is not None:
        energies = {"energy": np.ascontiguousarray(scorer.reference)}
        write_atomically(folder / _REFERENCE, safetensors.numpy.save(energies))
        reference = {"count": len(scorer.reference), "side": scorer.reference_side}
    description = {
        "format_version": FORMAT_VERSION,
        "model": model_name(scorer.config),
        "config": dataclasses.asdict(scorer.config),  # type: ignore[call-overload]
        "preprocessing": dataclasses.asdict(scorer.preprocessing),
        "reference": reference,
        "precision_errors_db": dict(scorer.precision_errors),
        "provenance": dict(scorer.provenance),
    }
    write_atomically(folder / DESCRIPTION, (json.dumps(description, indent=2) + "\n").encode())


def read_scorer(folder: Path, name: str) -> Scorer:
    with reading(f"the scorer {folder}"):
        description = read_versioned(folder / DESCRIPTION, FORMAT_VERSION)
        config = model_config(description["model"], **description["config"])
        preprocessing = Preprocessing(**description["preprocessing"])
        data = DataSummary(preprocessing.image_shape, is_text=preprocessing.is_text)
        model = nnx.eval_shape(lambda: config.build(data, nnx.Rngs(0)))

        stored = safetensors.numpy.load_file(folder / _WEIGHTS)
        variables = named_weights(model)
        if {k: v.shape for k, v in stored.items()} != {k: v.shape for k, v in variables.items()}:
            raise InputError(f"{folder / _WEIGHTS} does not fit the model in {DESCRIPTION}")
        for key, variable in variables.items():
            variable.set_value(jnp.asarray(stored[key]))

        reference, side = None, None
        if description["reference"]:
            reference = safetensors.numpy.load_file(folder / _REFERENCE)["energy"]
            side = description["reference"]["side"]
        errors, provenance = description["precision_errors_db"], description["provenance"]
    return Scorer(name, config, model, preprocessing, reference, side, errors, provenance)
