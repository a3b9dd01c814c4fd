"""The part of a run that later runs compare with, and the trend over such runs."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import Field, StrictBool

from evalflow.core.record import Name, Record, Verbatim, optional


class Outcome(Record):
    """How one case did on one scorer."""

    passed: StrictBool = Field(alias="pass")
    value: float = Field(allow_inf_nan=False)
    probabilities: dict[Name, float] | None = optional()
    confidence: float | None = optional()
    attempts: int = optional(1)
    passes: int | None = optional()
    """How many of several attempts passed."""
    crashes: int = optional(0)
    """How many of the attempts ended in an error of the subject's."""
    error: bool = optional(False)
    """The miss says nothing about the subject: the scorer failed, or the error was excused."""
    watched: bool = optional(False)
    """It passed before, and this miss was an error or a flake. A later miss is still a drop."""
    dropped: bool = optional(False)
    """It is a drop that an allowance let through. It stays one until it passes or is approved."""
    streak: int = optional(0)
    """Misses in a row. Only release 0.2 wrote it; it is kept so that its files open whole."""

    @property
    def can_drop(self) -> bool:
        return self.passed or self.watched or self.dropped

    @property
    def passed_attempts(self) -> int:
        return self.attempts * self.passed if self.passes is None else self.passes


class Fingerprints(Record):
    """Digests of the cases, scorers and judges, so that an edit is not blamed on the subject."""

    cases: dict[Name, Name] = Field(default_factory=dict)
    scorers: dict[Name, Name] = Field(default_factory=dict)
    judges: dict[Name, Name] = Field(default_factory=dict)
    """By the name of the scorer that each one answered for."""
    questions: dict[Name, Name] = optional({})
    """What each judged scorer asks, without its guidance and thresholds. Labels depend on it."""


class StoredMetric(Record):
    """A metric's value, with what a later run needs to test a change in it."""

    key: Name
    """A fingerprint of what it measures, without its limits."""
    value: float
    cases: Verbatim[dict[str, list[Any]]]
    """What it observed of each case. For a custom metric, its value there alone, if it has one."""
    errors: list[Name] = optional([])
    """The cases whose observations only stand in for an error."""
    spread: float | None = optional()
    """The standard error of a custom metric. No other kind has one."""
    held: "StoredMetric | None" = optional()
    """If this value is over a limit: the last one that was not, which later runs compare with."""
    first: "StoredMetric | None" = optional()
    """The first or approved value, which later runs compare with too."""
    slowness: list[float] = optional([])
    """Of a latency: how slow the latest green runs were, oldest first; in `first`, the first ones.

    Each is the mean logarithm of a run's times, less that of `first`."""
    carried: bool = optional(False)
    """It is from an earlier run, since this one did not have the metric."""

    @property
    def custom(self) -> bool:
        return self.spread is not None


class Approval(Record):
    """Who accepted a run as the new normal, when, and why."""

    by: str
    at: datetime
    reason: str | None = None


class Commit(Record):
    """The git commit that a run was made on."""

    id: Name
    clean: bool | None
    """No tracked file differed from it. `None` if git took too long to say."""

    @property
    def short(self) -> str:
        return self.id[:10]


class Counts(Record):
    """A run's totals, against which a later run's new cases are tested."""

    passed: int
    """Under the run's `pass_rule`."""
    scored: int
    rule: Name | None = optional()
    """A fingerprint of that rule, or of there being none."""
    checked: dict[Name, tuple[int, int]]
    """By scorer, the cases that it checked, and all those that were meant for it."""


class Traffic(Record):
    """The passes and cases of green runs whose cases were new each time."""

    recent: list[tuple[int, int]]
    """Newest first, beginning with this run."""
    first: list[tuple[int, int]]
    """The first runs, or the first since an approval."""
    first_checked: dict[Name, tuple[int, int]] = optional({})
    """The `checked` of the first of them."""
    recent_checked: list[dict[Name, tuple[int, int]]] = optional([])
    """That of the recent ones, newest first."""
    carried: bool = optional(False)
    """It is from an earlier run, since this one's cases were not new."""


class Experiment(Record):
    """A run's outcomes by case and scorer: what `save` writes and `compare` reads.

    The file format is that of @corbits/evals, with a few more keys.

    Attributes:
        format: The version of the file format.
        name: The evaluation's name.
        about: The evaluation's `about`.
        commit: The `id` of the git commit that it ran on, and whether the tree was `clean`.
        cases: By case and then by scorer, whether it passed and with what value.
        groups: By case, its group, if it has one.
        skipped: By case, the scorers that it used to pass and that skipped it.
        missing: By case, the scorers that it used to pass, where the case or scorer is now gone.
        recent: For each case that both passed and failed in the last ten runs, its results, newest
            first, such as "1101". A run in which no result changed is left out.
        counts: How many cases passed, and how many each scorer checked.
        causes: Digests of the causes of its failures, which show a later cause to be new.
        metrics: By name, each metric's value and what it observed of each case.
        traffic: Set if the run shared few cases with its baseline: earlier pass rates.
        fingerprints: Digests of the cases, scorers and judges, which show later edits.
        approval: Set in a file that `evalflow approve --into` wrote.
    """

    format: Literal[2] = 2
    name: Name
    about: object = optional()
    commit: Commit | None = optional()
    cases: dict[Name, dict[Name, Outcome]]
    groups: dict[Name, Name] = optional({})
    skipped: dict[Name, list[Name]] = optional({})
    missing: dict[Name, list[Name]] = optional({})
    recent: dict[Name, Name] = optional({})
    counts: Counts | None = optional()
    causes: list[Name] = optional([])
    metrics: dict[Name, StoredMetric] = optional({})
    traffic: Traffic | None = optional()
    fingerprints: Fingerprints | None = optional()
    approval: Approval | None = optional()


