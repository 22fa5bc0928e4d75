"""Keeping Python's garbage collector from going over the same objects again and again."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN = 500_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Collect seldom during work whose objects mostly last, such as importing or compiling."""
    usual = gc.get_threshold()
    # Zero means that collection is off.
    if not 0 < usual[0] < _OBJECTS_BETWEEN:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def sparing_imports() -> Iterator[None]:
    """Never collect what imports make, nor anything at exit. For a whole program's use."""
    n_modules = 0

    def spare(phase: str, details: dict[str, int]) -> None:
        nonlocal n_modules
        if phase == "start" and len(sys.modules) != n_modules:
            n_modules = len(sys.modules)
            gc.freeze()

    atexit.register(gc.freeze)
    gc.callbacks.append(spare)
    try:
        yield
    finally:
        gc.callbacks.remove(spare)
