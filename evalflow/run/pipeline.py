"""Takes jobs through the subject and the scorers, within the run's concurrency limits."""

import asyncio
import copy
from collections.abc import AsyncIterator, Iterable, Sequence, Set
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from evalflow.core.attempt import CONTENT, Attempt, AttemptResult
from evalflow.core.calls import call_user
from evalflow.core.case import Case
from evalflow.core.encoder import restore
from evalflow.core.errors import describe
from evalflow.core.file import files_in, live_file
from evalflow.core.score import Score
from evalflow.core.step import Step
from evalflow.core.values import shorten
from evalflow.run.attempts import AttemptWork, ScoreWork, Throttle, journal_attempt
from evalflow.run.judge_client import JudgeClient, Judging
from evalflow.run.judge_queue import JudgeSlots
from evalflow.run.plan import Job, Plan, PlannedScorer, sharing_requests
from evalflow.run.state import Run
from evalflow.run.work import TaskRunner
from evalflow.scorers import ScorerFunction
from evalflow.store.caches import FileStore, saved_files
from evalflow.store.journal import AttemptEntry
from evalflow.subjects.recordings import recorded_attempt

_INEXACT = Score.error(
    "the run saved this output in a changed form (cut, without secrets, or as plain JSON), so it "
    "cannot be scored again"
)

T = TypeVar("T")

_OUTPUT = {"output", "cited_refs"}
_STEP_VALUES = "the steps' values"
_EQUAL_TO_THEIR_JSON = {"tuple", "key"}

_Obtained = tuple[AttemptEntry, Attempt, list[PlannedScorer]]
"""An attempt as journalled and as scorers get it, and the scorers that have yet to run."""


