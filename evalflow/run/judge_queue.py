"""Sends questions to judges: the cache, each judge's limits, and a task for each request."""

import asyncio
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import NamedTuple
from uuid import uuid4
from weakref import WeakValueDictionary

from evalflow.core.errors import describe, is_transient
from evalflow.core.fingerprint import digest
from evalflow.core.report import JudgeActivity
from evalflow.core.usage import Usage
from evalflow.core.values import count, preview, shorten
from evalflow.judges import Answer, Answers, Judge, JudgeDown, JudgeError, Question, State
from evalflow.judges.base import is_answer_to
from evalflow.judges.providers.endpoint import Rejected
from evalflow.run.state import Run, StopReason
from evalflow.run.work import Ending, TaskRunner, Work
from evalflow.store.caches import JudgeCache
from evalflow.store.journal import JudgingEntry

_FAILURES_IN_A_ROW = 20
_EQUAL_REJECTIONS = 5


class JudgeReply(NamedTuple):
    """The answers to a request, or why there are none."""

    answers: dict[str, Answer] | JudgeError
    retries: int = 0


class JudgeSlots:
    """The limits on one judge's requests. The runs of a comparison or a suite share them."""

    def __init__(self, concurrency: int) -> None:
        self.free = asyncio.Semaphore(concurrency)
        self.turns = WeakValueDictionary[frozenset[str], asyncio.Lock]()
        """By the cache keys of a request that is under way."""


class JudgeQueue:
    """Queues requests to one judge, and applies its concurrency limit and cache."""

    def __init__(self, run: Run, tasks: TaskRunner, judge: Judge, slots: JudgeSlots) -> None:
        self._run, self._tasks, self._judge = run, tasks, judge
        self._slots = slots
        self._cache = _cache_for(run, judge)
        self._failures: list[JudgeError] = []
        """The failures since the last answer, less those that an attempt's content caused."""
        self._has_answered = run.plan.resume is not None and bool(run.ledger.judging().usage)

    async def ask(
        self, label: str, state: State, questions: Mapping[str, Question], only_for: str | None
    ) -> JudgeReply | None:
        """Get the answers. `None` if they come only after `flush`, or the run has stopped.

        With `only_for`, an attempt's id, they are new and no other attempt gets them.
        """
        keys = {name: self._key(state, asked, only_for) for name, asked in questions.items()}
        cache = None if only_for else self._cache
        async with self._turn(keys) if cache else nullcontext(), self._slots.free:
            known = await asyncio.to_thread(_recall, cache, keys) if cache else {}
            unknown = {name: asked for name, asked in questions.items() if name not in known}
            reply = await self._send(label, state, unknown, keys) if unknown else JudgeReply({})
            if reply is None:
                return None
            if known:
                _account(self._run, JudgeActivity(cached=len(known)))
            if isinstance(reply.answers, JudgeError):
                return reply
            self._has_answered = True
            if cache and unknown:
                await asyncio.to_thread(self._remember, cache, keys, reply.answers)
        return JudgeReply(known | reply.answers, reply.retries)

    @property
    def has_waiting(self) -> bool:
        """Whether it has set requests aside. Only a queue that sends batches does."""
        return False

    async def flush(self, allowance: float | None) -> None:
        """Send the requests that were set aside, for about `allowance` dollars at most."""

    def _key(self, state: State, question: Question, only_for: str | None) -> str:
        key = self._judge.cache_key(state, question)
        return digest([key, only_for]) if only_for else key

    async def _send(
        self, label: str, state: State, questions: Mapping[str, Question], keys: Mapping[str, str]
    ) -> JudgeReply | None:
        """Get the answers that the cache lacks. `keys` has each question's cache key."""
        if self._run.stopped:
            return None
        label = f"{shorten(label, 140)} · {self._judge.name} judge"
        work = _Request(self._run, label, self._judge, state, questions)
        await self._tasks.run(work)
        if work.answers is not None:
            self._failures.clear()
            return JudgeReply(work.answers, work.tries - 1)
        fault = work.fault or f"timed out after {work.timeout:g} s"
        error = self._give_up(fault, work.tries)
        if error is not fault or isinstance(error, Rejected):
            self._count_failure(error)
        return JudgeReply(error, work.tries - 1)

    def _give_up(self, fault: Exception | str, tries: int) -> JudgeError:
        """The error for a request's scores, after its last try."""
        if isinstance(fault, JudgeDown):
            self._run.stop(StopReason.JUDGE_DOWN, str(fault))
        if isinstance(fault, JudgeError):
            return fault
        why = fault if isinstance(fault, str) else describe(fault)
        return JudgeError(f"the judge gave no answer in {count(tries, 'attempt')}: {why}")

    def _count_failure(self, error: JudgeError) -> None:
        """Stop the run once it is clear that the fault lies with the judge or its settings."""
        self._failures.append(error)
        misconfigured = (
            not self._has_answered
            and isinstance(error, Rejected)
            and list(map(str, self._failures)) == [str(error)] * _EQUAL_REJECTIONS
        )
        if misconfigured or len(self._failures) >= _FAILURES_IN_A_ROW:
            failed = f"the {self._judge.name} judge failed {len(self._failures)} requests in a row"
            self._run.stop(StopReason.JUDGE_DOWN, f"{failed}: {error}")

    def _turn(self, keys: Mapping[str, str]) -> asyncio.Lock:
        """Makes equal requests take turns, so that all but the first are found in the cache."""
        return self._slots.turns.setdefault(frozenset(keys.values()), asyncio.Lock())

    def _remember(
        self, cache: JudgeCache, keys: Mapping[str, str], answers: Mapping[str, Answer]
    ) -> None:
        for name, answer in answers.items():
            cache.put(keys[name], self._run.encoder.record(answer))


