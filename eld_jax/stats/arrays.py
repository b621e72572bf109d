"""One body of statistics for two kinds of array.

Under `jit`, `vmap` or `grad` a statistic runs in JAX. On values that are at hand the same code runs
in NumPy, which needs no compilation for each new size, and sorts several times faster on a CPU.
This file holds the few operations that the two libraries spell differently.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

# NumPy's or JAX's. Naming JAX's would import it, which takes longer than most comparisons do.
Array = Any
State = TypeVar("State")

_GRID_CELLS, _CHUNK = 2**18, 2**16


def is_traced(*values: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(value, jax.core.Tracer) for value in values)


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any of the values is traced, and otherwise `numpy`."""
    return sys.modules["jax"].numpy if is_traced(*values) else np


def sort(values: Float[Array, " n"]) -> Float[Array, " n"]:
    if not is_traced(values):
        return np.sort(values)
    from eld_jax.stats.traced_sort import traced_sort

    return traced_sort(values)


def running_max(values: Shaped[Array, " n"]) -> Shaped[Array, " n"]:
    if is_traced(values):
        return sys.modules["jax"].lax.cummax(values)
    return np.maximum.accumulate(values)


def tally(codes: Int[Array, " n"], length: int, weights: Array = None) -> Shaped[Array, " length"]:
    """How many have each code, or the sum of their weights. Codes are under `length`."""
    if is_traced(codes, weights):
        return namespace(codes, weights).bincount(codes, weights, length=length)
    return np.bincount(codes, weights, length)


def run_sums(
    values: Float[Array, "n d"], run: Int[Array, " n"], length: int
) -> Float[Array, "k d"]:
    """The sum of the rows of each run. Runs are numbered in order, and some may be empty."""
    if length == 1:
        return values.sum(axis=0, keepdims=True)
    if is_traced(values, run):
        return sys.modules["jax"].ops.segment_sum(values, run, length)
    starts = np.flatnonzero(np.diff(run, prepend=-1))
    sums = np.zeros((length, values.shape[1]), values.dtype)
    sums[run[starts]] = np.add.reduceat(values, starts)
    return sums


def product(left: Array, right: Array) -> Array:
    """`left @ right`, in full precision on any device."""
    if is_traced(left, right):
        return namespace(left, right).matmul(left, right, precision="highest")
    return left @ right


def where_true(mask: Bool[Array, " n"], count: int) -> Int[Array, " count"]:
    xp = namespace(mask)
    return (np.flatnonzero(mask) if xp is np else xp.flatnonzero(mask, size=count)).astype(np.int32)


def run_minimum(values: Int[Array, " n"], run: Int[Array, " n"]) -> Int[Array, " n"]:
    """The least value of each place's run. Runs are numbered in order, from 0."""
    if is_traced(values, run):
        return sys.modules["jax"].ops.segment_min(values, run, len(run))[run]
    return np.minimum.reduceat(values, np.flatnonzero(np.diff(run, prepend=-1)))[run]


def iterate(step: Callable[[State], State], state: State, times: int, xp: Any) -> State:
    """Traced, the step is compiled once."""
    if xp is not np:
        return sys.modules["jax"].lax.fori_loop(0, times, lambda _, state: step(state), state)
    for _ in range(times):
        state = step(state)
    return state


def repeat_while(
    holds: Callable[[State], Array], step: Callable[[State], State], state: State, xp: Any
) -> State:
    if xp is not np:
        return sys.modules["jax"].lax.while_loop(holds, step, state)
    while holds(state):
        state = step(state)
    return state


def interpolate_rows(
    at: Float[np.ndarray, " k"], across: Float[Array, "rows c"], up: Float[Array, "rows c"]
) -> Float[Array, "rows k"]:
    if is_traced(across, up):
        jax = sys.modules["jax"]
        return jax.vmap(jax.numpy.interp, (None, 0, 0))(at, across, up)
    return np.array([np.interp(at, *row) for row in zip(across, up, strict=True)], up.dtype)


def look_up(function: Callable[[Array], Array], values: Array, steps: Array) -> Array:
    """`function(values)`, for a rising function that changes only at the sorted `steps`.

    NumPy's binary search is slow for millions of values in no order. Most of them lie in a cell of
    a fine grid that holds no step, and take that cell's answer.
    """
    if is_traced(values, steps) or values.size < 4 * _GRID_CELLS:
        return function(values)
    # An outlier among the steps must not stretch the grid. Without one, its ends hold no step.
    low, high = steps[len(steps) // 200], steps[-1 - len(steps) // 200]
    span = high - low
    low, high = max(steps[0], low - span) - span / 64, min(steps[-1], high + span) + span / 64

    def cell_of(some: np.ndarray) -> np.ndarray:
        return ((some.clip(low, high) - low) / (high - low or 1) * _GRID_CELLS).astype(np.intp)

    step_cells = cell_of(steps)
    after_steps = function(np.append(-np.inf, np.nextafter(steps, np.inf)).astype(steps.dtype))
    answers = after_steps[step_cells.searchsorted(np.arange(_GRID_CELLS + 1))]
    answers[step_cells] = -1
    results = np.empty(values.shape, answers.dtype)
    for start in range(0, values.size, _CHUNK):
        some, found = values[start : start + _CHUNK], results[start : start + _CHUNK]
        answers.take(cell_of(some), out=found, mode="clip")
        unsure = np.flatnonzero(found < 0)
        found[unsure] = function(some[unsure])
    return results
