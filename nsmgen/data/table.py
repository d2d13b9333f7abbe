"""A table of columns, whatever file it came from, and how names and numbers pick them out."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nsmgen.support.errors import UserError

Floats = NDArray[np.float64]
_UNIT = re.compile(r"\s*(\(.*\)|\[.*\])$")


@dataclass(frozen=True)
class Column:
    """`read` gives the numbers in some of the rows. Until then, no cell can be a mistake.

    A column has a name from each row of the header. The columns of a matrix share one.
    """

    names: tuple[str, ...]
    length: int
    read: Callable[[slice], Floats]
    is_of_matrix: bool = False


@dataclass(frozen=True)
class Table:
    """`lines` has the line of the file that each row is on, where there are lines."""

    file: str
    columns: Sequence[Column]
    lines: Sequence[int] = ()

    def named(self, name: str) -> list[Column]:
        """No column, one, or a matrix's. A unit in brackets after a name need not be written."""
        for form in (_plain, lambda text: _UNIT.sub("", _plain(text))):
            found = [each for each in self.columns if _plain(name) in map(form, each.names)]
            if len(found) > 1 and not found[0].is_of_matrix:
                raise UserError(
                    f"{self.file} has {len(found)} columns called {name}; choose one by its number"
                )
            if found:
                return found
        return []

    def pick(self, choice: str) -> list[Column]:
        """By names and numbers from 1, with commas between them."""
        if not choice.isdecimal() and (found := self.named(choice)):
            return found
        if "," in choice:
            return [column for part in choice.split(",") for column in self.pick(part.strip())]
        if choice.isdecimal() and 1 <= int(choice) <= len(self.columns):
            return [self.columns[int(choice) - 1]]
        if choice.isdecimal() and (found := self.named(choice)):
            return found
        raise UserError(f"{self.file} has no column {choice}{self.hint(choice)}")

    def hint(self, wanted: str) -> str:
        names = list(dict.fromkeys(each.names[0] for each in self.columns if each.names))
        if not names:
            return f"; it has no header, and its columns are numbered 1 to {len(self.columns)}"
        folded = {name.casefold(): name for name in names}
        close = difflib.get_close_matches(wanted.casefold(), folded, n=1, cutoff=0.75)
        listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        return (f" (did you mean {folded[close[0]]}?)" if close else "") + f"; it has {listed}"


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())
