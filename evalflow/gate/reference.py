"""What a run is measured against: a baseline, and what is normal for each case."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from evalflow.gate.history import comparable, edited, normal_runs
from evalflow.gate.statistics import Tally
from evalflow.model.experiment import Experiment, Fingerprints, Outcome, PastRun


@dataclass(frozen=True, kw_only=True)
class Reference:
    baseline: Experiment | None = None
    history: Sequence[PastRun] = ()
    """Newest first."""
    fingerprints: Fingerprints = field(default_factory=Fingerprints)
    """This run's."""

    def outcome(self, case: str, scorer: str) -> Outcome | None:
        return self.baseline.cases.get(case, {}).get(scorer) if self.baseline else None

    def can_drop(self, case: str, scorer: str) -> bool:
        if outcome := self.outcome(case, scorer):
            return outcome.can_drop
        return self.baseline is not None and scorer in self.baseline.skipped.get(case, ())

    def is_new(self, case: str) -> bool:
        known = self.baseline
        return known is not None and case not in known.cases and case not in known.skipped

    def note(self, case: str, scorer: str) -> str | None:
        """What, other than the subject, changed since the baseline."""
        parts = edited(self.baseline, self.fingerprints, case, scorer) if self.baseline else []
        return f"the {' and the '.join(parts)} changed" if parts else None

    def usual(self, case: str, scorer: str) -> Tally:
        """The case's attempts in comparable green runs."""
        passes = attempts = 0
        for _, outcome in comparable(self._normal, self.fingerprints, case, scorer):
            passes += outcome.passed_attempts
            attempts += outcome.attempts
        return Tally(passes, attempts)

    @cached_property
    def _normal(self) -> list[PastRun]:
        return normal_runs(self.history)
