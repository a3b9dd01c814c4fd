"""A plan: everything that one run needs, checked and frozen."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any
from uuid import uuid4

from evalflow.core.attempt import AttemptResult
from evalflow.core.case import Case
from evalflow.core.encoder import Encoder
from evalflow.core.experiment import Commit, ConfigDigests, Experiment, Fingerprints, PastRun
from evalflow.core.fingerprint import differs, digest, fingerprint
from evalflow.core.names import new_run_id, safe_name
from evalflow.core.origin import program
from evalflow.core.score import SKIPPED_BY_CASE, SKIPPED_WITH_NO_JUDGE, Score
from evalflow.core.secrets import Redactor
from evalflow.gate import Gate, Limits, Reference
from evalflow.gate.best_case import BestCase
from evalflow.gate.policy import Scope, has_every_case
from evalflow.gate.wording import in_sentences
from evalflow.judges import Judge, Judged
from evalflow.run.failed import Failures
from evalflow.run.loader import Loader
from evalflow.scorers import Scorer
from evalflow.settings import Settings, as_flags, to_restore
from evalflow.store.caches import ReplayStore
from evalflow.store.location import Location
from evalflow.store.runs import Manifest, Results, RunFolder
from evalflow.store.upgrade import CaseNames
from evalflow.subjects import Subject
from evalflow.subjects.harness import Harness
from evalflow.subjects.replay import Replay

GIVEN_EXPERIMENT = "the given experiment"
_TO_BISECT = ("judge", "judge_model", "judge_url", "timeout", "results_dir")


@dataclass(frozen=True, kw_only=True)
class PlannedScorer:
    name: str
    scorer: Scorer
    judge: Judge | None
    """For a judged scorer, `None` if the run has no judge for it."""
    fingerprint: str
    judge_fingerprint: str | None
    key: str
    """A fingerprint of the scorer and its judge."""
    journal_key: str
    """What its scores are journalled under. It is `key` unless users' code has a part in them."""

    @property
    def reusable(self) -> bool:
        """Whether its journalled scores can be reused, because any edit to it would show."""
        return self.journal_key == self.key

    @property
    def judged(self) -> Judged | None:
        """The scorer, if it is one that has questions for a judge."""
        return self.scorer if isinstance(self.scorer, Judged) else None

    @property
    def question(self) -> str | None:
        """A digest of what a judged scorer asks."""
        return digest(self.judged.question)[:12] if self.judged else None

    def skips(self, case: Case) -> Score | None:
        """The skip that it gives this case without running, or `None` if it runs."""
        if self.name in case.skip:
            return SKIPPED_BY_CASE
        return SKIPPED_WITH_NO_JUDGE if self.lacks_judge(case) else None

    def lacks_judge(self, case: Case) -> bool:
        """Whether `--judge none` leaves out its score of this case."""
        return self.judge is None and self.name not in case.skip and self.scorer.needs_judge(case)


@dataclass(frozen=True, kw_only=True, slots=True)
class Job:
    """One attempt to make and score."""

    case: Case
    key: str
    """In the journal. It changes with any edit to the case."""
    label: str
    number: int
    """Its place among the attempts at its case, from 1."""
    only: Sequence[str] | None = None
    """The scorers to run, if not all."""
    is_extra: bool = False
    """It is a second look at a case, so its judges must not repeat an earlier answer."""


