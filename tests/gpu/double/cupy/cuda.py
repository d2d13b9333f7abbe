"""The part of `cupy.cuda` that generated modules and their tests use."""

import threading
from types import SimpleNamespace

_current = threading.local()


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class _Scope:
    """Makes itself the thread's current one of its class for the length of a `with`."""

    def __enter__(self):
        vars(_current).setdefault(type(self).__name__, []).append(self)
        return self

    def __exit__(self, *_):
        vars(_current)[type(self).__name__].pop()

    def synchronize(self):
        pass


class Device(_Scope):
    def __init__(self, device=None):
        entered = getattr(_current, "Device", None)
        self.id = device if device is not None else entered[-1].id if entered else 0

    def __eq__(self, other):
        return self.id == other.id


class Stream(_Scope):
    def __init__(self, non_blocking=False):
        pass


Stream.null = Stream()
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
runtime = SimpleNamespace(CUDARuntimeError=CUDARuntimeError, getDeviceCount=lambda: 2)


def get_current_stream():
    return (getattr(_current, "Stream", None) or [Stream.null])[-1]
