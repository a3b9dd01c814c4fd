"""The baseline and history that a run is compared with."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from evalflow.core.case import Case
from evalflow.core.experiment import (
    Counts,
    Experiment,
    Fingerprints,
    FirstRuns,
    Outcome,
    PastRun,
    Traffic,
    outcome_of,
    watched_pairs,
)
from evalflow.core.fingerprint import differs, fingerprint
from evalflow.core.report import CaseResult
from evalflow.core.score import Score
from evalflow.gate.limits import PassRule
from evalflow.gate.policy import WINDOW, Scope, normal_runs
from evalflow.gate.statistics import Tally, by_group

_ONE_PASS = Outcome(passed=True, value=1)


@dataclass(frozen=True, kw_only=True)
class Reference:
    baseline: Experiment | None = None
    baseline_file: str | None = None
    """The baseline's name, unless it comes from history."""
    history: Sequence[PastRun] = ()
    """Newest first."""
    fingerprints: Fingerprints = field(default_factory=Fingerprints)
    scope: Scope = field(default_factory=Scope)
    """The fingerprints and the scope are this run's."""
    tested: dict[str, float] = field(default_factory=dict, init=False, compare=False, repr=False)
    """P-values by a digest of their data, since the gate asks again after each further round."""

    def outcome(self, case: str, scorer: str) -> Outcome | None:
        return outcome_of(self.baseline, case, scorer) if self.baseline else None

    def can_drop(self, case: str, scorer: str) -> bool:
        return (case, scorer) in self.watched

    @cached_property
    def watched(self) -> dict[tuple[str, str], None]:
        """The cases and scorers on which a miss is a drop."""
        return dict.fromkeys(watched_pairs(self.baseline) if self.baseline else ())

    @cached_property
    def known_cases(self) -> dict[str, None]:
        old = self.baseline
        return dict.fromkeys([*old.cases, *old.skipped, *old.missing] if old else ())

    def note(self, case: str, scorer: str) -> str | None:
        """What, other than the subject, changed since the baseline."""
        parts = edited(self.baseline, self.fingerprints, case, scorer) if self.baseline else []
        return f"the {' and the '.join(parts)} changed" if parts else None

    @cached_property
    def normal(self) -> list[PastRun]:
        return normal_runs(self.history, self.baseline_file)

    def recent(self, case: str, scorer: str) -> list[Outcome]:
        """The case's outcomes in comparable green runs, newest first."""
        if (pair := (case, scorer)) not in self._recent:
            self._recent[pair] = [x for _, x in comparable(self.normal, self.fingerprints, *pair)]
        return self._recent[pair]

    @cached_property
    def _recent(self) -> dict[tuple[str, str], list[Outcome]]:
        """The gate asks again after each round of extra attempts."""
        return {}

    def usual(self, case: str, scorer: str) -> list[Outcome]:
        """Its recent outcomes or, with no comparable history, the one in the baseline."""
        if recent := self.recent(case, scorer):
            return recent
        outcome = self.outcome(case, scorer)
        if outcome and not outcome.error:
            return [outcome]
        return [_ONE_PASS] if self.can_drop(case, scorer) else []

    def origin(self, case: str, scorer: str) -> FirstRuns | None:
        """How the case did in its first green runs, since it was last edited or approved."""
        later: list[PastRun] = []
        origin = None
        for past in self.normal:
            if edited(past, self.fingerprints, case, scorer):
                break
            if origin := past.origin.get(case, {}).get(scorer):
                break
            later.append(past)
        for past in reversed(later):
            origin = _extended(origin, outcome_of(past, case, scorer))
        return origin

    def origins_after(self, run: Experiment) -> dict[str, dict[str, FirstRuns]]:
        """What a green run stores, so that the first runs count even after they have expired."""
        origins: dict[str, dict[str, FirstRuns]] = {}
        for case, outcomes in run.cases.items():
            for scorer, outcome in outcomes.items():
                if origin := _extended(self.origin(case, scorer), outcome):
                    origins.setdefault(case, {})[scorer] = origin
        return origins


def counts_of(cases: Sequence[CaseResult]) -> Counts:
    scored, checked = [case for case in cases if case.scored], {}
    for scorer in cases[0].scores if cases else ():
        scores = [case.scores[scorer] for case in cases]
        done = sum(score.status != "skip" for score in scores)
        checked[scorer] = (done, done + sum(score.escaped for score in scores))
    return Counts(passed=sum(case.passed for case in scored), scored=len(scored), checked=checked)


