"""The off-line methods. Each takes a problem and a start, shows every iterate to a monitor, and
ends by raising `Stop`."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from nsmgen.training.methods.monitor import Monitor, Stop
from nsmgen.training.problem.cost import Batch, Problem
from nsmgen.training.problem.interface import Floats
from nsmgen.training.problem.options import Options


def levenberg_marquardt(
    problem: Problem, theta: Floats, options: Options, monitor: Monitor
) -> NoReturn:
    """With Nielsen's damping rule. Unknowns that the slope presses against a bound sit out."""
    unknowns = problem.unknowns
    first_cost = cost = problem.cost(theta)
    tolerance, floor = max(options.tolerance, problem.precision), _rounding_floor(problem)
    damping, metric, small_steps = 1e-2, np.zeros(len(theta)), 0
    monitor(theta, cost)
    while cost > floor and small_steps < 3:
        gradient, curvature = problem.normal_equations(theta)
        if not (np.isfinite(curvature).all() and np.isfinite(gradient).all()):
            raise _overflow()
        # Named quantities each have their own units; the weights of a net share one.
        diagonal = curvature.diagonal().copy()
        if unknowns.is_drawn.any():
            diagonal[unknowns.is_drawn] = diagonal[unknowns.is_drawn].mean()
        metric = np.maximum(metric / 2, diagonal)
        pressed = np.where(gradient > 0, theta <= unknowns.lower, theta >= unknowns.upper)
        moving = np.flatnonzero(~pressed & (curvature.diagonal() > 0))
        root = np.sqrt(metric[moving])
        scaled = curvature[np.ix_(moving, moving)] / root / root[:, None]
        slope, growth = gradient[moving] / root, 2.0
        while True:
            direction = -np.linalg.solve(scaled + damping * np.eye(len(moving)), slope)
            if not -direction @ slope > problem.precision * cost:
                raise _at_minimum(first_cost, cost, floor, tolerance)
            trial = theta.copy()
            trial[moving] += direction / root
            trial = unknowns.clip(trial)
            trial_cost = problem.cost(trial)
            if trial_cost < cost:
                break
            damping, growth = damping * growth, growth * 2
            monitor.check()
        step = trial - theta
        expected = -float(step @ (2 * gradient + curvature @ step))
        gain = min((cost - trial_cost) / expected, 1) if expected > 0 else 0
        damping = max(damping * max(0.2, 1 - (2 * gain - 1) ** 3), 1e-13)
        if gain < 0.5 and 0 < expected < 1e-2 * cost:
            # Near a minimum with large residuals the steps overshoot it, to and fro. A parabola
            # through both ends of this one shows where it lies.
            fall = -float(step @ gradient)
            between = theta + step * fall / (trial_cost - cost + 2 * fall)
            if (between_cost := problem.cost(between)) < trial_cost:
                trial, trial_cost = between, between_cost
        small_steps = small_steps + 1 if cost - trial_cost <= tolerance * cost else 0
        theta, cost = trial, trial_cost
        monitor(theta, cost)
    raise _at_minimum(first_cost, cost, floor, tolerance)


def bfgs(problem: Problem, theta: Floats, options: Options, monitor: Monitor) -> NoReturn:
    """SciPy's L-BFGS-B on the logarithm of the cost, which tames a step into instability."""
    from scipy.optimize import Bounds, minimize

    unknowns, sizes = problem.unknowns, problem.unknowns.typical_sizes()
    first_cost, gradient = problem.gradient(theta)
    tolerance, floor = max(options.tolerance, problem.precision), _rounding_floor(problem)
    costs = [first_cost]
    monitor(theta, first_cost)
    if not np.isfinite(gradient).all():
        raise _overflow()

    def objective(point: Floats) -> tuple[float, Floats]:
        cost, gradient = problem.gradient(unknowns.clip(point * sizes))
        if not (np.isfinite(cost) and np.isfinite(gradient).all()):
            return np.log(costs[-1] + floor) + 100, np.zeros(len(point))  # the search backs off
        return np.log(cost + floor), gradient * sizes / (cost + floor)

    def accept(intermediate_result: Any) -> None:
        costs.append(float(np.exp(intermediate_result.fun)) - floor)
        monitor(unknowns.clip(intermediate_result.x * sizes), costs[-1])
        if costs[-1] <= floor or (len(costs) > 10 and costs[-11] < costs[-1] * (1 + tolerance)):
            raise _at_minimum(first_cost, costs[-1], floor, tolerance)

    point, before = theta / sizes, np.inf
    bounds = Bounds(unknowns.lower / sizes, unknowns.upper / sizes)
    limits = {"maxiter": 2**30, "maxfun": 2**30, "maxcor": 30, "maxls": 40, "ftol": 0, "gtol": 0}
    while floor < costs[-1] < before * (1 - tolerance):  # a failed line search earns a fresh try
        before = costs[-1]
        point = minimize(
            objective,
            point,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            callback=accept,
            options=limits,
        ).x
    raise _at_minimum(first_cost, costs[-1], floor, tolerance)


