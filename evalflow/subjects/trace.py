"""What is seen of one try of a subject, whether or not it returns."""

import math
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from evalflow.model.step import Step
from evalflow.model.usage import Usage, total
from evalflow.subjects.call import Call, Stall
from evalflow.subjects.calling import perform
from evalflow.subjects.sightings import Observer, Sighting, merge
from evalflow.subjects.snapshot import snapshot
from evalflow.subjects.threads import Runner, in_thread


class Trace:
    """Written to from any thread while the subject runs, and safe to read at any time."""

    def __init__(self, label: str = "") -> None:
        self.label = label
        self.observed = False
        """Something is watching, so no steps means that there were none."""
        self.entry: object = None
        """The `@traced` function about to be called as the subject, which is not its own step."""
        self.stated_usage: list[Usage] = []
        """From replies. It replaces the measured usage, which would be the same tokens again."""
        self.measured_usage: list[Usage] = []
        self._sightings: list[Sighting] = []
        self._calls: list[Call] = []

    def steps(self) -> list[Step] | None:
        """The steps so far, in the order they started, or `None` if nothing observed any."""
        sightings = self._sightings.copy()
        return merge(sightings) if sightings or self.observed else None

    def usage(self) -> Usage | None:
        return total((self.stated_usage or self.measured_usage).copy())

    @property
    def seconds(self) -> float:
        """The subject's own time, up to now if it is still running."""
        return sum((call.seconds for call in self._calls if call.timed), 0.0)

    @property
    def stall(self) -> Stall | None:
        """Who blocked the event loop, if that is why a cancelled subject had not finished."""
        return next((call.stall for call in self._calls if call.stall), None)

    @property
    def running(self) -> bool:
        """Whether the subject's code is still going, as abandoned code may be."""
        return any(call.timed and call.started and not call.ended for call in self._calls)

    async def run(
        self, fn: Callable[..., Any], *args: Any, timed: bool = True, thread: Runner = in_thread
    ) -> Any:
        """`call_user`, with whatever the code does recorded here."""
        call, context = Call(self.label, timed=timed), copy_context()
        self._calls.append(call)
        context.run(current_trace.set, self)
        return await perform(call, partial(fn, *args), context, thread)

    def begin(self, observer: Observer, step: Step) -> Sighting:
        """A step starts now. The observer calls `finish` on the result."""
        sighting = Sighting(observer, step, watched=True)
        self._sightings.append(sighting)
        return sighting

    def tell(self, observer: Observer, step: Step) -> None:
        """A step has happened."""
        sighting = Sighting(observer, snapshot(step), watched=False)
        if observer is Observer.REPLY:
            sighting.started = math.inf
        self._sightings.append(sighting)


current_trace: ContextVar[Trace | None] = ContextVar("evalflow_trace", default=None)
