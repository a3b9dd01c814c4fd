"""What may be done with a run: is it complete, and may it be saved, approved, resumed or green?

Every such rule is here, as a pure function. A `why_not_…` function returns the reason for a
refusal, or `None` if the action is allowed. docs/reference/gate.md gives the same rules for users.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from evalflow.core.experiment import (
    ConfigDigests,
    Experiment,
    PastRun,
    RunFacts,
)
from evalflow.core.fingerprint import differs
from evalflow.core.report import CaseResult

WINDOW = 10
"""How many green runs say what is normal for a case."""
MIXED = "its subject may have changed before it was resumed"


@dataclass(frozen=True, kw_only=True)
class Scope:
    """How much of its evaluation a run sets out to do, and on which line of history."""

    history: bool = True
    """It reads its evaluation's history, and is added to it."""
    stored: bool = False
    """Its outputs were stored earlier, so it does not show what the subject does today."""
    selection: Sequence[str] = ()
    """The flags that left cases out."""
    cases_in_data: int = 0
    unsampled: Sequence[str] = ()
    """The subject's cases that only `--sample` left out. They are not gone."""
    recorded: bool = False
    """The outputs come with the cases, and no subject is called."""
    unjudged: bool = False
    """`--judge none` leaves scores out."""
    quick: bool = False
    """`--quick` was given. It is then partial, even if every case runs."""
    branch: str | None = None
    compares: bool = False
    """`compare` was given."""
    last_green: bool = False
    """It was given as the last green run. A branch alone only uses that run if there is one."""

    @property
    def is_current(self) -> bool:
        """Whether it shows the evaluation as it is today, and so could become its baseline."""
        return self.history and not self.stored

    @property
    def needs_baseline(self) -> bool:
        return self.last_green and self.history

    @property
    def is_narrowed(self) -> bool:
        """Whether it may lack some of the evaluation's cases."""
        return bool(self.selection) or self.stored

    @property
    def can_run_again(self) -> bool:
        return self.is_current and not self.recorded

    @property
    def sampled(self) -> bool:
        """Whether only `--sample` left cases out. It comes last among the flags."""
        return self.is_current and list(self.selection[:1]) == ["--sample"]


def still_there(scope: Scope, cases: Iterable[CaseResult]) -> list[str]:
    """The names of the cases that the evaluation still has: those run, and those not sampled."""
    return [*(case.name for case in cases), *scope.unsampled]


def is_complete(
    scope: Scope, *, stopped: bool = False, fresh: bool = False, replayed: bool = False
) -> bool:
    """Whether every case and scorer ran on new outputs. A `fresh` sample stands for all."""
    narrowed = (scope.selection and not (scope.sampled and fresh)) or scope.unjudged or stopped
    return scope.is_current and not (narrowed or replayed or scope.quick)


def has_every_case(scope: Scope) -> bool:
    """Whether a case that the run lacks has been removed, and not just left out."""
    return scope.is_current and not scope.selection


def needs_baseline_file(*, strict: bool, saves_to_it: bool) -> bool:
    """Whether a missing `compare` file is a mistake. The run that first saves it has none yet."""
    return strict and not saves_to_it


class Resumption(Enum):
    IN_PLACE = auto()
    """Finish the run in its own folder."""
    NEW_RUN = auto()
    """Reuse its results in a new run, and leave it as it is."""
    REPLAY = auto()
    """Give its stored report again."""


def how_to_resume(*, same_config: bool | None, has_verdict: bool, work_left: bool) -> Resumption:
    """Choose how to resume a run, so that a stored verdict is never rewritten.

    `same_config` says whether its cases, scorers and gate are unchanged. `None` is unknown.
    """
    if not has_verdict:
        return Resumption.NEW_RUN if same_config is False else Resumption.IN_PLACE
    return Resumption.REPLAY if same_config and not work_left else Resumption.NEW_RUN


def changed_config(before: ConfigDigests, now: ConfigDigests) -> list[str] | None:
    """The parts that have changed, such as "scorers". `None` if old digests leave it unknown."""
    changed = [part for part, digest in now if differs(getattr(before, part), digest)]
    return changed if changed or before == now else None


def overtakes(other: RunFacts, resumed_branch: str | None) -> bool:
    """Whether `other`, which began after a resumed run, makes that run's outputs out of date."""
    return other.complete and not other.inconclusive and other.branch in (None, resumed_branch)


def why_not_save(
    run: RunFacts,
    *,
    lost: bool,
    strict: bool,
    is_baseline: bool,
    stopped: bool = False,
    replayed: bool = False,
    quick: bool = False,
) -> str | None:
    """Why the run may not be saved as a baseline.

    `lost` means that a file could not be written, and `is_baseline` that `save` is `compare`.
    """
    if run.inconclusive:
        return "this run gave no verdict"
    if stopped:  # by --fail-fast, so it holds the failures and little else
        return "this run stopped early"
    if replayed:
        return "this run replayed model calls"
    if quick:
        return "this was a quick run"
    if lost:
        return "this run's results could not all be written"
    if run.overtaken:
        return "there has been a later run"
    if run.mixed:
        return MIXED
    if is_baseline and run.baseline_file and run.branch is not None:
        return "a branch does not change its baseline"
    if strict and is_baseline and not run.passed:
        return "this run failed against it"
    return None


def why_not_approve(run: RunFacts, *, into_file: bool) -> str | None:
    if not run.complete:
        return "was filtered, quick, stopped, replayed or rescored"
    if run.inconclusive:
        return "gave no verdict"
    if run.overtaken:
        return "was resumed after later runs had finished"
    if run.branch is not None and not into_file:
        return f"is of the branch {run.branch!r}, which cannot change the main line's history"
    return None


def may_become_last_green(run: RunFacts) -> bool:
    """Whether the run is a candidate. It still has to pass against the present last green run."""
    return run.complete and run.passed and run.branch is None and not (run.overtaken or run.mixed)


def last_green(history: Iterable[PastRun]) -> PastRun | None:
    """The last green run among runs given newest first, or the copy that one of them carries."""
    carried: PastRun | None = None
    for past in history:
        if past.run.green:  # an approval can have made it green after the copy was taken
            return past if carried is None or past.run.started >= carried.run.started else carried
        carried = carried or past.last_green
    return carried


def says_what_is_normal(run: RunFacts, baseline_file: str | None) -> bool:
    """Whether `confirm` may learn from this run how often a case passes.

    A run that failed, or that nothing gated, would make a broken case look normal.
    """
    against_same_file = baseline_file is not None and run.baseline_file == baseline_file
    return run.green or (against_same_file and may_become_last_green(run))


def normal_runs(history: Iterable[PastRun], baseline_file: str | None = None) -> list[PastRun]:
    """The runs that `confirm` compares with, newest first. An approval starts them anew."""
    runs = []
    for past in history:
        if says_what_is_normal(past.run, baseline_file):
            runs.append(past)
            if len(runs) == WINDOW or past.run.approved:
                break
    return runs


def was_fresh(experiment: Experiment | None) -> bool:
    """Whether the run behind it had new cases in place of its baseline's."""
    return bool(experiment and experiment.traffic and not experiment.traffic.carried)


def carrying(past: PastRun, green: PastRun | None) -> PastRun:
    """Attach a copy of the last green run to a run that is not green, in case that one expires."""
    if past.run.green or past.run.branch is not None:
        return past
    return past.model_copy(update={"last_green": green, "never_green": green is None})