class Capacity:
    """The limits on calls to the subject and the judges. The runs of a comparison share one."""

    def __init__(self, plan: Plan, concurrency: int, shards: int = 1) -> None:
        self.concurrency = concurrency
        self.calls = asyncio.Semaphore(concurrency)
        self.throttle = Throttle(plan.settings.throttle_seconds if plan.subject else 0)
        self.judges = {judge: JudgeSlots(judge.concurrency // shards) for judge in plan.judges}
        self.opening = asyncio.Lock()
        """Subflows open in turn: SQLite refuses writes that collide, and each refusal is slow."""

    async def aclose(self) -> None:
        await asyncio.gather(*(judge.aclose() for judge in self.judges), return_exceptions=True)


class Scheduler:
    """Decides when each job may start, and is told when it is over. This one never waits."""

    async def turn(self, run: Run, job: Job) -> None:
        """Wait until the job may start, or the run has stopped."""

    def done(self, run: Run, job: Job) -> None:
        """The job has its result, or will get none in this run."""


@asynccontextmanager
async def open_pipeline(
    run: Run, tasks: TaskRunner, capacity: Capacity, scheduler: Scheduler | None = None
) -> AsyncIterator["Pipeline"]:
    async with AsyncExitStack() as stack:
        async with capacity.opening:
            judges = await stack.enter_async_context(JudgeClient.open(run, tasks, capacity.judges))
        yield Pipeline(run, tasks, judges, capacity, scheduler or Scheduler())


class Pipeline:
    def __init__(
        self,
        run: Run,
        tasks: TaskRunner,
        judges: JudgeClient,
        capacity: Capacity,
        scheduler: Scheduler,
    ) -> None:
        plan = self._plan = run.plan
        self._run, self._tasks, self._judges = run, tasks, judges
        self._subject = plan.subject and tasks.observe(plan.subject)
        self._files = FileStore(plan.results.location)
        self._calls, self._throttle, self._scheduler = capacity.calls, capacity.throttle, scheduler
        self._turn = asyncio.Lock()
        # Scoring holds no subject's slot, but only so many attempts may wait for it.
        judging = sum(judge.concurrency for judge in plan.judges)
        self._attempts = asyncio.Semaphore(3 * capacity.concurrency + 2 * judging + 4)

    async def work(self, jobs: Iterable[Job]) -> None:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                await self._tasks.make_room()
                await self._attempts.acquire()
                await self._scheduler.turn(self._run, job)
                await self._calls.acquire()
                if self._run.stopped:
                    self._calls.release()
                    self._attempts.release()
                    break
                group.create_task(self._process(job))
        await self._judges.finish(self._count_if_done)

    async def _process(self, job: Job) -> None:
        try:
            try:
                obtained = await self._obtain(job)
            finally:
                self._calls.release()
            if obtained is not None:
                await self._score_all(job, *obtained)
        finally:
            self._attempts.release()
        self._count_if_done(job)

    def _count_if_done(self, job: Job) -> None:
        if self._judges.is_waiting(job):
            return
        if result := self._run.results.of_job(job):
            self._run.progress.advance(1, any(score.missed for score in result.scores.values()))
        self._scheduler.done(self._run, job)

    async def _obtain(self, job: Job) -> _Obtained | None:
        """Get the job's attempt, from the journal if possible, and the scorers still to run."""
        if not self._plan.source.has(job):
            return None
        if (stored := self._plan.source.stored.get(job.key)) is not None:
            return await self._from_stored(job, stored) if self._run.results.due(job) else None
        entry = self._run.ledger.attempt(job.key)
        if entry and entry.result.crashed and not self._run.results.due(job):
            self._run.progress.reused += 1
            return None
        if entry and entry.result.error is None and (reused := await self._for_resume(job, entry)):
            self._run.progress.reused += 1
            return reused
        await self._throttle.wait()
        if self._run.stopped:
            self._throttle.pass_turn()
            return None
        work = AttemptWork(self._run, job, self._subject, self._throttle)
        await self._tasks.run(work)
        entry, attempt = work.answer or work.give_up()
        await self._keep_files(job.case, entry.result)
        return entry, attempt, self._run.results.unscored(job, entry)

    async def _from_stored(self, job: Job, stored: AttemptResult) -> _Obtained:
        attempt, exact = restore(stored, job.case)
        attempt, is_whole = await self._with_files(stored, attempt)
        if stored.large_state and not is_whole:
            stored = stored.model_copy(update={"altered": True})
        unpaid = stored.model_copy(update={"scores": {}, "usage": None, "user_usage": None})
        entry = journal_attempt(self._run, job, unpaid)
        waiting, unable = await self._score_inexact(job, entry, attempt, exact)
        for each in unable:
            await self._score(job, entry, attempt, each, stored.scores.get(each.name, _INEXACT))
        return entry, attempt, waiting

    async def _for_resume(self, job: Job, entry: AttemptEntry) -> _Obtained | None:
        """Reuse a journalled attempt. `None` if a scorer needs more of it than was stored."""
        unscored = self._run.results.unscored(job, entry)
        if self._subject is None:  # the row is whole, where its stored form may be cut
            return entry, recorded_attempt(job.case), unscored
        attempt, exact = restore(entry.result, job.case)
        if unscored:
            attempt, has_files = await self._with_files(entry.result, attempt)
            if not has_files:
                return None
        waiting, unable = await self._score_inexact(job, entry, attempt, exact)
        for each in unable:
            self._run.warn(
                f"{each.name} reads what the run could not store exactly, so each resume calls the "
                "subject again for those cases, and needs a budget that covers them all. Plain "
                "JSON values are stored exactly, unless they are very long or hold a secret."
            )
        return None if unable else (entry, attempt, waiting)

    async def _score_inexact(
        self, job: Job, entry: AttemptEntry, attempt: Attempt, exact: bool
    ) -> tuple[list[PlannedScorer], list[PlannedScorer]]:
        """Try the scorers to which a stored attempt may look different from the real one.

        Returns the other scorers, and those that turned out to need the real attempt.
        """
        stored = entry.result
        others: list[PlannedScorer] = []
        unable: list[PlannedScorer] = []
        for each in self._run.results.unscored(job, entry):
            if (code := each.scorer.code()) is None:  # a judge only ever sees JSON
                (unable if stored.altered else others).append(each)
            elif changed := changed_parts(stored, exact_output=exact, built_in=each.reusable):
                if "output" not in changed:
                    attempt = await self._with_citations(entry, attempt)
                guard = Guarded(code, changed)
                work = ScoreWork(self._run, job, each, attempt, guard)
                await self._tasks.run(work)
                if guard.stopped:
                    unable.append(each)
                else:
                    work.keep(entry)
            else:
                others.append(each)
        return others, unable

    async def _keep_files(self, case: Case, result: AttemptResult) -> None:
        given = [(file.name, file.sha256) for file in files_in([case.input, case.expected_output])]
        for name, digest in [*given, *saved_files(result)]:
            try:
                if file := live_file(name, digest):
                    await asyncio.to_thread(self._files.put, file)
            except Exception as error:
                self._run.warn(
                    f"A file in an input or output could not be stored: {describe(error)}"
                )

    async def _with_files(self, result: AttemptResult, attempt: Attempt) -> tuple[Attempt, bool]:
        """A restored attempt with its files and large state, and whether they were all found."""
        if result.large_state is not None:
            state = await asyncio.to_thread(self._run.states.load, result.large_state)
            if state is None:
                return attempt, False
            attempt = replace(attempt, state=state)
        if not saved_files(result):
            return attempt, True
        return await asyncio.to_thread(self._files.restore, attempt)

    async def _score_all(
        self, job: Job, entry: AttemptEntry, attempt: Attempt, scorers: Sequence[PlannedScorer]
    ) -> None:
        if scorers:
            attempt = await self._with_citations(entry, attempt)
        keep = partial(self._score, job, entry, attempt)
        async with asyncio.TaskGroup() as group:
            for each in scorers:
                if (code := each.scorer.code()) is not None:
                    group.create_task(keep(each, code))
            for sharing in sharing_requests(scorers):
                self._judges.start(Judging(job, entry.id, attempt, sharing, keep), group)

    async def _score(
        self,
        job: Job,
        entry: AttemptEntry,
        attempt: Attempt,
        scorer: PlannedScorer,
        source: ScorerFunction | Score,
    ) -> None:
        # Start one scorer in each turn of the loop, or many at once would delay subject calls.
        async with self._turn:
            await asyncio.sleep(0)
        work = ScoreWork(self._run, job, scorer, attempt, source)
        await self._tasks.run(work)
        work.keep(entry)

    async def _with_citations(self, entry: AttemptEntry, attempt: Attempt) -> Attempt:
        if self._plan.settings.citations is None or attempt.cited_refs is not None:
            return attempt
        try:
            async with asyncio.timeout(self._plan.settings.timeout_seconds):
                refs = await call_user(self._plan.settings.citations, attempt.output)
            if not isinstance(refs, list | tuple | set | frozenset):
                raise TypeError(f"it must return a list of refs, not a {type(refs).__name__}")
        except Exception as error:
            self._run.warn(f"`citations` failed on an output: {shorten(describe(error), 200)}")
            return attempt
        cited = [str(ref) for ref in refs]
        saved = entry.result.model_copy(update={"cited_refs": self._run.encoder.texts(cited)})
        self._run.record(entry.model_copy(update={"result": saved}))
        return replace(attempt, cited_refs=cited)


def changed_parts(stored: AttemptResult, *, exact_output: bool, built_in: bool) -> set[str]:
    """The parts of a stored attempt on which a code scorer might give another score.

    A stored attempt is JSON, cut to size and without secrets, so it may differ from the real one.
    Built-in scorers compare steps and turns as JSON, but a user's may expect the real objects.
    """
    if stored.altered:
        return set(CONTENT)
    parts = set() if exact_output else set(_OUTPUT)
    if built_in:
        return parts | {"state"} if set(stored.state_objects) - _EQUAL_TO_THEIR_JSON else parts
    if stored.state_objects:
        parts |= {"state", "turns"}
    return parts if stored.exact_steps else parts | {_STEP_VALUES}


class Guarded:
    """A scorer that is stopped if it reads a changed part of an attempt."""

    def __init__(self, scorer: ScorerFunction, changed: Set[str]) -> None:
        self._scorer, self._changed = scorer, changed
        self.stopped = False
        """Kept apart from the exception, which the scorer may catch."""

    def __call__(self, attempt: Attempt) -> Any:
        if _STEP_VALUES in self._changed:
            attempt = self._with_guarded_steps(attempt)
        guard = self._guard(Attempt, self._changed)
        return self._scorer(_as(guard, attempt))

    def _with_guarded_steps(self, attempt: Attempt) -> Attempt:
        guard = self._guard(Step, {"args", "output"})

        def guarded(steps: list[Step] | None) -> list[Step] | None:
            return steps and [_as(guard, step) for step in steps]

        turns = attempt.turns and [
            turn.model_copy(update={"steps": guarded(turn.steps)}) for turn in attempt.turns
        ]
        return replace(attempt, steps=guarded(attempt.steps), turns=turns)

    def _guard(self, kind: type[T], names: Set[str]) -> type[T]:
        """A subclass whose instances refuse to give these attributes, or to be compared."""

        def stop(*_: object) -> Any:
            self.stopped = True
            raise LookupError("this part of the attempt was not stored exactly")

        def get(instance: T, name: str) -> Any:
            refused = name in names or name == "__dict__"
            return stop() if refused else object.__getattribute__(instance, name)

        members = {"__getattribute__": get, "__eq__": stop, "__module__": __name__}
        return type(kind.__name__, (kind,), members)


def _as(kind: type[T], value: T) -> T:
    twin = copy.copy(value)
    object.__setattr__(twin, "__class__", kind)
    return twin
