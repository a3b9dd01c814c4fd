"""The records in a report: each case, the verdict, and the run around it.

The gate makes a `Verdict`, and the run adds its own facts to make a `RunRecord`. The public
`Report` is that record with methods to show it. No field is declared twice.
"""

from datetime import datetime
from typing import Any, Literal, TypeVar

from pydantic import Field

from evalflow.core.attempt import AttemptResult
from evalflow.core.experiment import Approval, Commit, Expense, Experiment, StoredMetric, Trend
from evalflow.core.record import Name, Record, Verbatim, optional
from evalflow.core.score import Score
from evalflow.core.step import Step
from evalflow.core.usage import ReplayCounts, Usage


class LastPass(Record):
    """A failing case's attempt in the latest earlier run that passed what it now misses."""

    run_id: Name
    started: datetime
    attempt: AttemptResult


class CaseResult(Record):
    name: Name
    passed: bool
    scores: Verbatim[dict[str, Score]]
    """Over all attempts: a pass only if every attempt passed, with the mean value."""
    attempts: Verbatim[list[AttemptResult]]
    extra_attempts: Verbatim[list[AttemptResult]] = optional([])
    """Those that `confirm` or a metric added. They do not count in `scores`."""
    input: Any = None
    expected_output: Any = optional()
    has_expected_output: bool = optional(False)
    expected_steps: list[Step] | None = optional()
    relevant_refs: list[str] = optional([])
    category: str | None = optional()
    tags: list[str] = optional([])
    group: Name | None = optional()
    variation: str | None = optional()
    varied_from: Name | None = optional()
    must: list[Name] = optional([])
    metadata: dict[str, Any] = optional({})
    expected_state: Any = optional()
    last_pass: LastPass | None = optional()

    @property
    def scored(self) -> bool:
        """False if every scorer skipped it, which takes it out of the pass rate."""
        return any(score.status != "skip" for score in self.scores.values())

    @property
    def failing(self) -> bool:
        """Whether a score missed, or `pass_rule` failed it."""
        missed = any(score.missed for score in self.scores.values())
        return missed or (self.scored and not self.passed)


class Cause(Record):
    """Failing cases that went wrong in the same way."""

    title: str
    cases: list[Name]
    new: bool = optional(False)
    """There is a baseline, and nothing failed in this way there."""


class Slice(Record):
    """The cases that have some property, and fail more often than chance would explain."""

    title: str
    cases: list[Name]
    """All that have the property, whether they passed or not."""
    pass_rate: float
    p: float
    """Corrected for the number of properties that were tested."""
    dropped: bool = optional(False)
    """It is their drops from the baseline that stand out."""


Interval = tuple[float, float]
"""A 95% interval. It takes groups, or cases that have none, to be independent."""


class Estimate(Record):
    """A share that was estimated from a random sample.

    Args:
        value: The estimate, from 0 to 1.
        interval: Its 95% interval, as `(low, high)`.
    """

    value: float
    interval: Interval


class CorrectedRate(Estimate):
    """The share of a run's outputs that the labeller would pass."""

    labels: int
    """How many outputs were sampled and labelled."""
    uncorrected: float
    """The share of the same run's outputs that the scorer passed."""


class ScorerSummary(Record):
    """One scorer over all cases. The counts are of cases, not attempts."""

    pass_: int = Field(alias="pass")
    fail: int
    unsure: int
    error: int
    skip: int
    mean: float | None
    interval: Interval | None
    """Of the share that passed."""
    broke: list[Name]
    """The drops that count: with `confirm`, the confirmed ones."""
    fixed: list[Name]
    flaky: list[Name]
    pass_hat_k: dict[Name, float]
    pass_at_k: dict[Name, float]
    misses: int
    """Those that count against the limit: all but the drops that passed when run again."""
    allowed_misses: int | None
    """`None` if there is no limit, as when `threshold` lifts it."""
    allowed_drops: int
    excused: list[Name] = optional([])
    """Cases whose errors are no misses: `Allow(error=)` covers them, or they were an outage."""
    corrected: CorrectedRate | None = optional()
    """`evalflow label` adds it after the run. It is no part of the verdict."""


class Breach(Record):
    """One broken limit."""

    kind: Literal[
        "miss",
        "drop",
        "must",
        "threshold",
        "decline",
        "removed",
        "metric",
        "no-verdict",
        "no-baseline",
    ]
    scorer: Name | None = None
    metric: Name | None = optional()
    message: str
    """As in `violations`, such as "tools: 1 dropped, 0 allowed"."""
    cases: list[Name] = Field(default_factory=list)

    @property
    def is_on_quality(self) -> bool:
        """Whether it fails the run. Otherwise it leaves the run without a verdict."""
        return self.kind not in ("no-verdict", "no-baseline")


class Change(Record):
    """A case that broke or was fixed on one scorer, against the baseline."""

    kind: Literal["broke", "fixed"]
    case: Name
    scorer: Name
    note: str | None = None
    """Such as "the case changed": then the subject may not be the cause."""


class Evidence(Record):
    """Why `confirm` did or did not count a drop."""

    case: Name
    scorer: Name
    confirmed: bool
    passes: int
    attempts: int
    """This run's, extra ones included."""
    history_passes: int
    history_attempts: int
    p_value: float | None
    """`None` where there was too little history for the test."""
    bar: float
    """The p-value at or under which a drop is confirmed."""
    streak: int = optional(0)
    """Misses in a row. Only release 0.2 wrote it; it is kept so that its reports open whole."""
    explanation: str
    """All of the above as a sentence."""


class JudgeActivity(Record):
    requests: int = 0
    cached: int = 0
    """Answers that came from the cache."""
    usage: Usage | None = None


