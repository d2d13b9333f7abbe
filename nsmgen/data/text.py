"""Delimited and whitespace tables: the bytes of a file come in, and a table goes out."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from nsmgen.data.cells import Row, is_missing, is_number, tabulate
from nsmgen.data.table import Table
from nsmgen.support.errors import UserError

_SEPARATORS = ["\t", ";", "|", ",", " "]
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_SAMPLE_LINES = 100
_LEFT_OUT = "#"  # stands for a comment, so that lines keep their numbers
# A spreadsheet's error, such as #DIV/0!, #N/A or ####, is a cell and starts no comment.
_COMMENT = re.compile(r"\s*(?!#\W?[A-Z/0]+[!?]|#N/?[A-Z]\b|##+\s*[,;|\t])[#%]+\s*")


def read_text(content: bytes, file: str) -> Table:
    import chardet
    import clevercsv

    encoding = chardet.detect(content, include_encodings=_ENCODINGS)["encoding"]
    lines = io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8", "replace").readlines()
    if not encoding or any("\0" in line for line in lines):
        raise UserError(
            f"{file} is not text, as it has binary bytes such as NUL; the other kinds read are "
            ".xlsx, .mat, .npz and .npy"
        )
    try:
        separator = _separator(lines)
        numbered = list(_rows(_uncommented(lines, separator), separator))
    except (csv.Error, clevercsv.Error) as error:
        raise UserError(f"{file} is not a table: {error}; is a quote left open?") from None
    return tabulate(file, [row for _, row in numbered], [line for line, _ in numbered], separator)


def _separator(lines: list[str]) -> str:
    """A single column is read as if between semicolons, so that its commas are decimal ones."""
    from clevercsv import Detector

    sample = list(islice((line for line in lines if not _COMMENT.match(line)), _SAMPLE_LINES))
    if sample and not re.search(r"[,;|\t]", sample[0]) and all(map(_is_one_cell, sample[1:])):
        return ";"
    below_titles = sample[len(sample) // 4 :] if len(sample) > 20 else sample
    dialect = Detector().detect("".join(below_titles), _SEPARATORS)
    return (dialect and dialect.delimiter) or ";"


def _is_one_cell(line: str) -> bool:
    return is_number(line) or is_missing(line)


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
