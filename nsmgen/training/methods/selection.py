"""Restarts and tried settings: runs every attempt, here or on a Dask cluster, and ranks them.

An attempt depends on its settings and number alone, so where it runs changes nothing.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import prod
from typing import Any

from nsmgen.support.errors import UserError
from nsmgen.training.methods.attempt import Attempt, Result, Task
from nsmgen.training.problem.interface import Module, Recipe
from nsmgen.training.problem.options import FitError, Options

MOST_ATTEMPTS = 100_000


@dataclass(frozen=True)
class Candidate:
    """One attempt, with its result or error once it has run."""

    settings: dict[str, str]
    number: int
    result: Result | None = None
    error: str | None = None

    def attempt(self, base: Module | Recipe, task: Task) -> Attempt:
        if self.settings or isinstance(base, Recipe):
            recipe = base if isinstance(base, Recipe) else Recipe.of(base)
            base = recipe.with_settings(self.settings).module()
        return Attempt(base, task, self.number)


def criterion(options: Options) -> str:
    return options.criterion or ("validation" if options.validate else "bic")


def search(module: Module, task: Task) -> tuple[list[Candidate], bool]:
    """Every attempt that ended, in a fixed order, and whether the search was interrupted."""
    options, cancelled = task.options, threading.Event()
    if options.starts * prod(map(len, options.tries.values())) > MOST_ATTEMPTS:
        raise UserError(f"the starts and tried settings exceed the limit of {MOST_ATTEMPTS} fits")
    candidates = [
        Candidate(dict(zip(options.tries, map(str, values), strict=True)), number)
        for values in product(*options.tries.values())
        for number in range(options.starts)
    ]
    if len(candidates) == 1 and not options.scheduler:
        attempt = candidates[0].attempt(module, task)
        with (
            _progress(options, None, "iterations") as show,
            one_thread(attempt.is_small),
        ):
            result = attempt.run(cancelled, show)
        return [replace(candidates[0], result=result)], cancelled.is_set()
    ended: dict[int, Candidate] = {}
    with _progress(options, len(candidates), "fits") as show, one_thread():

        def keep(place: int, candidate: Candidate) -> None:
            ended[place] = candidate
            show(min((each.result.cost for each in ended.values() if each.result), default=0))

        try:
            if options.scheduler:
                _on_cluster(candidates, Recipe.of(module), task, keep)
            else:
                _on_threads(candidates, module, task, cancelled, keep)
        except KeyboardInterrupt:
            cancelled.set()
    return [ended[place] for place in sorted(ended)], cancelled.is_set()


def rank(candidates: list[Candidate], options: Options) -> list[Candidate]:
    """The best start of each combination of settings, best first and failures last."""

    def key(candidate: Candidate, score: str | None) -> tuple[bool, float]:
        result = candidate.result
        return (True, 0) if not result else (False, result.scores[score] if score else result.cost)

    best: dict[str, Candidate] = {}
    for each in sorted(
        candidates, key=lambda c: key(c, "validation" if options.validate else None)
    ):
        best.setdefault(repr(each.settings), each)
    ranked = sorted(best.values(), key=lambda each: key(each, criterion(options)))
    if not ranked:
        raise KeyboardInterrupt  # nothing had ended, so there is nothing to keep
    if not ranked[0].result:
        raise FitError(f"all {len(candidates)} fits failed; the first: {ranked[0].error}")
    return ranked


def _evaluate(
    candidate: Candidate, base: Module | Recipe, task: Task, cancelled: threading.Event
) -> Candidate:
    try:
        return replace(candidate, result=candidate.attempt(base, task).run(cancelled, None))
    except Exception as error:  # whatever it was, the other candidates still count
        return replace(candidate, error=str(error) or type(error).__name__)


def _on_threads(
    candidates: list[Candidate],
    module: Module,
    task: Task,
    cancelled: threading.Event,
    keep: Callable[[int, Candidate], None],
) -> None:
    """Native modules and LAPACK release the interpreter's lock, and threads can hand back their
    best so far on Ctrl-C."""
    with ThreadPoolExecutor(task.options.jobs) as threads:
        places = {}
        try:
            for place, each in enumerate(candidates):
                places[threads.submit(_evaluate, each, module, task, cancelled)] = place
            for future in as_completed(places):
                keep(places[future], future.result())
        except KeyboardInterrupt:
            cancelled.set()
            threads.shutdown(cancel_futures=True)
            for future, place in places.items():
                if not future.cancelled():
                    keep(place, future.result())


def _on_cluster(
    candidates: list[Candidate], recipe: Recipe, task: Task, keep: Callable[[int, Candidate], None]
) -> None:
    try:
        import distributed
    except ImportError:
        raise UserError('a scheduler needs Dask: pip install "dask[distributed]"') from None
    dask: Any = distributed
    with dask.Client(task.options.scheduler, set_as_default=False) as client:
        shared = client.submit(_same, task, pure=False)  # sent once, and again if a worker dies
        places = {
            client.submit(_on_worker, each, recipe, shared, pure=False): place
            for place, each in enumerate(candidates)
        }
        for future in dask.as_completed(places, loop=client.loop):
            place = places[future]
            try:
                keep(place, future.result())
            except Exception as error:  # the worker was lost, or lacks nsmgen
                keep(place, replace(candidates[place], error=str(error) or type(error).__name__))


def _same(task: Task) -> Task:
    return task


def _on_worker(candidate: Candidate, recipe: Recipe, task: Task) -> Candidate:
    with one_thread():
        return _evaluate(candidate, recipe, task, threading.Event())


def one_thread(wanted: bool = True) -> AbstractContextManager[object]:
    """On small matrices BLAS's threads cost more than they give, and their number can change the
    last bits of a result."""
    limiter: AbstractContextManager[object] = (
        _libraries().limit(limits=1) if wanted else nullcontext()
    )
    return limiter


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def _progress(options: Options, total: int | None, unit: str) -> Iterator[Callable[[float], None]]:
    if not options.progress:
        yield lambda _cost: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=f" {unit}", desc="fitting", leave=False, delay=0.3) as bar:

        def show(cost: float) -> None:
            bar.set_postfix_str(f"cost {cost:.6g}", refresh=False)
            bar.update()

        yield show
