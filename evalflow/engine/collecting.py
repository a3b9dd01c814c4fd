"""Keeping Python's garbage collector from walking Prefect's modules over and over."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 50_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """At its usual pace the collector takes a fifth of Prefect's import, and a tenth of a run."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _YOUNG_OBJECTS:  # another run, or the user, has seen to it
        yield
        return
    gc.set_threshold(_YOUNG_OBJECTS, *usual[1:])
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)  # and its last round adds half a second to the exit
    try:
        yield
    finally:
        gc.set_threshold(*usual)
