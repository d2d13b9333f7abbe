"""Linear programs whose every constraint bounds the difference of two unknowns.

Their optima are whole numbers. Minimising keeps just the optimal solutions, so a second cost
breaks the ties of the first, whichever of them the solver came upon.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

ORIGIN = 0  # the unknown that is always 0

Cost = Iterable[tuple[int, int, int]]  # the sum of price * (first - second)


class Program:
    def __init__(self) -> None:
        self.unknowns = 1
        self.rows: list[tuple[int, int, int]] = []
        self.tight: set[int] = set()

    def unknown(self) -> int:
        self.unknowns += 1
        return self.unknowns - 1

    def at_most(self, first: int, second: int, offset: int = 0) -> None:
        """Require `first <= second + offset`."""
        self.rows.append((first, second, offset))

    def minimise(self, cost: Cost) -> list[int]:
        """The value of each unknown at an optimum."""
        from scipy.optimize import linprog  # slow to import, and not needed without state
        from scipy.sparse import csr_array

        prices = np.zeros(self.unknowns)
        for price, first, second in cost:
            prices[first] += price
            prices[second] -= price
        rows = np.array(self.rows)
        places = np.repeat(np.arange(len(rows)), 2), rows[:, :2].ravel().astype(np.int32)
        matrix = csr_array((np.tile([1.0, -1.0], len(rows)), places), (len(rows), self.unknowns))
        is_tight = np.isin(np.arange(len(rows)), list(self.tight))
        tight, slack = np.flatnonzero(is_tight), np.flatnonzero(~is_tight)
        result = linprog(
            prices,
            matrix[slack],
            rows[slack, 2],
            matrix[tight],
            rows[tight, 2],
            bounds=[(0, 0)] + [(None, None)] * (self.unknowns - 1),
            method="highs-ds",
        )
        if not result.success:
            raise RuntimeError(f"the program for the canonical form failed: {result.message}")
        # By complementary slackness, the optima are the solutions that keep these rows tight.
        self.tight.update(slack[result.ineqlin.marginals < -0.5].tolist())
        return [round(value) for value in result.x]
