"""What a rule of the gate is given, and what it gives back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from evalflow.core.errors import describe
from evalflow.core.report import Breach, CaseResult, Evidence, MetricResult
from evalflow.core.score import Score
from evalflow.core.values import preview
from evalflow.gate.attempts import CaseAttempts
from evalflow.gate.baseline import Reference
from evalflow.gate.limits import Allowed, Limits, no_miss

Reruns = dict[str, list[str]]
"""The cases that are due one more attempt, each with the scorers to run on it."""


@dataclass(frozen=True, kw_only=True)
class RunResults:
    """A run's attempts, with the limits and the baseline that they are held to."""

    run: Sequence[CaseAttempts]
    scorers: Sequence[str]
    limits: Limits
    reference: Reference
    stopped: str | None = None
    """Why the run ended early."""
    whole: bool = True
    """Whether the run has every case, so that one that it lacks has been removed."""

    @cached_property
    def cases(self) -> list[CaseResult]:
        return [case for case, _ in self._judged]

    @cached_property
    def scored(self) -> list[CaseResult]:
        return [case for case in self.cases if case.scored]

    @cached_property
    def rule_faults(self) -> dict[str, str]:
        """By case, what went wrong in `pass_rule`."""
        return {case.name: fault for case, fault in self._judged if fault}

    @cached_property
    def representative(self) -> bool:
        """Whether the cases stand for all of them. Those picked by hand may be the hard ones."""
        return not self.stopped and (self.whole or self.reference.scope.sampled)

    @cached_property
    def fresh(self) -> bool:
        """Whether new cases have taken the place of the baseline's, as in each day's traffic."""
        scope, baseline = self.reference.scope, self.reference.baseline
        if not (self.cases and self.representative):
            return False
        if baseline is None:
            return scope.sampled and scope.recorded
        names = {case.name for case in self.cases}
        new, gone = (
            len(names - self.reference.known_cases.keys()),
            len(baseline.cases.keys() - names),
        )
        if scope.recorded and 0 < gone <= 2 * new:  # a window that moves along the traffic
            return True
        return 2 * (len(names) - new) < min(len(names), len(baseline.cases))

    @cached_property
    def all_crashed(self) -> bool:
        attempts = (attempt for tried in self.run for attempt in tried.attempts)
        return bool(self.run) and all(attempt.error is not None for attempt in attempts)

    def allowed(self, scorer: str) -> Allowed:
        scope = self.reference.scope
        # A sample of traffic stands for the whole day, and is not a part of a fixed set.
        partial = scope.is_narrowed or scope.quick
        partial &= not self.stopped and not (self.fresh and scope.compares)
        share = Fraction(len(self.run), max(scope.cases_in_data, len(self.run), 1))
        scored = sum(case.scores[scorer].status != "skip" for case in self.cases)
        return self.limits.allowed(scorer, scored, share if partial else Fraction(1))

    def with_errors(self, scorer: str) -> list[str]:
        """The cases that have an error on this scorer, in any attempt."""
        return [
            case.name
            for case in self.cases
            if any(each.scores[scorer].status == "error" for each in case.attempts)
        ]

    def result_of(self, tried: CaseAttempts) -> CaseResult:
        """A case's result from these attempts alone."""
        return self._judge(tried)[0]

    @cached_property
    def _judged(self) -> list[tuple[CaseResult, str | None]]:
        return [self._judge(tried) for tried in self.run]

    def _judge(self, tried: CaseAttempts) -> tuple[CaseResult, str | None]:
        case = tried.case
        scores = {scorer: tried.score(scorer) for scorer in self.scorers}
        passed, fault = self._passes(tried, scores)
        result = CaseResult(
            name=case.name,
            passed=passed,
            scores=scores,
            attempts=list(tried.attempts),
            extra_attempts=list(tried.extra),
            input=case.input,
            expected_output=case.expected_output,
            has_expected_output=case.has("expected_output"),
            expected_steps=case.expected_steps,
            relevant_refs=case.relevant_refs,
            category=case.category,
            tags=case.tags,
            group=case.group,
            variation=case.variation,
            varied_from=case.varied_from,
            must=case.must,
        )
        return result, fault

    def _passes(self, tried: CaseAttempts, scores: Mapping[str, Score]) -> tuple[bool, str | None]:
        # Whatever the rule, a pass must not rest on an attempt or a score that is not there.
        if any(score.status == "error" for score in scores.values()) or any(
            attempt.error is not None for attempt in tried.attempts
        ):
            return False, None
        if any(scores[scorer].missed for scorer in tried.case.must):
            return False, None
        try:
            passed: object = (self.limits.pass_rule or no_miss)(tried.case, dict(scores))
        except (Exception, SystemExit) as error:
            return False, f"raised {describe(error)}"
        if isinstance(passed, bool | Score):
            return bool(passed), None
        return False, f"returned {preview(passed)}, not True or False"


@dataclass
class Findings:
    """What the rules found. Each rule adds to it."""

    breaches: list[Breach] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reruns: Reruns = field(default_factory=dict)
    """Attempts without which a single case's result is not known."""
    follow_ups: Reruns = field(default_factory=dict)
    """Attempts that a question about the whole run needs. A run that fails anyway saves them."""
    unsettled: list[Breach] = field(default_factory=list)
    """Those questions. They cost the verdict until they are answered."""
    evidence: list[Evidence] = field(default_factory=list)
    """On each drop that `confirm` examined."""
    outage: set[str] = field(default_factory=set)
    """The cases whose transient errors were over when they ran again."""
    metrics: dict[str, Callable[[], MetricResult]] = field(default_factory=dict)
    """Functions, since an interval takes long and only the final verdict needs one."""
    sensitivity: list[Callable[[], str]] = field(default_factory=list)
    """What each rule can and cannot detect, as functions for the same reason."""


class Rule(NamedTuple):
    """A statistical test of a run against its baseline."""

    apply: Callable[[RunResults, float, Findings], None]
    """Takes the chance of a false alarm that the rule may use."""
    takes_a_chance: Callable[[RunResults], bool]
    """Whether it needs a share of that chance. This must not depend on how the cases did."""


def ask_for(reruns: Reruns, cases: Iterable[str], scorers: Sequence[str]) -> None:
    for case in cases:
        reruns[case] = list(dict.fromkeys([*reruns.get(case, ()), *scorers]))
