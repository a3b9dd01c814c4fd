"""What a reader needs from a run, worst first. Every format is drawn from this."""

from collections import defaultdict
from functools import cached_property
from typing import Literal, NamedTuple

from evalflow.model.report import Evidence, RunRecord, ScorerSummary
from evalflow.model.results import CaseResult
from evalflow.model.score import Score
from evalflow.model.values import count
from evalflow.reports.text import case_flag, label, line, percent, spending

Tone = Literal["good", "bad", "warn"]

_VERDICTS: dict[int, tuple[str, Tone]] = {
    0: ("Passed", "good"),
    1: ("Failed", "bad"),
    3: ("No verdict", "warn"),
}


class Miss(NamedTuple):
    """One score of a case that did not pass."""

    scorer: str
    score: Score
    broke: bool
    must: bool
    flaky: bool
    blocking: bool
    """It is part of a broken limit."""
    note: str | None

    @property
    def marks(self) -> list[str]:
        """Such as `["broke", "unsure"]`; just `["fail"]` where there is no more to say."""
        status = self.score.status
        marks = ["broke"] * self.broke + ["must pass"] * self.must + ["flaky"] * self.flaky
        return marks if marks and status == "fail" else [*marks, status]

    @property
    def reason(self) -> str:
        return line(self.score.explanation) + (f" ({line(self.note)})" if self.note else "")


class Failing(NamedTuple):
    """A case that needs a look. It has no misses if only `pass_rule` failed it."""

    case: CaseResult
    misses: list[Miss]

    @property
    def broke(self) -> list[Miss]:
        return [miss for miss in self.misses if miss.broke]

    @property
    def only_errors(self) -> bool:
        return {miss.score.status for miss in self.misses} == {"error"}


class ErrorGroup(NamedTuple):
    """One error, with every case that met it."""

    scorer: str | None
    """`None` for the subject's own."""
    message: str
    cases: list[str]

    @property
    def source(self) -> str:
        return "the subject" if self.scorer is None else f"scorer {label(self.scorer)}"


