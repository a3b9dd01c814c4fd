"""The work of an attempt's task and of a score's task, each of which journals its result."""

import asyncio
import copy
import sys
import time
from contextlib import suppress
from typing import Any
from uuid import uuid4

from evalflow.core.attempt import Attempt, AttemptResult, FailedTry, observations
from evalflow.core.calls import Aborted, call_user
from evalflow.core.case import Case
from evalflow.core.errors import Transient, describe
from evalflow.core.score import Score, Status, to_score
from evalflow.core.step import Step
from evalflow.core.usage import all_replays, total
from evalflow.core.values import shorten, snapshot
from evalflow.run.plan import Job, PlannedScorer
from evalflow.run.state import Run, StopReason
from evalflow.run.work import Ending, StateName, Work
from evalflow.scorers import ScorerFunction
from evalflow.store.journal import AttemptEntry, ScoreEntry
from evalflow.subjects import Subject, check_output
from evalflow.subjects.context import AttemptContext, Failure, TryResult
from evalflow.subjects.recordings import recorded_attempt, recorded_error
from evalflow.tracing.trace import Trace

_FAILURES_IN_A_ROW = 20
_NOT_REPEATED = (
    "A try that may have called a tool was not repeated after a transient error. If its calls are "
    "safe to make twice, give retries=2, or an environment."
)
_STATE_NAMES: dict[Status, StateName] = {
    "pass": "Passed",
    "fail": "Missed",
    "unsure": "Unsure",
    "error": "Errored",
    "skip": "Skipped",
}


class Throttle:
    """Spaces out the starts of subject calls. Each caller holds a lock until its call starts."""

    def __init__(self, gap: float) -> None:
        self._gap = gap
        self._turn = asyncio.Lock()
        self._next = 0.0

    async def wait(self) -> None:
        if self._gap:
            await self._turn.acquire()
            await asyncio.sleep(self._next - time.monotonic())

    def started(self) -> None:
        if self._gap:
            self._next = time.monotonic() + self._gap
        self.pass_turn()

    def pass_turn(self) -> None:
        if self._gap:
            self._turn.release()


class AttemptWork(Work):
    """Calls the subject. With no subject, it takes the output recorded in the row."""

    task = "attempt"
    run: Run

    def __init__(self, run: Run, job: Job, subject: Subject | None, throttle: Throttle) -> None:
        # The attempt's context enforces the timeout, and leaves out the harness's time.
        super().__init__(run, job.label, timeout=None, retries=run.plan.settings.most_retries)
        self._job, self._throttle = job, throttle
        self._subject = subject
        self._outcomes: list[TryResult] = []
        self.answer: tuple[AttemptEntry, Attempt] | None = None

    async def perform(self) -> Ending:
        self._throttle.started()
        self._outcomes.append(await self._play())
        failure = self._outcomes[-1].failure
        self._stop_if_down(failure)
        if failure is None:
            # Journalled before the task ends, so that a kill has the least time to lose it.
            self.answer = self._keep()
            why = self._outcomes[-1].attempt.disqualified
            return Ending("Missed", why) if why else Ending("Answered")
        if failure.transient:
            self.fault = Transient(retry_after=failure.retry_after)
        return Ending("TimedOut" if failure.timed_out else "Errored", failure.why)

    def worth_retrying(self) -> bool:
        failure = self._outcomes[-1].failure if self._outcomes else None
        if failure is None or failure.harness == "simulated user":  # it has had its retries
            return False
        return failure.transient and self.tries <= self.retries and not self._could_act_twice()

    async def before_retry(self) -> None:
        await super().before_retry()
        await self._throttle.wait()

    def give_up(self) -> tuple[AttemptEntry, Attempt]:
        """Journal the error or timeout, with the steps and turns that led to it."""
        return self._keep()

    def _could_act_twice(self) -> bool:
        """Whether another try could repeat a tool's effect, which the user has not allowed."""
        plan = self.run.plan
        allowed = plan.settings.retries is not None or plan.harness.environment is not None
        return not allowed and self._outcomes[-1].may_have_acted

    def _stop_if_down(self, failure: Failure | None) -> None:
        """Like a judge, a part of the harness that can only go on failing stops the run."""
        harness, subject = self.run.plan.harness, self.run.plan.subject
        of_model = subject and subject.simulator and failure and failure.harness == "simulated user"
        harness.user_failures = harness.user_failures + 1 if of_model else 0
        if failure and failure.lasting:
            self.run.stop(StopReason.JUDGE_DOWN, failure.why)
        elif failure and harness.user_failures >= _FAILURES_IN_A_ROW:
            why = f"{_FAILURES_IN_A_ROW} attempts in a row ended because {failure.why}"
            self.run.stop(StopReason.JUDGE_DOWN, why)

    async def _play(self) -> TryResult:
        case, plan = self._job.case, self.run.plan
        if self._subject is None:
            return _recorded(case)
        # A subject that edits its case must not change what its repeats and the scorers get.
        own = snapshot(case, objects=True).model_copy(update={"input": _own_copy(case.input)})
        timeout, retries = plan.settings.timeout_seconds, plan.settings.most_retries
        context = AttemptContext(own, Trace(self.label), timeout, retries, number=self._job.number)
        context.replay = plan.replay_of(self._job)
        return await plan.harness.play(self._subject, context)

    def _keep(self) -> tuple[AttemptEntry, Attempt]:
        live = self._merged()
        try:
            encoded = self.run.states.encode(live)
        except OSError as error:
            self.run.warn(f"A large state could not be stored whole, and was cut: {error}")
            encoded = self.run.encoder.attempt(live)
        entry = journal_attempt(self.run, self._job, encoded)
        # A copy, since the subject may go on to change what it returned. The state is one already.
        seen = snapshot(observations(live, state=None), objects=True) | {"state": live.state}
        return entry, Attempt(case=self._job.case, **seen)

    def _merged(self) -> AttemptResult:
        """The last try, with what the earlier ones did, said and cost."""
        *earlier, last = self._outcomes
        tries, failure = [each.attempt for each in self._outcomes], last.failure
        # In a new environment, nothing is left of what an earlier try did.
        lasting = tries if self.run.plan.harness.environment is None else tries[-1:]
        why_no_steps = next(filter(None, (each.why_no_steps for each in lasting)), None)
        warnings = [warning for each in tries for warning in each.warnings]
        if failure and failure.transient and not failure.harness and self._could_act_twice():
            warnings.append(_NOT_REPEATED)
        fields: dict[str, object] = {
            "steps": None if why_no_steps else _steps(lasting),
            "why_no_steps": why_no_steps,
            "streamed": _streamed(tries),
            "usage": total(each.usage for each in tries),
            "replay": all_replays(each.replay for each in tries),
            "user_usage": total(each.user_usage for each in tries),
            "warnings": warnings,
            "retries": self.tries - 1,
            "earlier_tries": [
                FailedTry(error=each.failure.why, steps=each.attempt.steps)
                for each in earlier
                if each.failure
            ],
        }
        if last.attempt.context is None and self._job.case.context is not None:
            fields |= {"context": self._job.case.context, "cases_context": True}
        if failure:
            fields |= {"error": failure.why, "traceback": failure.frames}
            fields |= {"transient": failure.transient, "harness_fault": failure.harness}
        return last.attempt.model_copy(update=fields)


