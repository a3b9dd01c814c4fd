"""Carries out a search: one flow, with a run of a few cases for each probe."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from evalflow.core.attempt import AttemptResult
from evalflow.core.errors import ConfigError, describe
from evalflow.core.usage import total
from evalflow.core.values import count, shorten
from evalflow.engine import execute_study
from evalflow.reports import progress_bar
from evalflow.reports.text import listing, percent
from evalflow.run import Plan, PlannedCase, Run, Session, StopReason, TaskRunner
from evalflow.run.cases import jobs_for
from evalflow.run.estimate import DryRun
from evalflow.run.loader import check_not_loading
from evalflow.run.pipeline import Capacity, open_pipeline
from evalflow.run.state import Progress
from evalflow.run.study import Study, StudyFlow
from evalflow.scorers.base import whole_number
from evalflow.settings import EvaluationArguments, keywords
from evalflow.store.runs import Results
from evalflow.studies.bisect.candidates import Candidates, plan_subjects
from evalflow.studies.bisect.result import Bisection, Breakage, Candidate, Example
from evalflow.studies.bisect.search import Break, Passes, Probe, Search, Step, usual_limit

FOR_A_BISECTION = (
    *("filter", "cases", "judge", "judge_model", "judge_url", "results_dir"),
    *("concurrency", "timeout", "retries", "throttle", "budget"),
)
_ERRORS_TO_PASS_OVER = 6
"""Calls of a candidate that had nothing but errors which were not its own."""


def bisect(
    evaluation: EvaluationArguments,
    candidates: Mapping[str, Any],
    cases: Sequence[str] | None = None,
    *,
    max_calls: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Bisection:
    """Find the first of some ordered subjects at which cases broke, even if they are flaky.

    It shows that the ends differ, and then runs the cases that tell them apart until one candidate
    has a probability of 95%. It leaves the baseline and history alone.

    Args:
        evaluation: Gives the cases and scorers. Its own subject is not run.
        candidates: The subjects by name, in order: the first is good, and the last is bad.
        cases: The names of the cases that dropped. By default it finds them among all the cases.
        max_calls: The most calls of the subjects. By default 400, and 6 more for each case.
        quiet: Print no progress and no result.
        **settings: `budget`, which covers the whole search, `concurrency`, `timeout`, `retries`,
            `throttle`, `isolate`, `filter`, `results_dir` and the judge's [settings](settings.md).

    Raises:
        ConfigError: Something is wrong with the evaluation or a candidate, and nothing was called.

    Example:
        `bisect(evaluation, {"v1": agent_1, "v2": agent_2, "v3": agent_3}).culprit`
    """
    check_not_loading()
    given = keywords("bisect", settings | {"cases": cases}, [*FOR_A_BISECTION, "isolate"])
    study = Probes(plan_subjects(evaluation, candidates, given), max_calls)
    found = study.execute(quiet=quiet)
    if not quiet:
        found.show()
    if (signal := study.interruption.signal) is not None:
        raise signal
    return found


class Probes(Study[Bisection]):
    """`dropped` narrows the search to those of the plan's cases, if it has any of them."""

    kind = "bisection"
    description = "Which change broke which cases."

    def __init__(
        self, candidates: Candidates, max_calls: int | None, dropped: Sequence[str] = ()
    ) -> None:
        plan = self._plan = candidates.plan
        super().__init__(plan.name, plan.redact)
        every = {each.case.name: each.case for each in plan.cases}
        self._cases = {name: every[name] for name in dropped if name in every} or every
        if max_calls is not None:
            whole_number(max_calls, "max_calls", least=1)
        self._limit = max_calls or usual_limit(len(self._cases))
        self._candidates, self._last = candidates, len(candidates.names) - 1
        self._search = Search(len(candidates.names), list(self._cases))
        self._capacity = Capacity(plan, plan.settings.concurrency)
        self._folder = plan.results.location / "bisections" / self.id
        self._attempts = defaultdict[int, list[tuple[str, AttemptResult]]](list)
        self._passed_over: dict[int, str] = {}
        self._calls = self.progress.total = 0
        self.warnings += self.encoder.texts(candidates.warnings)

    def dry_run(self) -> DryRun:
        candidates = self._candidates
        facts = {"candidates": candidates.names, "cases": [*self._cases], "max_calls": self._limit}
        ready = (
            f"{self.name} is ready: {count(self._last, candidates.noun)} after "
            f"{candidates.label(0)}, up to {candidates.label(self._last)}. It would look at "
            f"{count(len(self._cases), 'case')}, in at most {count(self._limit, 'call')}."
        )
        return DryRun(self.name, facts, [ready, *self.warnings])

    def execute(self, *, quiet: bool) -> Bisection:
        with closing(self._candidates), progress_bar(quiet) as self.progress.listener:
            return execute_study(self)

    def prepare(self) -> None:
        self._plan.prepare_judges()

    def overall_progress(self) -> Progress:
        return replace(self.progress, total=self.progress.total or 1)

    async def body(self, flow: StudyFlow) -> Bisection:
        async with aclosing(self._capacity):
            try:
                for step in self._search.steps():
                    if not await self._take(step, flow):
                        break
            except ConfigError as error:  # what was paid for is still reported
                self.stop(StopReason.FAULT, str(error))
            finally:
                await self._candidates.keep_only(())
        await flow.settle()
        return await asyncio.to_thread(self._conclude)

    async def _take(self, step: Step, flow: StudyFlow) -> bool:
        """Run a step's probes. False if the search must end."""
        calls = sum(len(probe.cases) for probe in step)
        for reason, why in self.members[-1].stops.items() if self.members else ():
            self.stop(reason, why)
        if self.members and (left := self.members[0].budget_left) is not None and left < 1e-9:
            self.stop(StopReason.BUDGET, f"the budget of ${self._plan.settings.budget:g} is spent")
        if self._calls + calls > self._limit:
            self.stop(StopReason.BUDGET, f"it would go over {self._limit:,} calls (--max-calls)")
        plans: list[Plan] = []
        if not self.stopped:
            await self._candidates.keep_only([0, self._last, *(each.candidate for each in step)])
            await self.until_interrupted(self._open(step, flow, plans))
        if len(plans) == len(step) and not self.stopped:
            self.progress.total += calls
            first = self.members[0] if self.members else None
            runs: list[Run] = []
            for probe, plan in zip(step, plans, strict=True):
                runs.append(Run(self._narrowed(plan, probe), beside=first))
                first = first or runs[0]
            await asyncio.gather(*map(partial(self._probe, flow), step, runs))
        return not self.stopped

    async def _open(self, step: Step, flow: StudyFlow, plans: list[Plan]) -> None:
        for probe in step:
            try:
                plans.append(await self._candidates.open(probe.candidate, flow))
            except ConfigError as error:
                self._pass_over(probe.candidate, str(error))

    def _narrowed(self, plan: Plan, probe: Probe) -> Plan:
        rows = ([self._cases[name]] * times for name, times in Counter(probe.cases).items())
        cases = [PlannedCase(each[0], jobs_for(each)) for each in rows]
        name = f"{shorten(plan.name, 190)} probe"
        return replace(plan, name=name, cases=cases, results=Results(self._folder), command=None)

    async def _probe(self, flow: StudyFlow, probe: Probe, run: Run) -> None:
        at, label = probe.candidate, self._candidates.label(probe.candidate)
        title = f"probe {len(self.members) + 1}: {label}"
        await flow.run(run, partial(self._work, run), title)
        self._calls += run.results.attempts_made()
        results = [(job.case.name, run.results.of_job(job)) for job in run.plan.jobs]
        made = [(case, attempt) for case, attempt in results if attempt]
        self._attempts[at] += made
        if crash := self._crash_of_its_own(at):
            self._pass_over(at, f"every call crashed, and none did on the bad end: {crash}")
        else:
            for case, attempt in made:
                self._search.record(at, case, _passes(attempt))
        passed = sum(_is_right(attempt) for _, attempt in made)
        self.progress.advance(len(made), len(made) - passed)
        self.notify(f"{title}, {passed:,} of {len(made):,} passed")
        for warning in run.warnings:
            self.warn(warning)
        if len(made) < len(results) or run.lost:
            self.stop(StopReason.FAULT, run.stopped or run.lost or "a probe did not finish")
        attempts = [attempt for _, attempt in self._attempts[at]]
        if len(attempts) >= _ERRORS_TO_PASS_OVER and not any(map(_is_evidence, attempts)):
            score = next(iter(attempts[-1].scores.values()))
            self._pass_over(at, f"no call could be scored: {score.explanation}")

    def _crash_of_its_own(self, at: int) -> str | None:
        """Such as a failed import within the subject, which is not the fault that is looked for."""
        made = self._attempts[at]
        if at in (0, self._last) or not (made and all(each.crashed for _, each in made)):
            return None
        cases = {case for case, _ in made}
        on_bad_end = (each for case, each in self._attempts[self._last] if case in cases)
        return None if any(each.crashed for each in on_bad_end) else made[-1][1].error

    async def _work(self, run: Run, session: Session, tasks: TaskRunner) -> None:
        async def run_cases() -> None:
            async with open_pipeline(run, tasks, self._capacity) as pipeline:
                await pipeline.work(run.plan.jobs)

        await session.work_through(tasks, run_cases)

    def _pass_over(self, at: int, why: str) -> None:
        self._passed_over[at] = why
        self._search.passed_over.add(at)
        self.notify(f"{self._candidates.label(at)} cannot run: {why}")
        if at in (0, self._last):
            end = f"the {'bad' if at else 'good'} end, {self._candidates.label(at)},"
            self.stop(StopReason.FAULT, f"{end} cannot run: {why}")

    def _conclude(self) -> Bisection:
        search, names = self._search, self._candidates.names
        if first := next(iter(search.breaks), None):
            suspects = list(first.suspects)
            probability = first.probability / len(suspects)
        else:
            suspects = search.suspects() if search.ends_differ else []
            probability = max(search.chances) if suspects else 0.0
        culprit = names[first.after] if first and len(suspects) == 1 else None
        if search.unjudged:
            self.warn(f"Errors hid the results of {listing(search.unjudged)} on an end.")
        if first and search.unexamined:
            self.warn(
                f"{count(len(search.unexamined), 'case')} did not run, and may have broken too."
            )
        ledgers = [run.ledger for run in self.members]
        usage = total(
            each for x in ledgers for each in (x.subject_usage(), x.user_usage(), x.judging().usage)
        )
        found = Bisection(
            name=self.name,
            culprit=culprit,
            probability=probability,
            suspects=[names[at] for at in suspects],
            calls=self._calls,
            conclusion=" ".join(self._sentences(suspects)),
            exit_code=0 if culprit else 3,
            ends_differ=search.ends_differ,
            breaks=list(map(self._breakage, search.breaks)),
            unexplained=search.unexplained if first else [],
            candidates=list(map(self._candidate, range(len(names)))),
            stopped=self.stopped,
            cost=usage.cost if usage else None,
            warnings=self.warnings,
            id=self.id,
            started=self.started,
            seconds=(datetime.now(UTC) - self.started).total_seconds(),
            folder=str(self._folder),
            flow_run_id=self.flow_run.id,
            url=self.flow_run.url,
        )
        found = self.encoder.record(found)
        try:
            (self._folder / "bisection.json").write(found.to_json())
        except (OSError, ConfigError) as error:
            self.warn(f"bisection.json is not written: {describe(error)}")
        return found

    def _sentences(self, suspects: Sequence[int]) -> Iterator[str]:
        search, candidates = self._search, self._candidates
        for each in search.breaks:
            labels = list(map(candidates.label, each.suspects))
            cases, sure = count(len(each.checks), "case"), percent(min(each.probability, 0.99))
            if len(labels) == 1:
                yield f"The {candidates.noun} {labels[0]} broke {cases} ({sure} probability)."
            else:
                yield f"One of {listing(labels)} broke {cases}; only the last of those can run."
        if search.breaks and (left := search.unexplained):
            yield f"That does not explain {listing(left)}."
        if suspects and not search.breaks:
            labels = list(map(candidates.label, suspects))
            yield f"The ends differ, but no {candidates.noun} reached 95%."
            yield f"The suspects: {listing(labels)}."
        if self.stopped:
            yield f"The search stopped, because {self.stopped.rstrip('.')}."
        elif search.unjudged and not search.ends_differ:
            yield "The ends were not shown to differ, but errors hid some of their results."
        elif not search.ends_differ:
            yield f"The ends do not differ for the worse on {count(len(self._cases), 'case')}."
            yield candidates.if_alike

    def _breakage(self, found: Break) -> Breakage:
        alone = len(found.suspects) == 1
        examples = (self._example(found, *check) for check in found.checks.items())
        return Breakage(
            suspects=[self._candidates.names[at] for at in found.suspects],
            probability=found.probability,
            cases=[case for case in self._cases if case in found.checks],
            commit=self._candidates.details(found.after, found.before) if alone else None,
            example=next(filter(None, examples), None),
        )

    def _example(self, found: Break, case: str, scorer: str) -> Example | None:
        """A pass and a miss, each of the most usual kind and then nearest to the break."""

        def nearest(places: range, passed: bool) -> AttemptResult | None:
            attempts = (x for at in places for name, x in self._attempts[at] if name == case)
            fitting = [x for x in attempts if _passes(x).get(scorer) is passed]
            reasons = Counter(x.scores[scorer].explanation for x in fitting)
            return max(fitting, key=lambda x: reasons[x.scores[scorer].explanation], default=None)

        before = nearest(range(found.before, -1, -1), True)
        after = nearest(range(found.after, self._last + 1), False)
        if before is None or after is None:
            return None
        asked = self._cases[case].input
        return Example(case=case, scorer=scorer, input=asked, before=before, after=after)

    def _candidate(self, at: int) -> Candidate:
        broken = {case: of for each in self._search.breaks for case, of in each.checks.items()}
        made = self._attempts[at]
        if broken:
            results = [_passes(x).get(broken[case]) for case, x in made if case in broken]
        else:
            results = [_is_right(x) for _, x in made if _is_evidence(x)]
        return Candidate(
            name=self._candidates.names[at],
            label=self._candidates.label(at),
            calls=len(made),
            passes=results.count(True),
            attempts=len(results) - results.count(None),
            passed_over=self._passed_over.get(at),
        )


def _passes(attempt: AttemptResult) -> Passes:
    """A crash is a miss, and so is a skip that the output caused.

    An error of a scorer or the harness, or a transient one, is no evidence.
    """
    return {
        scorer: None if score.status == "error" and not attempt.crashed else score.status == "pass"
        for scorer, score in attempt.scores.items()
        if score.status != "skip" or score.skipped_by in (None, "subject")
    }


def _is_right(attempt: AttemptResult) -> bool:
    return not any(score.missed for score in attempt.scores.values())


def _is_evidence(attempt: AttemptResult) -> bool:
    return any(passed is not None for passed in _passes(attempt).values())
