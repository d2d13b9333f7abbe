"""Lets a pass recurse as deep as an expression goes, without touching Python's recursion limit.

That limit belongs to the whole process, and a spec may nest deeper than it allows. Each thread
counts its frames from 0, so a recursion that has gone far carries on in a new thread, while the
old one waits. Ordinary specs never get that far.
"""

import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Levels of recursion, each of up to a dozen frames. The caller's own stack may be half full.
_IN_THE_CALLERS_THREAD, _IN_A_NEW_THREAD = 24, 60


class _Room(threading.local):
    levels = _IN_THE_CALLERS_THREAD


_room = _Room()


def recursive(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark one function in each cycle of calls that follows an expression. Not for generators."""

    @wraps(function)
    def counted(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if not (levels := _room.levels):
            return _in_a_new_thread(partial(function, *arguments, **keywords))
        try:
            _room.levels = levels - 1
            return function(*arguments, **keywords)
        finally:
            _room.levels = levels

    return counted


def _in_a_new_thread(work: Callable[[], Result]) -> Result:
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        _room.levels = _IN_A_NEW_THREAD
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)  # so that Ctrl-C need not wait for it
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
    return results.pop()


Class = TypeVar("Class", bound=type[Any])


def nested(dataclass: Class) -> Class:
    """Mark a frozen dataclass whose instances hold one another, so that they compare and hash."""
    work_out: Callable[..., int] = recursive(dataclass.__hash__)

    def kept_hash(self: Any) -> int:  # or hashing each level of a tree would take quadratic time
        if "_hash" not in (attributes := self.__dict__):
            attributes["_hash"] = work_out(self)
        return int(attributes["_hash"])

    def without_hash(self: Any) -> dict[str, Any]:  # another process hashes strings differently
        return {name: value for name, value in self.__dict__.items() if name != "_hash"}

    equal = recursive(dataclass.__eq__)
    for name, method in {
        "__eq__": equal,
        "__hash__": kept_hash,
        "__getstate__": without_hash,
    }.items():
        setattr(dataclass, name, method)
    return dataclass
