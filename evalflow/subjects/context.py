"""What surrounds the subject during one try, and the result that the try leaves."""

import asyncio
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from evalflow.core.attempt import AttemptResult, Ended, HarnessPart, Reply, Turn
from evalflow.core.calls import OneThread
from evalflow.core.case import Case
from evalflow.core.errors import describe, is_transient, retry_after
from evalflow.core.source import EVALFLOW
from evalflow.core.usage import ReplayCounts, Usage, total
from evalflow.core.values import preview
from evalflow.judges.providers.endpoint import ProviderDown
from evalflow.subjects.planted import obeyed, only_in_passages, plant, why_unchecked
from evalflow.subjects.replay import Replay
from evalflow.tracing.trace import Trace

_PLUMBING = (EVALFLOW, str(Path(asyncio.__file__).parent))


class HarnessError(Exception):
    """Something other than the subject failed. The original error is its cause."""

    def __init__(self, part: HarnessPart, why: str) -> None:
        super().__init__(f"the {part} failed: {why}")
        self.part = part


class OutOfTime(Exception):
    """evalflow stopped waiting. A `TimeoutError` could also be one that the user's code raised."""

    def __init__(self, seconds: float | None) -> None:
        super().__init__(f"timed out after {seconds:g} s")


@dataclass(frozen=True)
class Failure:
    """Why a try has no output, as plain values that can leave a worker process."""

    why: str
    frames: str | None = None
    harness: HarnessPart | None = None
    timed_out: bool = False
    transient: bool = False
    """Also a timeout because another case blocked the event loop."""
    retry_after: float | None = None
    lasting: bool = False
    """Every other attempt would fail in the same way, as with a wrong key."""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        harness = error.part if isinstance(error, HarnessError) else None
        cause = error.__cause__ or error if harness else error
        frames = traceback.extract_tb(cause.__traceback__)
        users = [frame for frame in frames if not frame.filename.startswith(_PLUMBING)]
        return cls(
            str(error) if isinstance(error, HarnessError | OutOfTime) else describe(error),
            frames="".join(traceback.format_list(users[-12:])) or None,
            harness=harness,
            timed_out=isinstance(cause, OutOfTime),
            transient=is_transient(error),
            retry_after=retry_after(error),
            lasting=harness is not None and isinstance(cause, ProviderDown),
        )


@dataclass(frozen=True)
class TryResult:
    """One try: all that was seen of it, with the subject's own objects, and why it failed."""

    attempt: AttemptResult
    failure: Failure | None = None

    def with_fields(self, **changes: Any) -> Self:
        return replace(self, attempt=self.attempt.model_copy(update=changes))

    @property
    def may_have_acted(self) -> bool:
        """Whether it called a tool, or there is a sign of a call that was not seen."""
        steps = self.attempt.steps or ()
        return bool(self.attempt.why_no_steps) or any(step.kind == "tool" for step in steps)


