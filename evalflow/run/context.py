"""What a run finds and decides before its first call: its folder, its baseline and its history."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from evalflow.core.errors import ConfigError, describe
from evalflow.core.experiment import Experiment, PastRun, RunFacts, watched_pairs
from evalflow.gate import WINDOW, Gate, policy
from evalflow.gate.best_case import BestCase
from evalflow.gate.policy import Resumption
from evalflow.gate.quick import QuickGate
from evalflow.reports import Report
from evalflow.run.quick import quick_gate
from evalflow.run.resume import check_subject, surroundings
from evalflow.run.state import Run
from evalflow.store.history import History, Past, read_last_green, read_past, read_since
from evalflow.store.journal import Entry, open_journal, read_journal, retrials_of
from evalflow.store.location import locked
from evalflow.store.runs import Manifest, RunFolder


@dataclass(frozen=True)
class FlowRunInfo:
    """What a run records about the flow run that carries it out."""

    id: str
    is_retry: bool = False
    url: str | None = None


@dataclass(frozen=True, kw_only=True)
class Context:
    folder: RunFolder
    history: History
    recent: list[PastRun]
    """For the trend."""
    gate: Gate
    timings: Mapping[str, float]
    """Each case's seconds in earlier runs."""
    best_case: BestCase
    quick: QuickGate | None
    suspects: Sequence[str]
    """For `--fail-fast`: the cases that have missed lately, the latest first."""
    started: datetime
    flow_run: FlowRunInfo
    replayed: Report | None = None
    """The stored report of a resumed run that has its verdict and nothing left to do."""
    in_history: bool = False
    """History already has that verdict."""


@dataclass(frozen=True)
class _Earlier:
    """The run that is being resumed."""

    folder: RunFolder
    how: Resumption
    report: Report | None
    in_history: bool
    overtaken: bool


async def open_context(
    run: Run, history: History, flow_run: FlowRunInfo, locks: ExitStack
) -> Context:
    """Make or reopen the run's folder, and lock it until `locks` is closed."""
    plan, started = run.plan, datetime.now(UTC)
    results = plan.results
    earlier = None
    if resumed := _earlier_try(run, flow_run) or plan.resume:
        check_subject(resumed.manifest, plan.subject_fingerprint, plan.settings)
        await asyncio.to_thread(locks.enter_context, locked(resumed.location))
        await asyncio.to_thread(run.ledger.extend, read_journal(resumed.location))
        run.results.retrial = frozenset(run.ledger.next_retrial().crashes.values())
        earlier = await _examine(run, history, resumed)
    past = await _read_past(run, history)
    baseline, baseline_name = _baseline(run, past, earlier)
    best_case = plan.best_case(baseline, past.normal)
    quick = await asyncio.to_thread(quick_gate, plan, best_case, run.warn)
    timings = results.timings(plan.name)
    suspects = _suspects(run, past, baseline) if plan.settings.fail_fast else []

    manifest = plan.manifest(started, flow_run.id, baseline_name)
    around = await asyncio.to_thread(_surroundings, run)
    folder = _folder(run, manifest.model_copy(update={"surroundings": around}), earlier)
    if earlier is None or earlier.how is Resumption.NEW_RUN:
        await asyncio.to_thread(locks.enter_context, locked(folder.location))
        if earlier:
            folder.copy_journal(earlier.folder)
    replayed = earlier.report if earlier and earlier.how is Resumption.REPLAY else None
    if replayed is None:
        folder.write(baseline)
    run.begin(open_journal(folder.location))
    if earlier and replayed is None:
        await _begin_retrial(run, earlier.folder)

    return Context(
        folder=folder,
        history=history,
        recent=[each for each in past.recent if each.run.run_id != folder.manifest.run_id],
        gate=best_case.gate,
        timings=timings,
        best_case=best_case,
        quick=quick,
        suspects=suspects,
        started=started,
        flow_run=flow_run,
        replayed=replayed,
        in_history=replayed is not None and earlier is not None and earlier.in_history,
    )


def _earlier_try(run: Run, flow_run: FlowRunInfo) -> RunFolder | None:
    """If Prefect is retrying this flow run, the folder of its last try, which is then resumed."""
    plan = run.plan
    can_resume = flow_run.is_retry and plan.scope.is_current
    folders = plan.results.runs(plan.name) if can_resume else ()
    return next((each for each in folders if each.manifest.flow_run_id == flow_run.id), None)


