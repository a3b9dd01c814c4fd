"""Carries out a comparison: keeps its variants in step, stops the beaten ones, and reports."""

import asyncio
import shlex
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from evalflow.core.encoder import Encoder
from evalflow.core.errors import ConfigError, describe
from evalflow.core.names import new_run_id
from evalflow.core.origin import program
from evalflow.core.secrets import Redactor
from evalflow.engine import execute_study
from evalflow.judges.prefer import Preference
from evalflow.reports import Report, progress_bar
from evalflow.run import Run
from evalflow.run.judge_queue import JudgeSlots
from evalflow.run.loader import check_not_loading
from evalflow.run.pipeline import Capacity, open_pipeline
from evalflow.run.plan import judges_of
from evalflow.run.session import Session
from evalflow.run.state import Progress, ProgressListener, StopReason, overall
from evalflow.run.study import Study, StudyFlow
from evalflow.run.work import TaskRunner
from evalflow.settings import OFFERS, EvaluationArguments, Given, Pathish, keywords
from evalflow.store.labels import DEFAULT_LABELS, read_pair_labels
from evalflow.store.location import Location
from evalflow.store.runs import DEFAULT_RESULTS, Results
from evalflow.studies.compare.criteria import ByPreference
from evalflow.studies.compare.in_step import VariantsInStep
from evalflow.studies.compare.plan import (
    ComparisonManifest,
    ComparisonPlan,
    Comparisons,
    plan_comparison,
)
from evalflow.studies.compare.preferences import Preferences
from evalflow.studies.compare.ranking import judging_of, rank, rank_stored_runs
from evalflow.studies.compare.report import Comparison
from evalflow.studies.label.pairs import with_labels

T = TypeVar("T")

FOR_VARIANTS = [name for name, offer in OFFERS.items() if offer.compare]


