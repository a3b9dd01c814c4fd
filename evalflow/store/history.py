"""An evaluation's history of runs: how to read and change it, and what it keeps of a report.

History holds outcomes, the verdict and the reasons for misses. Inputs, outputs and steps stay in
the run's folder.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from pydantic import ValidationError

from evalflow.core.attempt import AttemptResult
from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.experiment import Approval, Experiment, PastRun, RunFacts
from evalflow.core.names import RUN_ID, slug
from evalflow.core.report import CaseResult, JudgeActivity, RunRecord, SomeReport
from evalflow.core.score import Score
from evalflow.core.values import shorten
from evalflow.gate import CaseAttempts, Gate, Limits, Reference, policy
from evalflow.gate.experiments import as_approved
from evalflow.store import upgrade
from evalflow.store.baselines import without_run

_TREND_RUNS = 30
# A large evaluation gets a shorter trend, since each past run is read whole.
_TREND_OUTCOMES = 50_000
# Of two runs that end at once, the one stored last may not have seen the other.
_OVERLAPPING = 3


class History(Protocol):
    """Where past runs are kept. The engine keeps them as Prefect artifacts."""

    @property
    def place(self) -> str:
        """Names the store in messages."""

    def read(self, key: str | None) -> AsyncGenerator[PastRun]:
        """The runs that were added under this key, or under any. Newest first."""

    async def add(self, key: str, run: PastRun) -> None:
        """Store a run as the newest."""

    async def replace(self, run: PastRun) -> None:
        """Update a run that `read` gave, and keep its position."""

    async def publish(self, key: str, report: RunRecord) -> None:
        """Store a run's report for people to read."""


@dataclass
class Past:
    """As much of the main line's history as one run needs."""

    recent: list[PastRun] = field(default_factory=list)
    """For the trend: the last runs, green or not, newest first."""
    normal: list[PastRun] = field(default_factory=list)
    """The runs from which `confirm` learns how often each case usually passes, newest first."""
    last_green: PastRun | None = None


def key_of(name: str, branch: str | None) -> str:
    """Branches share a key of their own, so reading the main line never pages through them."""
    return slug(name) if branch is None else f"{slug(name)}-branches"


async def runs_of(history: History, name: str, branch: str | None) -> AsyncGenerator[PastRun]:
    """One line of history, newest first. A run stored twice is given as it was last stored."""
    seen = set()
    async with aclosing(history.read(key_of(name, branch))) as stored:
        async for past in stored:
            if (past.name, past.run.branch) == (name, branch) and past.run.run_id not in seen:
                seen.add(past.run.run_id)
                yield past