async def _examine(run: Run, history: History, folder: RunFolder) -> _Earlier:
    plan, manifest = run.plan, folder.manifest
    try:
        stored = await read_since(history, plan.name, manifest.facts())
    except Exception as error:
        _without_history(run, error)
        stored = []
    in_history = any(each.run_id == manifest.run_id and not each.inconclusive for each in stored)
    report = None
    has_verdict = (folder.location / "report.json").read() is not None
    try:
        report = folder.report(Report)
        has_verdict = not report.inconclusive
    except ConfigError:  # there is none, or it is damaged and may have held a verdict
        pass
    changed = policy.changed_config(manifest.terms, plan.digests)
    how = policy.how_to_resume(
        same_config=None if changed is None else not changed,
        has_verdict=has_verdict or in_history,
        work_left=report is None or report.inconclusive or run.results.work_left(),
    )
    if how is Resumption.NEW_RUN:
        why = f"its {' and '.join(changed)} changed" if changed else "it already has a verdict"
        run.warn(f"Run {manifest.run_id} is left as it was, since {why}. This new run reuses it.")
    later: list[RunFacts] = [each for each in stored if each.run_id != manifest.run_id]
    later += plan.results.finished_since(manifest)
    overtaken = any(policy.overtakes(each, plan.scope.branch) for each in later)
    return _Earlier(folder, how, report, in_history, overtaken or manifest.overtaken)


async def _begin_retrial(run: Run, resumed: RunFolder) -> None:
    """Give each crash its one more call, unless another resume of the same run has."""
    if not run.results.retrial:
        return
    for entry in await asyncio.to_thread(_retried_elsewhere, run, resumed):
        if not run.ledger.holds(entry):
            run.keep(entry)
    retrial = run.ledger.next_retrial()
    run.results.retrial = frozenset(retrial.crashes.values())
    if retrial.crashes:
        run.keep(retrial)


def _retried_elsewhere(run: Run, resumed: RunFolder) -> list[Entry]:
    """The results that other resumes of this run got for its crashes, from their own journals."""
    found: list[Entry] = []
    for relative in run.plan.results.relatives(resumed.manifest):
        found += retrials_of(run.results.retrial, list(read_journal(relative.location)))
    return found


async def _read_past(run: Run, history: History) -> Past:
    plan, gate = run.plan, run.plan.gate
    if not plan.scope.history:
        return Past()
    try:
        past = await read_past(
            history,
            plan.name,
            room=len(plan.cases) * len(plan.scorers),
            normal=bool(gate.limits.confirm),
            baseline_file=gate.baseline_name,
        )
        needs_green = gate.last_green or gate.limits.confirm
        green = await read_last_green(history, plan.name) if needs_green else None
    except Exception as error:
        _without_history(run, error)
        return Past()
    if green and all(each.run.run_id != green.run.run_id for each in past.normal):
        past.normal.append(green)  # it has expired, and this is a copy
    return Past(
        recent=[plan.names.adopt(each) for each in past.recent],
        normal=[plan.names.adopt(each) for each in past.normal],
        last_green=green and plan.names.adopt(green),
    )


def _without_history(run: Run, error: Exception) -> None:
    why = run.plan.redact(str(error) if isinstance(error, ConfigError) else describe(error))
    if run.plan.gate.last_green or run.plan.gate.limits.confirm:
        raise ConfigError(f"The gate cannot read the history in Prefect. {why}") from None
    run.warn(f"There is no trend, because the history could not be read. {why}")


def _baseline(
    run: Run, past: Past, earlier: _Earlier | None
) -> tuple[Experiment | None, str | None]:
    plan, gate = run.plan, run.plan.gate
    if earlier and earlier.folder.manifest.baseline is not None:
        manifest = earlier.folder.manifest
        # By now `save` may have put the earlier run itself in the file's place.
        if earlier.how is not Resumption.NEW_RUN or plan.has_baseline_of(manifest):
            return plan.names.adopt(earlier.folder.baseline()), manifest.baseline
    if not gate.last_green:
        found = gate.baseline and plan.names.adopt(gate.baseline)
        return found, gate.baseline_name if found else None
    if past.last_green is None:
        run.warn("No complete run has passed or been approved yet, so drops are not gated.")
        return None, None
    return past.last_green, f"last green run {past.last_green.run.run_id}"


