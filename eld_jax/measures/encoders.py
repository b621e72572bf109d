"""Networks that give each image a vector."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from jaxtyping import Float32

from eld_jax.decode.preprocess import CentreCrop, Preprocessing
from eld_jax.errors import InputError
from eld_jax.files.locations import path_text
from eld_jax.measures.base import DeviceMeasure
from eld_jax.table.embeddings import EMBEDDING, EncoderOrigin

if TYPE_CHECKING:
    from eld_jax.nn.pretrained import Pretrained

DEFAULT_ENCODER, DEFAULT_RESNET = "facebook/dinov2-small", "timm/resnet50.a1_in1k"

_CPU_BATCH, _ACCELERATOR_BATCH = 2, 128
_USUAL_SIDE, _SIDES = 224, range(28, 1025)
_SETTINGS = re.compile(r"(.*?)((?:@([0-9]{1,9}))?(?:@(b?float16))?)", re.DOTALL)


class Encoder:
    """DINOv2 or a ResNet, with its own preprocessing. It loads on first use.

    A name that ends as in `@70` has the network look at images of that side. One that ends in
    `@float16` or `@bfloat16` has it compute in that precision.

    Attributes:
        expected: What it must turn out to be, if it is wanted for the sake of a table.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        size: int | None = None,
        expected: EncoderOrigin | None = None,
    ):
        self.name, self._size, self._expected = path_text(name), size, expected
        self._weights, self._suffix, side, self._precision = self.name, "", None, None
        if (parts := _SETTINGS.fullmatch(self.name)) and not Path(self.name).is_dir():
            self._weights, self._suffix, side, self._precision = parts.groups()
        if side:
            self._size = size or int(side)
            if self._size not in _SIDES:
                raise InputError(f"{self.name}: a side runs from {_SIDES[0]} to {_SIDES[-1]:,}")
        if not self._weights:
            raise InputError("the encoder's name is empty")

    @classmethod
    def chosen(
        cls, name: str | os.PathLike[str] | None, stored: Sequence[EncoderOrigin] = ()
    ) -> "Encoder":
        """Where none is named, it is the one that made most of the `stored` embeddings."""
        if name is not None:
            is_folder = Path(cls(name)._weights).is_dir()
            stored = [each for each in stored if each.location == name and not is_folder]
        if not stored:
            return cls(DEFAULT_ENCODER if name is None else name)
        own = max(stored, key=lambda each: (stored.count(each), each.name == DEFAULT_ENCODER))
        return cls(own.location, expected=own)

    @cached_property
    def _loaded(self) -> "Pretrained":
        from eld_jax.measures.forks import require_usable
        from eld_jax.nn.pretrained import load_pretrained

        require_usable()
        try:
            loaded = load_pretrained(self._weights, self._size)
        except InputError as error:
            if self._expected is None:
                raise
            raise InputError(
                f"a table's own encoder is needed, and {error}; give it with --encoder"
            ) from None
        if self._precision:  # Its embeddings differ a little, so are not mixed with others.
            both = f"{loaded.fingerprint} in {self._precision}".encode()
            loaded = loaded._replace(fingerprint=xxhash.xxh3_128_hexdigest(both))
        if self._expected and self._expected.fingerprint != loaded.fingerprint:
            raise InputError(
                f"{self.name} is no longer the encoder that made the table's embeddings; "
                "give a folder with the one to use as --encoder"
            )
        return loaded

    @cached_property
    def origin(self) -> EncoderOrigin:
        if self._expected:
            return self._expected
        name = location = self.name
        if Path(self._weights).is_dir():
            folder = Path(self._weights).resolve()
            name, location = folder.name + self._suffix, str(folder) + self._suffix
        return EncoderOrigin(name, location, self._loaded.fingerprint, self._loaded.network.width)

    @cached_property
    def measure(self) -> DeviceMeasure:
        """The column `embedding`."""
        import jax

        from eld_jax.measures.compiled import Compiled

        network, side, share, interpolation, fingerprint = self._loaded
        squash = Preprocessing(side, side, 3, "bicubic")
        size = _CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
        size *= jax.local_device_count() * min(max(1, (_USUAL_SIDE // side) ** 2), 8)
        call = _call_of(type(network), self._precision or "float32")
        compiled = Compiled(jax.tree_util.Partial(call, network), EMBEDDING, size)
        preparation = CentreCrop(side, share, interpolation) if share else squash
        return DeviceMeasure(preparation, fingerprint, compiled)

    def classes(self, features: Float32[np.ndarray, "n d"]) -> np.ndarray | None:
        """ImageNet's, if the network has a classifier."""
        classify = getattr(self._loaded.network, "classes", None)
        return None if classify is None else np.asarray(classify(features))


@cache
def _call_of(kind: type, precision: str) -> Callable:
    """Always the same function, so that an encoder that is loaded again is not compiled again."""
    from eld_jax.nn.layers import Arithmetic

    return partial(kind.__call__, arithmetic=Arithmetic.named(precision))
