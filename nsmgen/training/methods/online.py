"""On-line learning: one sample comes in; a prediction goes out and the parameters move.

Both methods take the derivatives from the module's forward sensitivities. Everything here is in
the module's own units.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from nsmgen.training.methods.monitor import Monitor
from nsmgen.training.problem.interface import Floats, floats, width
from nsmgen.training.problem.losses import Loss
from nsmgen.training.problem.modes import Mode
from nsmgen.training.problem.options import FitError, Options
from nsmgen.training.problem.records import Record
from nsmgen.training.problem.unknowns import Unknowns


@dataclass(frozen=True)
class Memory:
    """All that a learner carries from one sample to the next.

    `state` and `sensitivity` belong to the start of `window`, whose rows are `[u, y]`, and mean
    nothing until a row has left it. `level` is a running mean over `learned` samples: of each
    output's squared error for `ekf`, and of the squared size of the Jacobian for `rtrl`.
    """

    theta: Floats
    covariance: Floats
    level: Floats
    state: Floats
    sensitivity: Floats
    window: Floats
    steps: int = 0
    learned: int = 0

    def restarted(self) -> Memory:
        return replace(self, window=self.window[:0], steps=0)


@dataclass(frozen=True)
class Learner:
    mode: Mode
    unknowns: Unknowns
    loss: Loss
    options: Options
    variances: Floats  # of the unknowns at the start, and the most that forgetting may restore
    noise: float | None = None

    @staticmethod
    def of(
        mode: Mode,
        unknowns: Unknowns,
        loss: Loss,
        options: Options,
        spread: float = 1,
        noise: float | None = None,
    ) -> Learner:
        variances = np.square(spread * unknowns.typical_sizes())
        return Learner(mode, unknowns, loss, options, variances, noise)

    def begin(self, theta: Floats) -> Memory:
        n_state, n_y = width(self.mode.module.STATE), len(self.loss.weights)
        return Memory(
            theta,
            np.diag(self.variances) if self.options.method == "ekf" else np.empty((0, 0)),
            np.zeros(n_y),
            np.zeros(n_state),
            np.zeros((n_state, len(theta))),
            np.empty((0, width(self.mode.own.INPUTS) + n_y)),
        )

    def update(
        self, memory: Memory, u: Floats, y: Floats, weight: Floats | None = None
    ) -> tuple[Memory, Floats]:
        """The next memory, and the prediction of `y` from before it was seen."""
        memory, prediction, jacobian = self._predict(memory, np.concatenate([u, y])[None])
        loss = (
            self.loss if self.loss.is_squared else self.loss.with_classes(self.mode.own, prediction)
        )
        residual, factor = loss.whiten(prediction, y, weight)
        if len(scored := np.flatnonzero(factor)):
            memory = replace(memory, learned=memory.learned + 1)
            learn = self._kalman_step if self.options.method == "ekf" else self._gradient_step
            memory = learn(
                memory, jacobian[scored] * factor[scored, None], residual[scored], scored
            )
        if not (np.isfinite(prediction).all() and np.isfinite(memory.theta).all()):
            raise FloatingPointError
        return memory, prediction

    def _predict(self, memory: Memory, row: Floats) -> tuple[Memory, Floats, Floats]:
        length = self.mode.horizon or 1
        window, first = np.vstack([memory.window, row]), memory.steps - len(memory.window)
        memory = replace(memory, steps=memory.steps + 1)
        if length == 1:
            return self._advance(memory, window, first, 1)
        if len(window) > length:
            memory = self._advance(memory, window[:1], first, 1)[0]
            window, first = window[1:], first + 1
        return replace(memory, window=window), *self._advance(memory, window, first, np.inf)[1:]

    def _advance(
        self, memory: Memory, rows: Floats, first: int, wait: float
    ) -> tuple[Memory, Floats, Floats]:
        """Runs on from step `first`, with each measurement used `wait` steps after it is made."""
        n_y = len(self.loss.weights)
        u = rows[:, :-n_y]
        if self.mode.horizon:
            clock = np.arange(first, first + len(rows), dtype=float)
            u = self.mode.inputs(u, rows[:, -n_y:], clock, clock + wait)
        y, state, jacobian, sensitivity = map(
            floats,
            self.mode.module.jacobian(
                self.unknowns.params(memory.theta),
                u,
                memory.state if first else None,
                sensitivity=memory.sensitivity if first else None,
                wrt=list(self.unknowns.free),
            ),
        )
        return replace(memory, state=state, sensitivity=sensitivity), y[-1], jacobian[-1]

    def _kalman_step(
        self, memory: Memory, rows: Floats, residual: Floats, scored: NDArray[np.intp]
    ) -> Memory:
        forgetting, level = self.options.forgetting, memory.level.copy()
        reach = rows @ memory.covariance
        doubt = reach @ rows.T
        if self.noise is not None or not self.loss.is_squared:
            noise = np.full(len(scored), self.noise or 1)
        else:
            # Counting the filter's own doubt as noise keeps the first steps short.
            seen = (np.square(residual) + doubt.diagonal()) / self.loss.weights[scored]
            share = np.where(level[scored] > 0, max(1 / memory.learned, 0.02), 1)
            level[scored] += share * (seen - level[scored])
            noise = level[scored] + 1e-300
        gain = np.linalg.solve(doubt + np.diag(noise), reach)
        covariance = memory.covariance - reach.T @ gain
        covariance = (covariance + covariance.T) / (2 * forgetting)
        if forgetting < 1:  # without excitation, forgetting alone would grow it without limit
            shrink = np.sqrt(self.variances / np.maximum(covariance.diagonal(), self.variances))
            covariance *= np.outer(shrink, shrink)
        theta = self.unknowns.clip(memory.theta - residual @ gain)
        return replace(memory, theta=theta, covariance=covariance, level=level)

    def _gradient_step(
        self, memory: Memory, rows: Floats, residual: Floats, _scored: NDArray[np.intp]
    ) -> Memory:
        """Down the gradient, normalised so that the rate is the share of an error put right."""
        rate = self.options.learning_rate or 0.05
        power = float((np.square(rows) @ self.variances).sum())
        share = max(1 / memory.learned, 1 - self.options.forgetting)
        level = memory.level + share * (power - memory.level)
        step = rate * self.variances * (residual @ rows) / max(level[0], rate * power, 1e-300)
        return replace(memory, theta=self.unknowns.clip(memory.theta - step), level=level)


def diverged(place: str) -> FitError:
    return FitError(
        f"on-line learning diverges at {place}; the directed mode, a better start or smaller "
        "steps keep it stable"
    )


def learn_on_line(
    learner: Learner,
    records: list[Record],
    theta: Floats,
    cost: Callable[[Floats], float],
    monitor: Monitor,
) -> NoReturn:
    """An iteration is one pass over the records, in their order."""
    memory = learner.begin(theta)
    while True:
        monitor(memory.theta, cost(memory.theta))
        for record in records:
            memory = memory.restarted()
            for step in range(len(record)):
                weight = None if record.weight is None else record.weight[step]
                try:
                    memory = learner.update(memory, record.u[step], record.y[step], weight)[0]
                except (FloatingPointError, np.linalg.LinAlgError):
                    raise diverged(record.place(step)) from None
                monitor.between(memory.theta)
