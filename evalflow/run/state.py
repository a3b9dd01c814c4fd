"""The state of one run: its results so far, what it has spent, and whether it must stop."""

import asyncio
import sys
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from evalflow.core.attempt import AttemptResult
from evalflow.core.encoder import Encoder
from evalflow.core.errors import describe
from evalflow.core.score import Score
from evalflow.core.secrets import Redactor
from evalflow.core.usage import Usage
from evalflow.gate import CaseAttempts
from evalflow.reports.text import visible
from evalflow.run.plan import Job, Plan, PlannedCase, PlannedScorer
from evalflow.store.journal import AttemptEntry, Entry, Journal, JudgingEntry, Ledger
from evalflow.store.states import StateStore

ProgressListener = Callable[[int, int, int], object]
"""Receives the number of attempts that are done, their total, and the number that missed."""


class StopReason(Enum):
    BUDGET = auto()
    UNKNOWN_PRICE = auto()
    JUDGE_DOWN = auto()
    WRITE_FAILED = auto()
    INTERRUPTED = auto()
    FAULT = auto()
    """A fault of evalflow's or of a Dask worker's."""
    CANNOT_PASS = auto()
    """`--fail-fast` has seen enough."""
    NOT_NEEDED = auto()
    """Whoever started it needs no more of its results. The runs beside it go on."""


@dataclass
class Progress:
    total: int
    done: int = 0
    missed: int = 0
    reused: int = 0
    """Attempts that were taken from the journal."""
    timeouts: int = 0
    """Calls that were given up, whose code may still be running."""
    listener: ProgressListener | None = None

    def advance(self, done: int = 0, missed: int = 0) -> None:
        self.done += done
        self.missed += missed
        if self.listener is not None:
            self.listener(self.done, self.total, self.missed)


class Interruption:
    """Tells a run to give up the calls in flight. Any thread may set it."""

    def __init__(self) -> None:
        self.future: Future[None] = Future()
        self.future.set_running_or_notify_cancel()
        self.signal: BaseException | None = None
        """What interrupted the waiting thread, for a caller to raise again."""

    def set(self) -> None:
        with suppress(InvalidStateError):
            self.future.set_result(None)


class JobResults:
    """What the ledger holds for a plan's jobs, and so what is left to do."""

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._plan, self._ledger = plan, ledger
        self.retrial: frozenset[str] = frozenset()
        """The ids of the crashes that this run tries again. Any other crash is a result."""

    def unscored(self, job: Job, entry: AttemptEntry) -> list[PlannedScorer]:
        """The scorers whose score is missing, or is an error that another try may mend."""
        if entry.result.error is not None:
            return []
        scores = ((each, self._score(job, entry, each)) for each in self._plan.scorers_for(job))
        return [each for each, score in scores if score is None or score.status == "error"]

    def work_left(self) -> bool:
        """Whether a resume would call the subject or a scorer."""
        return any(map(self.due, self._plan.jobs))

    def due(self, job: Job) -> bool:
        """Whether the job has no result, or one with an error that a resume tries again."""
        entry = self._ledger.attempt(job.key)
        if entry is None:
            return True
        if entry.result.crashed:
            return entry.id in self.retrial
        return entry.result.error is not None or bool(self.unscored(job, entry))

    def attempts_made(self) -> int:
        """How many of the jobs have an attempt, scored or not."""
        return sum(self._ledger.attempt(job.key) is not None for job in self._plan.jobs)

    def of_job(self, job: Job) -> AttemptResult | None:
        """The attempt with its scores, or `None` until it has them all."""
        entry = self._ledger.attempt(job.key)
        if entry is None:
            return None
        scores = {}
        for scorer in self._plan.scorers_for(job):
            if (score := self._score(job, entry, scorer)) is None:
                return None
            scores[scorer.name] = score
        # A stored attempt is journalled without its usage, but a metric still needs the cost.
        usage = self._plan.source.stored.get(job.key, entry.result).usage
        return entry.result.model_copy(update={"scores": scores, "usage": usage})

    def of_case(self, planned: PlannedCase, extra: list[Job]) -> CaseAttempts | None:
        """The case's attempts, and those among `extra` that finished. `None` if unfinished."""
        finished = list(filter(None, map(self.of_job, planned.jobs)))
        if len(finished) < len(planned.jobs):
            return None
        return CaseAttempts(planned.case, finished, list(filter(None, map(self.of_job, extra))))

    def _score(self, job: Job, entry: AttemptEntry, scorer: PlannedScorer) -> Score | None:
        if (skip := scorer.skips(job.case)) is not None:
            return skip
        if entry.result.error is not None:
            whose = "" if entry.result.harness_fault else "the subject failed: "
            return Score.error(f"{whose}{entry.result.error}")
        if why := entry.result.disqualified:
            return Score(passed=False, explanation=why, cause=why)
        return self._ledger.score(entry, scorer.name, scorer.journal_key)