def outcome_of(experiment: Experiment, case: str, scorer: str) -> Outcome | None:
    return experiment.cases.get(case, {}).get(scorer)


def watched_pairs(experiment: Experiment) -> Iterator[tuple[str, str]]:
    """Each case and scorer on which a miss in a later run is a drop."""
    for case, outcomes in experiment.cases.items():
        yield from ((case, scorer) for scorer, outcome in outcomes.items() if outcome.can_drop)
    yield from absent_pairs(experiment)


def absent_pairs(experiment: Experiment) -> Iterator[tuple[str, str]]:
    """Each case and scorer that passed in an earlier run, and has no outcome in this one."""
    for case, scorers in (*experiment.skipped.items(), *experiment.missing.items()):
        yield from ((case, each) for each in scorers if not outcome_of(experiment, case, each))


class ConfigDigests(Record):
    """Digests of the gate that a run was given, so that a resume can tell if it is the same."""

    cases: Name
    scorers: Name
    limits: Name
    baseline: Name
    branch: Name


class Expense(Record):
    """What the subject took to answer."""

    cost: float | None = None
    """Dollars for an attempt, on average."""
    seconds: float | None = None
    """The median."""


class RunFacts(Record):
    """What history needs to know about the run behind an experiment."""

    format: Literal[1] = 1
    run_id: Name
    started: datetime
    passed: bool
    complete: bool
    """Every case and scorer ran: not filtered, stopped, replayed or rescored."""
    approved: bool = False
    approval: Approval | None = optional()
    inconclusive: bool = False
    """It gave no verdict on quality, so it cannot be approved."""
    pass_rate: float
    branch: Name | None = optional()
    overtaken: bool = optional(False)
    """It was resumed after a later run had finished."""
    mixed: bool = optional(False)
    """It was resumed when its subject may have changed, so its results may be of two subjects."""
    held_back: bool = optional(False)
    """It passed, but did not become the last green run."""
    baseline_file: Name | None = optional()
    """What it was compared with, unless that came from history."""
    compare_file: str | None = optional()
    """The baseline file that `compare` named, even if it was missing. An approval writes it."""
    expense: Expense | None = optional()
    about: object = optional()
    metrics: dict[Name, float] = optional({})
    """`about` and `metrics` are copied from the experiment, and only for a report's trend."""

    @property
    def green(self) -> bool:
        """Whether it became the last green run, as `gate.policy` decided at the time."""
        promoted = self.approved or (self.passed and not self.held_back)
        return self.complete and self.branch is None and promoted


class FirstRuns(NamedTuple):
    """One case's attempts on one scorer in its first green runs."""

    passes: int
    attempts: int
    runs: int
    """How many green runs it has had, including those after the first ones."""


class PastRun(Experiment):
    """An experiment as it is stored in history."""

    run: RunFacts
    origin: dict[Name, dict[Name, FirstRuns]] = optional({})
    """By case and scorer. Each run with `confirm` copies it forward, to test for a slow drift."""
    last_green: "PastRun | None" = optional()
    """In a run that is not green: a copy of the last green run, which may expire before it."""
    never_green: bool = optional(False)
    """There was no green run to copy."""
    summary: Verbatim[dict[str, Any] | None] = optional()
    """The report without its cases, and the reasons of its misses, for `show` and `diff`."""


SomeExperiment = TypeVar("SomeExperiment", bound=Experiment)


class FailingSince(Record):
    """A case that misses a scorer in the newest run, and the first run of that streak."""

    case: Name
    scorer: Name
    run_id: Name
    started: datetime
    runs: int
    ever_passed: bool
    """False if the streak is as long as the comparable history, so it may be longer."""


class Flakiness(Record):
    """A case that went back and forth on a scorer while neither was edited."""

    case: Name
    scorer: Name
    flips: int
    passes: int
    runs: int


class Episode(Record):
    """A case that missed a scorer in several runs in a row, and was then fixed."""

    case: Name
    scorer: Name
    first: datetime
    last: datetime
    runs: int


class Trend(Record):
    runs: list[RunFacts]
    """Oldest first. A run that scored nothing is left out."""
    failing: list[FailingSince]
    """Newest streak first."""
    flakiest: list[Flakiness]
    """Most flips first."""
    episodes: list[Episode] = Field(default_factory=list)
    """Latest first."""
