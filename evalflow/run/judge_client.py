"""`JudgeClient`: all that the pipeline knows of judges.

It is given attempts and hands back scores. Behind it are each judge's queue, the cache, batches,
and the subflows of the prebuilt judges.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from evalflow.core.attempt import Attempt
from evalflow.core.errors import describe
from evalflow.core.score import Score
from evalflow.judges import Answers, Judge, JudgeError, Question, State, grade
from evalflow.run.batch_queue import BatchQueue
from evalflow.run.judge_queue import JudgeQueue, JudgeReply, JudgeSlots
from evalflow.run.plan import Job, PlannedScorer
from evalflow.run.state import Run
from evalflow.run.work import Subflow, TaskRunner


@dataclass(frozen=True)
class Judging:
    """An attempt, and scorers of it that share their requests to a judge."""

    job: Job
    attempt_id: str
    attempt: Attempt
    scorers: Sequence[PlannedScorer]
    keep: Callable[[PlannedScorer, Score], Awaitable[None]]
    """Is given each score."""
    replies: dict[tuple[Judge, tuple[str, ...]], JudgeReply] = field(default_factory=dict)
    """By judge and question names. Grading starts again after a batch, and asks nothing twice."""


class JudgeClient:
    def __init__(
        self,
        run: Run,
        tasks: TaskRunner,
        slots: Mapping[Judge, JudgeSlots],
        subflows: Mapping[str, Subflow],
    ) -> None:
        self._run, self._tasks, self._subflows = run, tasks, subflows
        self._queues = {judge: _queue_for(run, tasks, judge, own) for judge, own in slots.items()}
        self._waiting: dict[str, list[Judging]] = {}
        """By job key, what waits for a batch."""

    @classmethod
    @asynccontextmanager
    async def open(
        cls, run: Run, tasks: TaskRunner, slots: Mapping[Judge, JudgeSlots]
    ) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            subflows = {
                each.name: await stack.enter_async_context(tasks.subflow(kind, each.name))
                for each in run.plan.scorers
                if each.judged and (kind := each.judged.subflow)
            }
            yield cls(run, tasks, slots, subflows)

    def start(self, judging: Judging, group: asyncio.TaskGroup) -> None:
        """Judge an attempt in `group`. Scores that wait for a batch come during `finish`."""
        if subflow := self._subflows.get(judging.scorers[0].name):
            subflow.start(self._judge(judging), group)
        else:
            group.create_task(self._judge(judging))

    def is_waiting(self, job: Job) -> bool:
        """Whether some of the job's scores will come during `finish`."""
        return job.key in self._waiting

    async def finish(self, judged: Callable[[Job], None]) -> None:
        """Send batches until nothing waits. `judged` hears of each job that was judged again."""
        # Enough to keep the judges busy, without a task for every job of a large batch at once.
        slots = asyncio.Semaphore(2 * sum(judge.concurrency for judge in self._queues) + 16)

        async def judge_again(judgings: Sequence[Judging]) -> None:
            async with asyncio.TaskGroup() as group:
                for judging in judgings:
                    self.start(judging, group)
            slots.release()
            judged(judgings[0].job)

        while self._waiting:  # a retry or an escalation takes another batch
            await self._send_batches()
            waiting, self._waiting = self._waiting, {}
            async with asyncio.TaskGroup() as group:
                for judgings in waiting.values():
                    await self._tasks.make_room()
                    await slots.acquire()
                    group.create_task(judge_again(judgings))

    async def _send_batches(self) -> None:
        if self._run.stopped:
            return
        queues = [queue for queue in self._queues.values() if queue.has_waiting]
        left = self._run.budget_left
        async with asyncio.TaskGroup() as group:
            for queue in queues:
                group.create_task(queue.flush(left and left / len(queues)))

    async def _judge(self, judging: Judging) -> None:
        scorers = {each.name: each.judged for each in judging.scorers if each.judged}
        judge, send = judging.scorers[0].judge, partial(self._send, judging)
        try:
            scores = await grade(scorers, judging.attempt, judge, send)
        except Exception as error:
            scores = dict.fromkeys(scorers, Score.error(f"the scorer raised {describe(error)}"))
        if len(scores) < len(scorers):
            if not self._run.stopped:  # otherwise they stay missing, and a resume asks for them
                self._waiting.setdefault(judging.job.key, []).append(judging)
            return
        retries = sum(reply.retries for reply in judging.replies.values())
        for each in judging.scorers:
            score = scores[each.name].model_copy(update={"retries": retries})
            retries = 0  # one request served them all, so its retries count once
            if subflow := self._subflows.get(each.name):
                subflow.statuses[score.status] += 1
            await judging.keep(each, score)

    async def _send(
        self, judging: Judging, judge: Judge, state: State, questions: Mapping[str, Question]
    ) -> Answers | None:
        job, request = judging.job, (judge, tuple(questions))
        if (reply := judging.replies.get(request)) is None:
            only_for = judging.attempt_id if job.is_extra else None
            reply = await self._queues[judge].ask(job.label, state, questions, only_for)
        if reply is None:
            return None
        judging.replies[request] = reply
        if isinstance(reply.answers, JudgeError):
            raise reply.answers
        return Answers(reply.answers)


def _queue_for(run: Run, tasks: TaskRunner, judge: Judge, slots: JudgeSlots) -> JudgeQueue:
    if judge.uses_batches and (api := judge.batch_api()):
        return BatchQueue(run, tasks, judge, slots, api)
    return JudgeQueue(run, tasks, judge, slots)
