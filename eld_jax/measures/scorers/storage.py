"""A scorer on disk: JSON and safetensors, so that opening one runs no code."""

import dataclasses

import numpy as np
import safetensors.numpy

from eld_jax.errors import InputError, reading
from eld_jax.files.descriptions import write_json
from eld_jax.files.locations import Location
from eld_jax.files.writing import write_atomically
from eld_jax.measures.forks import on_device
from eld_jax.measures.scorers import description
from eld_jax.measures.scorers.description import DESCRIPTION, REFERENCE, Description
from eld_jax.measures.scorers.scorer import Scorer, named_weights, without_weights
from eld_jax.models.registry import model_config, model_name

_WEIGHTS = "weights.safetensors"


def write_scorer(scorer: Scorer, folder: Location) -> None:
    """The description is written last, so a folder that has one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: np.asarray(v[...]) for name, v in named_weights(scorer.model).items()}
    write_atomically(folder / _WEIGHTS, safetensors.numpy.save(weights))
    stored = Description(
        model=model_name(scorer.config),
        config=dataclasses.asdict(scorer.config),  # type: ignore[call-overload]
        preprocessing=scorer.preprocessing,
        reference=scorer.own_reference.write(folder / REFERENCE) if scorer.own_reference else None,
        precision_errors_db=dict(scorer.precision_errors),
        provenance=dict(scorer.provenance),
    )
    write_json(folder / DESCRIPTION, stored)


def read_scorer(folder: Location, name: str, location: str | None = None) -> Scorer:
    with reading(f"the scorer {folder}"):
        described = description.read_description(folder)
        config, preprocessing = (
            model_config(described.model, **described.config),
            described.preprocessing,
        )
        model = without_weights(config, preprocessing)

        stored = safetensors.numpy.load((folder / _WEIGHTS).read_bytes())
        variables = named_weights(model)
        if {k: v.shape for k, v in stored.items()} != {k: v.shape for k, v in variables.items()}:
            raise InputError(f"{folder / _WEIGHTS} does not fit the model in {DESCRIPTION}")
        for key, variable in variables.items():
            variable.set_value(on_device(stored[key]))
        reference = description.read_reference(folder, described)
    return Scorer(
        name,
        config,
        model,
        preprocessing,
        reference.energies if reference else None,
        reference.side if reference else None,
        described.precision_errors_db,
        described.provenance,
        location=location or str(folder.resolve()),
        reference_columns=dict(reference.columns) if reference else {},
    )