class Digest:
    def __init__(self, run: RunRecord) -> None:
        self.run = run
        self.verdict, self.tone = _VERDICTS[run.exit_code]
        self.scored = sum(case.scored for case in run.cases)
        self.passed = sum(case.passed and case.scored for case in run.cases)
        self._breached = {(breach.scorer, breach.kind) for breach in run.breaches}

    @property
    def tally(self) -> str:
        """The pass rate with its interval and threshold, as a sentence."""
        run = self.run
        if not self.scored:
            return "No case was scored."
        rate = percent(run.pass_rate)
        if run.interval:
            rate += f" (95% interval {percent(run.interval[0])} to {percent(run.interval[1])})"
        needed = "" if run.threshold is None else f", threshold {percent(run.threshold)}"
        return f"{self.passed:,} of {count(self.scored, 'case')} passed: {rate}{needed}."

    @property
    def caveats(self) -> list[str]:
        """Why the verdict is about less than the whole evaluation."""
        run, caveats = self.run, []
        if run.stopped:
            # The reason is among the violations.
            left = f": {count(len(run.not_run), 'case')} did not run" if run.not_run else ""
            caveats.append(f"Stopped early{left}.")
        if run.selection:
            caveats.append(f"Partial run: {line(run.selection)}")
        if not run.complete and not caveats:
            caveats.append("Partial run: not every case and scorer ran afresh.")
        return caveats

    @property
    def facts(self) -> list[tuple[str, str]]:
        """What the run was compared with and what it took, where there is anything to say."""
        run, judging = self.run, self.run.judging
        judge = [spending(judging.usage)] if judging.usage else []
        if judging.requests and not judging.usage:
            judge.append("cost unknown")
        if judging.requests or judging.cached:
            judge.insert(0, f"{count(judging.requests, 'request')}, {judging.cached:,} cached")
        facts = {
            "Baseline": run.baseline and line(run.baseline),
            "Repeats": run.repeats > 1 and f"{run.repeats} attempts a case",
            "Reused": run.reused and f"{count(run.reused, 'attempt')} from an earlier run",
            "Retries": self._retries(),
            "Subject": run.subject_usage and spending(run.subject_usage),
            "Judge": ", ".join(judge),
        }
        return [(name, fact) for name, fact in facts.items() if isinstance(fact, str) and fact]

    def breached(self, scorer: str, *kinds: str) -> bool:
        """Whether one of the scorer's limits of these kinds is broken; by default, any."""
        kinds = kinds or ("miss", "drop", "must", "decline", "no-verdict")
        return any((scorer, kind) in self._breached for kind in kinds)

    @cached_property
    def failing(self) -> list[Failing]:
        """What newly broke, then the rest of what fails the gate, then the allowed misses."""
        run = self.run
        broke = {(name, case) for name, of in run.scorers.items() for case in of.broke}
        flaky = {(name, case) for name, of in run.scorers.items() for case in of.flaky}
        blocking = {(breach.scorer, case) for breach in run.breaches for case in breach.cases}
        notes = {(change.scorer, change.case): change.note for change in run.changes}
        found = []
        for case in run.cases:
            misses = []
            for name, score in case.scores.items():
                if score.missed:
                    key = name, case.name
                    marks = key in broke, name in case.must, key in flaky, key in blocking
                    misses.append(Miss(name, score, *marks, notes.get(key)))
            if misses or (not case.passed and case.scored):
                found.append(Failing(case, sorted(misses, key=_urgency)))
        return sorted(found, key=lambda one: _urgency(one.misses[0]) if one.misses else 8)

    @cached_property
    def wrong(self) -> list[Failing]:
        """The failing cases that `errors` does not account for in full."""
        return [failing for failing in self.failing if not failing.only_errors]

    @cached_property
    def errors(self) -> list[ErrorGroup]:
        """Identical errors together, the most common first."""
        groups: dict[tuple[str | None, str], dict[str, None]] = defaultdict(dict)
        for case in self.run.cases:
            for attempt in case.attempts:
                if attempt.error is not None:
                    groups[None, attempt.error][case.name] = None
                    continue
                for name, score in attempt.scores.items():
                    if score.status == "error":
                        groups[name, score.explanation][case.name] = None
        found = [ErrorGroup(*key, list(cases)) for key, cases in groups.items()]
        return sorted(found, key=lambda group: -len(group.cases))

    @cached_property
    def evidence(self) -> dict[tuple[str, str], Evidence]:
        """By scorer and case."""
        return {(found.scorer, found.case): found for found in self.run.evidence}

    @property
    def fixed(self) -> dict[str, list[str]]:
        """Cases by scorer."""
        return {name: of.fixed for name, of in self.run.scorers.items() if of.fixed}

    def rerun(self, case: str) -> str | None:
        """The command that runs one case again. No command line can hold a NUL."""
        if self.run.command is None or "\0" in case:
            return None
        return f"{self.run.command} {case_flag(case)}"

    @property
    def first_rerun(self) -> str | None:
        """That command for the worst case, or for a near one whose name is easier to copy."""
        commands = filter(None, (self.rerun(one.case.name) for one in self.failing[:5]))
        return min(commands, key=lambda command: max(len(command), 300), default=None)

    def _retries(self) -> str:
        subject = scorers = 0
        for case in self.run.cases:
            for attempt in case.attempts + case.extra_attempts:
                subject += attempt.retries
                for score in attempt.scores.values():
                    scorers += score.retries
        parts = {"of the subject": subject, "of scorers and judges": scorers}
        return ", ".join(f"{number:,} {what}" for what, number in parts.items() if number)


def limits(summary: ScorerSummary, compared: bool) -> tuple[str, str]:
    """A scorer's misses and its drops, each over the number allowed."""
    allowed = "any" if summary.allowed_misses is None else f"{summary.allowed_misses:,}"
    drops = f"{len(summary.broke):,} / {summary.allowed_drops:,}" if compared else "-"
    return f"{summary.misses:,} / {allowed}", drops


def _urgency(miss: Miss) -> int:
    """Lowest first. A wrong answer says more than an error does."""
    rank = 0 if miss.broke else 2 if miss.must else 4
    return rank + (miss.score.status == "error") + (0 if miss.blocking else 10)