def adam(problem: Problem, theta: Floats, options: Options, monitor: Monitor) -> NoReturn:
    """An iteration is one pass over shuffled mini-batches of records. A long record is cut into
    windows that carry the state on. The rate falls to 0 along half a cosine."""
    unknowns, records = problem.unknowns, problem.records
    random = np.random.default_rng(options.seed)
    rates = (options.learning_rate or 0.01) * unknowns.typical_sizes()
    size = 1 if unknowns.state_places else options.batch_size
    mean, square, steps = np.zeros(len(theta)), np.zeros(len(theta)), 0
    first_cost, floor = problem.cost(theta), _rounding_floor(problem)
    monitor(theta, first_cost)
    if first_cost <= floor:
        raise _at_minimum(first_cost, first_cost, floor, 0)
    while True:
        before, order = theta, random.permutation(len(records)).tolist()
        schedule = (1 + np.cos(np.pi * monitor.iteration / monitor.limit)) / 2
        for first in range(0, len(order), size):
            batch, state = (
                Batch.of(records, order[first : first + size], problem.module.DTYPE),
                None,
            )
            for window in _scored_windows(problem, batch, options.truncate):
                gradient = np.zeros(len(theta))
                state = problem.back_propagate(theta, window, state, gradient)[1]
                gradient = gradient / problem.loss.count(window.y) + 2 * problem.decay * theta
                steps += 1
                mean += 0.1 * (gradient - mean)
                square += 0.001 * (np.square(gradient) - square)
                spread = np.sqrt(square / (1 - 0.999**steps)) + 1e-8 * first_cost
                theta = unknowns.clip(theta - schedule * rates * mean / (1 - 0.9**steps) / spread)
            monitor.check()
        cost = problem.cost(theta)
        if not (np.isfinite(cost) and np.isfinite(square).all()):
            theta, rates, cost = before, rates / 2, np.inf
            mean, square, steps = np.zeros(len(theta)), np.zeros(len(theta)), 0
        monitor(theta, cost)


def _scored_windows(problem: Problem, batch: Batch, steps: int) -> list[Batch]:
    """Windows of `steps`, stretched so that each ends with a scored sample: a label at the end of
    a sequence is then back-propagated through all that leads up to it."""
    times = np.flatnonzero(problem.loss.scored(batch.y).any(axis=(0, 2))) + 1
    windows, first = [], 0
    while len(times) and first < times[-1]:
        last = int(times[min(int(np.searchsorted(times, first + steps)), len(times) - 1)])
        windows.append(batch.during(first, last))
        first = last
    return windows


def _rounding_floor(problem: Problem) -> float:
    """The cost that rounding alone explains."""
    if not problem.loss.is_squared:
        return 1e-9
    size = sum(problem.loss.total(np.zeros_like(each.y), each.y) for each in problem.batches)
    return max((4 * problem.precision) ** 2 * size / problem.count, 1e-300)


def _at_minimum(first_cost: float, cost: float, floor: float, tolerance: float) -> Stop:
    if first_cost <= floor or cost >= first_cost * (1 - 100 * tolerance):
        return Stop("already at a minimum", "no step from the start lowers the cost")
    if cost <= floor:
        return Stop("converged", "the model fits the data to within rounding")
    return Stop("converged", "no step lowers the cost any further")


def _overflow() -> Stop:
    return Stop(
        "derivatives overflow",
        "the derivatives are not finite, so the model is chaotic or unstable here; "
        "the directed and semi-directed modes keep them small",
    )
