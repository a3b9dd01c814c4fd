"""The gate: applies every rule and limit to a run's scores, and gives the verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from evalflow.core.report import Change, Verdict
from evalflow.gate import confirm, metrics, new_cases
from evalflow.gate.attempts import CaseAttempts
from evalflow.gate.baseline import Reference
from evalflow.gate.checks import Checks
from evalflow.gate.limits import Limits
from evalflow.gate.rules import Findings, Reruns, RunResults
from evalflow.gate.statistics import by_group, group_of, share_interval
from evalflow.gate.wording import false_alarms, in_sentences

RULES = (new_cases.RULE, confirm.RULE, metrics.RULE)
FALSE_ALARMS = 0.05
"""The chance that a run's statistical tests fail an unchanged subject. The rules share it."""


@dataclass(frozen=True)
class Gate:
    scorers: Sequence[str]
    limits: Limits
    reference: Reference

    def reruns(self, run: Sequence[CaseAttempts], *, whole: bool = True) -> Reruns:
        """The attempts to make before a verdict. Ask again after them, until there are none."""
        checks = self._examine(run, None, whole)
        found = checks.found
        if checks.results.all_crashed:
            return {}
        if found.reruns or not found.follow_ups:
            return found.reruns
        return found.follow_ups if checks.exit_code != 1 else {}

    def drops_to_confirm(self, run: Sequence[CaseAttempts]) -> Reruns:
        """Those of the `reruns` that do not depend on the rest of the run."""
        return self._examine(run, None, False).found.reruns if self.limits.confirm else {}

    def decide(
        self, run: Sequence[CaseAttempts], *, stopped: str | None = None, whole: bool = True
    ) -> Verdict:
        """`whole` is false for a run of some cases only, where no other counts as removed."""
        checks = self._examine(run, stopped, whole and not stopped)
        if checks.exit_code == 1 and any(tried.has_scorer_error for tried in run):
            at_best = self._examine([each.forgiving_scorer_errors() for each in run], None, whole)
            return self._verdict(checks, 1 if at_best.exit_code == 1 else 3)
        return self._verdict(checks, checks.exit_code)

    def _examine(self, run: Sequence[CaseAttempts], stopped: str | None, whole: bool) -> Checks:
        results = RunResults(
            run=[tried.failing_escapes(self.reference.can_drop) for tried in run],
            scorers=self.scorers,
            limits=self.limits,
            reference=self.reference,
            stopped=stopped,
            whole=whole,
        )
        found = Findings()
        alpha = FALSE_ALARMS / max(1, sum(rule.takes_a_chance(results) for rule in RULES))
        for rule in RULES:
            rule.apply(results, alpha, found)
        return Checks(results, found)

    def _verdict(self, checks: Checks, exit_code: Literal[0, 1, 3]) -> Verdict:
        breaches, warnings = checks.breaches, checks.warnings()
        fix = checks.how_to_allow_errors() if exit_code == 3 and not checks.voiding else None
        if fix and not any(fix in breach.message for breach in breaches):
            warnings.append(fix)
        results, found, reference = checks.results, checks.found, self.reference
        cases, scored = results.cases, results.scored
        passes = sum(case.passed for case in scored)
        groups = by_group((group_of(case), case.passed) for case in scored)
        names, known = {case.name for case in cases}, reference.known_cases
        planned = [(tried.case, len(tried.attempts)) for tried in results.run]
        has_baseline, is_grouped = reference.baseline is not None, len(groups) < len(scored)
        sensitivity = [describe() for describe in found.sensitivity]
        if has_baseline and any(rule.takes_a_chance(results) for rule in RULES):
            sensitivity.append(false_alarms(FALSE_ALARMS, is_grouped=is_grouped))
        return Verdict(
            passed=not breaches,
            exit_code=exit_code,
            pass_rate=passes / len(scored) if scored else 0.0,
            interval=share_interval(groups),
            groups=len(groups) if is_grouped else None,
            threshold=self.limits.threshold,
            violations=[breach.message for breach in breaches],
            breaches=breaches,
            added=[case.name for case in scored if has_baseline and case.name not in known],
            removed=[name for name in known if results.whole and name not in names],
            changes=list(self._changes(checks)),
            evidence=found.evidence,
            gate=in_sentences(self.scorers, self.limits, reference.scope, planned, has_baseline),
            sensitivity=" ".join(sensitivity) or None,
            fresh=results.fresh,
            warnings=warnings,
            scorers=checks.summaries,
            metrics={name: result() for name, result in found.metrics.items()},
            cases=cases,
        )

    def _changes(self, checks: Checks) -> Iterator[Change]:
        for kind in ("broke", "fixed"):
            for scorer, summary in checks.summaries.items():
                for case in getattr(summary, kind):
                    note = self.reference.note(case, scorer)
                    yield Change(kind=kind, case=case, scorer=scorer, note=note)
