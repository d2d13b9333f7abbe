"""Arrays as people pass them: lists, masked arrays and pandas objects. Nothing imports pandas."""

from __future__ import annotations

from datetime import date, time
from functools import partial
from typing import Any

import numpy as np

from nsmgen.data.stamps import is_stamp
from nsmgen.data.table import Column, Floats, Stamps, Table
from nsmgen.support.errors import UserError


def real_array(given: Any) -> Floats:
    """With NaN where a value is masked or missing. Raises TypeError or ValueError."""
    if isinstance(given, list | tuple) and _has_mask(given):
        given = list(map(real_array, given))
    array = np.asarray(given)
    if array.dtype.kind == "c":
        raise TypeError("it is complex")
    if array.dtype == object:
        cells = [None if type(cell).__name__ == "NAType" else cell for cell in array.flat]
        array = np.array(cells, float).reshape(array.shape)
    if isinstance(given, np.ndarray) and hasattr(given, "mask"):
        array = np.where(given.mask, np.nan, array)
    return np.asarray(array, float)


def is_labelled(given: Any) -> bool:
    """Whether it is a DataFrame or a Series."""
    return hasattr(given, "iloc") or hasattr(given, "columns")


def as_row(sample: Any) -> Any:
    """One sample as a table of one row. The labels of a Series become the columns' names."""
    if hasattr(sample, "columns"):
        return sample if len(sample) == 1 else np.reshape(sample.to_numpy(), (1, -1))
    if hasattr(sample, "iloc"):
        return sample.to_frame().T
    return np.reshape(real_array(sample) if _has_mask(sample) else sample, (1, -1))


def _has_mask(given: Any) -> bool:
    parts = given if isinstance(given, list | tuple) else [given]
    return any(hasattr(each, "mask") for each in parts)


def frame_table(frame: Any, name: str) -> Table:
    """A DataFrame's columns, or a Series as one column."""
    if not hasattr(frame, "columns"):
        return Table(name, [_column(frame.name, frame)])
    labels = list(frame.columns)
    if hasattr(frame, "iloc"):
        return Table(name, [_column(label, frame.iloc[:, k]) for k, label in enumerate(labels)])
    return Table(name, [_column(label, frame[label]) for label in labels])


def index_columns(frame: Any) -> list[Column]:
    """The index, which may be the time."""
    if not hasattr(frame, "iloc"):
        return []
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    times = (each.to_timestamp() if hasattr(each, "to_timestamp") else each for each in levels)
    return [_column(_index_name(level), level) for level in times]


def _index_name(level: Any) -> str:
    return str(level.name or ("time" if level.dtype.kind == "f" else "the index"))


def _column(label: object, values: Any) -> Column:
    names = (label,) if isinstance(label, str) else ()
    kind = getattr(getattr(values, "dtype", None), "kind", "")
    first = next(iter(values), None) if kind == "O" else None
    is_dated = kind in ("m", "M") or (isinstance(first, str | date | time) and is_stamp(str(first)))

    def read(rows: slice) -> Floats:
        if is_dated:
            raise UserError(f"its column {label} holds times; convert them to seconds")
        return real_array(values)[rows]

    return Column(names, len(values), read, stamps=partial(_stamps, values) if is_dated else None)


def _stamps(values: Any, rows: slice) -> Stamps:
    if values.dtype.kind == "O":
        return list(map(str, values))[rows]
    return np.asarray(values.to_numpy(dtype=f"{values.dtype.kind}8[us]"))[rows]  # zones go to UTC
