"""The last task of a run: apply the gate, write the report, and store the experiment."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from evalflow.core.encoder import Encoder
from evalflow.core.errors import ConfigError, describe
from evalflow.core.experiment import Experiment, PastRun, RunFacts
from evalflow.core.report import Breach, CaseResult, LastPass, RunRecord
from evalflow.core.usage import ReplayCounts, all_replays, is_replayed
from evalflow.core.values import shorten
from evalflow.gate import CaseAttempts, policy, trend
from evalflow.gate.baseline import passes
from evalflow.gate.causes import explained
from evalflow.gate.difference import expense, from_baseline
from evalflow.gate.experiments import experiment_of, merge_baseline, recent_after, runs_in
from evalflow.reports import Report
from evalflow.run.context import Context
from evalflow.run.state import Run, StopReason
from evalflow.run.work import Ending, StateName, Work
from evalflow.store.baselines import dump_experiment, save_experiment
from evalflow.store.history import key_of, read_last_green, summary_of
from evalflow.store.location import Location
from evalflow.store.runs import CASES_FILE, Timings, dump_cases
from evalflow.store.summary import read_summary

_STORING = 60.0
_MOST_WARNINGS = 10


class GateWork(Work):
    """The report is written first, then the baseline, then history: each needs the one before."""

    task = "gate"
    run: Run

    def __init__(self, run: Run, context: Context, finished: Sequence[CaseAttempts]) -> None:
        super().__init__(run, "gate", timeout=None, retries=0)
        self._context, self._finished = context, finished
        self._enters_history = run.plan.scope.history and not context.in_history
        self._unstored: Exception | None = None
        """What kept the run out of history."""
        self._last_green: PastRun | None = None
        self._successor: Experiment | None = None
        """The run's experiment against the last green run, if it was compared with another."""

    async def perform(self) -> Ending:
        if self._enters_history:
            await self._in_time(self._read_last_green())
        report = self._written = await asyncio.to_thread(self._decide)
        if self._enters_history:
            await self._in_time(self._enter_history(report))
        if self._unstored:
            self._note_unstored(report, self._unstored)
            report = self._amended(report)
        verdict: StateName = "Passed" if report.passed else "GateFailed"
        cancelled = self.run.interrupted and report.stopped
        return Ending("Cancelled" if cancelled else verdict, "; ".join(report.violations))

    def current_report(self) -> Report:
        """The report, written again if it lacks a warning."""
        if set(self.run.warnings) <= set(self._written.warnings):
            return self._written
        return self._write(self._written)

    def _decide(self) -> Report:
        self.run.close_journal()
        report = self._context.replayed or self._report(self._finished)
        reused = self.run.progress.reused
        report = report.model_copy(update={"reused": reused, "held_back": self._held_back(report)})
        if self._context.recent and not self._context.replayed:
            own = PastRun(**dict(report.experiment), run=self._facts(report))
            runs = [own, *self._context.recent]
            report = report.model_copy(update={"trend": trend(runs)})
        report = self._write(report)
        lost = self.run.lost
        self._save_baseline(report)
        return report if self.run.lost == lost else self._write(report)

    def _facts(self, report: Report) -> RunFacts:
        return self._context.folder.manifest.facts(report).model_copy(
            update={
                "baseline_file": report.baseline and self.run.plan.gate.baseline_name,
                "compare_file": self.run.plan.gate.compare_file,
                "expense": expense(report.cases),
            }
        )

    def _held_back(self, report: Report) -> str | None:
        """Why a run that could become the last green one does not, if it does not."""
        facts, green, gate = self._facts(report), self._last_green, self._context.gate
        if not self._enters_history or not (facts.passed and facts.complete) or facts.branch:
            return report.held_back
        if not policy.may_become_last_green(facts):
            return policy.MIXED if facts.mixed else "a later run had finished before it was resumed"
        if green is None or green == gate.reference.baseline:
            return None
        against_green = replace(gate, reference=replace(gate.reference, baseline=green))
        whole = policy.has_every_case(self.run.plan.scope)
        verdict = against_green.decide(self._finished, whole=whole)
        if not (whole or verdict.fresh):
            return f"it is only a sample of the cases in run {green.run.run_id}"
        if violations := verdict.violations:
            return f"it would fail against run {green.run.run_id} ({'; '.join(violations)})"
        self._successor = experiment_of(report.name, report.about, verdict, against_green)
        return None

    def _save_baseline(self, report: Report) -> None:
        plan, file = self.run.plan, self.run.plan.gate.save
        if file is None:
            return
        if why := policy.why_not_save(
            self._facts(report),
            lost=self.run.lost is not None,
            strict=plan.gate.limits.strict,
            is_baseline=plan.gate.saves_to_baseline,
            stopped=report.stopped is not None,
            replayed=is_replayed(report.replay),
            quick=plan.scope.quick,
        ):
            self.run.warn(f"{file} is left as it was, because {why}.")
            return
        try:
            ran = policy.still_there(plan.scope, report.cases)
            save_experiment(
                file, report.experiment, ran, plan.names.adopt, complete=report.complete
            )
        except Exception as error:
            self.run.lose(str(file), error)

    async def _in_time(self, step: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(1 if self.run.interrupted else _STORING):
                await step
        except Exception as error:
            self._enters_history, self._unstored = False, error

    def _note_unstored(self, report: Report, error: Exception) -> None:
        """A run that later runs should have compared with gets its pass once a resume stores it."""
        gate = self.run.plan.gate
        self.run.warn(f"This run is not in Prefect's history: {shorten(describe(error), 200)}")
        is_next_baseline = self._facts(report).green and not self._context.replayed
        if is_next_baseline and (gate.last_green or gate.limits.confirm):
            self.run.lost = (
                "the run passed, but is not in the history that later runs compare with; "
                "--resume stores it"
            )

    async def _read_last_green(self) -> None:
        """Read again now, since another run may have ended or been approved in the meantime."""
        plan = self.run.plan
        if plan.scope.branch is None:
            green = await read_last_green(self._context.history, plan.name)
            self._last_green = green and plan.names.adopt(green)

    async def _enter_history(self, report: Report) -> None:
        history, gate, green = self._context.history, self._context.gate, self._last_green
        experiment = dict(self._successor or report.experiment) | {"commit": report.commit}
        past = PastRun(**experiment, run=self._facts(report))
        if past.run.complete:  # it is green or may be approved, and so become the baseline
            ran = policy.still_there(self.run.plan.scope, report.cases)
            past = merge_baseline(green, past, ran)
        if gate.limits.confirm and policy.says_what_is_normal(past.run, past.run.baseline_file):
            past = past.model_copy(update={"origin": gate.reference.origins_after(past)})
        elif past.run.green and green:
            reference = replace(gate.reference, history=[green])
            past = past.model_copy(
                update={"origin": green.origin and reference.origins_after(past)}
            )
        key = key_of(past.name, past.run.branch)
        past = past.model_copy(update={"summary": summary_of(report)})
        green = green and green.model_copy(update={"summary": None})
        await history.add(key, self.run.encoder.record(policy.carrying(past, green)))
        try:
            await history.publish(key, report)
        except Exception as error:
            self.run.warn(f"Prefect does not show the report: {shorten(describe(error), 200)}")

    def _report(self, finished: Sequence[CaseAttempts]) -> Report:
        run, plan = self.run, self.run.plan
        context, reference = self._context, self._context.gate.reference
        whole, manifest = policy.has_every_case(plan.scope), context.folder.manifest
        if context.quick:
            verdict = context.quick.decide(finished, run.stopped)
        elif why := run.stops.get(StopReason.CANNOT_PASS):
            verdict = context.best_case.verdict(finished, why)
        else:
            verdict = context.gate.decide(finished, stopped=run.stopped, whole=whole)
        experiment = experiment_of(plan.name, plan.about, verdict, context.gate)
        if last := next((each for each in context.recent if each.run.complete), None):
            # History also has the runs that failed, which a baseline's own record lacks.
            recent = max(recent_after(last, experiment), experiment.recent, key=runs_in)
            experiment = experiment.model_copy(update={"recent": recent})
        experiment = experiment.model_copy(update={"commit": manifest.commit})
        good = reference.baseline.commit if reference.baseline else None
        before = reference.baseline and passes(reference.baseline, plan.gate.limits.pass_rule)
        difference = from_baseline(verdict, experiment, reference.baseline, context.recent)
        broke = verdict.exit_code == 1 and any(each.broke for each in verdict.scorers.values())
        run_id = manifest.run_id
        resume = plan.resume_command(run_id, quick=verdict.exit_code == 3)
        names = {each.case.name for each in finished}
        cases = list(map(_with_case_data, verdict.cases, finished))
        attempts = [attempt for each in finished for attempt in each.attempts]
        of_scorers = (text for each in plan.scorers for text in each.scorer.warnings(attempts))
        warnings = [*verdict.warnings, *_attempt_warnings(finished), *of_scorers]
        replay = all_replays(x.replay for each in finished for x in (*each.attempts, *each.extra))
        if replay == ReplayCounts() and plan.settings.replay is True:
            warnings.append(
                "Replay saw no model call. It sees those of httpx in the subject's own process."
            )
        return Report(
            **dict(verdict) | {"cases": self._with_last_passes(cases), "warnings": warnings},
            name=plan.name,
            about=plan.about,
            run_id=run_id,
            flow_run_id=context.flow_run.id,
            started=self._context.started,
            seconds=(datetime.now(UTC) - self._context.started).total_seconds(),
            complete=policy.is_complete(
                plan.scope,
                stopped=bool(run.stopped),
                fresh=verdict.fresh,
                replayed=is_replayed(replay),
            ),
            stopped=run.stopped,
            not_run=[each.case.name for each in plan.cases if each.case.name not in names],
            selection=shlex.join(plan.scope.selection) or None,
            sampled_from=plan.scope.cases_in_data if plan.scope.sampled else None,
            baseline=manifest.baseline,
            baseline_pass_rate=before.share if before and before.attempts else None,
            difference=None if verdict.quick else difference,
            commit=manifest.commit,
            baseline_commit=good,
            branch=manifest.branch,
            strict=plan.gate.limits.strict,
            resumed_from=manifest.resumed_from,
            repeats=max(len(each.jobs) for each in plan.cases),
            reused=run.progress.reused,
            rerun=plan.failures and plan.failures.after(cases),
            replay=replay,
            subject_usage=run.ledger.subject_usage(),
            user_usage=run.ledger.user_usage(),
            judging=run.ledger.judging(),
            trend=None,
            folder=str(self._context.folder.location),
            url=context.flow_run.url,
            command=shlex.join(plan.command) if plan.command else None,
            resume_command=None if manifest.stored_outputs else resume,
            failed_command=plan.failed_command(run_id),
            bisect_command=plan.bisect_command(good, manifest.commit) if broke else None,
            experiment=experiment,
        )

    def _with_last_passes(self, cases: list[CaseResult]) -> list[CaseResult]:
        """Each report hands its last passes on, so only the previous one is read."""
        missed = any(score.missed for case in cases for score in case.scores.values())
        if not (missed and self.run.plan.scope.history):
            return cases
        if (previous := self._previous_report()) is None:
            return cases
        before = {case.name: case for case in previous.cases}
        return [
            _with_last_pass(case, before[case.name], previous, self.run.encoder)
            if case.name in before
            else case
            for case in cases
        ]

    def _previous_report(self) -> RunRecord | None:
        """That of the latest complete run before this one, on its branch or the main line."""
        plan, own = self.run.plan, self._context.folder.manifest
        with suppress(ConfigError, OSError):  # the verdict does not depend on it
            earlier = (
                folder
                for folder in plan.results.runs(plan.name)
                if folder.manifest.started < own.started
                and folder.manifest.branch in (None, own.branch)
                and not folder.manifest.selection
            )
            for folder in earlier:
                with suppress(ConfigError):
                    if (summary := read_summary(folder.location)) and summary.complete:
                        return folder.report(RunRecord)
        return None

    def _write(self, report: Report) -> Report:
        """Encode the report, with the warnings and losses so far, write it and return it."""
        report = self.run.encoder.record(self._amended(report))
        # Titles are made of what is already redacted, as a part of a secret would not be found.
        report = explained(report, self._context.gate.reference.baseline)
        lost, unwritten = self.run.lost, []
        for file, render in self._files(report):
            try:
                file.write(render())
            except Exception as error:
                self.run.lose(str(file), error)
                unwritten.append(str(file))
        if self.run.lost != lost:
            # A file that did get written must not say "passed" if another did not.
            return self._write(report)
        if others := [file for file in unwritten if file not in (lost or "")]:
            self.run.warn(f"Not written either: {', '.join(others)}")
        return self._amended(report)

    def _amended(self, report: Report) -> Report:
        warnings = list(dict.fromkeys([*self.run.warnings, *report.warnings]))
        report = report.model_copy(update={"warnings": warnings})
        lost = self.run.lost
        if lost is None or any(lost in violation for violation in report.violations):
            return report
        return report.model_copy(
            update={
                "passed": False,
                "exit_code": report.exit_code or 3,
                "violations": [*report.violations, lost],
                "breaches": [*report.breaches, Breach(kind="no-verdict", message=lost)],
            }
        )

    def _files(self, report: Report) -> list[tuple[Location, Callable[[], str]]]:
        here = self._context.folder.location
        formats = {"json": report.to_json, "html": report.html, "junit": report.junit}
        copies = [(file, formats[kind]) for kind, file in self.run.plan.copies.items()]
        if self._context.replayed:  # a stored verdict is final
            return [*copies]
        plan = self.run.plan
        cases = [each.case for each in plan.cases]
        return [
            (here / "report.json", report.to_json),
            (here / "experiment.json", lambda: dump_experiment(report.experiment)),
            (here / "report.html", report.html),
            (here / "timings.json", lambda: self._timings(report).model_dump_json()),
            (here / CASES_FILE, lambda: dump_cases(cases, plan.redact, recorded=not plan.subject)),
            *copies,
        ]

    def _timings(self, report: Report) -> Timings:
        seconds = dict(self._context.timings)
        for case in report.cases:
            live = (each for each in case.attempts if not is_replayed(each.replay))
            if times := [each.seconds for each in live if each.seconds is not None]:
                now = sum(times) / len(times)
                seconds[case.name] = round((now + seconds.get(case.name, now)) / 2, 3)
        known = self.run.plan.fingerprints.cases if report.complete else seconds
        return Timings(seconds={name: seconds[name] for name in known if name in seconds})


def _attempt_warnings(finished: Sequence[CaseAttempts]) -> list[str]:
    """The warnings of the attempts, each once."""
    attempts = (attempt for each in finished for attempt in (*each.attempts, *each.extra))
    found = list(dict.fromkeys(text for attempt in attempts for text in attempt.warnings))
    if len(found) > _MOST_WARNINGS:
        more = len(found) - _MOST_WARNINGS
        found[_MOST_WARNINGS:] = [f"The attempts in report.json have {more:,} more warnings."]
    return found


def _with_last_pass(
    case: CaseResult, before: CaseResult, previous: RunRecord, encoder: Encoder
) -> CaseResult:
    """The case with the earlier attempt that passed most of what it misses now, if any did."""
    missed = [name for name, score in case.scores.items() if score.missed]
    if not missed or before.input != encoder.value(case.input):
        return case

    def passes(each: LastPass) -> int:
        return sum(bool(each.attempt.scores.get(name)) for name in missed)

    run_id, started = previous.run_id, previous.started
    known = [LastPass(run_id=run_id, started=started, attempt=each) for each in before.attempts]
    best = max(filter(None, [*known, before.last_pass]), key=passes)
    return case.model_copy(update={"last_pass": best}) if passes(best) else case


def _with_case_data(result: CaseResult, tried: CaseAttempts) -> CaseResult:
    """Add the parts of the case that the report shows and the gate does not need."""
    case = tried.case
    # These columns are shown as the turns, the state and so on, where they could be read as such.
    shown = {"expected_state", *(["turns", "messages"] if result.attempts[0].turns else [])}
    metadata = {key: value for key, value in case.metadata.items() if key not in shown}
    return result.model_copy(update={"metadata": metadata, "expected_state": case.expected_state})
