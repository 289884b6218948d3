"""A forked child has its parent's objects, and none of their threads. Freeing one would wait for those for ever."""

import ctypes
import gc
import os
from weakref import WeakSet

_threaded: WeakSet[object] = WeakSet()


def never_free_in_a_child(owner: object) -> None:
    _threaded.add(owner)


def _keep_the_parents_objects() -> None:
    gc.freeze()  # for garbage, such as PyAV's objects, which may have threads too
    for owner in _threaded:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))  # any reference in Python is dropped at exit


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_the_parents_objects)
