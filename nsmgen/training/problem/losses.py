"""The cost of predictions against targets, in which a NaN target is not scored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nsmgen.support.errors import UserError
from nsmgen.training.problem.interface import Floats, Module, column_names, width
from nsmgen.training.problem.options import check_choice

_LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Loss:
    """Squared error, or the deviance: twice the cross-entropy, less its least possible value.

    A column is the probability of a yes, unless it is one of several `classes`.
    """

    is_squared: bool
    weights: Floats
    classes: NDArray[np.int64]

    @staticmethod
    def of(module: Module, name: str, weight: Mapping[str, float]) -> Loss:
        columns = column_names(module, module.OUTPUTS)
        places = {column: slice(k, k + 1) for k, column in enumerate(columns)} | module.OUTPUTS
        weights = np.ones(width(module.OUTPUTS))
        for output, share in weight.items():
            check_choice("output", output, places)
            if not 0 <= share < np.inf:
                raise UserError(f"the weight of {output} must be 0 or more, not {share}")
            weights[places[output]] = share
        return Loss(name == "squared", weights, np.ones(len(weights), np.int64))

    def with_classes(self, module: Module, prediction: Floats) -> Loss:
        """A vector output whose elements sum to 1, as a softmax's do, is a choice of classes."""
        classes = np.ones_like(self.classes)
        for where in module.OUTPUTS.values():
            part = prediction[..., where]
            if np.allclose(part.sum(-1), 1, rtol=0, atol=1e-5):
                classes[where] = part.shape[-1]
        return replace(self, classes=classes)

    def scored(self, target: Floats) -> NDArray[np.bool_]:
        return ~np.isnan(target) & (self.weights > 0)

    def count(self, target: Floats) -> float:
        """How many values are scored. A choice among classes is one."""
        return float(self.scored(target).reshape(-1, len(self.classes)).sum(0) @ (1 / self.classes))

    def total(self, prediction: Floats, target: Floats) -> float:
        """Infinite where a scored prediction is not a number, or not a probability."""
        if self.is_squared:
            each = np.square(prediction - target)
        else:
            each = _divergence(target, prediction)
            each += np.where(self.classes > 1, 0, _divergence(1 - target, 1 - prediction))
            each[(prediction < 0) | (prediction > 1)] = np.inf
        total = float(np.where(self.scored(target), each * self.weights, 0).sum())
        return np.inf if np.isnan(total) else total

    def whiten(self, prediction: Floats, target: Floats) -> tuple[Floats, Floats]:
        """Residuals r and factors f, 0 where unscored. The total's slope is 2 f r, and its
        expected curvature 2 f^2, so every loss is a least-squares problem in f J and r."""
        factor = np.sqrt(self.weights)
        if not self.is_squared:
            variance = prediction * np.where(self.classes > 1, 1, 1 - prediction)
            factor = factor / np.sqrt(np.maximum(variance, _LEAST_PROBABILITY))
        scored = self.scored(target)
        return np.where(scored, factor * (prediction - target), 0), np.where(scored, factor, 0)


def _divergence(target: Floats, probability: Floats) -> Floats:
    ratio = np.maximum(target, _LEAST_PROBABILITY) / np.maximum(probability, _LEAST_PROBABILITY)
    return 2 * (target * np.log(ratio) + probability - target)


def rmse(prediction: Floats, measured: Floats) -> list[float]:
    """One number for each output: NaN if it is never measured, and infinite if it diverges."""
    known = ~np.isnan(measured)
    with np.errstate(all="ignore"):
        squares = np.where(known, np.square(prediction - measured), 0)
        squares[np.isnan(squares)] = np.inf
        return list(np.sqrt(squares.sum(axis=0) / known.sum(axis=0)).tolist())