def _recall(cache: JudgeCache, keys: Mapping[str, str]) -> dict[str, Answer]:
    return {name: answer for name, key in keys.items() if (answer := cache.get(key))}


class _Request(Work):
    task = "ask-judge"
    run: Run

    def __init__(
        self, run: Run, label: str, judge: Judge, state: State, questions: Mapping[str, Question]
    ) -> None:
        settings = run.plan.settings
        timeout = judge.seconds_for(len(questions), settings.timeout_seconds)
        super().__init__(run, label, timeout=timeout, retries=settings.most_retries)
        self._judge, self._state, self._questions = judge, state, questions
        self.answers: dict[str, Answer] | None = None

    async def perform(self) -> Ending:
        usage: Usage | None = None
        try:
            reply = await self._judge.answer(self._state, self._questions)
            self.answers, usage = _checked(reply, self._questions), reply.usage
        except asyncio.CancelledError:
            usage = self._abandoned()
            raise
        except Exception as error:
            self.fault = error
            usage = error.usage if isinstance(error, JudgeError) else None
            return Ending("Errored", describe(error))
        finally:
            _account(self.run, JudgeActivity(requests=1, usage=usage))
        if usage and usage.priced().cost != 0 and self._judge.lacks_version:
            self.run.warn(
                f"The answers of {self._judge!r} are not kept, so each run or resume pays for all "
                "of them, and needs a budget that covers them. To keep them, give it a version=, "
                "and change that whenever the judge changes."
            )
        return Ending("Answered")

    def worth_retrying(self) -> bool:
        return self.fault is None or may_recover(self.fault)  # a slow judge may be quick next time

    def _abandoned(self) -> Usage | None:
        """The usage to charge for a request that timed out, which a provider bills all the same."""
        usage = None
        with suppress(Exception):
            usage = self._judge.estimate(self._state, self._questions)
        if usage is None or usage.cost != 0:
            counted = "left out" if usage is None else "an estimate"
            self.run.warn(
                f"A request to the {self._judge.name} judge was given up before its reply came. "
                f"It may have been billed, and its cost is {counted}."
            )
        return usage


def may_recover(fault: Exception) -> bool:
    """Whether a request that failed in this way is worth another try."""
    return fault.retry if isinstance(fault, JudgeError) else is_transient(fault)


def _checked(reply: object, questions: Mapping[str, Question]) -> dict[str, Answer]:
    """A user's own subclass of `Judge` may return anything, and the cache must not keep that."""
    if not isinstance(reply, Answers):
        raise JudgeError(f"Judge.answer must return Answers, not {preview(reply)}")
    for key, question in questions.items():
        answer = reply.answers.get(key)
        if not (isinstance(answer, Answer) and is_answer_to(question, answer)):
            raise JudgeError(
                f"the judge's answer to {key!r} is {preview(answer)}, which does not give its "
                "options probabilities that sum to 1; build it with question.answer(...)",
                usage=reply.usage,
            )
    return {key: reply.answers[key] for key in questions}


def _cache_for(run: Run, judge: Judge) -> JudgeCache | None:
    plan, why = run.plan, judge.why_not_cached()
    if why and plan.settings.cache:
        run.warn(f"The answers of {judge!r} are not cached: {why}")
    cached = plan.settings.cache and judge.reusable
    return JudgeCache(plan.results.location) if cached else None


def _account(run: Run, activity: JudgeActivity) -> None:
    run.record(JudgingEntry(id=uuid4().hex[:16], activity=activity))
