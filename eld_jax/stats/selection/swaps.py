"""The linear programme behind caps and quotas, solved by HiGHS."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from eld_jax.errors import InputError

# There is nothing to simplify, and the costs are random already.
_OPTIONS = {
    "output_flag": False,
    "presolve": "off",
    "simplex_scale_strategy": 0,
    "dual_simplex_cost_perturbation_multiplier": 0.0,
}
_ROUNDING = {"mip_rel_gap": 0.05, "mip_max_nodes": 100}


class Programme(NamedTuple):
    """How many of each cell's images to swap, at the least cost.

    A swap adds its cell's sign to each of the cell's `rows`, which must end between `low` and
    `high`. The first `bands` rows may pass an excess to a neighbour, at a cost of 1 an image.
    """

    rows: Int[np.ndarray, "cells k"]
    signs: Int[np.ndarray, " cells"]
    sizes: Int[np.ndarray, " cells"]
    costs: Float[np.ndarray, " cells"]
    low: Float[np.ndarray, " r"]
    high: Float[np.ndarray, " r"]
    bands: int

    def solve(self) -> Int[np.ndarray, " cells"]:
        """In fractions first. Few are not whole, so rounding them is a small problem."""
        exact = self._optimum(is_whole=False).round(5)
        counts = np.floor(exact)
        if len(free := np.flatnonzero(exact != counts)):
            counts[free] += self._rounding(counts, free)._optimum(is_whole=True).round()
        return counts.astype(np.int32)

    def _rounding(
        self, counts: Float[np.ndarray, " cells"], free: Int[np.ndarray, " f"]
    ) -> "Programme":
        """The programme for at most one more swap in each free cell, after `counts`."""
        each = np.repeat(counts * self.signs, self.rows.shape[1])
        made = np.bincount(self.rows.ravel(), each, len(self.low))
        return self._replace(
            rows=self.rows[free],
            signs=self.signs[free],
            sizes=np.ones(len(free)),
            costs=self.costs[free],
            low=self.low - made,
            high=self.high - made,
        )

    def _optimum(self, *, is_whole: bool) -> Float[np.ndarray, " cells"]:
        import highspy

        solver: Any = highspy.Highs()
        options = _OPTIONS | (_ROUNDING if is_whole else {})
        for name, value in options.items():
            solver.setOptionValue(name, value)
        solver.addRows(len(self.low), self.low, self.high, 0, [], [], [])

        def add(rows: np.ndarray, values: np.ndarray, costs: np.ndarray, most: np.ndarray) -> None:
            starts, least = np.arange(0, rows.size, rows.shape[1]), np.zeros(len(rows))
            entries = rows.ravel(), np.broadcast_to(values, rows.shape).ravel()
            solver.addCols(len(rows), costs, least, most, rows.size, starts, *entries)

        add(self.rows, self.signs[:, None], self.costs, self.sizes)
        edges = np.arange(self.bands - 1)[:, None] + [0, 1]
        for way in ([1, -1], [-1, 1]):
            add(edges, np.array(way), np.ones(len(edges)), np.full(len(edges), np.inf))
        if is_whole:
            count = len(self.rows)
            solver.changeColsIntegrality(count, np.arange(count), np.ones(count, np.uint8))
        solver.run()
        if solver.getInfo().primal_solution_status != highspy.kSolutionStatusFeasible:
            raise InputError("no selection of this size meets both the caps and the quotas")
        return np.array(solver.getSolution().col_value[: len(self.rows)])
