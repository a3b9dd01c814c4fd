"""Sends a judge's requests in batches, and collects them even after a kill.

Each batch is journalled with the cache key of every question in it. A resumed run that needs one
of those answers fetches the batch's results again, which is free, and does not send the question.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from uuid import uuid4

from evalflow.core.errors import Transient, describe, is_transient
from evalflow.core.fingerprint import digest
from evalflow.core.report import JudgeActivity
from evalflow.core.values import count
from evalflow.judges import Answer, Answers, Judge, JudgeError, Question, State
from evalflow.judges.base import BatchApi, Request
from evalflow.run.judge_queue import JudgeQueue, JudgeReply, JudgeSlots, may_recover
from evalflow.run.state import Run, StopReason
from evalflow.run.work import Ending, TaskRunner, Work
from evalflow.store.journal import BatchEntry, JudgingEntry

FIRST_POLL = 1.0
_LONGEST_POLL = 60.0
_FAILED_POLLS = 30
_CALL_TIMEOUT = 600.0
_CLOCK_SKEW = 120.0


class BatchQueue(JudgeQueue):
    """Sets aside each request that it has no answer to, until `flush` sends them all."""

    def __init__(
        self, run: Run, tasks: TaskRunner, judge: Judge, slots: JudgeSlots, api: BatchApi
    ) -> None:
        super().__init__(run, tasks, judge, slots)
        self._api = api
        self._inherited = run.ledger.batches()
        """The batches that were sent before the run was resumed, and are not yet collected."""
        self._waiting: dict[str, Request] = {}
        """By the id that each will have in its batch. Their questions are by cache key."""
        self._answers: dict[str, Answer] = {}
        self._errors: dict[str, JudgeError] = {}
        self._retries: Counter[str] = Counter()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    async def flush(self, allowance: float | None) -> None:
        """Send what is waiting, for about `allowance` dollars at most, and wait for the results.

        A request that is still unanswered afterwards is set aside again when it is next asked.
        """
        waiting, self._waiting = self._waiting, {}
        wanted = {key for _, questions in waiting.values() for key in questions}
        inherited = [entry for entry in self._inherited if not wanted.isdisjoint(entry.questions())]
        self._inherited = [entry for entry in self._inherited if entry not in inherited]
        sent = {key for entry in inherited for key in entry.questions()}
        unsent = await asyncio.to_thread(self._affordable, waiting, sent, allowance)
        async with asyncio.TaskGroup() as group:
            for entry in inherited:
                group.create_task(self._collect(entry, inherited=True))
            for requests in await asyncio.to_thread(list, self._api.split(unsent)):
                if self._run.stopped:
                    break
                work = _Send(self._run, self._api, _entry_for(requests), requests)
                await self._tasks.run(work)
                if work.entry.batch is None:
                    why = describe(work.fault) if work.fault else "it timed out"
                    self._run.stop(StopReason.JUDGE_DOWN, f"a batch could not be sent: {why}")
                else:
                    group.create_task(self._collect(work.entry, inherited=False))

    async def _send(
        self, label: str, state: State, questions: Mapping[str, Question], keys: Mapping[str, str]
    ) -> JudgeReply | None:
        asked = {keys[name]: question for name, question in questions.items()}
        retries = max(self._retries[key] for key in asked)
        missing = {key: question for key, question in asked.items() if key not in self._answers}
        if not missing:
            return JudgeReply({name: self._answers[keys[name]] for name in questions}, retries)
        if error := next((self._errors[key] for key in missing if key in self._errors), None):
            return JudgeReply(error, retries)
        if self._run.stopped:
            return None
        try:
            self._api.check((state, missing))
        except JudgeError as error:  # found now, so that it fails this score and not the batch
            return JudgeReply(error)
        self._waiting[digest(list(missing))] = (state, missing)
        return None

    def _affordable(
        self, waiting: Mapping[str, Request], sent: set[str], allowance: float | None
    ) -> dict[str, Request]:
        """The questions that are in no batch yet, as far as the allowance covers them."""
        chosen: dict[str, Request] = {}
        committed = 0.0
        sent_first = sorted(waiting.items(), key=lambda item: sent.isdisjoint(item[1][1]))
        for id_, (state, questions) in sent_first:
            if allowance is not None:
                if committed >= allowance:
                    break
                if usage := self._judge.estimate(state, questions):
                    committed += self._api.discounted(usage).cost or 0
            if unsent := {key: asked for key, asked in questions.items() if key not in sent}:
                chosen[id_] = (state, unsent)
        return chosen

    async def _collect(self, entry: BatchEntry, *, inherited: bool) -> None:
        work = _Wait(self._run, self._api, entry)
        await self._tasks.run(work)
        if work.results is None:
            why = describe(work.fault) if work.fault else "it was cancelled"
            self._run.stop(StopReason.JUDGE_DOWN, f"{work.name} could not be collected: {why}")
            return
        for id_, options in entry.items.items():
            result = work.results.get(id_, Transient("its batch has no result for the request"))
            if id_ in work.results:
                self._charge(f"{entry.id}.{id_}", result)
            if isinstance(result, Answers):
                self._answers |= result.answers
            elif not inherited:  # what failed before a resume is asked again, as any error is
                self._fail(list(options), result)
            await asyncio.sleep(0)

    def _charge(self, id_: str, result: Answers | Exception) -> None:
        """Journal a request's cost, unless an earlier invocation has."""
        usage = result.usage if isinstance(result, Answers | JudgeError) else None
        charge = JudgingEntry(id=id_, activity=JudgeActivity(requests=1, usage=usage))
        if not self._run.ledger.holds(charge):
            self._run.record(charge)

    def _fail(self, keys: list[str], fault: Exception) -> None:
        retries = max(self._retries[key] for key in keys)
        if may_recover(fault) and retries < self._run.plan.settings.most_retries:
            self._retries.update(keys)
        else:
            self._errors |= dict.fromkeys(keys, self._give_up(fault, retries + 1))