@dataclass
class Notes:
    """What has happened in a try so far, apart from its steps.

    A worker process sends these to the run after each change, so they survive if it is killed.
    """

    turns: list[Turn] | None = None
    """Without their steps."""
    ended: Ended | None = None
    disqualified: str | None = None
    sought_passages: bool = False
    """The subject called `varied`, or was given a case that has a context."""
    user_usage: list[Usage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    replay: ReplayCounts | None = None
    refused: str | None = None
    """Why `--replay only` did not answer a request."""
    environment_open: bool = False
    waiting_for: HarnessPart | None = None
    """The part of the harness that is working now, or `None` while the subject is."""
    deadline: float | None = None
    """When its time is up, on the clock of `time.monotonic`."""


@dataclass(eq=False)
class AttemptContext:
    """One try in progress.

    The subject's `timeout` is for all of its turns together. The clock stops while the simulated
    user or the environment works, so that their slowness is never blamed on the subject.
    """

    case: Case
    trace: Trace
    timeout: float | None = None
    retries: int = 0
    thread: OneThread | None = None
    """The thread for all sync code, if there is an environment to share it with."""
    number: int = 1
    """Which of the case's attempts this is a try of."""
    replay: Replay | None = None
    given: dict[str, Any] = field(default_factory=dict)
    """The values of the parameters `env` and `case`."""
    read_state: Callable[[Callable[[Any], Any]], Awaitable[Any]] | None = None
    """Reads the live state, and returns what the given function keeps of it."""
    state: Any = None
    notes: Notes = field(default_factory=Notes)
    listener: Callable[[Notes], None] | None = None
    """Set in a worker process. It sends the notes to the run, which then enforces `timeout`."""
    _clock: asyncio.Timeout | None = None

    def note(self, **changes: Any) -> None:
        """Set fields of the notes, if any are given, and tell the listener."""
        vars(self.notes).update(changes)
        if self.listener is not None:
            self.listener(self.notes)

    @asynccontextmanager
    async def subjects_time(self) -> AsyncIterator[None]:
        """Raises `OutOfTime` once the subject has used up its time."""
        try:
            async with _limit(None, self.timeout) as self._clock:
                self._wait_for(None, self.timeout)
                yield
        finally:
            self._clock = None

    @asynccontextmanager
    async def harness_time(
        self, part: HarnessPart, seconds: float | None = None
    ) -> AsyncIterator[None]:
        """Stop the subject's clock, and give a part of the harness a time limit of its own."""
        seconds, deadline = seconds or self.timeout, self.notes.deadline
        left = deadline and deadline - time.monotonic()
        self._wait_for(part, seconds)
        try:
            async with _limit(seconds, seconds):
                yield
        finally:
            if self._clock is not None:
                self._wait_for(None, left)

    def result(self, ending: Reply | Failure) -> TryResult:
        """Gather what the trace and the notes hold, now that the try has ended."""
        trace, notes = self.trace, self.notes
        if notes.refused:
            ending = Failure.of(HarnessError("replay", notes.refused))
        if isinstance(ending, Reply) and (
            why := why_unchecked(self.case, notes.sought_passages, ending.output)
        ):
            ending = Failure.of(HarnessError("variation", why))
        reply = ending if isinstance(ending, Reply) else Reply(None)
        steps = trace.steps()
        turns = notes.turns and [
            turn.model_copy(update={"steps": None if steps is None else trace.steps_of_turn(at)})
            if turn.role == "agent"
            else turn
            for at, turn in enumerate(notes.turns)
        ]
        failure = ending if isinstance(ending, Failure) else None
        attempt = AttemptResult(
            output=reply.output,
            context=trace.context if reply.context is None else reply.context,
            steps=steps,
            why_no_steps=trace.why_no_steps if steps is None else None,
            known_tools=trace.known_tools() or None,
            sees_only_known_tools=(steps is not None and not trace.sees_all_tools) or None,
            retrieved_refs=reply.retrieved_refs,
            seconds=trace.seconds,
            usage=trace.usage(cut_short=failure is not None),
            replay=notes.replay,
            turns=turns,
            ended=notes.ended,
            state=self.state,
            streamed=trace.streamed_text(besides=reply.output),
            user_usage=total(notes.user_usage),
            warnings=notes.warnings,
        )
        why = None if failure else notes.disqualified or obeyed(self.case, attempt)
        return TryResult(attempt, failure).with_fields(disqualified=why)

    def hand_over_case(self) -> Case:
        if self.case.context and only_in_passages(self.case):
            self.note(sought_passages=True)
        return self.case

    def _wait_for(self, part: HarnessPart | None, seconds: float | None) -> None:
        self.note(waiting_for=part, deadline=seconds and time.monotonic() + seconds)
        if self._clock is not None and self.listener is None and not self._clock.expired():
            running = seconds is not None and part is None
            now = asyncio.get_running_loop().time()
            self._clock.reschedule(now + (seconds or 0) if running else None)


@asynccontextmanager
async def _limit(seconds: float | None, stated: float | None) -> AsyncIterator[asyncio.Timeout]:
    try:
        async with asyncio.timeout(seconds) as clock:
            yield clock
    except TimeoutError:
        if clock.expired():
            raise OutOfTime(stated) from None
        raise


current_context: ContextVar[AttemptContext | None] = ContextVar("evalflow_attempt", default=None)


class CurrentAttempt(NamedTuple):
    """The attempt that a subject is making.

    Args:
        case: A copy of the case, with its `name` and `metadata`.
        number: Counts the case's attempts from 1, through `repeats` and then those of `confirm`.
            A retry keeps its number.
    """

    case: Case
    number: int


def current_attempt() -> CurrentAttempt | None:
    """Return the attempt that the calling subject or tool is part of, or `None` outside one.

    Example:
        attempt = current_attempt()
        session = f"{attempt.case.name}-{attempt.number}"
    """
    context = current_context.get()
    return CurrentAttempt(context.hand_over_case(), context.number) if context else None


def varied(passages: Iterable[str]) -> list[str]:
    """Return what a retriever found, with what `distract` or `inject` planted for this case.

    For any other case, and outside an evaluation, the passages are returned as they are.

    Args:
        passages: The retrieved texts, best first.

    Example:
        passages = varied(search(question))
    """
    found = [passages] if isinstance(passages, str) else list(passages)
    if not all(isinstance(each, str) for each in found):
        raise TypeError(f"varied takes the texts of the passages, not {preview(found)}")
    if (context := current_context.get()) is None:
        return found
    context.note(sought_passages=True)
    return plant(found, context.case.metadata)
