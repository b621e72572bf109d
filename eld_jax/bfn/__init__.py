"""Bayesian Flow Networks (Graves, Srivastava, Atkinson and Gomez, 2023), over any network.

Losses are in nats, one for each example. Their sum with the reconstruction loss bounds `-log p`.
"""

from eld_jax.bfn.base import Flow, Network, continuous_time_loss, reconstruction_loss, step_loss
from eld_jax.bfn.continuous import Continuous
from eld_jax.bfn.discrete import Discrete
from eld_jax.bfn.discretised import Discretised
from eld_jax.bfn.sampler import sample

__all__ = [
    "Continuous",
    "Discrete",
    "Discretised",
    "Flow",
    "Network",
    "continuous_time_loss",
    "reconstruction_loss",
    "sample",
    "step_loss",
]
