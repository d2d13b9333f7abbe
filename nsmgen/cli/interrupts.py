"""Ctrl-C ends a command promptly, whatever it is doing.

Python raises KeyboardInterrupt only between the main thread's own instructions, and at exit it
waits for every other thread. A long native call or a C compiler would hold up either. So the
command has a moment to end in good order, and then a watching thread ends the process.
"""

import atexit
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from contextlib import suppress

from nsmgen.support.files import abandon_writes

INTERRUPTED = 130  # as shells expect, so that a script's loop ends too
GRACE_SECONDS = 1.5


def end_soon_after_ctrl_c() -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)
    scratch = ""
    with suppress(OSError):  # one folder for all temporary files, so that they can be removed
        scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="nsmgen-")
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    threading.Thread(target=_watch, args=(receiver, scratch), daemon=True).start()


def _watch(signals: socket.socket, scratch: str) -> None:
    while signal.SIGINT not in signals.recv(64):
        pass
    time.sleep(GRACE_SECONDS)
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        abandon_writes()
        os.write(2, b"interrupted\n")
    finally:
        os._exit(INTERRUPTED)