def compare_variants(
    evaluation: EvaluationArguments,
    variants: Mapping[str, Any],
    *,
    by: str | Preference | None = None,
    labels: Pathish | None = None,
    stop_early: bool | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Comparison:
    """Run several subjects on the same cases, and find out which beat which.

    The chance of any false claim is at most 5%. The variants share the evaluation's budget,
    concurrency and judge cache, and leave its baseline and history alone.

    Args:
        evaluation: Gives the cases, scorers and limits. Its own subject is not run.
        variants: The subjects by name, 2 to 64 of them. `grid` builds such a dict. The report of a
            stored run may stand for a subject: its outputs are used.
        by: What decides, in place of the pass rate: the name of a scorer or a metric, or
            `prefer(...)`. A minus before a name, as in "-words", says that lower is better.
        labels: The file that `evalflow label` wrote. By default labels.jsonl, if there is one.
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
    plan = plan_comparison(evaluation, variants, given, stop_early, by=by, labels=labels)
    with progress_bar(quiet) as listener:
        runs = VariantRuns(plan, listener)
        comparison = execute_study(runs)
    if not quiet:
        comparison.show()
    if (signal := runs.interruption.signal) is not None:
        raise signal
    return comparison


def compare_stored_runs(
    runs: Mapping[str, Report],
    given: Given,
    by: str | None = None,
    labels: str = DEFAULT_LABELS,
) -> Comparison:
    """Compare runs that were made apart, by the scores that they have."""
    found = rank_stored_runs(runs, by)
    comparison = Comparison(
        **dict(found),
        name=", ".join(dict.fromkeys(report.name for report in runs.values())),
        started=datetime.now(UTC),
        planned_attempts=sum(each.attempts for each in found.variants.values()),
    )
    copies = {"html": given.get("html_out"), "json": given.get("json_out")}
    files = [(kind, Location.of(path)) for kind, path in copies.items() if path]
    for kind, file in files:
        file.check_writable(f"--{kind}-out")
    if comparison.by.judges:  # it needs a folder, for labels to correct
        results = Results(Location.of(given.get("results_dir", DEFAULT_RESULTS)))
        id = new_run_id(comparison.name, comparison.started)
        folder = Comparisons(results).folder(id)
        stored = {"id": id, "folder": str(folder), "label_command": _label(id, results, labels)}
        given_labels = read_pair_labels(labels, comparison.name)
        comparison = with_labels(comparison.model_copy(update=stored), runs, given_labels)
        files += _files_in(folder)
    return write_comparison(comparison, files, Redactor())


def _files_in(folder: Location) -> list[tuple[str, Location]]:
    return [(kind, folder / f"comparison.{kind}") for kind in ("json", "html")]


def _label(id: str, results: Results, labels: str) -> str:
    """The command that checks a comparison's judge."""
    words = [program("evalflow"), "label", id]
    if str(results.location) != DEFAULT_RESULTS:
        words += ["--results-dir", str(results.location)]
    return shlex.join(words + (["--labels", labels] if labels != DEFAULT_LABELS else []))


class VariantRuns(Study[Comparison]):
    """The runs of one comparison, side by side. They share one budget and one limit on calls."""

    kind = "comparison"
    description = "Which variant is better, and on which cases they differ."

    def __init__(self, plan: ComparisonPlan, listener: ProgressListener | None = None) -> None:
        super().__init__(plan.name, plan.first.redact, listener)
        self.plan, self._store = plan, Comparisons(plan.first.results)
        self.runs: dict[str, Run] = {}
        for name, variant in plan.variants.items():
            beside = next(iter(self.runs.values()), None)
            self.runs[name] = Run(variant, listener and self.show_progress, beside=beside)
        self._first = next(iter(self.runs.values()))
        """Stopping it does so to them all."""
        concurrency = min(each.settings.concurrency for each in plan.variants.values())
        self._capacity = Capacity(plan.first, concurrency)
        self._preference = plan.criterion if isinstance(plan.criterion, ByPreference) else None
        for judge in judges_of([self._preference.scorer] if self._preference else []):
            self._capacity.judges.setdefault(judge, JudgeSlots(judge.concurrency))
        self._lockstep = VariantsInStep(plan, self.runs, self._capacity)
        self._run_ids: dict[str, str] = {}
        self._all_open = asyncio.Event()
        self._why_unjudged: str | None = None

    def prepare(self) -> None:
        self._first.prepare()
        for judge in self._capacity.judges.keys() - self._first.plan.judges:
            judge.prepare()

    def overall_progress(self) -> Progress:
        return overall(self.runs.values())

    async def body(self, flow: StudyFlow) -> Comparison:
        started: dict[str, asyncio.Task[Report]] = {}
        async with aclosing(self._capacity):
            try:
                for name, run in self.runs.items():
                    report = await self._or_abandon(flow.start(run, partial(self._work, name)))
                    started[name] = asyncio.create_task(self._or_abandon(report))
            finally:
                await asyncio.gather(*started.values(), return_exceptions=True)
            reports = {name: report.result() for name, report in started.items()}
        await flow.settle()
        return await asyncio.to_thread(self.conclude, reports)

    async def _work(self, name: str, session: Session, tasks: TaskRunner) -> None:
        """One variant's cases and its gate. No case starts until every run has its folder."""
        try:
            self._run_ids[name] = session.run_id
            if len(self._run_ids) == len(self.runs):
                await self._begin()
            cases = partial(self._run_cases, name, tasks)
            await session.work_through(tasks, cases, always=self._preference is not None)
        finally:
            self._lockstep.leave(self.runs[name])

    async def _begin(self) -> None:
        plan = self.plan
        manifest = ComparisonManifest(
            name=plan.name,
            id=self.id,
            runs={name: self._run_ids[name] for name in self.runs},
            stop_early=plan.stop_early,
            seed=plan.seed,
            by=plan.by and plan.redact(plan.by if isinstance(plan.by, str) else plan.by.text),
            by_preference=isinstance(plan.by, Preference),
        )
        try:
            await asyncio.to_thread(self._store.write, manifest)
        except (OSError, ConfigError) as error:
            self._abandon(f"the comparison could not be written: {describe(error)}")
        self._lockstep.settle()  # on a resume, the journals may already show who is beaten
        self._all_open.set()

    async def _run_cases(self, name: str, tasks: TaskRunner) -> None:
        run, step, capacity = self.runs[name], self._lockstep, self._capacity
        await self._all_open.wait()
        async with asyncio.TaskGroup() as group:
            # A variant's run pays for its preferences and keeps them, so it stays open for them.
            if self._preference:
                group.create_task(Preferences(self._preference, name, step, tasks, capacity).ask())
            async with open_pipeline(run, tasks, capacity, step) as pipeline:
                await pipeline.work(step.jobs(run))
        if self._preference:
            self._why_unjudged = self._why_unjudged or run.stops.get(StopReason.BUDGET)

    async def _or_abandon(self, step: Awaitable[T]) -> T:
        try:
            return await step
        except Exception as error:
            self._abandon(f"another run could not go on: {describe(error)}")
            raise

    def _abandon(self, why: str) -> None:
        """Stop every run, including those that are waiting for one that will not open."""
        self._first.stop(StopReason.FAULT, why)
        self._all_open.set()
        self._lockstep.wake()

    def conclude(self, reports: Mapping[str, Report]) -> Comparison:
        """Compare the variants' reports, and write the comparison's files."""
        plan = self.plan
        firsts = [next(iter(run.stops.items())) for run in self.runs.values() if run.stops]
        stopped = next((why for reason, why in firsts if reason is not StopReason.NOT_NEEDED), None)
        found = rank(
            reports,
            self._lockstep.groups,
            plan.criterion,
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
            # A budget may run out on the preferences, once each run has all its own results.
            "stopped": found.stopped and (stopped or self._why_unjudged or found.stopped),
            "judging": judging_of(run.ledger.judging() for run in self.runs.values()),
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
            label_command=found.by.judges and _label(self.id, plan.first.results, plan.labels_file),
        )
        comparison = with_labels(Encoder(plan.redact).record(comparison), reports, plan.labels)
        return write_comparison(comparison, [*_files_in(folder), *plan.copies.items()], plan.redact)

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
