"""Data files as people have them: a path comes in, and a table of named columns goes out."""

import os
from pathlib import Path

from nsmgen.data import binary, text
from nsmgen.data.table import Table

__all__ = ["Table", "read_table"]


def read_table(path: str | os.PathLike[str]) -> Table:
    """The name's ending says what kind of file it is; any unknown ending means text."""
    readers = {
        ".mat": binary.read_matlab,
        ".npz": binary.read_numpy,
        ".npy": binary.read_numpy,
        ".xlsx": binary.read_workbook,
        ".xlsm": binary.read_workbook,
    }
    reader = readers.get(Path(path).suffix.lower(), text.read_text)
    return reader(Path(path).read_bytes(), os.fspath(path))
