"""Rows of text cells come in, as a text file or a sheet has them; a table of numbers goes out.

This finds the header under any title rows, and refuses what could be read in two ways.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import median_low

import numpy as np

from nsmgen.data.table import Column, Floats, Table
from nsmgen.support.errors import UserError

Row = Sequence[str]
SAMPLE_ROWS = 300
_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n"}
_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+\u2212]?\d+)?")
_MAY_BE_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2},\d{3}")
_SUMMARY = re.compile(r"(grand |sub)?(total|sum|mean|average)s?\b", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def filled_width(row: Row) -> int:
    return next((k for k in range(len(row), 0, -1) if row[k - 1].strip()), 0)


def tabulate(file: str, rows: list[Row], lines: list[int], separator: str | None) -> Table:
    """`separator` is None for a sheet, where no cell can have slipped into the wrong column."""
    first = _first_data_row(file, rows)
    header = [row for row in rows[:first] if filled_width(row)]
    body, lines = rows[first:], lines[first:]
    while not filled_width(body[-1]):
        body.pop()
    sample = [row for row in body[:SAMPLE_ROWS] if filled_width(row)] or body[-1:]
    usual = median_low(map(filled_width, sample))
    names = _header_rows(header, usual, separator)
    width = max(map(filled_width, names or body))
    if separator is None:
        width = max(map(len, body))
    elif not names and separator == " ":
        width = usual
    if width > 1:  # with one column, an empty line is a missing sample
        kept = [k for k, row in enumerate(body) if len(row) > 1 or (row and row[0].strip())]
        if len(kept) < len(body):
            body, lines = [body[k] for k in kept], [lines[k] for k in kept]
    least = 0 if separator is None or width == 1 else min(usual, width)
    for k in [k for k, row in enumerate(body) if len(row) != width]:
        if len(body[k]) < least or (len(body[k]) > width and "".join(body[k][width:]).strip()):
            hint = "; a decimal comma needs another separator" * (separator == "," and k == 0)
            raise UserError(
                f"{file}:{lines[k]}: this row has {filled_width(body[k])} cells, and "
                f"{'the header' if names else 'the table'} has {width}{hint}"
            )
    cells = _Cells(file, body, lines, separator)
    columns = []
    for k in range(width):
        own = tuple(name for row in names if k < len(row) and (name := row[k].strip()))
        columns.append(Column(own, len(body), partial(cells.read, k, own[0] if own else k + 1)))
    return Table(file, columns, lines)


def _first_data_row(file: str, rows: list[Row]) -> int:
    """It follows the last row of names above the first typical row, or else the last title."""
    counts = [sum(map(is_number, row)) for row in rows[:SAMPLE_ROWS]]
    if not any(counts):
        raise UserError(f"{file} has no numbers in its first {SAMPLE_ROWS} rows")
    usual = median_low(count for count in counts if count)
    typical = next(k for k, count in enumerate(counts) if count >= usual)
    above = [k for k in range(typical) if filled_width(rows[k])]
    names = [k for k in above if not counts[k] and _has_words(rows[k])]
    apart = [k for k in above if len(rows[k]) != len(rows[typical]) or not any(rows[k + 1])]
    titles = [k for k in apart if _has_words(rows[k])]
    has_header = bool(names) and filled_width(rows[names[-1]]) >= usual
    last = names[-1] if has_header else max(names + titles, default=-1)
    return next(k for k in range(last + 1, typical + 1) if filled_width(rows[k]))


def _has_words(row: Row) -> bool:
    return any(not is_number(cell) and not is_missing(cell) for cell in row)


def _header_rows(rows: list[Row], usual: int, separator: str | None) -> list[Row]:
    """The rows just above the data that name its columns, such as names and then units."""
    if separator == " ":  # a name with a space in it would shift the ones after it
        return [row for row in rows if len(row) == usual][-3:]
    wide = [row for row in rows if sum(bool(cell.strip()) for cell in row) >= min(usual, 2)]
    wide = wide or [row for row in rows[-1:] if filled_width(row) >= usual]  # over an index
    return [row for row in wide[-3:] if not any(map(is_number, row)) or row is wide[-1]]


@dataclass(frozen=True)
class _Cells:
    file: str
    rows: list[Row]
    lines: list[int]
    separator: str | None

    def read(self, column: int, name: object, rows: slice) -> Floats:
        chosen, lines = self.rows[rows], self.lines[rows]
        cells = [row[column] if column < len(row) else "" for row in chosen]
        if len(chosen) > 1 and _SUMMARY.match(chosen[-1][0] if chosen[-1] else ""):
            raise UserError(
                f"{self.file}:{lines[-1]}: this row, {chosen[-1][0]!r}, is a summary and not a "
                "sample; delete it, or leave it out with --rows :-1"
            )
        text = "\n".join(cells)
        if "_" not in text and not ("." in text and self._has_decimal_commas):
            with suppress(ValueError):
                return np.fromiter(map(float, cells), float, len(cells))
        values = np.empty(len(cells))
        for k, cell in enumerate(cells):
            try:
                values[k] = self._number(cell.strip(), "." in text)
            except ValueError as error:
                raise UserError(
                    f"{self.file}:{lines[k]}: {cell!r} in the column {name} {error}"
                ) from None
        return values

    def _number(self, cell: str, column_has_points: bool) -> float:
        if is_missing(cell):
            return np.nan
        if cell.lower().lstrip("+-") in ("inf", "infinity"):
            return float(cell)
        if not is_number(cell):
            raise ValueError("is not a plain number; leave a missing value empty, or write NaN")
        if ("," in cell and (column_has_points or not self._has_decimal_commas)) or (
            self._has_decimal_commas
            and _MAY_BE_GROUPED.fullmatch(cell.replace(".", ","))
            and "." in cell
        ):
            raise ValueError(
                "could have a decimal mark or a thousands separator; save the file with one "
                "decimal mark and no thousands separators"
            )
        return float(cell.replace(",", ".").replace("\u2212", "-"))

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Semicolons go with decimal commas. Elsewhere some number must show it, as `0,5` does."""
        sample = self.rows[:: max(len(self.rows) // 1000, 1)]
        commas = [cell for row in sample for cell in row if "," in cell and is_number(cell)]
        return any(
            self.separator == ";" or not _MAY_BE_GROUPED.fullmatch(c.strip()) for c in commas
        )
