"""Carries out a comparison: keeps its variants in step, stops the beaten ones, and reports."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any

from evalflow.core.encoder import Encoder
from evalflow.core.errors import ConfigError, describe
from evalflow.core.secrets import Redactor
from evalflow.engine import execute_study
from evalflow.gate import Gate, Limits, Reference
from evalflow.gate.pairwise import PairwiseTests, VariantCase, shuffled, side_by_side
from evalflow.reports import Report, progress_bar
from evalflow.run import Job
from evalflow.run.group import RunGroup
from evalflow.run.loader import check_not_loading
from evalflow.run.pipeline import Capacity, Scheduler
from evalflow.run.session import Session
from evalflow.run.state import ProgressListener, Run, StopReason
from evalflow.run.work import TaskRunner
from evalflow.settings import OFFERS, EvaluationArguments, Given, keywords
from evalflow.store.location import Location
from evalflow.studies.compare.plan import (
    MOST_VARIANTS,
    ComparisonManifest,
    ComparisonPlan,
    Comparisons,
    plan_comparison,
)
from evalflow.studies.compare.ranking import rank, rank_stored_runs
from evalflow.studies.compare.report import Comparison, print_comparison

FOR_VARIANTS = [name for name, offer in OFFERS.items() if offer.compare]


def compare_variants(
    evaluation: EvaluationArguments,
    variants: Mapping[str, Any],
    *,
    stop_early: bool | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Comparison:
    """Run several subjects on the same cases, and find out which beat which.

    The chance of any false claim is at most 5%. The variants share the evaluation's budget,
    concurrency and judge cache, and leave its baseline and history alone.

    Args:
        evaluation: Gives the cases, scorers and limits. Its own subject is not run.
        variants: The subjects by name, 2 to 64 of them. `grid` builds such a dict.
        stop_early: Take the cases in a random order, and stop calling a variant once it is
            beaten. Off by default, and on a resume as it was.
        quiet: Print no progress bar and no table.
        **settings: Those of the [settings](settings.md) that a comparison takes. `seed` also
            decides the order for `stop_early`, and `resume` takes up a comparison.

    Returns:
        The comparison, which has also been written to its folder. If the budget ran out, or errors
        leave a pair open, its `exit_code` is 3.

    Raises:
        ConfigError: Something is wrong with the evaluation or a variant, and nothing was called.

    Example:
        `compare_variants(evaluation, {"short": agent_a, "cot": agent_b}).best`
    """
    check_not_loading()
    given = keywords("compare_variants", settings, FOR_VARIANTS)
    plan = plan_comparison(evaluation, variants, given, stop_early)
    with nullcontext() if quiet else progress_bar() as listener:
        runs = VariantRuns(plan, listener)
        comparison = execute_study(runs)
    if not quiet:
        print_comparison(comparison)
    if (signal := runs.interruption.signal) is not None:
        raise signal
    return comparison


def compare_stored_runs(
    targets: Sequence[str], find: Callable[[str], Report], given: Given
) -> Comparison:
    """Compare runs that were made apart. `find` reads the report that a target names."""
    if len(targets) > MOST_VARIANTS:
        raise ConfigError(f"A comparison takes at most {MOST_VARIANTS} runs, not {len(targets):,}.")
    reports = list(map(find, targets))
    if len(runs := {report.run_id: report for report in reports}) < len(reports):
        raise ConfigError("One run is named twice. Give different runs.")
    found = rank_stored_runs(runs)
    comparison = Comparison(
        **dict(found),
        name=", ".join(dict.fromkeys(report.name for report in reports)),
        started=datetime.now(UTC),
        planned_attempts=sum(each.attempts for each in found.variants.values()),
    )
    copies = {"html": given.get("html_out"), "json": given.get("json_out")}
    files = [(kind, Location.of(path)) for kind, path in copies.items() if path]
    for kind, file in files:
        file.check_writable(f"--{kind}-out")
    return write_comparison(comparison, files, Redactor())


class VariantRuns(RunGroup[Comparison]):
    """The runs of one comparison, by variant."""

    kind = "comparison"
    description = "Which variant is better, and on which cases they differ."

    def __init__(self, plan: ComparisonPlan, listener: ProgressListener | None = None) -> None:
        super().__init__(plan.name, plan.variants, listener)
        self.plan = plan
        self._store = Comparisons(plan.first.results)
        names = [planned.case.name for planned in plan.first.cases]
        self._order = shuffled(names, plan.seed) if plan.stop_early else names
        self._lockstep = _Lockstep(
            self.runs, self._order, self.capacity, stop_early=plan.stop_early
        )

    async def begin(self, run_ids: Mapping[str, str]) -> None:
        plan = self.plan
        manifest = ComparisonManifest(
            name=plan.name,
            id=self.id,
            runs=dict(run_ids),
            stop_early=plan.stop_early,
            seed=plan.seed,
        )
        try:
            await asyncio.to_thread(self._store.write, manifest)
        except (OSError, ConfigError) as error:
            self.abandon(f"the comparison could not be written: {describe(error)}")
        self._lockstep.settle()  # on a resume, the journals may already show who is beaten

    def schedule(self, member: str) -> tuple[Sequence[Job], Scheduler]:
        return self._lockstep.jobs(member), _Turns(self._lockstep, member)

    async def work(self, member: str, session: Session, tasks: TaskRunner) -> None:
        try:
            await super().work(member, session, tasks)
        finally:
            self._lockstep.leave(member)

    def abandon(self, why: str) -> None:
        super().abandon(why)
        self._lockstep.wake()

    def conclude(self, reports: Mapping[str, Report]) -> Comparison:
        """Compare the variants' reports, and write the comparison's files."""
        plan = self.plan
        firsts = [next(iter(run.stops.items())) for run in self.runs.values() if run.stops]
        stopped = next((why for reason, why in firsts if reason is not StopReason.NOT_NEEDED), None)
        found = rank(
            reports,
            self._order,
            has_pass_rule=plan.first.gate.limits.pass_rule is not None,
            stop_early=plan.stop_early,
            stopped=stopped,
        )
        losses = [run.lost for run in self.runs.values() if run.lost]
        warnings = [*plan.warnings, *losses, *found.warnings, *self._warnings(), *self.warnings]
        amended = {
            "variants": {
                name: each.model_copy(update={"attempts": self.runs[name].results.attempts_made()})
                for name, each in found.variants.items()
            },
            "warnings": warnings,
            "exit_code": 3 if losses else found.exit_code,
        }
        folder = self._store.folder(self.id)
        comparison = Comparison(
            **dict(found) | amended,
            name=plan.name,
            id=self.id,
            started=self.started,
            seconds=(datetime.now(UTC) - self.started).total_seconds(),
            planned_attempts=sum(len(list(each.jobs)) for each in plan.variants.values()),
            seed=plan.seed if plan.stop_early else None,
            flow_run_id=self.flow_run.id,
            url=self.flow_run.url,
            folder=str(folder),
            resume_command=plan.first.resume_command(self.id),
        )
        files = [(kind, folder / f"comparison.{kind}") for kind in ("json", "html")]
        return write_comparison(comparison, [*files, *plan.copies.items()], plan.redact)

    def _warnings(self) -> list[str]:
        """The runs' warnings, each once, naming its variants unless it is about them all."""
        whose: dict[str, list[str]] = {}
        for name, run in self.runs.items():
            for warning in run.warnings:
                whose.setdefault(warning, []).append(name)
        return [
            warning if len(names) == len(self.runs) else f"{'; '.join(names)}: {warning}"
            for warning, names in whose.items()
        ]


