"""Makes a night cheap: time is simulated, calls need no thread, and no page is drawn.

Only this file of the matrix knows evalflow's inner names.
"""

import asyncio
import gc
import time
from concurrent.futures import Future
from contextlib import contextmanager

import pytest

from evalflow import Comparison, Report
from evalflow.core import calls
from evalflow.subjects import base
from evalflow.subjects.context import OutOfTime

TIMEOUT = 60
_TICKS_A_SECOND = 1024  # a power of two, so that a duration does not depend on when it began


class Clock:
    """Stands still unless an agent spends time."""

    def __init__(self):
        self._ticks = 1

    def now(self):
        return self._ticks / _TICKS_A_SECOND

    def spend(self, seconds):
        """Pass the time, or end the call as evalflow does once the timeout is up."""
        self._ticks += round(min(seconds, TIMEOUT) * _TICKS_A_SECOND)
        if seconds > TIMEOUT:
            raise OutOfTime(TIMEOUT)


CLOCK = Clock()


def _at_once(job, in_thread=calls.in_thread):
    if isinstance(getattr(job, "__self__", None), calls.OneThread):  # it serves until released
        return in_thread(job)
    future = Future()
    try:
        future.set_result(job())
    except Exception as error:
        future.set_exception(error)
    return future


async def _without_a_thread(function, /, *arguments, **keywords):
    return function(*arguments, **keywords)


@contextmanager
def simulated():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "perf_counter", CLOCK.now)
        patch.setattr(asyncio, "to_thread", _without_a_thread)
        for module in (calls, base):
            patch.setattr(module, "in_thread", _at_once)
        for result in (Report, Comparison):
            patch.setattr(result, "html", lambda _: "")
            patch.setattr(result, "markdown", lambda _: "")
        gc.freeze()  # or each full collection walks all that was imported
        try:
            yield
        finally:
            gc.unfreeze()
