"""The cost of a module on some records, as a function of the unknowns, with its derivatives.

The cost is the mean loss of a scored value, plus `decay` times the sum of the squares of the
parameters that have no written start.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nsmgen.training.problem.interface import Floats, Module, floats
from nsmgen.training.problem.losses import Loss, rmse
from nsmgen.training.problem.records import Record
from nsmgen.training.problem.unknowns import Unknowns

_BLOCK_NUMBERS = 1 << 17  # a block of the Jacobian this large stays in the processor's cache
_BATCH_RECORDS = 256


@dataclass(frozen=True)
class Batch:
    """The records numbered `members`, padded to one length with unscored samples."""

    members: Sequence[int]
    u: Floats
    y: Floats
    lengths: NDArray[np.int64]

    @staticmethod
    def of(records: Sequence[Record], members: Sequence[int], dtype: Any) -> Batch:
        lengths = np.array([len(records[k]) for k in members])
        u = np.zeros((len(members), lengths.max(), records[0].u.shape[1]), dtype)
        y = np.full((len(members), lengths.max(), records[0].y.shape[1]), np.nan)
        for row, k in enumerate(members):
            u[row, : lengths[row]], y[row, : lengths[row]] = records[k].u, records[k].y
        return Batch(members, u, y, lengths)

    @cached_property
    def ragged(self) -> NDArray[np.int64] | None:
        """The lengths, or None if no record is padded, which spares a module their checking."""
        return self.lengths if self.lengths.min() < self.u.shape[1] else None

    def during(self, first: int, last: int) -> Batch:
        if first == 0 and last >= self.u.shape[1]:
            return self
        lengths = np.clip(self.lengths - first, 0, last - first)
        return Batch(self.members, self.u[:, first:last], self.y[:, first:last], lengths)


@dataclass(frozen=True)
class Block:
    """A stretch of a batch: predictions, and their Jacobian in the unknowns at `columns`."""

    batch: Batch
    prediction: Floats
    jacobian: Floats
    columns: slice | NDArray[np.int64]

    def add(self, part: Floats, to: Floats) -> None:
        """Adds a matrix over this block's columns into one over all the unknowns."""
        columns = self.columns
        to[(columns, columns) if isinstance(columns, slice) else np.ix_(columns, columns)] += part


