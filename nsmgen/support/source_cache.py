"""Keeps the text of generated modules, so that loading a spec again needs no lark and no SymPy."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from nsmgen.support.files import write_atomically
from nsmgen.support.resources import TEMPLATES


def cached_source(request: str, make: Callable[[], tuple[str, list[str]]]) -> tuple[str, list[str]]:
    """The module's text and the spec's warnings. A cache that cannot be used is passed over."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    folder = Path(os.environ.get("NSMGEN_CACHE_DIR") or Path(home, "nsmgen"))
    key = hashlib.sha256(ascii((_compiler_stamp(), request)).encode()).hexdigest()[:32]
    path = folder / f"{key}.json"
    with contextlib.suppress(OSError, ValueError):
        source, notes = json.loads(path.read_bytes())
        return source, notes
    result = make()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, json.dumps(result))
    return result


@cache
def _compiler_stamp() -> list[tuple[str, int, int]]:
    """Changes whenever a file of the compiler does, in a checkout as in an upgrade."""
    paths = [*Path(__file__).parents[1].rglob("*.*"), *TEMPLATES.rglob("*.*")]
    stats = {str(path): path.stat() for path in paths if "__pycache__" not in path.parts}
    return sorted((path, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items())
