"""A table comes in, and how its rows are spaced in time goes out."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from nsmgen.data.stamps import DAY, has_date, readings
from nsmgen.data.table import Column, Floats, Table
from nsmgen.support.errors import UserError

_TIME_WORDS = {
    *("t", "time", "times", "timestamp", "stamp", "datetime", "elapsed", "epoch", "clock"),
    *("ms", "millis", "micros", "sec", "secs", "seconds", "minutes", "hours", "days", "years"),
    *("zeit", "temps", "tiempo", "tempo", "tijd", "tid"),
}
# These may be parts of a date, which go round, and so count only while they do not.
_CALENDAR_WORDS = {"second", "minute", "hour", "day", "week", "month", "year"}
# The ratios between ns, µs, ms, s, minutes, hours, days and years that a spec and a file may have.
_CONVERSIONS = (1, 1e3, 1e6, 1e9, 60, 6e4, 3600, 3.6e6, 24, 1440, DAY, 365.25, 365.25 * DAY)


@dataclass(frozen=True)
class Spacing:
    """`step` is the usual time between rows. `odd` has the first row that does not keep to it."""

    column: str
    step: float
    unit: str = ""
    odd: tuple[int, float] | None = None  # the row, and the time since the one before
    odd_count: int = 0

    def agrees_with(self, step: float) -> bool:
        """In any usual unit of time, since a spec does not say what its own is."""
        ratio = max(step / self.step, self.step / step)
        return any(abs(ratio / each - 1) < 0.02 for each in _CONVERSIONS)


def names_time(name: str) -> bool:
    """`T` is more often a temperature, unless a unit of time follows it."""
    if re.fullmatch(r"T\W*[(\[/](s|ms|sec|min|h)[)\]]?", name.strip()):
        return True
    first, *others = _words(name) or [""]
    if first == "t":
        return name.strip()[0] == "t" and {*others} <= {"s", "h", "min", "us", *_TIME_WORDS}
    return first in _TIME_WORDS | _CALENDAR_WORDS or bool({"time", "timestamp"} & {*others})


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def find_spacing(table: Table, rows: slice, signals: Collection[Column] = ()) -> Spacing | None:
    """By the first column that looks like time. There is none if the model reads time itself."""
    for column, unit, alternatives in _time_columns(table, rows):
        if column in signals:
            return None
        name = column.names[0] if column.names else str(table.columns.index(column) + 1)
        found = [each for times in alternatives if (each := _spacing(name, unit, times))]
        if found:
            return min(found, key=lambda each: (each.odd_count, abs(each.step)))
    return None


def _time_columns(table: Table, rows: slice) -> Iterator[tuple[Column, str, list[Floats]]]:
    """Columns of stamps, and then columns of numbers that are named as times and mostly rise."""
    stamped = [(column, column.stamps(rows)) for column in table.columns if column.stamps]
    stamped = [(column, stamps) for column, stamps in stamped if len(stamps) > 1]
    texts = [(column, stamps) for column, stamps in stamped if isinstance(stamps, list)]
    dates = [(column, stamps) for column, stamps in texts if ":" not in stamps[0]]
    clocks = [stamps for _, stamps in texts if not has_date(stamps[0])]
    if dates and clocks:
        column, days = dates[0]
        yield column, "s", readings(list(map(" ".join, zip(days, clocks[0], strict=True))))
    for column, stamps in stamped:
        yield column, "s", readings(stamps)
    for column in table.columns:
        if not column.stamps and not column.is_of_matrix and any(map(names_time, column.names)):
            with suppress(UserError):  # no signal reads it, so it may hold anything
                times = column.read(rows)
                steps = np.diff(times[np.isfinite(times)])
                rises, falls = np.sum(steps > 0), np.sum(steps < 0)
                is_calendar = {*_words(column.names[0])} <= _CALENDAR_WORDS
                if min(rises, falls) <= (0 if is_calendar else (rises + falls) / 4):
                    yield column, "", [times]


def _spacing(name: str, unit: str, times: Floats) -> Spacing | None:
    """None where the times say nothing. A row with no time counts as being in its place."""
    if len(times) > 1 and np.ptp(steps := np.diff(times)) < 0.01 * steps[0]:  # the usual case
        return Spacing(name, float(steps.mean()), unit)
    rows = np.flatnonzero(np.isfinite(times))
    if len(rows) < max(2, len(times) / 2) or not np.ptp(times[rows]):
        return None
    times = times[rows] - times[rows[0]]
    steps = np.diff(times) / np.diff(rows)
    middle = (len(steps) - 1) // 2
    usual, mean = float(np.partition(steps, middle)[middle]), float(times[-1] / np.ptp(rows))
    if mean > 0 and _is_even(rows, times, steps, usual):
        return Spacing(name, mean, unit)
    usual = usual or mean
    distances = np.abs(steps - usual) if usual > 0 else np.where(steps < 0, np.inf, 0)
    odd = np.flatnonzero(distances >= 0.75 * min(abs(usual), distances.max()))
    return Spacing(name, usual, unit, (int(rows[odd[0] + 1]), float(steps[odd[0]])), len(odd))


def _is_even(rows: np.typing.NDArray[np.intp], times: Floats, steps: Floats, usual: float) -> bool:
    """Within a clock's jitter, the months' lengths, or the rounding of the times as written."""
    if np.abs(steps - usual).max() <= 0.05 * usual:
        return True
    centred = rows - rows.mean()
    spread = np.ptp(times - centred * np.sum(centred * times) / np.sum(centred * centred))
    if spread <= 0.25 * usual:
        return True
    # Rounded times keep within one last digit of a straight line, and so do their steps. If that
    # digit is as large as the usual step, the same times would come of lost or repeated rows.
    reach = float(np.ptp(steps))
    for digit in 10.0 ** round(np.log10(reach)), 60, 3600, DAY:
        is_rounded = 0.99 < reach / digit < 1.25 and abs((steps[-1] / digit + 0.5) % 1 - 0.5) < 0.01
        if is_rounded and spread <= 1.5 * digit and (usual == 0 or usual > 1.01 * digit):
            return True
    return False
