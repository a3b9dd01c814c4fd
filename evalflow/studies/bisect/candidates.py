"""What is searched: a dict of subjects, or the commits of a repository."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from evalflow.core.errors import ConfigError
from evalflow.core.experiment import Commit
from evalflow.core.names import safe_name
from evalflow.core.report import RunRecord
from evalflow.core.secrets import Redactor
from evalflow.core.signatures import is_instance
from evalflow.core.values import encodable, preview
from evalflow.engine.lookup import find_last_green, load_run
from evalflow.judges import Judge
from evalflow.reports.text import listing
from evalflow.run import Plan, make_plan
from evalflow.run.build import plan_harness
from evalflow.run.plan import Source
from evalflow.run.study import StudyFlow
from evalflow.settings import EvaluationArguments, Given, changed
from evalflow.studies.bisect.imports import Redirect
from evalflow.studies.bisect.repository import CommitDetails, Repository, Worktrees
from evalflow.subjects import Subject, adapt
from evalflow.subjects.workers import Workers


@dataclass
class Candidates:
    """Subjects in order, from the good end to the bad one."""

    plan: Plan
    names: Sequence[str]
    subjects: Sequence[Subject] = ()
    noun: str = "candidate"
    if_alike: str = "The cause lies outside these candidates."
    """What it means if the ends do not differ."""
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        settings = self.plan.settings
        self._harnesses = [plan_harness(settings, each, None) for each in self.subjects]

    def label(self, at: int) -> str:
        return self.names[at]

    async def open(self, at: int, flow: StudyFlow) -> Plan:
        """The plan with this candidate's subject. Raises `ConfigError` if that cannot run."""
        source = Source(subject=self.subjects[at])
        return replace(self.plan, source=source, harness=self._harnesses[at])

    async def keep_only(self, needed: Collection[int]) -> None:
        """Free what `open` took for the other candidates."""

    def details(self, at: int, before: int) -> CommitDetails | None:
        return None

    def close(self) -> None:
        """Called however the search ended."""


def plan_probes(evaluation: EvaluationArguments, given: Given) -> Plan:
    """The plan from which each probe's is made."""
    # From the cache, one chance answer of a judge would be counted as new evidence each time.
    plan = make_plan(evaluation, {**given, "cache": False, "repeats": 1}, gate=False)
    return replace(plan, subject_fingerprint=None)


def plan_subjects(evaluation: EvaluationArguments, candidates: object, given: Given) -> Candidates:
    if not isinstance(evaluation, EvaluationArguments):
        raise ConfigError(f"bisect takes an Evaluation, not {preview(evaluation)}.")
    if not isinstance(candidates, Mapping) or len(candidates) < 2:
        raise ConfigError(
            "candidates must be a dict of two or more subjects, from the good one to the bad one, "
            f'such as {{"v1": old, "v2": new}}, not {preview(candidates)}.'
        )
    subjects = [_adapted(name, subject) for name, subject in candidates.items()]
    plan = plan_probes(changed(evaluation, subject=subjects[-1]), given)
    if any(subject.exclusive for subject in subjects):
        plan.settings.concurrency = 1
    held: list[Subject | Judge] = [*subjects, *plan.judges]
    redact = Redactor([secret for holder in held for secret in holder.secrets])
    names = [safe_name(encodable(name), redact) for name in candidates]
    return Candidates(replace(plan, redact=redact), names, subjects)


def _adapted(name: object, subject: object) -> Subject:
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"A candidate's name must be text, not {preview(name)}.")
    if subject is None or isinstance(subject, EvaluationArguments):
        raise ConfigError(f"The candidate {name!r} must be a subject, not {subject!r}.")
    try:
        return adapt(subject)
    except ConfigError as error:
        raise ConfigError(f"The candidate {name!r}: {error}") from None


