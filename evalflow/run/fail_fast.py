"""`--fail-fast`: watches the results as they come, and stops a run that can no longer pass."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from evalflow.gate import CaseAttempts
from evalflow.gate.best_case import BestCase
from evalflow.run.pipeline import Scheduler
from evalflow.run.plan import Job, PlannedCase
from evalflow.run.state import Run, StopReason

Drops = Mapping[str, list[str]]
"""The cases that are due one more attempt, each with the scorers that it dropped on."""

# Each look applies the whole gate. After the first seconds of them, they get a share of the time.
_FREE_SECONDS = 2.0
_SHARE_OF_TIME = 0.1
_POLL = 0.1


class FailFast(Scheduler):
    def __init__(self, run: Run, best_case: BestCase, extra: Mapping[str, list[Job]]) -> None:
        self._run, self._best_case, self._extra = run, best_case, extra
        self._cases = {planned.case.name: planned for planned in run.plan.cases}
        self._finished: dict[str, CaseAttempts] = {}
        self._over: set[str] = set()
        """The keys of the jobs that are done. On a resume, the ledger also has older results."""
        self._drops: dict[str, list[str]] = {}
        self._news = self._has_clean = False
        self._began, self._spent = time.monotonic(), 0.0

    def done(self, run: Run, job: Job) -> None:
        self._over.add(job.key)
        planned = self._cases[job.case.name]
        if all(each.key in self._over for each in planned.jobs):
            self._note(planned)
            self._look_if_due()

    @asynccontextmanager
    async def polling(self) -> AsyncIterator[None]:
        """Watch the ledger, for jobs that run in other processes."""
        ledger, jobs = self._run.ledger, self._run.plan.jobs
        redone = {job.key: ledger.attempt(job.key) for job in jobs if self._run.results.due(job)}

        async def poll() -> None:
            while True:
                await asyncio.sleep(_POLL)
                for name, planned in self._cases.items():
                    if name not in self._finished and not any(
                        job.key in redone and ledger.attempt(job.key) is redone[job.key]
                        for job in planned.jobs
                    ):
                        self._note(planned)
                self._look_if_due()

        task = asyncio.create_task(poll())
        try:
            yield
        finally:
            task.cancel()

    def look(self) -> Drops:
        """Stop the run if it cannot pass. Returns the drops that would have to be confirmed."""
        began, finished = time.monotonic(), list(self._finished.values())
        if self._best_case.breaches(finished):
            self._run.stop(StopReason.CANNOT_PASS, "it could no longer pass (--fail-fast)")
        self._drops, self._news = self._best_case.to_confirm(finished), False
        self._spent += time.monotonic() - began
        return dict(self._drops)

    def take_drops(self) -> Drops:
        """Hand over the drops found by the last `look`, except those already being run again."""
        drops, self._drops = self._drops, {}
        return {
            name: scorers
            for name, scorers in drops.items()
            if len(self._finished[name].extra) == len(self._extra.get(name, ()))
        }

    def _note(self, planned: PlannedCase) -> None:
        name, limits = planned.case.name, self._best_case.gate.limits
        extra = [job for job in self._extra.get(name, ()) if job.key in self._over]
        if tried := self._run.results.of_case(planned, extra):
            # A case with no miss can still be the first that was scored, after a row of errors.
            clean = not any(s.missed for each in tried.attempts for s in each.scores.values())
            self._news |= not (clean and self._has_clean) or bool(
                limits.metrics or limits.pass_rule
            )
            self._has_clean |= clean
            self._finished[name] = tried
            self._drops.pop(name, None)

    def _look_if_due(self) -> None:
        allowed = _FREE_SECONDS + _SHARE_OF_TIME * (time.monotonic() - self._began)
        if self._news and self._spent < allowed and not self._run.stopped:
            self.look()