class _Send(Work):
    task = "send-batch"
    run: Run

    def __init__(
        self, run: Run, api: BatchApi, entry: BatchEntry, requests: Mapping[str, Request]
    ) -> None:
        label = f"send a batch of {count(len(requests), 'request')}"
        super().__init__(run, label, timeout=_CALL_TIMEOUT, retries=run.plan.settings.most_retries)
        self._api, self._requests = api, requests
        self.entry = entry

    async def perform(self) -> Ending:
        try:
            if self.tries == 1:
                self.run.record(self.entry)
            lost = await _find_lost(self.run, self._api, self.entry) if self.tries > 1 else None
            batch = lost or await self._api.create(self._requests)
        except Exception as error:
            self.fault = error
            return Ending("Errored", describe(error))
        self.entry = _record_id(self.run, self.entry, batch)
        return Ending("Sent", batch)

    def worth_retrying(self) -> bool:
        return self.fault is None or super().worth_retrying()


class _Wait(Work):
    task = "wait-for-batch"
    run: Run

    def __init__(self, run: Run, api: BatchApi, entry: BatchEntry) -> None:
        self.name = f"batch {entry.batch}" if entry.batch else "a batch that may have been sent"
        label = f"waiting for {self.name} ({count(len(entry.items), 'request')})"
        super().__init__(run, label, timeout=None, retries=0)
        self._api, self._entry = api, entry
        self.results: dict[str, Answers | Exception] | None = None

    async def perform(self) -> Ending:
        self.run.notify(
            f"Now {self.label}, which may take up to a day. If you stop, --resume collects it."
        )
        pause, failures = FIRST_POLL, 0
        while self.results is None:
            try:
                async with asyncio.timeout(_CALL_TIMEOUT):
                    self.results, failures = await self._poll(), 0
            except Exception as error:
                failures += 1
                passing = isinstance(error, TimeoutError) or is_transient(error)
                if not passing or failures == _FAILED_POLLS:
                    self.fault = error
                    return Ending("Errored", describe(error))
            if self.results is None:
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_POLL)
        answered = sum(isinstance(result, Answers) for result in self.results.values())
        return Ending("Answered", f"{answered:,} of {len(self._entry.items):,} requests succeeded")

    async def _poll(self) -> dict[str, Answers | Exception] | None:
        if (batch := self._entry.batch) is None:
            if (batch := await _find_lost(self.run, self._api, self._entry)) is None:
                return {}
            self._entry = _record_id(self.run, self._entry, batch)
        results = await self._api.results(batch, _questions_in(self._entry))
        if results == {}:
            self.run.warn(
                f"The results of batch {batch} are gone, so its requests were sent again."
            )
        return results


async def _find_lost(run: Run, api: BatchApi, entry: BatchEntry) -> str | None:
    """Look for a batch that the API accepted, but whose id never arrived.

    Only time and size can identify it. A wrong match costs only the wait, since ids of requests
    are digests of their content, and whatever has no result is sent again.
    """
    known = {each.batch for each in run.ledger.batches()}
    with suppress(JudgeError):  # a gateway may not list batches
        found = await api.created_since(entry.at - _CLOCK_SKEW, len(entry.items))
        return next((batch for batch in found if batch not in known), None)
    return None


def _questions_in(entry: BatchEntry) -> dict[str, dict[str, Question]]:
    """Reading a reply takes only the options, so the journal holds none of the users' texts."""
    return {
        id_: {key: Question(text="", options=options, claim="") for key, options in item.items()}
        for id_, item in entry.items.items()
    }


def _entry_for(batch: Mapping[str, Request]) -> BatchEntry:
    items = {id_: {k: one.options for k, one in asked.items()} for id_, (_, asked) in batch.items()}
    return BatchEntry(id=uuid4().hex[:16], at=time.time(), items=items)


def _record_id(run: Run, entry: BatchEntry, batch: str) -> BatchEntry:
    entry = entry.model_copy(update={"batch": batch})
    run.record(entry)
    return entry
