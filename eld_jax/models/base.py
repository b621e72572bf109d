"""What a kind of density model provides. The trainer and the scorer see nothing else."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import jax
from flax import nnx
from jaxtyping import Array, Float, Key, PRNGKeyArray, UInt8

from eld_jax.nn.layers import Arithmetic

Images = Float[Array, "n h w c"]
Energies = Float[Array, " n"]
EnergyFunction = Callable[[Images], Energies]
LossTerms = dict[str, Float[Array, " n"]]


@dataclass(frozen=True)
class DataSummary:
    """What a model may know of its data before training. Pixels lie in [0, 1].

    A passage of text is an image one row high, whose 8-bit levels are its tokens. The targets are
    a teacher's energies.
    """

    image_shape: tuple[int, int, int]
    mean: float = 0.5
    variance: float = 1 / 12
    is_text: bool = False
    target_mean: float = 0.0
    target_deviation: float = 1.0


class Draws(NamedTuple):
    """What each example has besides its pixels, so that a batch can be split in any way.

    Attributes:
        quantiles: Uniform on [0, 1), for choosing a noise level. They may be stratified.
        targets: A teacher's energies, for a model that has one.
        is_training: False for the held-out loss, which has no dropout.
    """

    keys: Key[Array, " n"]
    quantiles: Float[Array, " n"]
    targets: Energies | None = None
    is_training: bool = True


class DensityModel(nnx.Module):
    """A Flax module over images with pixels in [0, 1]. A subclass gives `energy` and `loss`."""

    def energy(self, images: Images, arithmetic: Arithmetic) -> Energies:
        """`-log p` in nats, or a bound on it. An image's energy depends on that image alone."""
        raise NotImplementedError

    def loss(self, images: Images, draws: Draws, arithmetic: Arithmetic) -> LossTerms:
        """Named terms for each example, whatever else is in the batch. Their sum is minimised."""
        raise NotImplementedError

    def normalise(self, batches: Iterable[Images], key: PRNGKeyArray) -> None:
        """After training, fix whatever constant makes the density integrate to one."""

    def energy_function(self, arithmetic: Arithmetic, blur: float = 0.0) -> EnergyFunction:
        """`energy`, as a pure function that is also a pytree of its weights.

        A model whose density has spikes at the 8-bit levels blurs it by noise of variance `blur`.
        """
        return jax.tree_util.Partial(partial(type(self).energy, arithmetic=arithmetic), self)


@runtime_checkable
class Fitted(Protocol):
    """A model that is fitted in passes over the data, and not by gradient steps."""

    def fit(self, batches: Callable[[], Iterable[Images]], seed: int) -> None:
        """Each call of `batches` starts a pass over all the images, in one shuffled order."""
        ...


@runtime_checkable
class Sampler(Protocol):
    def sample(self, key: PRNGKeyArray, count: int, steps: int) -> UInt8[Array, "count h w c"]: ...


@runtime_checkable
class Denoiser(Protocol):
    """A model whose loss measures denoising, which the training report then draws."""

    def denoising_errors(
        self, terms: LossTerms, quantiles: Float[Array, " n"]
    ) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """The noise variance at each quantile, and the squared error per pixel that is left."""
        ...


class ModelConfig:
    """The base of a frozen dataclass of numbers, strings and tuples."""

    # The fastest arithmetic that is known to leave this model's loss curve as it is.
    training_precision = "float32"
    reads_text = False
    # Whether `Draws.targets` must be filled.
    needs_teacher = False
    # Whether an image costs so little that scoring needs large batches to keep a device busy.
    is_light = False

    @property
    def size_multiple(self) -> int:
        """Heights and widths must be multiples of this."""
        return 1

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> DensityModel:
        raise NotImplementedError