def write_comparison(
    comparison: Comparison, files: Sequence[tuple[str, Location]], redact: Redactor
) -> Comparison:
    """Write it in each format and place. If that fails anywhere, what is returned says so."""
    comparison = Encoder(redact).record(comparison)
    for at, (kind, file) in enumerate(files):
        try:
            file.write(comparison.html() if kind == "html" else comparison.to_json())
        except (OSError, ConfigError) as error:
            warnings = [*comparison.warnings, f"{file} is not written: {describe(error)}"]
            failed = comparison.model_copy(update={"exit_code": 3, "warnings": warnings})
            return write_comparison(failed, [*files[:at], *files[at + 1 :]], redact)
    return comparison


class _Lockstep:
    """Lets a variant start a case only when all the others have come to it."""

    def __init__(
        self, runs: Mapping[str, Run], order: Sequence[str], capacity: Capacity, *, stop_early: bool
    ) -> None:
        self._runs, self._order = runs, order
        self._index = {case: index for index, case in enumerate(order)}
        self._cases = {
            name: {planned.case.name: planned for planned in run.plan.cases}
            for name, run in runs.items()
        }
        self._at = dict.fromkeys(runs, 0)
        """The case that each variant has come to, until it leaves."""
        self._over: set[tuple[str, str]] = set()
        self._moved = asyncio.Event()
        self._tests = PairwiseTests(list(runs), stop_early=True) if stop_early else None
        self._settled = 0
        """How many cases the tests have been given. They take them strictly in order."""
        # Enough to keep every slot busy. Beyond that, calls would be wasted while one case hangs.
        slots = capacity.concurrency + sum(judge.concurrency for judge in capacity.judges)
        self._lead = 2 * slots if stop_early else len(order)
        plan = next(iter(runs.values())).plan
        limits = Limits(pass_rule=plan.gate.limits.pass_rule)
        self._has_pass_rule = limits.pass_rule is not None
        self._gate = Gate([each.name for each in plan.scorers], limits, Reference())

    def jobs(self, name: str) -> list[Job]:
        return [job for case in self._order for job in self._cases[name][case].jobs]

    async def turn(self, name: str, job: Job) -> None:
        index = self._index[job.case.name]
        if self._at[name] != index:
            self._at[name] = index
            self.wake()
        while not self._runs[name].stopped and not self._may_start(index):
            await self._moved.wait()

    def done(self, name: str, job: Job) -> None:
        self._over.add((name, job.key))
        self.settle()
        self.wake()

    def leave(self, name: str) -> None:
        del self._at[name]
        self.wake()

    def wake(self) -> None:
        self._moved.set()
        self._moved.clear()

    def settle(self) -> None:
        """Give the tests each case that all variants have finished, and stop the beaten ones."""
        tests = self._tests
        while tests and tests.running and self._settled < len(self._order):
            case, running = self._order[self._settled], list(tests.running)
            if not all(self._has_finished(name, case) for name in running):
                return
            sides = {}
            for name in running:
                tried = self._runs[name].results.of_case(self._cases[name][case], [])
                if tried is None:  # the run was stopped before all its scores came
                    return
                verdict = self._gate.decide([tried])
                sides[name] = VariantCase.all_of(verdict, has_pass_rule=self._has_pass_rule)[case]
            tests.add(side_by_side(sides))
            self._settled += 1
            for name in (name for name in running if name not in tests.running):
                winners = " and ".join(tests.beaten_by(name))
                why = f"{winners} had beaten it" if winners else "every other variant was beaten"
                self._runs[name].stop(StopReason.NOT_NEEDED, f"{why} (stop_early)")

    def _has_finished(self, name: str, case: str) -> bool:
        results, jobs = self._runs[name].results, self._cases[name][case].jobs
        return all((name, job.key) in self._over or not results.due(job) for job in jobs)

    def _may_start(self, index: int) -> bool:
        others = (at for name, at in self._at.items() if not self._runs[name].stopped)
        return index <= min(others) and index < self._settled + self._lead


class _Turns(Scheduler):
    """One variant's view of the lockstep."""

    def __init__(self, step: _Lockstep, name: str) -> None:
        self._step, self._name = step, name

    async def turn(self, job: Job) -> None:
        await self._step.turn(self._name, job)

    def done(self, job: Job) -> None:
        self._step.done(self._name, job)
