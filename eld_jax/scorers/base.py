"""What a kind of density model provides. The trainer and the scorer see nothing else."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

Images = Float[Array, "n h w c"]
EnergyFunction = Callable[[Images], Float[Array, " n"]]


@dataclass(frozen=True)
class DataSummary:
    """What a model may know of its data before training. Pixels lie in [0, 1]."""

    image_shape: tuple[int, int, int]
    mean: float = 0.5
    variance: float = 1 / 12


class DensityModel(Protocol):
    """A Flax module over images with pixels in [0, 1]."""

    def loss(self, images: Images, key: PRNGKeyArray) -> dict[str, Float[Array, ""]]:
        """Named terms, whose sum is minimised."""
        ...

    def normalise(self, batches: Iterable[Images], key: PRNGKeyArray) -> None:
        """After training, fix whatever constant makes the density integrate to one."""
        ...

    def energy_function(self, dtype: DTypeLike) -> EnergyFunction:
        """`-log p` in nats, as a pure function that is also a pytree of its weights."""
        ...


class ModelConfig(Protocol):
    """A frozen dataclass of numbers and tuples."""

    @property
    def size_multiple(self) -> int:
        """Heights and widths must be multiples of this."""
        ...

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> DensityModel: ...
