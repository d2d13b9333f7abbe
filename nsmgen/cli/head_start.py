"""A head start for `fit` and `run`, on another core.

With a new spec, they would import NumPy and the training code, then try the C compiler, then
import nsmgen's compiler and generate the module. Here a child process does the last two while the
command does the first. It only fills the cache, so if it fails or guesses the arguments wrongly,
the command does the work itself and reports any mistake.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import click

from nsmgen.cli.options import backend_option, settings_option


@contextmanager
def head_start(words: Sequence[str]) -> Iterator[None]:
    """The child works while the body of the `with` runs. `words` are the command's arguments."""
    child = None
    if sys.platform == "linux" and threading.active_count() == 1:  # where forking is safe
        with suppress(OSError):
            child = os.fork()
    if child == 0:
        try:
            os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(nowhere, 2)
            _fill_the_cache.main(words, standalone_mode=False)
        finally:
            os._exit(0)
    try:
        yield
        if child:
            with suppress(ChildProcessError):
                os.waitpid(child, 0)
    except KeyboardInterrupt:
        if child:
            os.kill(child, signal.SIGINT)
        raise


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1)
@settings_option
@backend_option("auto")
def _fill_the_cache(words: tuple[str, ...], settings: dict[str, str], backend: str) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from nsmgen.api import generate
    from nsmgen.support.resources import library_names
    from nsmgen.support.toolchain import can_compile

    spec = next(word for word in words if word.endswith(".nsm") or word in library_names())
    with ThreadPoolExecutor() as threads:
        if backend == "auto":
            threads.submit(can_compile)
        generate(spec, backend=backend.replace("auto", "c"), settings=settings)
