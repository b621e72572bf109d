"""Keep 64-bit numbers off the devices, even in a program that has switched them on.

A TPU has none, and a GPU is slow at them. They would also change every random draw.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def in_32_bits(function: Function) -> Function:
    """Traced arguments are narrowed. Those at hand keep their precision, for work on the host."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if "jax" not in sys.modules and "JAX_ENABLE_X64" not in os.environ:
            return function(*arguments, **keywords)
        jax = importlib.import_module("jax")
        if not jax.config.jax_enable_x64:
            return function(*arguments, **keywords)
        arguments, keywords = _narrowed(arguments), _narrowed(keywords)
        with jax.enable_x64(False):
            return function(*arguments, **keywords)

    return call  # type: ignore[return-value]


def _narrowed(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_narrowed, value))
    if type(value) is dict:
        return {name: _narrowed(each) for name, each in value.items()}
    if isinstance(value, sys.modules["jax"].core.Tracer) and str(value.dtype).endswith("64"):
        return value.astype(str(value.dtype).replace("64", "32"))
    return value
