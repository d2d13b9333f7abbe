"""How well the data determine the parameters: a fitted problem comes in; standard errors, and the
unknowns that the data cannot tell apart, go out.

An estimate's error is a sum of the residuals, each times its influence, a row of J (J'J)^-1.
The classical standard error takes the residuals to be white and of one size. The robust one takes
them as `noise` models them; and where the innovations themselves contradict that model, as with
bursts of noise, it counts each at its own size (White's estimate).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nsmgen.training.problem import noise
from nsmgen.training.problem.cost import FEW_UNKNOWNS, Block, Problem
from nsmgen.training.problem.interface import Floats, floats
from nsmgen.training.problem.linearisation import Linearisation, linearise
from nsmgen.training.problem.unknowns import Mask

MOST_UNKNOWNS = 1000
FARTHEST = 0.1  # from a minimum, as the square of a distance in standard errors
_SHORT = 4096  # with more values than this, a few parameters absorb too little to matter


@dataclass(frozen=True)
class Uncertainty:
    """`errors` is None away from a minimum. One is infinite where the data do not determine a
    parameter, and NaN at a bound.

    `confounded` has the groups that can change together with no effect, `idle` those that have no
    effect at all, and `correlated` the pairs that are nearly confounded.
    """

    errors: Floats | None
    confounded: list[list[int]]
    idle: list[int]
    correlated: list[tuple[int, int, float]]


def assess(problem: Problem, theta: Floats, kind: str, is_minimum: bool | None) -> Uncertainty:
    """Where `is_minimum` is not known, there are errors if the minimum lies well within them."""
    at, unknowns = linearise(problem, theta), problem.unknowns
    at_bound = (theta <= unknowns.lower) | (theta >= unknowns.upper)
    idle = np.flatnonzero(~at_bound & (at.norms == 0) & ~at.broken).tolist()
    design = _Design(at)
    cost, active = problem.cost(theta), design.active
    is_near = at.shortfall <= FARTHEST * cost / problem.count + at.floor and not at.broken.any()
    null = design.null
    linked = np.abs(null.T @ null) > 1e-4
    is_determined = ~linked.diagonal()
    errors = None
    if is_near if is_minimum is None else is_minimum:
        errors = np.where(at_bound, np.nan, np.inf)[: at.shared]
        if design.spare > 0:
            variances = _classical(design) if kind == "classical" else _robust(design)
            errors[active[is_determined]] = (np.sqrt(variances) * design.scale)[is_determined]
            errors[at_bound[: at.shared]] = np.nan
    own = np.where(is_determined, np.sqrt(design.inverse.diagonal()), np.inf)
    correlation = np.triu(design.inverse / own / own[:, None], 1)
    groups = _groups(linked & ~is_determined & ~is_determined[:, None])
    return Uncertainty(
        errors,
        [active[group].tolist() + design.states_moving_with(group) for group in groups]
        + design.confounded_states(),
        idle,
        [
            (int(active[i]), int(active[j]), float(correlation[i, j]))
            for i, j in np.argwhere(np.abs(correlation) > 0.99)
        ],
    )


def redundancies(problem: Problem, theta: Floats) -> Floats:
    """For each output, how many of its values tell as much about the parameters as one value with
    independent noise would: the design effect, at least 1."""
    design = _Design(linearise(problem, theta))
    result = np.ones(len(problem.counts))
    for output, power in enumerate(design.absorbed if len(design.active) else []):
        spectrum = _Noise.of(design).models[output].spectrum()
        if whole := np.fft.irfft(power)[0] * np.fft.irfft(spectrum)[0]:
            result[output] = max(np.fft.irfft(power * spectrum)[0] / whole, 1)
    return result


class _Design:
    """The Jacobian in the parameters that are `active`, with columns of length 1, less what the
    records' own unknowns can do in their place."""

    def __init__(self, at: Linearisation) -> None:
        self.at, self.problem = at, at.problem
        self.own, spectrum = at.undamped
        self.active = np.flatnonzero(at.is_free[: at.shared])
        self.scale = at.unit_scale[self.active]
        is_null = spectrum.values < 10 * at.least_value
        self.null = spectrum.vectors[is_null]
        self.whitening = spectrum.vectors[~is_null].T / spectrum.values[~is_null]
        self.inverse = self.whitening @ self.whitening.T
        self.ridge = self.problem.decay[self.active] * np.square(self.scale)
        rank = self.whitening.shape[1] - float(self.ridge @ self.inverse.diagonal())
        self.spare = self.problem.count - rank - np.count_nonzero(self.own.values)

    def blocks(self) -> Iterator[tuple[Block, Floats]]:
        at, unknowns = self.at, self.problem.unknowns
        if at.own:
            response = self.own.response(0)[..., :-1] * unknowns.own(at.unit_scale)[..., None]
        for block in self.problem.blocks(at.theta, unbroken=True):
            is_whole = len(self.active) == block.jacobian.shape[-1]
            rows = (block.jacobian if is_whole else block.jacobian[..., self.active]) * self.scale
            if at.own:
                own = np.nan_to_num(block.jacobian[..., at.shared :], posinf=0, neginf=0)
                rows += (own.reshape(len(own), -1, at.own) @ response[block.batch.members]).reshape(
                    rows.shape
                )
            rows /= np.sqrt(self.problem.count)
            yield block, rows

    @cached_property
    def absorbed(self) -> Floats:
        """For each output and frequency, the share of the noise that the fit takes up."""
        lags = np.zeros((len(self.problem.counts), noise.GRID // 2))
        for block, rows in self.blocks():
            basis = _compacted(_times(rows, self.whitening), block.factor > 0)[0]
            steps = basis.shape[1]
            size = _quick_size(2 * steps)
            power = np.square(np.abs(np.fft.rfft(basis, size, axis=1))).sum(axis=(0, 3))
            found = np.fft.irfft(power.T, size)[:, : min(steps, lags.shape[1])]
            lags[:, : found.shape[1]] += found
        power = 2 * np.fft.rfft(lags, noise.GRID).real - lags[:, :1]
        return power / np.maximum(self.problem.counts, 1)[:, None]

    def states_moving_with(self, group: NDArray[np.intp]) -> list[int]:
        """One of the records' own unknowns, if any must change to hide a change of the group."""
        directions = self.null[:, group].T @ self.null
        moved = self.own.response(0)[..., :-1] @ directions.T
        return [self.at.shared] if np.square(moved).sum() > 1e-4 else []

    def confounded_states(self) -> list[list[int]]:
        free = np.count_nonzero(self.at.is_free[self.at.shared :])
        return [[self.at.shared]] if np.count_nonzero(self.own.values) < free else []


def _classical(design: _Design) -> Floats:
    problem, inverse = design.problem, design.inverse
    total = float(problem.losses(design.at.theta).sum())
    variance = total / design.spare if problem.loss.is_squared else 1
    own = np.maximum(inverse.diagonal() - np.square(inverse) @ design.ridge, 0)
    return floats(own * variance / problem.count)


@dataclass(frozen=True)
class _Noise:
    """`spreads` and `innovations` have a row for each sample, record after record."""

    models: list[noise.Autoregression]
    spreads: Floats
    innovations: Floats
    covariance: Floats
    firsts: NDArray[np.intp]

    @staticmethod
    def of(design: _Design) -> _Noise:
        """An output's measured samples count as consecutive, whatever is missing between them."""
        problem, theta = design.problem, design.at.theta
        return problem.remembered("noise", theta, lambda: _Noise._estimate(design))

    @staticmethod
    def _estimate(design: _Design) -> _Noise:
        problem, records = design.problem, design.problem.records
        predicted = np.concatenate(problem.predictions(design.at.theta))
        weights = [each.weight for each in records if each.weight is not None]
        residual, factor = problem.loss.whiten(
            predicted,
            np.concatenate([each.y for each in records]),
            np.concatenate(weights) if weights else None,
        )
        lengths = [len(each) for each in records]
        owners = np.repeat(np.arange(len(records)), lengths)
        firsts, spreads = np.cumsum([0, *lengths[:-1]]), np.ones_like(residual)

        def find_spreads() -> bool:
            spreads[:] = 1
            for output in range(residual.shape[1] if problem.loss.is_squared else 0):
                times = np.flatnonzero(factor[:, output]), output
                signal = predicted[times] * factor[times]
                if (found := noise.spread(residual[times], signal, owners[times[0]])) is not None:
                    spreads[times] = found
            return bool((spreads != 1).any())

        if find_spreads() and 0 < design.whitening.shape[1] <= FEW_UNKNOWNS:
            residual = _reweighted(design, residual, spreads, firsts)
            find_spreads()
        innovations, models = np.zeros_like(residual), []
        for output in range(residual.shape[1]):
            times = np.flatnonzero(factor[:, output]), output
            values, owner = residual[times] / spreads[times], owners[times[0]]
            model = noise.Autoregression.of(values, owner, None)
            is_short = len(values) <= _SHORT and len(design.active) <= FEW_UNKNOWNS
            if is_short and len(model.polynomial) > 1:
                model = noise.Autoregression.of(values, owner, design.absorbed[output])
            models.append(model)
            innovations[times] = model.innovations(values, owner)
        products = innovations.T @ innovations
        variances = np.array([model.variance for model in models])
        stretch = np.sqrt(variances / np.where(products.diagonal(), products.diagonal(), np.inf))
        covariance = products * np.outer(stretch, stretch)
        innovations *= stretch * np.sqrt(np.count_nonzero(innovations, axis=0))
        return _Noise(models, spreads, innovations, covariance, firsts)

    def of_block(self, block: Block) -> tuple[Floats, Floats]:
        rows = _samples(block, self.firsts)
        return self.spreads[rows], self.innovations[rows] * (block.factor > 0)


def _samples(block: Block, firsts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where a block's samples lie among those of all records. Padding points at the first."""
    steps = np.arange(block.factor.shape[1])
    rows = firsts[block.batch.members][:, None] + block.first + steps
    return np.where(steps < block.batch.lengths[:, None], rows, 0)


def _reweighted(
    design: _Design, residual: Floats, spreads: Floats, firsts: NDArray[np.intp]
) -> Floats:
    """The residuals that a fit would leave if it knew their spreads. In one that does not, the
    error that the noisy values cause drowns the noise of the quiet ones."""
    rank = design.whitening.shape[1]
    gram, pull = np.zeros((rank, rank)), np.zeros(rank)
    for block, rows in design.blocks():
        samples = _samples(block, firsts)
        basis = (_times(rows, design.whitening) / spreads[samples][..., None]).reshape(-1, rank)
        gram += basis.T @ basis
        pull += (block.residual / spreads[samples]).ravel() @ basis
    step, result = design.whitening @ np.linalg.lstsq(gram, pull, rcond=None)[0], residual.copy()
    for block, rows in design.blocks():
        is_real = (block.factor > 0).any(axis=2)
        result[_samples(block, firsts)[is_real]] -= (rows @ step)[is_real]
    return result


def _robust(design: _Design) -> Floats:
    found, problem = _Noise.of(design), design.problem
    modelled, white, seen, expected, squares = np.zeros((5, len(design.active)))
    variances = found.covariance.diagonal()
    totals = np.array([np.fft.irfft(model.spectrum())[0] for model in found.models])
    for block, rows in design.blocks():
        spreads, innovations = found.of_block(block)
        influence = _times(rows, design.inverse)
        leverage = np.einsum("...k,...k", influence, rows).clip(0, 0.9)
        influence *= spreads[..., None]
        white += totals @ np.einsum("btok,btok->ok", influence, influence)
        for output, model in enumerate(found.models):
            if len(model.polynomial) > 1:
                scored = block.factor[:, :, output] > 0
                modelled += _filter_backwards(influence[:, :, output], scored, model)
        mixed = influence * variances if len(variances) == 1 else found.covariance @ influence
        shares = np.einsum("btok,btok->btk", influence, mixed)
        modelled += shares.sum(axis=(0, 1))
        shares *= innovations.any(axis=2, keepdims=True)
        expected += shares.sum(axis=(0, 1))
        squares += np.einsum("btk,btk->k", *[shares / variances.max(initial=1e-300)] * 2)
        effects = np.einsum("btok,bto->btk", influence, innovations / np.sqrt(1 - leverage))
        seen += np.einsum("btk,btk->k", effects, effects)
    lost = problem.count / design.spare
    ratio = seen / np.where(expected, expected * lost, np.inf)
    # If the model holds, the ratio is about chi-squared over its degrees of freedom.
    doubt = np.sqrt(2 * squares) * variances.max() / np.where(expected, expected, np.inf)
    is_contradicted = (ratio > 1 + 2 * doubt) | (np.cbrt(ratio) < 1 - doubt**2 / 9 - doubt)
    # Slow residuals leave their own size uncertain. This widens as Student's t would.
    redundancy = np.maximum(modelled / np.where(white, white, np.inf), 1)
    widening = np.minimum(1 + 2.5 * (redundancy - 1) / problem.count, 2)
    variances = modelled * lost * np.where(is_contradicted, ratio, 1) * np.square(widening)
    return floats(variances / problem.count)


def _filter_backwards(influence: Floats, scored: Mask, model: noise.Autoregression) -> Floats:
    """Changes the influence of the residuals, (records, T, parameters), into that of their
    innovations. Gives the variance that is left over, from the innovations before these rows."""
    compact, order = _compacted(influence, scored)
    steps, response = compact.shape[1], model.response()
    reach = min(steps, len(response))
    size = _quick_size(steps + reach)
    spectrum = np.fft.rfft(compact.swapaxes(1, 2), size)
    filtered = np.fft.irfft(spectrum * np.fft.rfft(response[:reach], size).conj(), size)
    covariances = np.fft.irfft(model.spectrum())[: min(reach, noise.GRID // 2)]
    density = 2 * np.fft.rfft(covariances, size).real - covariances[0]
    density[1 : (size + 1) // 2] *= 2  # the negative frequencies
    total = (np.square(spectrum.real) + np.square(spectrum.imag)).sum(axis=0) @ density / size
    filtered = filtered[..., :steps].swapaxes(1, 2)
    if order is None:
        influence[:] = filtered
    else:
        np.put_along_axis(influence, order, filtered, axis=1)
    inside = model.variance * np.einsum("btk,btk->k", filtered, filtered)
    return floats(np.maximum(total - inside, 0))


def _compacted(rows: Floats, scored: Mask) -> tuple[Floats, NDArray[np.intp] | None]:
    """Each record's scored rows first, and where they came from."""
    if scored.all():
        return rows, None
    order = np.argsort(~scored, axis=1, kind="stable")[..., None]
    return np.take_along_axis(rows, order, axis=1), order


def _times(rows: Floats, matrix: Floats) -> Floats:
    flat = rows.reshape(np.prod(rows.shape[:-1]), len(matrix))
    return (flat @ matrix).reshape(*rows.shape[:-1], matrix.shape[1])


def _quick_size(least: int) -> int:
    """A size of FFT that has only small factors."""
    unit = 1 << max(least.bit_length() - 3, 0)
    return -(-least // unit) * unit


def _groups(linked: Mask) -> list[NDArray[np.intp]]:
    """The connected components among the nodes that are linked to themselves."""
    groups, remaining = [], linked.diagonal().copy()
    while remaining.any():
        members = linked[remaining.argmax()]
        while (grown := linked[members].any(axis=0)).sum() > members.sum():
            members = grown
        groups.append(np.flatnonzero(members))
        remaining &= ~members
    return groups
