"""Names the extra to install when an optional package is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the import of a package that the extra of the same name installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != extra:
            raise
        message = f'this needs the extra `{extra}`: pip install "nsmgen[{extra}]"'
        raise ModuleNotFoundError(message, name=extra) from None
