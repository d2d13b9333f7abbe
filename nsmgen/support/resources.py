"""Where the library of specs and the templates are, and how a spec's name becomes its text."""

import difflib
import os
from pathlib import Path

from nsmgen.support.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel has both folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent
SPECS, TEMPLATES = _ROOT / "spec", _ROOT / "templates"
LARGEST_SPEC = 1_000_000


def library_names() -> list[str]:
    return sorted(path.stem for path in SPECS.glob("*.nsm"))


def read_spec(spec: str | os.PathLike[str]) -> tuple[str, str]:
    """The text of a file or of a spec in the library, and the file's name for messages."""
    path = Path(spec)
    if not path.is_file():
        if str(spec) not in library_names():
            close = difflib.get_close_matches(path.stem, library_names(), n=1)
            hint = f"did you mean {close[0]}?" if close else "`nsmgen list` shows the library"
            raise UserError(f"{spec} is neither a file nor a spec in the library; {hint}")
        path = SPECS / f"{spec}.nsm"
    if path.stat().st_size > LARGEST_SPEC:
        raise UserError(f"{path} is larger than the limit of 1 MB for a spec")
    try:
        return path.read_text(encoding="utf-8-sig"), str(path)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
