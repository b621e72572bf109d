"""What a user asks of an export."""

from dataclasses import dataclass

from eld_jax.errors import InputError
from eld_jax.options import ExportFormat


@dataclass(frozen=True)
class ExportOptions:
    """`size` is the most pixels along an image's short side."""

    format: ExportFormat
    size: int | None
    shard_size: int
    seed: int

    def __post_init__(self) -> None:
        if self.shard_size < 1 or self.seed < 0:
            raise InputError("the shard size must be at least 1, and the seed at least 0")
        if self.size is not None and self.size < 1:
            raise InputError(f"the size must be at least 1 pixel, not {self.size}")