class Control:
    """How a run or a study is stopped and warned.

    Only `interrupt` may be called from outside its event loop.
    """

    def __init__(self, name: str, redact: Redactor, progress: Progress) -> None:
        self.name, self.progress = name, progress
        self.encoder = Encoder(redact)
        self.interruption = Interruption()
        self.warnings: list[str] = []
        self.stops: dict[StopReason, str] = {}
        """Each reason why nothing more may start, with its message."""

    def prepare(self) -> None:
        """Called before the flow starts. It raises `ConfigError` for a missing key or package."""

    @property
    def begun(self) -> bool:
        """Whether it has something to report if it is interrupted."""
        return False

    @property
    def stopped(self) -> str | None:
        """The message of the first reason to stop."""
        return next(iter(self.stops.copy().values()), None)

    @property
    def stopped_as_asked(self) -> bool:
        """Whether only the user's own settings stopped it, and no fault or interruption."""
        asked = {StopReason.BUDGET, StopReason.CANNOT_PASS, StopReason.NOT_NEEDED}
        return bool(self.stops) and self.stops.keys() <= asked

    @property
    def interrupted(self) -> bool:
        return self.interruption.future.done()

    def stop(self, reason: StopReason, message: str) -> None:
        """Start nothing more. Calls in flight have been paid for, so they finish."""
        self.stops.setdefault(reason, self.encoder.text(message))

    def interrupt(self, message: str, signal: BaseException | None = None) -> None:
        """Stop, and give up the calls in flight."""
        self.stop(StopReason.INTERRUPTED, message)
        self.interruption.signal = signal or self.interruption.signal
        self.interruption.set()

    async def until_interrupted(self, work: Coroutine[Any, Any, None], grace: float = 0.25) -> None:
        """Await `work`, but no longer than `grace` seconds after an interruption.

        If `work` raises, it stops, so that it can still report what it has.
        """
        task = asyncio.create_task(work)
        try:
            interruption = asyncio.wrap_future(self.interruption.future)
            await asyncio.wait([task, interruption], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([task], timeout=grace)
        finally:
            task.cancel()
        await asyncio.wait([task], timeout=0.6)
        if task.done() and not task.cancelled() and (error := task.exception()):
            self.stop(StopReason.FAULT, describe(error))

    def warn(self, warning: str) -> None:
        if (warning := self.encoder.text(warning)) not in self.warnings:
            self.warnings.append(warning)

    def notify(self, text: str) -> None:
        """Tell a user who is waiting what is going on, unless they asked for quiet."""
        if self.progress.listener is not None:
            print(visible(self.encoder.text(text)), file=sys.stderr, flush=True)


class Run(Control):
    """One run in progress.

    A run that is made `beside` another shares its budget, and whatever stops one stops both.
    """

    def __init__(
        self, plan: Plan, listener: ProgressListener | None = None, *, beside: "Run | None" = None
    ) -> None:
        total = sum(len(each.jobs) for each in plan.cases)
        super().__init__(plan.name, plan.redact, Progress(total, listener=listener))
        self.plan = plan
        self.id: str | None = None
        """It has one once its folder is open."""
        self.states = StateStore(plan.results.location, plan.redact)
        self.ledger = Ledger()
        self.results = JobResults(plan, self.ledger)
        if beside:
            self.interruption = beside.interruption
        self.warnings = self.encoder.texts(plan.warnings)
        self.lost: str | None = None
        """What could not be stored. Such a run is never green."""
        self._journal: Journal | None = None
        self._spent = 0.0
        self._group: list[Run] = beside._group if beside else []
        self._group.append(self)
        self.shares_budget_with = self._group
        """The runs whose spending counts against its budget, itself included."""
        self._has_results = False

    def prepare(self) -> None:
        self.plan.prepare_judges()

    @property
    def begun(self) -> bool:
        return self._journal is not None

    @property
    def budget_left(self) -> float | None:
        """Dollars, or `None` if there is no budget."""
        budget, runs = self.plan.settings.budget, self.shares_budget_with
        return None if budget is None else budget - sum(run._spent for run in runs)

    def stop(self, reason: StopReason, message: str) -> None:
        message = self.encoder.text(message)
        for run in [self] if reason is StopReason.NOT_NEEDED else self._group:
            if not run._has_results:
                run.stops.setdefault(reason, message)

    def close_results(self) -> None:
        """Mark the calls as over. A later `stop` then does not make this a stopped run."""
        self._has_results = True
        if self.ledger.crashes_stand and self.plan.subject:
            self.warn(
                "The subject crashed again when the run was resumed, so its crashes were no "
                "outage. They all count, and no resume tries them again: start a new run."
            )

    async def until_interrupted(self, work: Coroutine[Any, Any, None], grace: float = 0.25) -> None:
        await super().until_interrupted(work, grace)
        for warning in await self.plan.harness.finish(in_haste=self.interrupted):
            self.warn(warning)

    def lose(self, what: str, error: Exception) -> None:
        """Note that a result could not be written."""
        why = f"{what} could not be written: {describe(error)}"
        self.lost = self.lost or self.encoder.text(why)

    def begin(self, journal: Journal) -> None:
        """Write each result to this journal from now on."""
        self._journal = journal

    def close_journal(self) -> None:
        try:
            if self._journal is not None:
                self._journal.close()
        except Exception as error:
            self.lose("the journal", error)

    def record(self, entry: Entry) -> None:
        """Encode an entry, add it to the ledger and the journal, and count its cost."""
        if isinstance(entry, JudgingEntry):
            self._spend(entry.activity.usage, "a judge")
        elif (
            isinstance(entry, AttemptEntry)
            and self.plan.subject  # a recording costs nothing
            and not self.ledger.has_call(entry)
        ):
            usage, replay = entry.result.usage, entry.result.replay
            self._spend(replay.paid_part(usage) if replay else usage, "the subject")
            self._spend(entry.result.user_usage, "the simulated user")
        self.keep(self.encoder.record(entry))

    def keep(self, entry: Entry) -> None:
        """Add an entry from another journal, which is encoded and has been paid for."""
        self.ledger.add(entry)
        try:
            if self._journal is not None:
                self._journal.append(entry)
        except Exception as error:
            self.lose("the journal", error)
            self.stop(StopReason.WRITE_FAILED, str(self.lost))

    def _spend(self, usage: Usage | None, spender: str) -> None:
        budget = self.plan.settings.budget
        if budget is None or usage is None:
            return
        cost = usage.priced().cost
        if cost is None:
            model = f"{usage.model!r}" if usage.model else "its model"
            why = usage.why_no_cost or f"the price of {model} is unknown"
            self.stop(
                StopReason.UNKNOWN_PRICE,
                f"the budget cannot be kept, since {spender} reports no cost and {why}; "
                "give Usage(cost=)",
            )
            return
        self._spent += cost
        if round(self.budget_left or 0, 9) <= 0:
            for run in self.shares_budget_with:
                run.stop(StopReason.BUDGET, f"the budget of ${budget:g} is spent")


def overall(runs: Iterable[Run]) -> Progress:
    """Over all the runs. Jobs that turned out not to be needed are no part of the total."""
    each = [(run.progress, StopReason.NOT_NEEDED in run.stops) for run in runs]
    return Progress(
        total=sum(one.done if cut_short else one.total for one, cut_short in each) or 1,
        done=sum(one.done for one, _ in each),
        missed=sum(one.missed for one, _ in each),
    )
