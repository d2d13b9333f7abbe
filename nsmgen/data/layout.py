"""The first rows of a file or a sheet come in; where its data begin, and their names, go out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

from nsmgen.data.cells import Row, filled_width, is_boolean, is_missing, is_number
from nsmgen.data.stamps import is_stamp
from nsmgen.data.times import names_time
from nsmgen.support.errors import UserError

SAMPLE_ROWS = 300


@dataclass(frozen=True)
class Layout:
    """`separator` is None for a sheet, where no cell can have slipped into the wrong column."""

    file: str
    separator: str | None
    first: int  # the first row of data
    header: list[Row]
    width: int
    least: int  # the cells that a row must have

    @staticmethod
    def of(file: str, rows: list[Row], separator: str | None, quoted_labels: bool) -> Layout:
        """`quoted_labels` says that rows begin with a quoted cell, and go on with bare numbers."""
        top = _end_of_preamble(rows)
        first = top + _first_data_row(file, rows[top : top + SAMPLE_ROWS])
        above, body = [row for row in rows[:first] if filled_width(row)], rows[first:]
        sample = [row for row in body[:SAMPLE_ROWS] if filled_width(row)]
        usual = median_low(map(filled_width, sample))
        if above and separator and _has_row_names(above[-1], sample, separator, quoted_labels):
            above = [["", *above[-1]]]
        header = _header_rows(above, usual, separator)
        width = max(map(filled_width, header or body))
        if separator is None:
            width = max(map(len, body))
        elif not header and separator == " ":
            width = usual
        least = 0 if separator is None or width == 1 else min(usual, width)
        return Layout(file, separator, first, header, width, least)

    def names(self, column: int) -> tuple[str, ...]:
        cells = (row[column].strip() for row in self.header if column < len(row))
        return tuple(filter(None, cells))

    def checked(self, rows: list[Row], lines: list[int]) -> tuple[list[Row], list[int]]:
        """The rows that are samples. One of another width is refused."""
        width = self.width
        if width > 1:  # with one column, an empty line is a missing sample
            kept = [k for k, row in enumerate(rows) if len(row) > 1 or (row and row[0].strip())]
            if len(kept) < len(rows):
                rows, lines = [rows[k] for k in kept], [lines[k] for k in kept]
        for k in [k for k, row in enumerate(rows) if len(row) != width]:
            if len(rows[k]) < self.least or "".join(rows[k][width:]).strip():
                count = filled_width(rows[k])
                is_split = self.separator == "," and k == 0 and len(rows[k]) > width
                raise UserError(
                    f"{self.file}:{lines[k]}: this row has {count} cell{'s' * (count != 1)}, and "
                    f"{'the header' if self.header else 'the table'} has {width}"
                    + "; a decimal comma needs another separator"
                    * is_split
                )
        return rows, lines


def _kinds(row: Row) -> str:
    """A letter for each cell: a number, a Boolean, a stamp, a missing value or a word."""
    tests = {"n": is_number, "m": is_missing, "b": is_boolean, "s": is_stamp}
    return "".join(next((kind for kind in tests if tests[kind](cell)), "w") for cell in row)


def count_values(row: Row) -> int:
    return _count_values(_kinds(row))


def _count_values(kinds: str) -> int:
    """Among words alone, `true` is a name."""
    return 0 if "w" in kinds and "n" not in kinds else kinds.count("n") + kinds.count("b")


def _end_of_preamble(rows: list[Row]) -> int:
    """An instrument may list hundreds of settings first. They end at a row of new names, under
    which the rows are of another form. A row of words amid like rows is left to be refused."""
    top, run, latest = 0, 0, -1
    forms: Counter[str] = Counter()
    names: list[Row] = []
    for k, row in enumerate(rows):
        kinds = _kinds(row)
        if not _count_values(kinds):
            names += [row] * ("w" in kinds)
            continue
        form, is_labelled = _form(kinds), kinds.lstrip("m").startswith("w")
        heading = [each for each in rows[latest + 1 : k] if "w" in _kinds(each)]
        if heading and forms and not is_labelled:
            usual = forms.most_common(1)[0][0]
            earlier = {cell for each in names[: -len(heading)] for cell in each if cell.strip()}
            is_preamble = usual.startswith("w") or forms.total() < len(rows) - k
            is_named = any(_names_each_value(_kinds(each), kinds) for each in heading)
            if form != usual and is_preamble and is_named and len(earlier & {*heading[-1]}) < 2:
                top = latest + 1
                forms.clear()
        forms[form] += 1
        run, latest = 0 if is_labelled else run + 1, k
        if run > SAMPLE_ROWS:
            break
    if not top:  # a preamble with no numbers in it may be long as well
        top = next((k for k, row in enumerate(rows) if count_values(row)), 0)
        return max(top - SAMPLE_ROWS // 2, 0)
    return top


def _names_each_value(above: str, kinds: str) -> bool:
    """The first column may be an index, which has no name."""
    above = above.rjust(len(kinds), "m") if len(above) == len(kinds) - 1 else above
    places = [k for k, kind in enumerate(kinds) if kind in "nb"]
    return all(above[k : k + 1] == "w" for k in places[places[0] == 0 and len(places) > 1 :])


def _form(kinds: str) -> str:
    return kinds.replace("m", "n").replace("b", "n")


def _first_data_row(file: str, rows: list[Row]) -> int:
    """It follows the last row of names above the first typical row, or else the last title."""
    kinds = list(map(_kinds, rows))
    counts = list(map(_count_values, kinds))
    if not any(counts):
        raise UserError(f"{file} has no numbers in its first rows")
    usual = median_low(count for count in counts if count)
    typical = next(k for k, count in enumerate(counts) if count >= usual)
    above = [k for k in range(typical) if filled_width(rows[k])]
    names = [k for k in above if not counts[k] and ("w" in kinds[k] or kinds[k] == "s")]
    names = [k for k in names if not _is_lost_sample(rows[k], kinds[typical])]
    apart = [k for k in above if len(rows[k]) != len(rows[typical]) or not any(rows[k + 1])]
    titles = [k for k in apart if {"w", "s"} & set(kinds[k])]
    has_header = bool(names) and filled_width(rows[names[-1]]) >= usual
    last = names[-1] if has_header else max(names + titles, default=-1)
    return next(k for k in range(last + 1, typical + 1) if filled_width(rows[k]))


def _is_lost_sample(row: Row, typical: str) -> bool:
    """It has NaN wherever a typical row has a number, though it may have a note as well."""
    cells = [cell for cell, kind in zip(row, typical, strict=False) if kind == "n"]
    return len(row) == len(typical) and all(
        c.strip().lower() in ("nan", "na") for c in cells or [""]
    )


def _has_row_names(header: Row, rows: Sequence[Row], separator: str, are_quoted: bool) -> bool:
    """R writes a name before each row, and none above them. A header that is one short could
    also lack its last name, so the first column must show what it is."""
    if count_values(header) or any(len(row) != len(header) + 1 for row in rows):
        return False
    labels = [row[0].strip() for row in rows]
    if len(set(labels)) < len(labels) or not any(row[-1].strip() for row in rows):
        return False
    if are_quoted or not {"n", "m", "b"} & set(_kinds(labels)):
        return True
    counts_rows = any(labels == list(map(str, range(k, k + len(labels)))) for k in (0, 1))
    return counts_rows and len(rows) > 1 and separator != "," and not _may_count(header[0])


def _may_count(name: str) -> bool:
    counters = ("k", "n", "i", "id", "no", "index", "row", "sample", "step")
    return names_time(name) or name.strip().lower() in counters


def _header_rows(rows: list[Row], usual: int, separator: str | None) -> list[Row]:
    """The rows just above the data that name its columns, such as names and then units."""
    if separator == " ":  # a name with a space in it would shift the ones after it
        wide = [row for row in rows if len(row) == usual]
    else:
        wide = [row for row in rows if sum(bool(cell.strip()) for cell in row) >= min(usual, 2)]
        wide = wide or [row for row in rows[-1:] if filled_width(row) >= usual]  # over an index
    return [row for row in wide[-3:] if not any(map(is_number, row)) or row is wide[-1]]