def _recorded(row: Case) -> TryResult:
    attempt = AttemptResult(**observations(recorded_attempt(row), context=None))
    if error := recorded_error(row):
        return TryResult(attempt, Failure(error)).with_fields(output=None)
    try:
        check_output(attempt.output)
    except TypeError as unreadable:
        return TryResult(attempt, Failure.of(unreadable)).with_fields(output=None)
    return TryResult(attempt)


def _streamed(tries: list[AttemptResult]) -> str | None:
    """What a failed try had already streamed was said too."""
    *earlier, last = tries
    if not (texts := [each.streamed for each in earlier if each.streamed]):
        return last.streamed
    final = last.streamed or (last.output if isinstance(last.output, str) else "")
    return "\n\n".join([*texts, final])


def _steps(tries: list[AttemptResult]) -> list[Step] | None:
    """The last try's steps, after any tool that only an earlier try called: that happened too."""
    last = tries[-1].steps
    if last is None:
        return None
    called = {step.name for step in last}
    earlier = []
    for each in tries[:-1]:
        tools = [s for s in each.steps or () if s.kind == "tool" and s.name not in called]
        called.update(step.name for step in tools)
        earlier += tools
    return [*earlier, *last]


def journal_attempt(run: Run, job: Job, result: AttemptResult) -> AttemptEntry:
    entry = AttemptEntry(
        case=job.case.name, key=job.key, id=uuid4().hex[:16], at=time.time(), result=result
    )
    run.record(entry)
    return entry


def _own_copy(value: Any) -> Any:
    """A subject that edits its input must not change what its repeats and the scorers get."""
    with suppress(Exception):
        return copy.deepcopy(value)
    return value


class ScoreWork(Work):
    """Calls a code scorer or, given a score that a judge has decided, only records it."""

    task = "score"
    run: Run

    def __init__(
        self,
        run: Run,
        job: Job,
        scorer: PlannedScorer,
        attempt: Attempt,
        source: ScorerFunction | Score,
    ) -> None:
        label, settings = f"{shorten(job.label, 140)} · {scorer.name}", run.plan.settings
        super().__init__(
            run, label, timeout=settings.timeout_seconds, retries=settings.most_retries
        )
        self._scorer, self._attempt, self._source = scorer, attempt, source
        self._score: Score | None = None

    async def perform(self) -> Ending:
        self._score = None
        score = self._score = await self._get_score()
        return Ending(_STATE_NAMES[score.status], "" if score.passed else score.explanation)

    def keep(self, attempt: AttemptEntry) -> None:
        """Journal the last try's score."""
        score = self._score
        if score is None:
            score = Score.error(f"the scorer timed out after {self.timeout:g} s")
        if self.tries > 1:
            score = score.model_copy(update={"retries": self.tries - 1})
        self.run.record(
            ScoreEntry(
                attempt=attempt.id,
                scorer=self._scorer.name,
                key=self._scorer.journal_key,
                score=score,
            )
        )

    async def _get_score(self) -> Score:
        if isinstance(self._source, Score):
            return self._source
        try:
            own = snapshot(self._attempt, objects=True)  # so that no scorer sees another's changes
            return to_score(await call_user(self._source, own, label=self.label))
        except Exception as error:
            if isinstance(error, AssertionError) and self.run.plan.asserts_fail:
                return Score(passed=False, explanation=str(error) or "an assert failed")
            raised = error.__cause__ if isinstance(error, Aborted) else error
            if (outcome := _test_outcome(raised)) is not None:
                return outcome
            self.fault = error
            return Score.error(f"the scorer raised {describe(error)}")


def _test_outcome(error: BaseException | None) -> Score | None:
    """The score that `pytest.skip` or `pytest.fail` stands for."""
    pytest = sys.modules.get("pytest")
    if pytest and isinstance(error, pytest.skip.Exception):
        return Score.skip(str(error) or "the scorer called pytest.skip")
    if pytest and isinstance(error, pytest.fail.Exception):
        return Score(passed=False, explanation=str(error) or "the scorer called pytest.fail")
    return None
