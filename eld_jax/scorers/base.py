"""What a kind of density model provides. The trainer and the scorer see nothing else."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from flax import nnx
from jaxtyping import Array, Float, Key, PRNGKeyArray

from eld_jax.nn.layers import Arithmetic

Images = Float[Array, "n h w c"]
EnergyFunction = Callable[[Images], Float[Array, " n"]]
LossTerms = dict[str, Float[Array, " n"]]


@dataclass(frozen=True)
class DataSummary:
    """What a model may know of its data before training. Pixels lie in [0, 1]."""

    image_shape: tuple[int, int, int]
    mean: float = 0.5
    variance: float = 1 / 12


class Draws(NamedTuple):
    """Each example's own randomness, so that a batch can be split in any way.

    Attributes:
        quantiles: Uniform on [0, 1), for choosing a noise level. They may be stratified.
    """

    keys: Key[Array, " n"]
    quantiles: Float[Array, " n"]


class DensityModel(Protocol):
    """A Flax module over images with pixels in [0, 1]."""

    def loss(self, images: Images, draws: Draws, arithmetic: Arithmetic) -> LossTerms:
        """Named terms for each example, whatever else is in the batch. Their sum is minimised."""
        ...

    def normalise(self, batches: Iterable[Images], key: PRNGKeyArray) -> None:
        """After training, fix whatever constant makes the density integrate to one."""
        ...

    def energy_function(self, arithmetic: Arithmetic, blur: float = 0.0) -> EnergyFunction:
        """`-log p` in nats, as a pure function that is also a pytree of its weights.

        With `blur`, the density is that of images with added noise of this variance.
        """
        ...


@runtime_checkable
class Denoiser(Protocol):
    """A model whose loss measures denoising, which the training report then draws."""

    def denoising_errors(
        self, terms: LossTerms, quantiles: Float[Array, " n"]
    ) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """The noise variance at each quantile, and the squared error per pixel that is left."""
        ...


class ModelConfig(Protocol):
    """A frozen dataclass of numbers and tuples."""

    @property
    def training_precision(self) -> str:
        """The fastest arithmetic that is known to leave this model's loss curve as it is."""
        ...

    @property
    def size_multiple(self) -> int:
        """Heights and widths must be multiples of this."""
        ...

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> DensityModel: ...