def passes(experiment: Experiment, rule: PassRule | None) -> Tally:
    """The cases that passed. For a file with no counts, `rule` is applied to its outcomes."""
    if counts := experiment.counts:
        return Tally(counts.passed, counts.scored)
    return _recounted(experiment, rule)


def passes_to_match(experiment: Experiment, rule: PassRule | None) -> Tally:
    """`passes`, or more if `rule` is new and passes more: a kinder rule must not hide a fall."""
    stored, counts = passes(experiment, rule), experiment.counts
    if counts and differs(counts.rule, fingerprint(rule)):
        return max(stored, _recounted(experiment, rule), key=lambda each: each.passes)
    return stored


def _recounted(experiment: Experiment, rule: PassRule | None) -> Tally:
    return Tally(sum(passed_by_case(experiment, rule).values()), len(experiment.cases))


def passed_by_case(experiment: Experiment, rule: PassRule | None) -> dict[str, bool]:
    return {case: _passed(case, outcomes, rule) for case, outcomes in experiment.cases.items()}


def in_groups(experiment: Experiment, by_case: Mapping[str, float]) -> list[list[float]]:
    """The values, in the groups that their cases have in the experiment."""
    return by_group((experiment.groups.get(case, case), x) for case, x in by_case.items())


def _passed(name: str, outcomes: Mapping[str, Outcome], rule: PassRule | None) -> bool:
    scores = {
        scorer: Score(passed=each.passed, value=each.value) for scorer, each in outcomes.items()
    }
    if rule and not any(each.error or each.crashes for each in outcomes.values()):
        with suppress(Exception):  # it may read a field of the case, which was not stored
            return bool(rule(Case(name=name, input=name), scores))
    return all(scores.values())


def traffic_of(baseline: Experiment, rule: PassRule | None) -> Traffic:
    """The pass rates that new cases are tested against, beginning with the baseline's own."""
    own = [tally] if (tally := passes(baseline, rule)).attempts else []
    if (traffic := baseline.traffic) is None:
        return Traffic(recent=[*own], first=[*own], first_checked=checked(baseline))
    if traffic.carried:  # the baseline ran the newest of those runs' cases again
        return traffic.model_copy(update={"recent": [*own, *traffic.recent[1:]], "carried": False})
    return traffic


def checked(experiment: Experiment) -> dict[str, tuple[int, int]]:
    """As in `Counts`. In a file with no counts, a case with no outcome was skipped."""
    if experiment.counts:
        return experiment.counts.checked
    outcomes = Counter(scorer for case in experiment.cases.values() for scorer in case)
    return {scorer: (done, len(experiment.cases)) for scorer, done in outcomes.items()}


def pooled(outcomes: Sequence[Outcome]) -> Tally:
    return Tally(
        sum(each.passed_attempts for each in outcomes), sum(each.attempts for each in outcomes)
    )


def edited(old: Experiment, new: Fingerprints, case: str, scorer: str) -> list[str]:
    """Which of "case", "scorer" and "judge" differ from those behind an old outcome."""
    if old.fingerprints is None:
        return []
    pairs = {
        "case": (old.fingerprints.cases.get(case), new.cases.get(case)),
        "scorer": (old.fingerprints.scorers.get(scorer), new.scorers.get(scorer)),
        "judge": (old.fingerprints.judges.get(scorer), new.judges.get(scorer)),
    }
    return [part for part, (before, now) in pairs.items() if differs(before, now)]


def comparable(
    runs: Sequence[PastRun], now: Fingerprints, case: str, scorer: str
) -> Iterator[tuple[PastRun, Outcome]]:
    """The outcomes that a case, scorer and judge had while they were as they are now."""
    for past in runs:
        outcome = outcome_of(past, case, scorer)
        if outcome and not outcome.error and not edited(past, now, case, scorer):
            yield past, outcome


def _extended(origin: FirstRuns | None, outcome: Outcome | None) -> FirstRuns | None:
    if outcome is None or outcome.error:
        return origin
    passes, attempts, runs = origin or (0, 0, 0)
    if runs < WINDOW:
        passes, attempts = passes + outcome.passed_attempts, attempts + outcome.attempts
    return FirstRuns(passes, attempts, runs + 1)