@dataclass(frozen=True, slots=True)
class PlannedCase:
    case: Case
    jobs: tuple[Job, ...]

    def extra(self, number: int, scorers: Sequence[str]) -> Job:
        """One of the further attempts that `confirm` asks for, counted from 1."""
        return Job(
            case=self.case,
            key=f"{self.jobs[0].key}+{number}",
            label=f"{self.case.name} (confirm {number})",
            number=len(self.jobs) + number,
            only=scorers,
            is_extra=True,
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class Source:
    """Where a run's attempts come from. For each job, the first of these that applies is used."""

    stored: Mapping[str, AttemptResult] = field(default_factory=dict)
    """Attempts that were saved earlier, by the key of their job."""
    subject: Subject | None = None
    """Is called."""
    recorded: bool = False
    """The case's row holds the attempt."""

    def has(self, job: Job) -> bool:
        """Whether it can give this job's attempt. If not, the run gives no verdict."""
        return job.key in self.stored or self.subject is not None or self.recorded


@dataclass(frozen=True, kw_only=True, repr=False)
class GateSettings:
    limits: Limits
    baseline: Experiment | None
    baseline_name: str | None
    """What `compare` names, even if that is missing. `None` for the last green run."""
    compare_file: str | None = None
    """`baseline_name`, if it names a baseline file and not a run or an `Experiment`."""
    last_green: bool
    """The baseline is to be read from history."""
    save: Location | None
    saves_to_baseline: bool


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    name: str
    settings: Settings
    about: Any
    source: Source
    harness: Harness
    cases: Sequence[PlannedCase]
    names: CaseNames
    failures: Failures | None
    scorers: Sequence[PlannedScorer]
    fingerprints: Fingerprints
    subject_fingerprint: str | None
    commit: Commit | None
    scope: Scope
    gate: GateSettings
    results: Results
    copies: Mapping[str, Location]
    """Where else to write the report, by format."""
    resume: RunFolder | None
    load: Loader | None
    """Gets the evaluation in another process."""
    command: Sequence[str] | None
    """Starts this run again, but for the flags that select cases."""
    target: str | None
    """The evaluation as `FILE_OR_MODULE[:NAME]`, if that is known."""
    defined_in: str | None
    """Its file or module, which is known even if no variable holds it."""
    redact: Redactor
    warnings: Sequence[str]
    gated: bool = True
    """Without a gate, it only scores, and no score fails it."""
    asserts_fail: bool = False
    """A scorer's failed `assert` is a `fail` and not an error, as it is under pytest."""
    quick_is_optional: bool = False
    """With too few cases for `quick`, it runs them all and is not refused, as in a suite."""

    @property
    def subject(self) -> Subject | None:
        return self.source.subject

    @property
    def jobs(self) -> Iterator[Job]:
        return (job for planned in self.cases for job in planned.jobs)

    @property
    def judges(self) -> list[Judge]:
        return judges_of(self.scorers)

    @cached_property
    def digests(self) -> ConfigDigests:
        """Digests of the cases, scorers and gate, by which a resume sees what has changed."""
        gate, margin = self.gate, self.settings.quick_margin
        given = gate.baseline if gate.baseline_name == GIVEN_EXPERIMENT else None
        return ConfigDigests(
            cases=digest([job.key for job in self.jobs])[:12],
            scorers=fingerprint({each.name: each.key for each in self.scorers}),
            limits=fingerprint([gate.limits, margin] if margin else gate.limits),
            baseline=digest([gate.last_green, gate.baseline_name, given])[:12],
            branch=digest(self.scope.branch)[:12],
        )

    @property
    def gate_in_words(self) -> list[str]:
        """What would fail the run, in sentences. It is for a dry run, so it reads no history."""
        gate, cases = self.gate, [(each.case, len(each.jobs)) for each in self.cases]
        has_baseline = None if gate.last_green else gate.baseline is not None
        said = in_sentences(
            [x.name for x in self.scorers], gate.limits, self.scope, cases, has_baseline
        )
        return [self.redact(sentence) for sentence in said]

    def best_case(self, baseline: Experiment | None, history: Sequence[PastRun] = ()) -> BestCase:
        """The gate against this baseline, with the cases that the run sets out to do."""
        reference = Reference(
            baseline=baseline,
            baseline_file=self.gate.baseline_name,
            history=history,
            fingerprints=self.fingerprints,
            scope=self.scope,
        )
        gate = Gate([each.name for each in self.scorers], self.gate.limits, reference)
        cases = [(each.case, len(each.jobs)) for each in self.cases]
        return BestCase(gate, cases, has_every_case(self.scope))

    def has_baseline_of(self, earlier: Manifest) -> bool:
        """Whether `compare` names the same file or experiment as in an earlier run."""
        same_setting = not differs(earlier.terms.baseline, self.digests.baseline)
        return same_setting and earlier.baseline == self.gate.baseline_name

    def manifest(
        self, started: datetime, flow_run_id: str | None, baseline: str | None = None
    ) -> Manifest:
        manifest = Manifest(
            name=self.name,
            run_id=new_run_id(self.name, started),
            started=started,
            flow_run_id=flow_run_id,
            defined_in=self.defined_in,
            subject=self.subject_fingerprint,
            commit=None if self.scope.stored else self.commit,
            stored_outputs=self.scope.stored,
            gated=self.gated,
            selection=list(self.scope.selection),
            settings=self._settings_to_restore(),
            baseline=baseline,
            branch=self.scope.branch,
            terms=self.digests,
        )
        return Encoder(self.redact).record(manifest)

    def _settings_to_restore(self) -> dict[str, Any]:
        """The settings for run.json. Repeats and branch are kept even if they were not given."""
        settings = self.settings
        kept = {**settings.given, "repeats": settings.repeats, "branch": self.scope.branch}
        kept["cases"] = [safe_name(name, self.redact) for name in settings.cases] or None
        kept["failed"] = self.failures and self.failures.run_id
        return to_restore(kept)

    def resume_command(self, run_id: str, *, quick: bool = False) -> str | None:
        """With `quick`, a quick run stays one. Otherwise the command runs all its other cases."""
        if self.command is None:
            return None
        flags = [*self.scope.selection, *as_flags(self.settings.given, "resume")]
        if quick and (margin := self.settings.quick_margin):
            flags += ["--quick", f"{margin * 100:g}"]
        return shlex.join([*self.command, *flags, "--resume", run_id])

    def failed_command(self, run_id: str) -> str | None:
        if self.command is None or not self.scope.is_current:
            return None
        return shlex.join([*self.command, "--failed", run_id])

    def bisect_command(self, good: Commit | None, bad: Commit | None) -> str | None:
        if not (self.target and self.subject and good and bad and good.id != bad.id):
            return None
        given = {name: value for name, value in self.settings.given.items() if name in _TO_BISECT}
        ends = ["--good", good.short, "--bad", bad.short, *as_flags(given, "rerun")]
        return shlex.join([program("evalflow"), "bisect", self.target, *ends])

    def replay_of(self, job: Job) -> Replay | None:
        if not (self.settings.replay and self.subject):
            return None
        return Replay(
            store=self._replays,
            attempt=None if job.is_extra else (self.name, job.case.name, job.number),
            only=self.settings.replay == "only",
            secrets=self.subject.secrets,
        )

    @cached_property
    def _replays(self) -> ReplayStore:
        return ReplayStore(self.results.location, user=uuid4().hex)

    def prepare_judges(self) -> None:
        for judge in self.judges:
            judge.prepare()
        if self.subject and self.subject.simulator:
            self.subject.simulator.prepare()

    def scorers_for(self, job: Job) -> list[PlannedScorer]:
        return [each for each in self.scorers if job.only is None or each.name in job.only]


def judges_of(scorers: Sequence[PlannedScorer]) -> list[Judge]:
    """The scorers' judges that may get a request, each once."""
    links = (link for each in scorers if each.judge for link in each.judge.asked())
    return list(dict.fromkeys(links))


def sharing_requests(scorers: Sequence[PlannedScorer]) -> list[list[PlannedScorer]]:
    """The judged scorers, grouped by their judge. One that has a subflow asks by itself."""
    groups: dict[object, list[PlannedScorer]] = {}
    for each in scorers:
        if each.judged:
            groups.setdefault(each.name if each.judged.subflow else each.judge, []).append(each)
    return list(groups.values())
