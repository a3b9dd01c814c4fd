"""Takes the results of one or more runs strictly in a given order, for a sequential test.

Results arrive out of order, and the quick ones are no fair sample: wrong answers are often slow.
"""

import asyncio
from collections.abc import Mapping, Sequence

from evalflow.gate import CaseAttempts
from evalflow.run.pipeline import Capacity, Scheduler
from evalflow.run.plan import Job
from evalflow.run.state import Run, StopReason


class Lockstep(Scheduler):
    """Lets a run start a case only when the others have come to it, and counts cases in order.

    A subclass gives each case to its test in `count`, and stops the runs that are not needed.
    """

    def __init__(self, runs: Mapping[str, Run], order: Sequence[str], capacity: Capacity) -> None:
        self.runs, self.order = runs, order
        # Enough to keep every slot busy. Beyond that, calls would be wasted while one case hangs.
        self.lead = 2 * (capacity.concurrency + sum(judge.concurrency for judge in capacity.judges))
        """How many cases may start beyond those that have been counted."""
        self._index = {case: index for index, case in enumerate(order)}
        self._cases = {run: {x.case.name: x for x in run.plan.cases} for run in runs.values()}
        self._at = dict.fromkeys(runs.values(), 0)
        """The case that each run has come to, until it leaves."""
        self._over: set[tuple[Run, str]] = set()
        self._moved = asyncio.Event()
        self._counted = 0

    def count(self, case: str, attempts: Mapping[str, CaseAttempts]) -> None:
        """Take the next case in the order, with the attempts of each run that is still needed."""

    def jobs(self, run: Run) -> list[Job]:
        return [job for case in self.order for job in self._cases[run][case].jobs]

    async def turn(self, run: Run, job: Job) -> None:
        index = self._index[job.case.name]
        if self._at[run] != index:
            self._at[run] = index
            self.wake()
        while not run.stopped and not self._may_start(index):
            await self._moved.wait()

    def done(self, run: Run, job: Job) -> None:
        self._over.add((run, job.key))
        self.settle()

    def leave(self, run: Run) -> None:
        del self._at[run]
        self.wake()

    def wake(self) -> None:
        self._moved.set()
        self._moved.clear()

    def settle(self) -> None:
        """Count the cases that every run has finished, up to the first that one has not."""
        while self._counted < len(self.order):
            case = self.order[self._counted]
            needed = [n for n, run in self.runs.items() if StopReason.NOT_NEEDED not in run.stops]
            found = {name: tried for name in needed if (tried := self._finished(name, case))}
            if not needed or len(found) < len(needed):
                break
            self._counted += 1
            self.count(case, found)
        self.wake()

    def _finished(self, name: str, case: str) -> CaseAttempts | None:
        """On a resume, the journal may hold an error that is still to be tried again."""
        run = self.runs[name]
        results, planned = run.results, self._cases[run][case]
        is_over = all((run, job.key) in self._over or not results.due(job) for job in planned.jobs)
        return results.of_case(planned, []) if is_over else None

    def _may_start(self, index: int) -> bool:
        others = (at for run, at in self._at.items() if not run.stopped)
        return index <= min(others) and index < self._counted + self.lead
