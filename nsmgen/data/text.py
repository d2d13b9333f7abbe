"""Delimited and whitespace tables: the bytes of a file come in, and a table goes out."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from nsmgen.data.cells import SAMPLE_ROWS, Row, is_missing, is_number, tabulate
from nsmgen.data.table import Table
from nsmgen.errors import UserError

_SEPARATORS = ("\t", ";", "|", ",", " ")  # a tie goes to the first
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # in order of preference
_LEFT_OUT = "#"  # stands for a comment, so that lines keep their numbers
_COMMENT = re.compile(r"\s*(#(?!N/A)|%)+\s*")


def read_text(content: bytes, file: str) -> Table:
    from charset_normalizer import from_bytes

    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=10)
    decoded = min(readings, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if decoded is None or "\0" in (text := str(decoded)).rstrip("\0"):
        raise UserError(f"{file} is not text; the other kinds read are .xlsx, .mat, .npz and .npy")
    lines = io.StringIO(text.lstrip("\ufeff").rstrip("\0\x1a"), newline=None).readlines()
    try:
        separator = _separator(lines)
        rows, numbers = [], []
        for number, row in _rows(_uncommented(lines, separator), separator):
            rows.append(row)
            numbers.append(number)
    except csv.Error as error:
        raise UserError(f"{file} is not a table: {error}; is a quote left open?") from None
    return tabulate(file, rows, numbers, separator)


def _separator(lines: list[str]) -> str:
    """The one that splits the rows most cleanly into numbers. The first rows may be titles."""
    sample = [line for line in lines[:SAMPLE_ROWS] if line.strip() and not _COMMENT.match(line)]

    def cleanness(separator: str) -> float:
        rows = [row for _, row in _rows(sample[len(sample) // 3 :], separator) if len(row) > 1]
        cells = [[cell for cell in row if not is_missing(cell)] for row in rows]
        return sum(sum(map(is_number, row)) / len(row) for row in cells if row)

    best = max(_SEPARATORS, key=cleanness)
    is_one_named_column = bool(sample) and not any(c in sample[0] for c in _SEPARATORS[:4])
    is_one_named_column &= all(is_number(line) or is_missing(line) for line in sample[1:])
    # One column is read as if between semicolons, so that its commas are decimal ones.
    return best if cleanness(best) > len(sample) / 50 and not is_one_named_column else ";"


def _uncommented(lines: list[str], separator: str) -> Iterator[str]:
    """Comments are left out, but for one just above the data with a word for each column:
    that is how NumPy and Octave write a header."""
    is_above_data = True
    for k, line in enumerate(lines):
        if line[0] not in "#% \t" or not (mark := _COMMENT.match(line)):
            is_above_data = is_above_data and not line.strip()
            yield line
            continue
        is_header = False
        if is_above_data and k + 1 < len(lines) and not _COMMENT.match(lines[k + 1]):
            pair = [row for _, row in _rows([line[mark.end() :], lines[k + 1]], separator)]
            is_header = len(pair) == 2 and len(pair[0]) == len(pair[1])
            is_header = (
                is_header and any(map(is_number, pair[1])) and not any(map(is_number, pair[0]))
            )
        yield line[mark.end() :] if is_header else _LEFT_OUT


def _rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Each row with the number of its line."""
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    for row in reader:
        if row != [_LEFT_OUT]:
            yield reader.line_num, row
