"""One attempt at a fit: a module, a start and standardised records in; the best unknowns out."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from math import log
from time import perf_counter

import numpy as np

from nsmgen.support.errors import UserError
from nsmgen.training.methods.monitor import Monitor, Stop, interrupted
from nsmgen.training.methods.online import Learner, learn_on_line
from nsmgen.training.methods.optimisers import adam, bfgs, levenberg_marquardt
from nsmgen.training.methods.simulation import divergence, runaway_limit
from nsmgen.training.problem.cost import Problem
from nsmgen.training.problem.interface import (
    Floats,
    Module,
    Params,
    column_names,
    floats,
    initial_params,
    width,
)
from nsmgen.training.problem.losses import Loss
from nsmgen.training.problem.modes import Mode
from nsmgen.training.problem.options import ON_LINE, FitError, Options
from nsmgen.training.problem.records import Record
from nsmgen.training.problem.uncertainty import MOST_UNKNOWNS
from nsmgen.training.problem.unknowns import Unknowns

MOST_FOR_LM = 2000
_OPTIMISERS = {"lm": levenberg_marquardt, "bfgs": bfgs, "adam": adam}
_ITERATIONS = {"lm": 500, "bfgs": 2000, "adam": 200, "ekf": 1, "rtrl": 1}
_PATIENCE = {"lm": 30, "bfgs": 200, "adam": 30, "ekf": 5, "rtrl": 5}


@dataclass(frozen=True)
class Task:
    """What all the attempts of one fit share. `start` has the parameters that were given."""

    training: list[Record]
    validation: list[Record]
    start: Params
    options: Options


@dataclass(frozen=True)
class Result:
    """`errors` are the RMSEs on the training data, in the module's own units."""

    theta: Floats
    method: str
    stopped: str
    reason: str
    iterations: int
    seconds: float
    cost: float
    scores: dict[str, float]
    errors: list[float]


@contextmanager
def compiling(module: Module, params: Params, unknowns: int, method: str | None) -> Iterator[None]:
    """A native module compiles each entry point on first use. Here those that a fit needs compile
    side by side, while the body of the `with` runs."""
    entries = [module.run] + [module.jacobian] * (unknowns <= MOST_UNKNOWNS)
    entries += [module.vjp] * (method in ("bfgs", "adam"))
    u = np.zeros((1, width(module.INPUTS)))
    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(entry, params, u) for entry in entries if module.BACKEND == "c"]
        yield
    for job in jobs:
        job.result()