class Problem:
    def __init__(
        self,
        module: Module,
        records: Sequence[Record],
        unknowns: Unknowns,
        loss: Loss,
        decay: float = 0,
    ) -> None:
        self.module, self.records, self.unknowns, self.loss = module, records, unknowns, loss
        self.decay = decay * unknowns.is_drawn
        self.batches = [Batch.of(records, each, module.DTYPE) for each in self._groups()]
        self.count = round(sum(loss.count(batch.y) for batch in self.batches))
        self.precision = float(np.finfo(module.DTYPE).eps)

    def _groups(self) -> list[list[int]]:
        """Records of like length. One with an initial state of its own runs alone."""
        most = 1 if self.unknowns.state_places else _BATCH_RECORDS
        groups: list[list[int]] = []
        longest = 0
        for k in sorted(range(len(self.records)), key=lambda k: -len(self.records[k])):
            if not groups or len(groups[-1]) == most or 2 * len(self.records[k]) + 32 < longest:
                groups.append([])
                longest = len(self.records[k])
            groups[-1].append(k)
        return groups

    def _simulate(self, theta: Floats) -> Iterator[tuple[Batch, Floats]]:
        params = self.unknowns.params(theta)
        for batch in self.batches:
            state = self.unknowns.state(theta, batch.members[0])
            yield batch, floats(self.module.run(params, batch.u, state, lengths=batch.ragged)[0])

    def predictions(self, theta: Floats) -> list[Floats]:
        """One array for each record, in their order."""
        found = {
            k: prediction[row, : batch.lengths[row]]
            for batch, prediction in self._simulate(theta)
            for row, k in enumerate(batch.members)
        }
        return [found[k] for k in range(len(self.records))]

    def penalty(self, theta: Floats) -> float:
        return float(self.decay @ np.square(theta))

    def mean_loss(self, theta: Floats) -> float:
        return sum(self.loss.total(y, batch.y) for batch, y in self._simulate(theta)) / self.count

    def cost(self, theta: Floats) -> float:
        return self.mean_loss(theta) + self.penalty(theta)

    def rmse(self, theta: Floats) -> list[float]:
        measured = np.concatenate([record.y for record in self.records])
        return rmse(np.concatenate(self.predictions(theta)), measured)

    def gradient(self, theta: Floats) -> tuple[float, Floats]:
        """The cost and its gradient, by back-propagation through time."""
        total, gradient = 0.0, np.zeros(len(theta))
        for batch in self.batches:
            total += self.back_propagate(theta, batch, None, gradient)[0]
        cost = total / self.count + self.penalty(theta)
        return cost, gradient / self.count + 2 * self.decay * theta

    def back_propagate(
        self, theta: Floats, batch: Batch, carried: Any, gradient: Floats
    ) -> tuple[float, Any]:
        """Adds the gradient of a batch's total loss, and gives that total and the last state.

        `carried` is the state in which an earlier window ended, or None at the start.
        """
        unknowns, record = self.unknowns, batch.members[0]
        state = unknowns.state(theta, record) if carried is None else carried
        y, last, pullback = self.module.vjp(
            unknowns.params(theta), batch.u, state, lengths=batch.ragged
        )
        residual, factor = self.loss.whiten(floats(y), batch.y)
        dparams, _, dstate = pullback(2 * factor * residual)
        for name, where in unknowns.free.items():
            gradient[where] += floats(dparams[name]).ravel()
        if unknowns.state_places and carried is None:
            gradient[unknowns.of_state(record)] += floats(dstate)[unknowns.state_places]
        return self.loss.total(floats(y), batch.y), last

    def blocks(self, theta: Floats, numbers: int = _BLOCK_NUMBERS) -> Iterator[Block]:
        """The Jacobian, about `numbers` at a time, so that memory does not grow with T."""
        unknowns = self.unknowns
        params, count = unknowns.params(theta), unknowns.parameter_count
        wrt, wrt_state = list(unknowns.free), bool(unknowns.state_places)
        kept = [*range(count), *(count + place for place in unknowns.state_places)]
        rows = max(numbers // max(len(kept), 1), 1024)
        for batch in self.batches:
            state, sensitivity = unknowns.state(theta, batch.members[0]), None
            columns = (
                np.r_[:count, unknowns.of_state(batch.members[0])] if wrt_state else slice(None)
            )
            steps = max(rows // batch.y[:, 0].size, 1)
            for first in range(0, batch.u.shape[1], steps):
                window = batch.during(first, first + steps)
                y, state, jacobian, sensitivity = self.module.jacobian(
                    params,
                    window.u,
                    state,
                    sensitivity=sensitivity,
                    wrt=wrt,
                    wrt_state=wrt_state,
                    lengths=window.ragged,
                )
                if jacobian.shape[-1] > len(kept):
                    jacobian = jacobian[..., kept]
                yield Block(window, floats(y), floats(jacobian), columns)

    def normal_equations(self, theta: Floats) -> tuple[Floats, Floats]:
        """g and H such that a step d changes the cost by about 2 g'd + d'Hd."""
        gradient, curvature = np.zeros(len(theta)), np.zeros((len(theta), len(theta)))
        for block in self.blocks(theta):
            residual, factor = (
                each.ravel() for each in self.loss.whiten(block.prediction, block.batch.y)
            )
            rows = block.jacobian.reshape(len(factor), -1)
            if not (factor == 1).all():
                scored = np.flatnonzero(factor)
                rows, residual = rows[scored] * factor[scored, None], residual[scored]
            gradient[block.columns] += residual @ rows
            block.add(rows.T @ rows, to=curvature)
        curvature /= self.count
        curvature.flat[:: len(theta) + 1] += self.decay
        return gradient / self.count + self.decay * theta, curvature