async def read_past(
    history: History, name: str, *, room: int, normal: bool, baseline_file: str | None
) -> Past:
    """Read the runs for the trend and, if `normal` is set, those that `confirm` needs.

    `room` is this run's own number of outcomes, which counts towards the trend's size.
    """
    found, room = Past(), _TREND_OUTCOMES - room
    async with aclosing(runs_of(history, name, None)) as runs:
        while (room > 0 or normal) and (past := await anext(runs, None)):
            if room > 0:
                found.recent.append(past)
                room -= max(sum(map(len, past.cases.values())), _TREND_OUTCOMES // _TREND_RUNS)
            if normal and policy.says_what_is_normal(past.run, baseline_file):
                found.normal.append(past)
                normal = len(found.normal) < policy.WINDOW and not past.run.approved
    return found


async def read_last_green(history: History, name: str) -> PastRun | None:
    """Find the last green run. A run that is not green holds a copy of it, so few are read."""
    seen: list[PastRun] = []
    async with aclosing(runs_of(history, name, None)) as runs:
        async for past in runs:
            if not upgrade.hides_last_green(past):
                seen.append(past)
            if past.run.green or len(seen) == _OVERLAPPING:
                break
    return policy.last_green(seen)


async def read_since(history: History, name: str, run: RunFacts) -> list[RunFacts]:
    """The runs on the main line and on its branch that began with or after this one."""
    found = []
    for branch in dict.fromkeys([None, run.branch]):
        older = 0
        async with aclosing(runs_of(history, name, branch)) as runs:
            while older < _OVERLAPPING and (past := await anext(runs, None)):
                if past.run.started >= run.started:
                    found.append(past.run)
                elif not past.run.overtaken:  # such a run is stored out of order
                    older += 1
    return found


async def last_runs(history: History, name: str, branch: str | None, most: int) -> list[PastRun]:
    """Newest first. Raises `ConfigError` if there is none."""
    runs: list[PastRun] = []
    async with aclosing(runs_of(history, name, branch)) as stored:
        while len(runs) < most and (past := await anext(stored, None)):
            runs.append(past)
    if not runs:
        line = "" if branch is None else f" on the branch {branch!r}"
        raise ConfigError(f"There is no run of {name!r}{line} on {history.place}.")
    return runs


def approved(past: PastRun, approval: Approval, *, into_file: bool) -> PastRun:
    """The run as an approval leaves it. Raises `ConfigError` if it cannot be approved."""
    if why := policy.why_not_approve(past.run, into_file=into_file):
        raise ConfigError(f"Run {past.run.run_id} {why}, so it cannot be a baseline.")
    return as_approved(past, approval)


async def store_approved(history: History, past: PastRun) -> PastRun | None:
    """Make an approved run the last green one. Returns a later green run, which outranks it."""
    if past.run.branch is not None:
        return None
    green = await read_last_green(history, past.name)
    [newest] = await last_runs(history, past.name, None, 1)
    await history.replace(past)
    if green and green.run.started > past.run.started:
        return green
    if newest.run.run_id != past.run.run_id and not newest.run.green:
        await history.replace(policy.carrying(newest, past))
    return None


async def find_run(history: History, run: str, name: str | None) -> PastRun | None:
    """Find a run by `latest`, `last-green`, its id or a part of that.

    Raises `ConfigError` if several fit, since approving a guess could accept a regression.
    """
    if run == "last-green":
        newest = None if name else await find_run(history, "latest", None)
        name = newest.name if newest else name
        return await read_last_green(history, name) if name else None
    whole_id = RUN_ID.fullmatch(run)
    key = whole_id["slug"] if whole_id else name and slug(name)
    found = None
    for each in [key, f"{key}-branches"] if key else [None]:
        async with aclosing(history.read(each)) as stored:
            async for past in stored:
                fits = past.run.branch is None if run == "latest" else run in past.run.run_id
                if not fits or name not in (None, past.name):
                    continue
                if whole_id or (run == "latest" and name):
                    return past
                found = found or past
                _refuse_ambiguous(run, found, past)
    return found


def _refuse_ambiguous(run: str, first: PastRun, other: PastRun) -> None:
    if run == "latest" and first.name != other.name:
        raise ConfigError(
            f"There are runs of both {first.name!r} and {other.name!r}. Say which with --name."
        )
    if run != "latest" and first.run.run_id != other.run.run_id:
        raise ConfigError(
            f"{run!r} fits several runs, such as {first.run.run_id} and {other.run.run_id}."
        )


_MOST_REASONS = 300
_LONGEST_REASON = 500
_NO_REASON = "the reason is not kept here"


def summary_of(report: RunRecord) -> dict[str, Any]:
    """The report without what its experiment holds. Of the cases, only the failing ones."""
    left_out = {"cases", "experiment", "trend", "about", "slices"}
    summary = report.model_dump(mode="json", exclude=left_out)
    blocking = {name for breach in report.breaches for name in breach.cases}
    room, failing = _MOST_REASONS, {}
    for case in sorted(report.cases, key=lambda case: case.name not in blocking):
        missed = {name: score for name, score in case.scores.items() if score.missed}
        if missed or (case.scored and not case.passed):
            misses: dict[str, Any] = {name: {"status": of.status} for name, of in missed.items()}
            for name in list(missed)[:room]:
                misses[name] |= {"explanation": shorten(missed[name].explanation, _LONGEST_REASON)}
                room -= 1
            failing[case.name] = {"passed": case.passed, "must": case.must, "misses": misses}
    return summary | {"failing": failing}


def report_from_history(past: PastRun, kind: type[SomeReport]) -> SomeReport:
    """The report of a run whose folder is not at hand."""
    run, summary = past.run, past.summary or {}
    known: dict[str, Any] = {
        "passed": run.passed,
        "exit_code": 0 if run.passed else 3 if run.inconclusive else 1,
        "pass_rate": run.pass_rate,
        "complete": run.complete,
        "branch": run.branch,
        "approval": run.approval,
        "warnings": ["The server has only this run's outcomes. Its report artifact has more."],
    }
    try:
        fields = _report_fields(past, run.run_id, run.started, summary.get("failing", {}))
        return upgrade.report(kind.model_validate(fields | known | summary))
    except (ValidationError, KeyError):
        raise ConfigError(
            f"The summary of run {run.run_id} cannot be read: it is damaged, or a newer evalflow "
            "stored it."
        ) from None


def baseline_report(baseline: Experiment, of: SomeReport) -> SomeReport:
    """The baseline that a run was compared with, as a report that `diff` can take."""
    return type(of).model_validate(_report_fields(baseline, of.baseline or "", of.started, {}))


def outcomes_before(report: RunRecord) -> Experiment:
    """Rebuild a run's baseline by undoing its `changes`, for when the baseline is gone."""
    added = set(report.added)
    cases = {name: dict(of) for name, of in report.experiment.cases.items() if name not in added}
    for change in report.changes:
        if now := cases.get(change.case, {}).get(change.scorer):
            passed = change.kind == "broke"
            earlier = {"passed": passed, "value": float(passed), "error": False}
            cases[change.case][change.scorer] = now.model_copy(update=earlier)
    return Experiment(name=report.name, cases=cases)


def _report_fields(
    experiment: Experiment, run_id: str, started: datetime, failing: dict[str, Any]
) -> dict[str, Any]:
    """A report made of outcomes alone, with placeholders for what only the run's folder has."""
    outcomes = experiment.cases
    scorers = list(dict.fromkeys(scorer for case in outcomes.values() for scorer in case))
    run = []
    for name in outcomes:
        misses = failing.get(name, {}).get("misses", {})
        scores = dict.fromkeys(scorers, Score.skip())
        for scorer, outcome in outcomes[name].items():
            status = "pass" if outcome.passed else "error" if outcome.error else "fail"
            fields = {"status": status, "explanation": "" if outcome.passed else _NO_REASON}
            scores[scorer] = Score(value=outcome.value, **fields | misses.get(scorer, {}))
        case = Case(name=name, input=None, group=experiment.groups.get(name))
        run.append(CaseAttempts(case, [AttemptResult(scores=scores)]))
    verdict = Gate(scorers, Limits(threshold=0, strict=False), Reference()).decide(run)
    unknown = ["flow_run_id", "stopped", "selection", "baseline", "subject_usage", "trend", "url"]
    return {
        **dict(verdict),
        **dict.fromkeys([*unknown, "threshold", "command", "resume_command"]),
        "cases": [_as_decided(case, failing.get(case.name)) for case in verdict.cases],
        "name": experiment.name,
        "about": experiment.about,
        "run_id": run_id,
        "started": started,
        "seconds": 0,
        "complete": True,
        "not_run": [],
        "warnings": [],
        "gate": [],
        "repeats": 1,
        "reused": 0,
        "judging": JudgeActivity(),
        "folder": "",
        "outcomes_only": True,
        "experiment": without_run(experiment),
    }


def _as_decided(case: CaseResult, stored: dict[str, Any] | None) -> CaseResult:
    """The run's `pass_rule` may have decided otherwise than the scores alone do."""
    if stored is None:
        return case
    return case.model_copy(update={"passed": stored["passed"], "must": stored["must"]})
