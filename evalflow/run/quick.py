"""`--quick`: checks that a run can have a quick verdict, and stops it once it has one."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

from evalflow.core.errors import ConfigError
from evalflow.gate import CaseAttempts
from evalflow.gate.best_case import BestCase
from evalflow.gate.quick import QuickGate, QuickPlan, QuickTest
from evalflow.run.fail_fast import FailFast
from evalflow.run.lockstep import Lockstep
from evalflow.run.pipeline import Capacity, Pipeline
from evalflow.run.plan import Job, Plan
from evalflow.run.state import Run, StopReason

# Shares of the cases: the most that a quick run may need at best, and without a warning.
_POINTLESS, _LITTLE_SAVED = 0.9, 0.75
# The lead shrinks to this share of the cases that a finding still needs, but keeps this share of
# its full size. Less saves calls and costs time.
_OF_CASES_LEFT, _OF_FULL_LEAD = 0.5, 0.25


def quick_gate(plan: Plan, whole_run: BestCase, warn: Callable[[str], None]) -> QuickGate | None:
    """The gate of a quick run, or `None` for the whole gate. It may raise `ConfigError`."""
    if (margin := plan.settings.quick_margin) is None:
        return None
    if whole_run.gate.reference.baseline is None:
        raise ConfigError(
            "--quick needs a baseline, and there is none yet. Make one with a run without --quick."
        )
    gate = QuickGate(whole_run, margin, plan.settings.seed or 0)
    if (why := _why_no_use(gate.plan)) is None:
        return gate
    if not plan.quick_is_optional:
        raise ConfigError(f"{why}. Run without --quick, or give another margin.")
    warn(f"{why}. So every case runs, under the whole gate.")
    return None


def _why_no_use(plan: QuickPlan) -> str | None:
    cases, points = len(plan.always) + len(plan.drawn), f"{plan.margin * 100:g} points"
    if plan.drawn and plan.baseline_rate <= plan.margin:
        return f"--quick would pass any subject: the baseline's pass rate is within {points} of 0"
    if plan.drawn and plan.cases_needed(steady=True) < _POINTLESS * cases:
        return None
    always = f", of which {len(plan.always):,} have a `must` or are not in the baseline"
    return (
        f"--quick would save nothing: there are too few cases for a margin of {points} "
        f"({cases:,}{always if plan.always else ''})"
    )


def cases_needed(plan: Plan, gate: QuickGate) -> int:
    """About how many cases an unchanged subject takes, with those in flight at the verdict."""
    in_flight = plan.settings.concurrency // (2 * plan.settings.repeats)
    return min(gate.plan.cases_needed() + in_flight, len(gate.order))


class QuickRun(Lockstep):
    """Runs the cases in the gate's order, until the test has a finding or a limit is broken."""

    def __init__(self, run: Run, gate: QuickGate, capacity: Capacity) -> None:
        super().__init__({run.name: run}, gate.order, capacity)
        self._run, self._gate, self._test = run, gate, QuickTest(gate.plan)
        self.lead = self._full_lead = math.ceil(self.lead / run.plan.settings.repeats)
        self._limits = FailFast(run, gate.best_case, extra={})
        self._begun = {job.key: job for job in self.jobs(run) if run.ledger.attempt(job.key)}
        """On a resume, the jobs that the journal has, until each is done."""
        self._errors: Counter[str] = Counter()
        """By scorer, how many of the counted cases had an error."""

    async def work(self, pipeline: Pipeline) -> None:
        run, needed, cases = self._run, cases_needed(self._run.plan, self._gate), len(self.order)
        if needed >= _LITTLE_SAVED * cases:
            said = f"--quick saves little here: it needs about {needed:,} of the {cases:,} cases."
            run.notify(said)
            run.warn(said)
        others = [job for job in self.jobs(run) if job.key not in self._begun]
        # All of these come first, or an error beyond the verdict would never be tried again.
        await pipeline.work(list(self._begun.values()))
        self._stop_if_decided()
        await pipeline.work(others)

    async def turn(self, run: Run, job: Job) -> None:
        if job.key not in self._begun:
            await super().turn(run, job)

    def done(self, run: Run, job: Job) -> None:
        self._begun.pop(job.key, None)
        self._limits.done(run, job)
        super().done(run, job)

    def count(self, case: str, attempts: Mapping[str, CaseAttempts]) -> None:
        tried = attempts[self._run.name]
        self._test.add(case, self._gate.result_of(tried))
        scores = (score for attempt in tried.attempts for score in attempt.scores.items())
        self._errors.update({scorer for scorer, score in scores if score.status == "error"})
        # What is in flight at the verdict is paid for and not needed, so slow down as it nears.
        useful = min(self._full_lead, _OF_CASES_LEFT * self._test.cases_left())
        self.lead = math.ceil(max(useful, _OF_FULL_LEAD * self._full_lead))
        self._stop_if_decided()

    def _stop_if_decided(self) -> None:
        finding = self._test.finding
        is_open = self._gate.errors_need_more_cases(self._errors, self._counted)
        if finding and not self._begun and (finding == "worse" or not is_open):
            self._run.stop(StopReason.NOT_NEEDED, "--quick had seen enough")