class Commits(Candidates):
    """A commit's subject runs in worker processes, in a worktree that lasts while it is probed."""

    def __init__(
        self, plan: Plan, target: str, repository: Repository, good: str, bad: str
    ) -> None:
        if plan.subject is None:
            raise ConfigError("Bisecting calls the subject, and the evaluation has none.")
        if is_instance(plan.subject.source, "prefect", "Flow"):
            raise ConfigError(
                "Each commit runs in a worker process: give the flow's .fn as subject."
            )
        ends = repository.resolve(good, "good"), repository.resolve(bad, "bad")
        if_alike = (
            "The cause lies outside the repository, as in a model, a service or an installed "
            "library, or the drops were chance."
        )
        super().__init__(plan, repository.between(*ends), noun="commit", if_alike=if_alike)
        self._target, self._repository = target, repository
        self._worktrees = Worktrees(repository.root, Path(plan.settings.results_dir))
        if large := self._worktrees.too_large:
            self.warnings.append(
                f"Untracked, and too large to copy to each commit: {listing(large)}."
            )
        self._open: dict[int, _KeptWorkers] = {}
        if copies := repository.installed_copies(*ends):
            self.if_alike = (
                f"Both ends imported the same installed copy of {listing(copies)}, and not their "
                "own. Install it with `pip install -e`, and bisect again."
            )
            self.warnings.append(f"Changes to {listing(copies)} are not seen: a copy is installed.")

    def label(self, at: int) -> str:
        return self.names[at][:10]

    async def open(self, at: int, flow: StudyFlow) -> Plan:
        if at not in self._open:
            await flow.task(
                "check-out", f"check out {self.label(at)}", partial(self._check_out, at)
            )
        commit = Commit(id=self.names[at], clean=True)
        return replace(self.plan, harness=self._open[at], commit=commit)

    async def keep_only(self, needed: Collection[int]) -> None:
        for at in self._open.keys() - needed:
            await self._open.pop(at).close()
            await asyncio.to_thread(self._worktrees.remove, self.names[at])

    def details(self, at: int, before: int) -> CommitDetails:
        return self._repository.details(self.names[at], self.names[before])

    def close(self) -> None:
        self._worktrees.close()

    async def _check_out(self, at: int) -> None:
        worktree = await asyncio.to_thread(self._worktrees.add, self.names[at])
        load = partial(Redirect(self._repository.root, worktree).load, self._target)
        workers = self._open[at] = _KeptWorkers(self.plan.harness.environment, load)
        if why := await workers.why_not_loading():
            raise ConfigError(why.rpartition("ConfigError: ")[2].replace(f"{worktree}/", ""))


class _KeptWorkers(Workers):
    """They outlast a run, so that the next probe of the same commit imports nothing."""

    async def finish(self, *, in_haste: bool = False) -> list[str]:
        idle, self._idle = self._idle, []
        try:
            return await super().finish(in_haste=in_haste)
        finally:
            self._idle = idle

    async def close(self) -> None:
        await super().finish()


def commits_to_bisect(
    plan: Plan, target: str, file: str | None, good: str | None, bad: str | None
) -> tuple[Commits, list[str]]:
    """The commits between the ends, and the cases that a red run of the bad end dropped, if any.

    An end that is not given is the commit of the last green run, or of the latest red one.
    """
    repository = Repository.around(file)
    bad = None if bad is None else repository.resolve(bad, "bad")
    red = _latest_red(plan, bad)
    ran: dict[str, Commit | None] = {}
    if bad is None and red:
        ran["bad"] = red.commit
    if good is None:
        green = find_last_green(plan.name)
        ran["good"] = green.commit if green else None
        if red and not ran["good"]:
            ran["good"] = red.baseline_commit
    ends = {end: commit.id for end, commit in ran.items() if commit}
    if (start := ends.get("good", good)) is None:
        raise ConfigError(f"No green run of {plan.name!r} has a commit. Name one with --good.")
    commits = Commits(plan, target, repository, start, bad or ends.get("bad", "HEAD"))
    commits.warnings += (
        f"The run at the {end} end had uncommitted changes, which no commit here has."
        for end, commit in ran.items()
        if commit and commit.clean is False
    )
    if red is None:
        return commits, []
    dropped = [case for scorer in red.scorers.values() for case in scorer.broke]
    return commits, dropped or [case.name for case in red.cases if case.failing]


def _latest_red(plan: Plan, commit: str | None) -> RunRecord | None:
    """In the results folder, or else on a lasting server. Of this commit, if one is named."""

    def fits(run: RunRecord) -> bool:
        return run.exit_code == 1 and run.commit is not None and commit in (None, run.commit.id)

    for folder in plan.results.runs(plan.name):
        ran = folder.manifest.commit
        if ran and commit in (None, ran.id) and not folder.manifest.selection:
            with suppress(ConfigError):
                if fits(report := folder.report(RunRecord)):
                    return report
    with suppress(ConfigError):
        if fits(report := load_run(name=plan.name, results_dir=plan.settings.results_dir)):
            return report
    return None
