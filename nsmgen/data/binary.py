"""MATLAB, NumPy and Excel files: the bytes of a file come in, and a table goes out."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np

from nsmgen.data.blocks import tabulate
from nsmgen.data.cells import Cells, Row, filled_width, has_decimal_commas
from nsmgen.data.layout import Layout, count_values
from nsmgen.data.table import Column, Floats, Table
from nsmgen.support.errors import UserError


def read_matlab(content: bytes, file: str) -> Table:
    from scipy.io import loadmat

    if content.startswith(b"MATLAB 7.3"):
        raise UserError(f"{file} is in MATLAB's 7.3 format; save it again with the option -v7")
    with _refusing(file, "a MATLAB file"):
        variables = loadmat(io.BytesIO(content), simplify_cells=True)
    return _of_arrays(file, variables)


def read_numpy(content: bytes, file: str) -> Table:
    with _refusing(file, "a NumPy file of numbers"):
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        variables = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    return _of_arrays(file, variables)


def read_workbook(content: bytes, file: str) -> Table:
    """The first sheet that has numbers in it. A hidden one is read only if no other has any."""
    from openpyxl import load_workbook

    sheets: dict[str, list[Row]] = {}
    with _refusing(file, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
        book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
            if sheets and sheet.sheet_state != "visible":
                break
            sheet.reset_dimensions()  # some writers record a wrong size
            rows: list[Row] = [list(map(_text, row)) for row in sheet.iter_rows(values_only=True)]
            if any(map(count_values, rows)):
                sheets[sheet.title] = rows
    if not sheets:
        raise UserError(f"{file} has no sheet with numbers in it")
    title, rows = next(iter(sheets.items()))
    if len(sheets) > 1:
        warnings.warn(f"{file} has several sheets; {title!r} is the one read", stacklevel=1)
    elif book[title].sheet_state != "visible":
        warnings.warn(f"{file} has numbers only in the hidden sheet {title!r}", stacklevel=1)
    while not filled_width(rows[-1]):
        rows.pop()
    layout = Layout.of(file, rows, None, quoted_labels=False)
    rows, lines = layout.checked(rows[layout.first :], [*range(layout.first + 1, len(rows) + 1)])
    return tabulate(layout, Cells(file, rows, lines, has_decimal_commas(rows, None)))


def _text(cell: object) -> str:
    if isinstance(cell, timedelta):
        return f"{cell.days} days {cell - timedelta(cell.days)}"
    return "" if cell is None else str(cell)


@contextmanager
def _refusing(file: str, kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each library has many kinds, and all mean the same to the user
        raise UserError(f"{file} cannot be read as {kind}: {error}") from None


def _of_arrays(file: str, variables: Mapping[str, Any]) -> Table:
    """Time runs along an array's longer axis."""
    columns = []
    # Dates come last, so that they do not count when a column is chosen by its number.
    for name, array in sorted(_leaves(variables), key=lambda leaf: leaf[1].dtype.kind in "mM"):
        matrix = array.reshape(len(array), -1)
        matrix = matrix.T if matrix.shape[1] > len(matrix) else matrix
        for values in matrix.T:
            names, read = (name,) * bool(name), partial(_real, values, f"{name} in {file}")
            stamps = values.__getitem__ if values.dtype.kind in "mM" else None
            columns.append(Column(names, len(values), read, matrix.shape[1] > 1, stamps))
    if not columns:
        raise UserError(f"{file} has no vector or matrix of numbers")
    return Table(file, columns)


def _leaves(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Numeric vectors and matrices. A structure's fields are called `data.u`."""
    for name, value in variables.items():
        if isinstance(value, np.ndarray) and value.dtype.names:
            value = {field: value[field] for field in value.dtype.names}
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}." if name else prefix)
        elif isinstance(value, np.ndarray) and not name.startswith("__"):
            array = value.squeeze()
            if array.dtype.kind in "biufcmM" and array.ndim in (1, 2) and array.size:
                yield prefix + name, array


def _real(values: Any, name: str, rows: slice) -> Floats:
    if values.dtype.kind in "mM":
        raise UserError(f"{name} holds times, and signals are plain numbers")
    if np.iscomplexobj(values):
        raise UserError(f"{name} is complex, and signals are real")
    return np.asarray(values[rows], float)
