"""The gate: every limit applied to a run's scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from evalflow.gate.cases import case_result
from evalflow.gate.caveats import caveats
from evalflow.gate.confirm import Confirmer, Finding
from evalflow.gate.limits import Limits
from evalflow.gate.reference import Reference
from evalflow.gate.statistics import wilson
from evalflow.gate.tallies import summarise
from evalflow.gate.tried import Tried
from evalflow.model.report import Breach, Change, ScorerSummary, Verdict
from evalflow.model.results import CaseResult


@dataclass(frozen=True)
class Gate:
    scorers: Sequence[str]
    limits: Limits
    reference: Reference

    def to_confirm(self, run: Sequence[Tried]) -> dict[str, list[str]]:
        """The cases that are due one more attempt, each with the scorers it dropped on."""
        due: dict[str, list[str]] = {}
        if not _all_crashed(run):
            for scorer in self.scorers:
                for case, finding in self._findings(run, scorer).items():
                    if finding.undecided:
                        due.setdefault(case, []).append(scorer)
        return due

    def decide(
        self, run: Sequence[Tried], *, stopped: str | None = None, whole: bool = True
    ) -> Verdict:
        """`whole` is false for a run of some cases only, where no other counts as removed."""
        verdict = self._apply(run, stopped, whole and not stopped)
        if verdict.exit_code == 1 and any(tried.has_scorer_error for tried in run):
            at_best = self._apply([tried.forgiving_scorer_errors() for tried in run], None, whole)
            if at_best.exit_code != 1:
                return verdict.model_copy(update={"exit_code": 3})
        return verdict

    def _apply(self, run: Sequence[Tried], stopped: str | None, whole: bool) -> Verdict:
        results = [case_result(tried, self.scorers, self.limits.pass_rule) for tried in run]
        cases = [case for case, _ in results]
        scored = [case for case in cases if case.scored]
        passes = sum(case.passed for case in scored)

        voiding = list(_voiding(run, results, stopped))
        breaches = [*voiding, *self._under_threshold(scored, passes)]
        summaries: dict[str, ScorerSummary] = {}
        findings: list[Finding] = []
        for scorer in self.scorers:
            found = self._findings(run, scorer)
            summaries[scorer], broken = summarise(scorer, cases, found, self.limits, self.reference)
            breaches += broken
            findings += found.values()
            if self.limits.confirm and (decline := self._confirmer(run).decline(run, scorer)):
                breaches.append(decline)

        exit_code: Literal[0, 1, 3] = 0
        if breaches:
            on_quality = any(breach.kind != "no-verdict" for breach in breaches)
            exit_code = 1 if on_quality and not voiding else 3
        baseline = self.reference.baseline
        names = {case.name for case in cases}
        return Verdict(
            passed=not breaches,
            exit_code=exit_code,
            pass_rate=passes / len(scored) if scored else 0.0,
            interval=wilson(passes, len(scored)),
            threshold=self.limits.threshold,
            violations=[breach.message for breach in breaches],
            breaches=breaches,
            added=[case.name for case in scored if self.reference.is_new(case.name)],
            removed=[
                name for name in (baseline.cases if baseline and whole else ()) if name not in names
            ],
            changes=list(self._changes(summaries)),
            evidence=[finding.evidence for finding in findings],
            warnings=list(caveats(cases, summaries, findings, self.reference)),
            scorers=summaries,
            cases=cases,
        )

    def _under_threshold(self, scored: Sequence[CaseResult], passes: int) -> Iterator[Breach]:
        threshold = self.limits.threshold
        if threshold is not None and scored and passes / len(scored) < threshold:
            yield Breach(
                kind="threshold",
                message=f"pass rate: {passes} of {len(scored)} is under {threshold * 100:g}%",
                cases=[case.name for case in scored if not case.passed],
            )

    def _changes(self, summaries: dict[str, ScorerSummary]) -> Iterator[Change]:
        for kind in ("broke", "fixed"):
            for scorer, summary in summaries.items():
                for case in getattr(summary, kind):
                    note = self.reference.note(case, scorer)
                    yield Change(kind=kind, case=case, scorer=scorer, note=note)

    def _findings(self, run: Sequence[Tried], scorer: str) -> dict[str, Finding]:
        if not self.limits.confirm:
            return {}
        confirmer = self._confirmer(run)
        found = ((tried.case.name, confirmer.examine(tried, scorer)) for tried in run)
        return {case: finding for case, finding in found if finding}

    def _confirmer(self, run: Sequence[Tried]) -> Confirmer:
        return Confirmer(
            reference=self.reference,
            most=self.limits.confirm,
            cases=len(run),
            scorers=len(self.scorers),
        )


def _voiding(
    run: Sequence[Tried], results: Sequence[tuple[CaseResult, str | None]], stopped: str | None
) -> Iterator[Breach]:
    """What keeps a run from saying anything about quality, whatever its limits."""
    scores = (s for tried in run for attempt in tried.attempts for s in attempt.scores.values())
    if stopped:
        yield Breach(kind="no-verdict", message=f"the run stopped early: {stopped}")
    elif _all_crashed(run):
        names = [tried.case.name for tried in run]
        yield Breach(kind="no-verdict", message="every attempt errored", cases=names)
    elif all(score.status in ("skip", "error") for score in scores):
        yield Breach(kind="no-verdict", message="nothing was scored")
    if faults := {case.name: fault for case, fault in results if fault}:
        message = f"pass_rule {next(iter(faults.values()))}"
        yield Breach(kind="no-verdict", message=message, cases=list(faults))


def _all_crashed(run: Sequence[Tried]) -> bool:
    return bool(run) and all(a.error is not None for tried in run for a in tried.attempts)