def _suspects(run: Run, past: Past, baseline: Experiment | None) -> list[str]:
    """The cases that missed lately, the latest first, for `--fail-fast` to start with.

    It reads the results folder, history and the baseline, since a CI job may have only one.
    """
    plan = run.plan
    stored = plan.results.experiments(plan.name, WINDOW)
    runs = [(started, plan.names.adopt(each)) for started, each in stored]
    runs += [(each.run.started, each) for each in past.recent[:WINDOW]]
    newest_first = [each for _, each in sorted(runs, key=lambda pair: pair[0], reverse=True)]
    watched = set(watched_pairs(baseline)) if baseline else set()
    suspects: list[str] = []
    for experiment in [*newest_first, *filter(None, [baseline])]:
        missed = [
            (case, scorer)
            for case, outcomes in experiment.cases.items()
            for scorer, outcome in outcomes.items()
            if not outcome.passed
        ]
        # A drop is likelier to break a limit than a miss that the baseline has too.
        suspects += (case for case, _ in sorted(missed, key=lambda pair: pair not in watched))
    return list(dict.fromkeys(suspects))


def _surroundings(run: Run) -> dict[str, str]:
    plan = run.plan
    return surroundings(
        [plan.subject and plan.subject.source, plan.harness.environment], plan.redact
    )


def _doubt(run: Run, before: Manifest, now: Manifest) -> str | None:
    """Why a resumed run's subject may have changed, though its fingerprint shows no edit.

    Such a resume goes on, because a changed file or variable may be what ended an outage.
    """
    if now.subject is None or not run.results.attempts_made():
        return None
    if before.mixed:
        return "it may have changed before an earlier resume"
    if before.subject != now.subject or before.surroundings is None:
        return "an earlier release of evalflow began the run"
    return _change_around(before, now)


def _change_around(before: Manifest, now: Manifest) -> str | None:
    if before.surroundings is None or now.surroundings is None:
        return None
    changed = sorted({name for name, _ in before.surroundings.items() ^ now.surroundings.items()})
    return f"{' and '.join(changed)} changed" if changed else None


def _check_still_green(run: Run, earlier: _Earlier, now: Manifest) -> None:
    """Refuse to resume a run that passed, if a file or variable of its subject has changed.

    The resume would call nothing, and so repeat a pass that may not hold.
    """
    before, report = earlier.folder.manifest, earlier.report
    if run.plan.settings.same_subject or not (report and report.passed):
        return
    attempts = [run.ledger.attempt(job.key) for job in run.plan.jobs]
    if report.quick and run.plan.scope.quick:  # it would stop where it did before
        attempts = list(filter(None, attempts))
    answered = all(each and each.result.error is None for each in attempts)
    if answered and (change := _change_around(before, now)):
        raise ConfigError(
            f"Run {before.run_id} has every output, and {change} since it began. Start a new run "
            "or, if that changes no result, add --same-subject (same_subject=True)."
        )


def _folder(run: Run, manifest: Manifest, earlier: _Earlier | None) -> RunFolder:
    results = run.plan.results
    if earlier is None:
        return results.folder(manifest)
    before = earlier.folder.manifest
    _check_still_green(run, earlier, manifest)
    kept: dict[str, object] = {"overtaken": earlier.overtaken}
    if before.commit != manifest.commit:  # its results are not all of one commit
        kept["commit"] = manifest.commit and manifest.commit.model_copy(update={"clean": False})
    if not run.plan.settings.same_subject and (doubt := _doubt(run, before, manifest)):
        kept["mixed"] = True
        run.warn(
            f"The reused results may be of another subject, since {doubt}. So this run saves no "
            "baseline and does not become the last green run, unless --same-subject is given."
        )
    if earlier.how is Resumption.NEW_RUN:
        return results.folder(manifest.model_copy(update=kept | {"resumed_from": before.run_id}))
    kept |= before.model_dump(include={"run_id", "started", "flow_run_id"})
    kept["resumed_from"] = before.resumed_from
    return replace(earlier.folder, manifest=manifest.model_copy(update=kept))