class MetricResult(Record):
    value: float | None = None
    interval: Interval | None = None
    baseline: float | None = None
    passed: bool | None = None
    """`None` if it has no limit."""
    unit: Literal["share", "number", "seconds", "dollars"] = "number"
    limits: dict[Name, int | float | Name] = Field(default_factory=dict)
    errors: int = optional(0)
    """How many cases had an error, which counts as the worst result."""
    error: str | None = optional()
    """Why it has no value."""
    confusion: dict[Name, dict[Name, int]] | None = optional()
    """Counts of attempts, by expected class and then by answer."""
    stored: Verbatim[StoredMetric | None] = Field(default=None, exclude=True, repr=False)
    """For the experiment, which is where a stored report has it."""


class Difference(Record):
    """A run against an earlier one. Here a case passes if it passes every scorer that both have."""

    value: float
    """This run's pass rate less the earlier one's."""
    interval: Interval
    cases: int
    groups: int | None = optional()
    """How many groups they are in, if any of them share one."""
    paired: bool
    """It is over the cases in both runs. Otherwise the runs had different cases."""
    before: Expense | None = None
    now: Expense | None = None


class VariationResult(Record):
    """One variation's copies against their originals."""

    lost: float
    """The originals' pass rate less the copies'."""
    interval: Interval
    cases: int
    broke: list[Name]
    """The originals that passed, and whose copy failed."""


class Rerun(Record):
    """What became of an earlier run's failures in a run with `--failed`."""

    of: Name
    """That run's id."""
    fixed: list[Name]
    failing: list[Name]
    left: list[Name]
    """Those that this run did not score, as with `--cause`. The next `--failed` runs them too."""


class QuickResult(Record):
    """What a run with `--quick` showed about the pass rate that a full run would have."""

    margin: float
    """A share, such as 0.05."""
    cases_run: int
    interval: Interval | None
    """Of that pass rate less the baseline's. Each end is wrong at most 5% of the time."""
    finding: Literal["within-margin", "worse"] | None
    """`None` if the run ended first, as on a broken limit."""
    seed: int
    not_checked: list[str]


class Verdict(Record):
    """What the gate makes of a run's scores."""

    passed: bool
    exit_code: Literal[0, 1, 3]
    """0 passed, 1 failed, 3 no verdict on quality."""
    pass_rate: float
    interval: Interval | None
    groups: int | None = optional()
    """How many groups the scored cases are in, if any of them share one."""
    threshold: float | None
    violations: list[str]
    breaches: list[Breach]
    """The violations, with their cases."""
    added: list[Name]
    removed: list[Name]
    changes: list[Change]
    evidence: list[Evidence]
    gate: list[str] = optional([])
    """What fails this run and what does not, in sentences."""
    sensitivity: str | None = optional()
    """What the statistical tests can and cannot detect with their history."""
    fresh: bool = optional(False)
    """It shares too few cases with its baseline to count drops, so its pass rate is tested."""
    quick: QuickResult | None = optional()
    warnings: list[str]
    """What a reader should know before believing the verdict."""
    scorers: dict[Name, ScorerSummary]
    metrics: dict[Name, MetricResult] = Field(default_factory=dict)
    cases: list[CaseResult]
    """In file order."""

    @property
    def inconclusive(self) -> bool:
        """Whether results are lacking. A run that only lacks a baseline can be approved."""
        return self.exit_code == 3 and any(each.kind != "no-baseline" for each in self.breaches)


class RunRecord(Verdict):
    """A verdict with the facts of its run: the content of report.json."""

    format: Literal[1] = 1
    name: Name
    about: object = optional()
    run_id: Name
    flow_run_id: Name | None
    started: datetime
    seconds: float
    complete: bool
    """Every case and scorer ran: not filtered, stopped, replayed or rescored."""
    stopped: str | None
    """Why the run ended early."""
    not_run: list[Name]
    """The cases that a stopped or quick run did not finish. They are not in `cases`."""
    selection: str | None
    """The flags that narrowed the run, such as "--filter tags=billing"."""
    sampled_from: int | None = optional()
    """How many cases there were, if `--sample` alone chose among them."""
    baseline: str | None
    """What drops were measured against, such as a file's name; `None` if they were not gated."""
    baseline_pass_rate: float | None = optional()
    commit: Commit | None = optional()
    baseline_commit: Commit | None = optional()
    difference: Difference | None = optional()
    branch: Name | None = optional()
    strict: bool = optional(False)
    held_back: str | None = optional()
    """Why this run, though complete and passed, did not become the last green run."""
    approval: Approval | None = optional()
    """Who accepted the run, when and why. It is added as a stored run is read."""
    resumed_from: Name | None = optional()
    """The id of the run whose results this one reused."""
    outcomes_only: bool = optional(False)
    """It was rebuilt from history or a baseline, which hold no inputs, outputs or steps."""
    repeats: int
    reused: int
    """Attempts taken from the journal instead of being run."""
    rerun: Rerun | None = optional()
    replay: ReplayCounts | None = optional()
    subject_usage: Usage | None
    user_usage: Usage | None = optional()
    """The simulated user's."""
    judging: JudgeActivity
    trend: Trend | None
    folder: str
    url: str | None
    """The flow run in the Prefect UI, on a lasting server."""
    command: str | None
    """The shell command that runs this evaluation, to which `--case NAME` can be added."""
    resume_command: str | None
    failed_command: str | None = optional()
    bisect_command: str | None = optional()
    causes: list[Cause] = Field(default_factory=list)
    """Largest first. Each failing case is in one."""
    slices: list[Slice] = Field(default_factory=list)
    variations: dict[str, VariationResult] = optional({})
    experiment: Experiment


SomeReport = TypeVar("SomeReport", bound=RunRecord)
