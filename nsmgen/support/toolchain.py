"""Whether the C back end can work here. A compiler may be on the PATH and still fail, as the
`cc` of a Mac without the developer tools does, so it is tried once on a tiny library."""

import ctypes
import functools
import hashlib
import importlib.util
import os
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

from nsmgen.support.resources import TEMPLATES
from nsmgen.support.source_cache import cached_source

_TRIAL = """\
#include <math.h>
#include <pthread.h>
double trial(double a) { return pthread_self() ? sin(a) : a; }
"""


def can_compile() -> bool:
    """Warns, once, if the answer is no."""
    return _can_compile(_surroundings())


def _surroundings() -> str:
    """What decides which compiler a module finds."""
    named = os.environ.get("CC", "").split()
    programs = filter(None, map(shutil.which, named[:1] or ("cc", "gcc", "clang")))
    found = [(program, Path(program).stat().st_mtime_ns) for program in programs]
    zig = importlib.util.find_spec("ziglang")
    return repr(("compiler", sys.platform, hasattr(os, "uname"), named, found, zig and zig.origin))


@functools.cache
def _can_compile(surroundings: str) -> bool:
    try:
        cached_source(surroundings, _try_compiling)  # only a success is kept for later processes
    except (RuntimeError, ValueError) as error:
        warnings.warn(f"the slower numpy back end is used. {error}".strip(), stacklevel=1)
        return False
    return True


def _try_compiling() -> tuple[str, list[str]]:
    """Runs the very code with which a generated module builds its libraries."""
    names: dict[str, Any] = {m.__name__: m for m in (ctypes, functools, hashlib, os, sys)}
    names |= {"NAME": "a trial library", "KERNEL_SOURCE": _TRIAL}
    exec((TEMPLATES / "compile.py.j2").read_text(encoding="utf-8"), names)
    names["_build"]([])
    return "", []