class Attempt:
    """Attempt 0 starts as written, and each later one from another draw."""

    def __init__(self, module: Module, task: Task, number: int) -> None:
        options = task.options
        self.task, self.number = task, number
        self.mode = mode = Mode.of(module, options.steps_between_restarts)
        params = initial_params(module, options.seed + number)
        self.given = {
            name: value
            for name, value in task.start.items()
            if name in params and value.shape == params[name].shape
        }
        first = initial_params(module, options.seed) if number else params
        params |= {name: first[name] for name in options.fix if name in first} | self.given
        places = mode.unknown_state if options.estimate_state else []
        self.unknowns = Unknowns.of(mode.module, params, options.fix, places, len(task.training))
        if not len(self.unknowns):
            raise UserError(f"there is nothing to fit: {module.NAME} has no free parameters")
        self.method = options.method or ("lm" if len(self.unknowns) <= MOST_FOR_LM else "bfgs")
        training, validation = (
            list(map(mode.feed, each)) for each in (task.training, task.validation)
        )
        with compiling(mode.module, params, len(self.unknowns), self.method):
            pass  # so that it is done before the clock starts
        loss = Loss.of(module, options.loss, options.weight)
        if not loss.is_squared:
            loss = loss.with_classes(module, floats(mode.module.run(params, training[0].u)[0]))
        self.problem = Problem(mode.module, training, self.unknowns, loss, options.decay)
        self.held_out = (
            Problem(mode.module, validation, self.unknowns, loss) if validation else None
        )
        if not self.problem.count:
            raise UserError("there is nothing to fit to: no output that counts is measured")
        if self.held_out and not self.held_out.count:
            raise UserError("no output is measured in the held-out data; validate on more of it")

    @property
    def is_small(self) -> bool:
        """Whether its matrices are too small to gain from BLAS's threads."""
        return len(self.unknowns) < 300

    def run(self, cancelled: threading.Event, show: Callable[[float], None] | None) -> Result:
        began, options, problem = perf_counter(), self.task.options, self.problem
        limit = _ITERATIONS[self.method] if options.iterations is None else options.iterations
        validation, is_on_line = (
            self.held_out.cost if self.held_out else None,
            self.method in ON_LINE,
        )
        monitor = Monitor(limit, _PATIENCE[self.method], validation, is_on_line, show, cancelled)
        with np.errstate(all="ignore"):
            theta = self._start()
            try:
                if is_on_line:
                    learner = Learner.of(self.mode, self.unknowns, problem.loss, options)
                    learn_on_line(learner, self.task.training, theta, problem.cost, monitor)
                _OPTIMISERS[self.method](problem, theta, options, monitor)
            except Stop as reached:
                stop = reached
            except KeyboardInterrupt:
                cancelled.set()
                stop = interrupted()
            theta = monitor.best[2] if monitor.best else theta
            cost, count = problem.cost(theta), problem.count
            if not np.isfinite(cost):
                raise FitError(f"the fitted model diverges: {self._trouble(theta)}")
            mean_loss = max(problem.mean_loss(theta), 1e-300)
            misfit = count * float(np.log(mean_loss) if problem.loss.is_squared else mean_loss)
            scores = {"validation": validation(theta)} if validation else {}
            scores |= {"aic": misfit + 2 * len(theta), "bic": misfit + log(count) * len(theta)}
        iterations, seconds = max(monitor.iteration, 0), perf_counter() - began
        errors = problem.rmse(theta)
        return Result(
            theta, self.method, stop.stopped, stop.reason, iterations, seconds, cost, scores, errors
        )

    def _start(self) -> Floats:
        """What is random in a start is shrunk until the model no longer diverges."""
        unknowns = self.unknowns
        is_random = unknowns.is_drawn.copy()
        for name in self.given.keys() & unknowns.free.keys():
            is_random[unknowns.free[name]] = False
        anchor = np.where(is_random, 0, unknowns.start)
        offset = unknowns.start - anchor
        if self.number and not is_random.any():
            random = np.random.default_rng(self.task.options.seed + self.number)
            offset = anchor * np.expm1(0.5 * random.standard_normal(len(anchor)))
        troubles = []
        for halvings in range(10 if offset.any() else 1):
            theta = unknowns.clip(anchor + offset / 2**halvings)
            if not (trouble := self._trouble(theta)):
                return theta
            troubles.append(trouble)
        if not self.problem.loss.is_squared:
            raise FitError(f"the fit cannot start: {troubles[0]}")
        raise FitError(
            f"the start diverges: {troubles[0]}. Start from values at which the model is stable, "
            "or fit in the directed mode first and go on from that model"
        )

    def _trouble(self, theta: Floats) -> str | None:
        problem, unknowns = self.problem, self.unknowns
        for k, y in enumerate(problem.predictions(theta)):
            record = problem.records[k]
            scored = problem.loss.scored(record.y)
            if (scored & ~(np.abs(y) < runaway_limit(record))).any():
                params, state = unknowns.params(theta), unknowns.state(theta, k)
                return divergence(problem.module, params, record, state)
            if problem.loss.is_squared:
                continue
            for values, what in ((record.y, "the measured"), (y, "the model's")):
                for step, column in np.argwhere(scored & ((values < 0) | (values > 1))):
                    name = column_names(problem.module, problem.module.OUTPUTS)[column]
                    return (
                        f"cross-entropy needs probabilities, from 0 to 1, but {what} {name} is "
                        f"{values[step, column]:.3g} at {record.place(step)}"
                    )
        return None
