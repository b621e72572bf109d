"""CIFAR's binary files have no header. A record is one or two labels, and three planes of 32x32."""

from typing import IO

import numpy as np

SHAPE, PIXEL_BYTES = (3, 32, 32), 3072
_CLASSES = {1: (10,), 2: (20, 100)}
_LOOKED_AT = 32


def label_bytes(stream: IO[bytes], size: int) -> int:
    """1 for CIFAR-10, 2 for CIFAR-100, and 0 for any other file."""
    stream.seek(0)
    start = np.frombuffer(stream.read(_LOOKED_AT * (PIXEL_BYTES + 2)), np.uint8)
    fitting = []
    for count, classes in _CLASSES.items():
        length = PIXEL_BYTES + count
        labels = start[: len(start) // length * length].reshape(-1, length)[:, :count]
        is_whole = size % length == 0
        # One that is cut short is known by its labels alone, so needs enough different ones.
        is_known = is_whole or (len(labels) >= _LOOKED_AT and len(np.unique(labels)) > 3)
        if len(labels) and is_known and (labels < classes).all():
            fitting.append((is_whole, count))
    return max(fitting)[1] if fitting else 0
