"""What is searched: a dict of subjects, or the commits of a repository."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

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
from evalflow.run import Plan
from evalflow.run.build import plan_harness
from evalflow.run.plan import Source
from evalflow.run.study import StudyFlow
from evalflow.settings import EvaluationArguments
from evalflow.studies.bisect.imports import Redirect
from evalflow.studies.bisect.repository import CommitDetails, Repository, Worktrees
from evalflow.subjects import Subject, adapt
from evalflow.subjects.workers import Workers


class Candidates(ABC):
    """In order, from the good end to the bad one."""

    noun: str
    if_alike: str
    """What it means if the ends do not differ."""

    def __init__(self, plan: Plan, names: Sequence[str]) -> None:
        self.plan, self.names = plan, names
        self.warnings: list[str] = []

    def label(self, at: int) -> str:
        return self.names[at]

    @abstractmethod
    async def open(self, at: int, flow: StudyFlow) -> Plan:
        """The plan with this candidate's subject. Raises `ConfigError` if that cannot run."""

    async def keep_only(self, needed: Collection[int]) -> None:  # noqa: B027
        """Free what `open` took for the other candidates."""

    def details(self, at: int, before: int) -> CommitDetails | None:
        return None

    def close(self) -> None:  # noqa: B027
        """Called however the search ended."""


class Subjects(Candidates):
    noun = "candidate"
    if_alike = "The cause lies outside these candidates."

    def __init__(self, plan: Plan, subjects: Mapping[str, Subject]) -> None:
        held: list[Subject | Judge] = [*subjects.values(), *plan.judges]
        redact = Redactor([secret for holder in held for secret in holder.secrets])
        super().__init__(
            replace(plan, redact=redact), [safe_name(encodable(n), redact) for n in subjects]
        )
        if any(subject.exclusive for subject in subjects.values()):
            plan.settings.concurrency = 1
        self._plans = [
            replace(
                self.plan,
                source=Source(subject=subject),
                harness=plan_harness(plan.settings, subject, None),
                subject_fingerprint=None,
            )
            for subject in subjects.values()
        ]

    async def open(self, at: int, flow: StudyFlow) -> Plan:
        return self._plans[at]


def adapted(candidates: Any) -> dict[str, Subject]:
    if not isinstance(candidates, Mapping) or len(candidates) < 2:
        raise ConfigError(
            "candidates must be a dict of two or more subjects, from the good one to the bad one, "
            f'such as {{"v1": old, "v2": new}}, not {preview(candidates)}.'
        )
    subjects = {}
    for name, subject in candidates.items():
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"A candidate's name must be text, not {preview(name)}.")
        if subject is None or isinstance(subject, EvaluationArguments):
            raise ConfigError(f"The candidate {name!r} must be a subject, not {subject!r}.")
        try:
            subjects[name] = adapt(subject)
        except ConfigError as error:
            raise ConfigError(f"The candidate {name!r}: {error}") from None
    return subjects


class Commits(Candidates):
    """A commit's subject runs in worker processes, in a worktree that lasts while it is probed."""

    noun = "commit"
    if_alike = (
        "The cause lies outside the repository, as in a model, a service or an installed library, "
        "or the drops were chance."
    )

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
        super().__init__(plan, repository.between(*ends))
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
        return replace(self.plan, harness=self._open[at], commit=commit, subject_fingerprint=None)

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
    good = None if good is None else repository.resolve(good, "good")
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
    if not (start := good or ends.get("good")):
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
