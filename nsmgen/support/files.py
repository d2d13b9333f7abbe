"""Writing a file so that a failure leaves what was there before."""

import os
import shutil
from pathlib import Path

_unfinished: set[Path] = set()


def write_atomically(path: str | os.PathLike[str], data: bytes | str) -> None:
    """Replace the file in one step, making its folder if need be. Text is written as UTF-8."""
    content = data.encode() if isinstance(data, str) else data
    target = Path(path)
    if target.exists() and not target.is_file():
        target.write_bytes(content)  # a device or a pipe must not be replaced by a file
        return
    target = target.resolve()  # a link stays a link
    temporary = target.with_name(f".nsmgen-{os.urandom(8).hex()}.tmp")
    target.parent.mkdir(parents=True, exist_ok=True)
    _unfinished.add(temporary)
    try:
        temporary.write_bytes(content)
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
        _unfinished.discard(temporary)


def abandon_writes() -> None:
    """Removes what is half written, for a process that is about to end at once."""
    for temporary in list(_unfinished):
        temporary.unlink(missing_ok=True)
