"""A wrong type from Python gives an `InputError` at once, and not some other error later on."""

import dataclasses
import functools
import inspect
import numbers
import os
import types
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import numpy as np

from eld_jax.errors import InputError
from eld_jax.narrowing import in_32_bits

Function = TypeVar("Function", bound=Callable[..., Any])

_ACCEPTED: dict[Any, tuple[Any, str]] = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    bool: ((numbers.Integral, np.bool_), "True or False"),
    str: ((str, os.PathLike), "text"),
    os.PathLike: (os.PathLike, "a path"),
    type(None): (type(None), "None"),
}
_CLASSES = ("Mapping", "Axes")


def checked(function: Function) -> Function:
    """Checks the parameters that are annotated with plain types, choices or our own classes.

    Every public call passes through here, so this also makes it run `in_32_bits`.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            if (parameter := signature.parameters[name]).kind is not parameter.VAR_KEYWORD:
                require(name, value, parameter.annotation)
        return function(*arguments, **keywords)

    return in_32_bits(call)  # type: ignore[return-value]


def check_fields(options: Any) -> None:
    for field in dataclasses.fields(options):
        require(field.name, getattr(options, field.name), field.type)


def require(name: str, value: Any, annotation: Any) -> None:
    is_union = get_origin(annotation) in (Union, types.UnionType)
    wanted: list[str] = []
    for kind in get_args(annotation) if is_union else [annotation]:
        if get_origin(kind) is Literal:
            if isinstance(value, str) and value in get_args(kind):
                return
            wanted += get_args(kind)
            continue
        kind = get_origin(kind) or kind
        if kind is int and _is_integer_array(value):
            return
        if wanted[:1] == [_ACCEPTED[int][1]] and hasattr(kind, "dim_str"):  # A traced integer.
            continue
        is_class = dataclasses.is_dataclass(kind) or getattr(kind, "__name__", "") in _CLASSES
        if kind not in _ACCEPTED and not is_class:
            return
        accepted, words = (kind, f"a {kind.__name__}") if is_class else _ACCEPTED[kind]
        if isinstance(value, accepted):
            return
        wanted.append(words)
    shown = repr(value) if isinstance(value, (str, numbers.Number)) else type(value).__name__
    raise InputError(f"{name} must be {_either(wanted)}, not {shown}")


def as_array(value: Any) -> np.ndarray:
    """PyTorch gives NumPy no tensor that has gradients, is on a GPU, or is in bfloat16."""
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"a {type(value).__name__} cannot be read as an array: {cause}") from None


def _is_integer_array(value: Any) -> bool:
    return getattr(value, "size", None) == 1 and "int" in str(getattr(value, "dtype", ""))


def as_numbers(value: Any, name: str) -> np.ndarray:
    if not np.can_cast((array := as_array(value)).dtype, np.longdouble):
        raise InputError(f"{name} must be real numbers, not {type(value).__name__}")
    return array


def _either(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} or {last}" if first else last
