"""What a reader needs from a run, worst first: its verdict, failing cases, errors and commands."""

import shlex
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from evalflow.core.experiment import Expense
from evalflow.core.report import CaseResult, Difference, Evidence, RunRecord
from evalflow.core.score import Score
from evalflow.core.values import count
from evalflow.gate.variations import broken_copies
from evalflow.gate.wording import cases_in_groups
from evalflow.reports.document import Tone
from evalflow.reports.text import case_flag, dollars, duration, label, line, percent, percent_range

VERDICTS: dict[int, tuple[str, Tone]] = {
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
    evidence: Evidence | None

    @property
    def marks(self) -> list[str]:
        """Such as `["broke", "unsure"]`; just `["fail"]` where there is no more to say."""
        status = self.score.status
        marks = ["broke"] * self.broke + ["must pass"] * self.must + ["flaky"] * self.flaky
        return marks if marks and status == "fail" else [*marks, status]

    @property
    def reason(self) -> str:
        return line(self.score.explanation) + (f" ({line(self.note)})" if self.note else "")


class ReportView:
    """Answers questions about a run that its record leaves to be worked out."""

    def __init__(self, run: RunRecord) -> None:
        self.run = run
        self.verdict, self.tone = VERDICTS[run.exit_code]
        outcomes = [case.passed for case in run.cases if case.scored]
        self.scored, self.passed = len(outcomes), sum(outcomes)
        self._breached = {(breach.scorer, breach.kind) for breach in run.breaches}
        self._broke = {name: set(of.broke) for name, of in run.scorers.items()}
        self._broken = set[str]().union(*self._broke.values())
        self._flaky = {name: set(of.flaky) for name, of in run.scorers.items()}
        self._notes = {(each.scorer, each.case): each.note for each in run.changes if each.note}
        self._evidence = {(each.scorer, each.case): each for each in run.evidence}
        self._blocking: dict[str | None, set[str]] = defaultdict(set)
        for breach in run.breaches:
            self._blocking[breach.scorer].update(breach.cases)

    @cached_property
    def originals(self) -> dict[str, CaseResult]:
        """By the name of each varied copy that fails though its original passes, that original."""
        return broken_copies(self.run.cases)

    @property
    def tally(self) -> str:
        """The pass rate with its interval and threshold, as a sentence."""
        run = self.run
        if not self.scored:
            return "No case was scored."
        if run.quick:  # it draws unsteady cases more often, so their rate would mislead
            ran = f"{len(run.cases):,} of {count(len(run.cases) + len(run.not_run), 'case')}"
            return f"A quick run of {ran}, of which {self.passed:,} passed."
        rate = percent(run.pass_rate)
        if run.interval:
            rate += f" (95% interval {percent_range(run.interval)})"
        needed = "" if run.threshold is None else f", threshold {percent(run.threshold)}"
        return f"{self.passed:,} of {self.size} passed: {rate}{needed}."

    @property
    def size(self) -> str:
        """Such as "200 cases in 40 groups"."""
        return cases_in_groups(self.scored, self.run.groups)

    @property
    def assumptions(self) -> str | None:
        """What the intervals take for granted."""
        labels = ", and that the labels are right" if self.corrected else ""
        has_interval = self.scored > 1 and not self.run.quick
        return f"{independence(self.run.groups)}{labels}" if has_interval else None

    @property
    def shown(self) -> str | None:
        """What a quick run showed about the pass rate."""
        quick = self.run.quick
        if not (quick and quick.finding and quick.interval) or self.run.exit_code == 3:
            return None
        where = f"above the baseline's, or less than {quick.margin * 100:g} points below it"
        where = "below the baseline's" if quick.finding == "worse" else where
        low, high = map(_points, quick.interval)
        return (
            f"A full run's pass rate would be {where} (a change of {low} to {high} points). Over "
            "random orders of these cases, such a finding is wrong at most 5% of the time."
        )

    @property
    def against_baseline(self) -> str | None:
        """The baseline's pass rate beside this run's, for a reviewer of a change."""
        run = self.run
        if run.baseline_pass_rate is None or not (run.complete and self.scored):
            return None
        old, new = ("Main line", "This branch") if run.branch else ("Baseline", "This run")
        return f"{old}: {percent(run.baseline_pass_rate)}. {new}: {percent(run.pass_rate)}."

    @property
    def caveats(self) -> list[str]:
        """Why the verdict is about less than the whole evaluation."""
        run, caveats = self.run, []
        if run.stopped:
            # The reason is among the violations.
            left = f": {count(len(run.not_run), 'case')} did not run" if run.not_run else ""
            caveats.append(f"Stopped early{left}.")
        if run.quick:
            caveats.append(f"Not checked: {line('; '.join(run.quick.not_checked), 500)}.")
        if run.selection and not run.complete:
            caveats.append(f"Partial run: {line(run.selection)}")
        if run.replay and run.replay.reused:
            caveats.append("Partial run: the model may no longer answer as it was recorded.")
        if not run.complete and not caveats:
            caveats.append(
                "Partial run (a rescore, --quick or --judge none): it cannot be the last green run."
            )
        if run.outcomes_only and run.folder:
            folder = label(run.folder, 500)
            caveats.append(f"From the server, which keeps no inputs or outputs. See {folder}.")
        return caveats

    @property
    def added(self) -> list[str]:
        """Cases that the baseline lacks. None are named where all are new in each run."""
        return [] if self.run.fresh else self.run.added

    @property
    def removed(self) -> list[str]:
        return [] if self.run.fresh else self.run.removed

    @property
    def corrected(self) -> dict[str, str]:
        """For each scorer with sampled labels: its own pass rate, and the corrected one."""
        return {
            name: f"passed {percent(rate.uncorrected)} of outputs. Corrected by "
            f"{count(rate.labels, 'label')}: {percent(rate.value)} (95% interval "
            f"{percent_range(rate.interval)})."
            for name, of in self.run.scorers.items()
            if (rate := of.corrected)
        }

    def breached(self, scorer: str, *kinds: str) -> bool:
        """Whether one of the scorer's limits of these kinds is broken; by default, any."""
        kinds = kinds or ("miss", "drop", "must", "decline", "no-verdict", "no-baseline")
        summary = self.run.scorers[scorer]
        # Misses that are all drops too are reported once, as drops.
        if (
            "miss" in kinds
            and summary.allowed_misses is not None
            and summary.misses > summary.allowed_misses
        ):
            return True
        return any((scorer, kind) in self._breached for kind in kinds)

    @cached_property
    def failing(self) -> list[CaseResult]:
        """Each case with a miss, or failed by `pass_rule`. Those that fail the gate come first."""
        blocking = set[str]().union(*self._blocking.values())

        def rank(case: CaseResult) -> tuple[bool, ...]:
            musts_held = not any(case.scores[scorer].missed for scorer in case.must)
            return case.name not in blocking, case.name not in self._broken, musts_held

        return sorted((case for case in self.run.cases if case.failing), key=rank)

    @cached_property
    def with_errors(self) -> list[CaseResult]:
        """The cases in which the subject, the harness or a scorer had an error."""
        return [
            case
            for case in self.failing
            if any(score.status == "error" for a in case.attempts for score in a.scores.values())
        ]

    @cached_property
    def errored(self) -> list[CaseResult]:
        """The failing cases that had only errors."""
        return [case for case in self.failing if _only_errors(case)]

    @cached_property
    def wrong(self) -> list[CaseResult]:
        """The other failing cases."""
        errored = {case.name for case in self.errored}
        return [case for case in self.failing if case.name not in errored]

    @property
    def examples_first(self) -> list[CaseResult]:
        """`wrong`, beginning with the worst case of each cause."""
        cause_of = {case: at for at, cause in enumerate(self.run.causes) for case in cause.cases}
        worst = {cause_of.get(case.name): case.name for case in reversed(self.wrong)}
        examples = set(worst.values())
        return sorted(self.wrong, key=lambda case: case.name not in examples)

    @property
    def broken(self) -> list[CaseResult]:
        """Those with a drop that counts."""
        return [case for case in self.failing if case.name in self._broken]

    def misses(self, case: CaseResult) -> list[Miss]:
        """The worst first. There are none if only `pass_rule` failed the case."""
        found = [
            Miss(
                scorer,
                score,
                broke=case.name in self._broke[scorer],
                must=scorer in case.must,
                flaky=case.name in self._flaky[scorer],
                blocking=any(case.name in self._blocking[limit] for limit in (scorer, None)),
                note=self._notes.get((scorer, case.name)),
                evidence=self._evidence.get((scorer, case.name)),
            )
            for scorer, score in case.scores.items()
            if score.missed
        ]
        return sorted(found, key=lambda miss: (not miss.blocking, not miss.broke, not miss.must))

    def rerun(self, case: str) -> str | None:
        """The command that runs one case again. No command line can hold a NUL."""
        if self.run.command is None or "\0" in case:
            return None
        return f"{self.run.command} {case_flag(case)}"

    @property
    def first_rerun(self) -> str | None:
        """That command for the worst case, or for a near one whose name is easier to copy."""
        commands = filter(None, (self.rerun(case.name) for case in self.failing[:5]))
        return min(commands, key=lambda command: max(len(command), 300), default=None)

    @property
    def rerun_failures(self) -> str | None:
        """The command that runs all the failures again, if `first_rerun` would leave some out."""
        left = self.run.rerun.left if self.run.rerun else []
        return self.run.failed_command if len(self.failing) > 1 or left else None

    @property
    def fixed_since(self) -> str | None:
        """What `--failed` found, as a sentence."""
        if (rerun := self.run.rerun) is None:
            return None
        failures = count(len(rerun.fixed) + len(rerun.failing), "failure")
        left = f" {count(len(rerun.left), 'other')} did not run." if rerun.left else ""
        return f"Fixed {len(rerun.fixed):,} of {failures} of run {label(rerun.of)}.{left}"

    @property
    def commits(self) -> str | None:
        """The run's commit or, if something broke, the range since the baseline's."""
        run = self.run
        ends = list(filter(None, [run.baseline_commit if run.bisect_command else None, run.commit]))
        span = "..".join(label(each.short) for each in ends)
        changed = " and ".join(label(each.short) for each in ends if each.clean is False)
        if not changed and any(each.clean is None for each in ends):
            return f"{span}; git was too slow to say if there were uncommitted changes"
        return f"{span}, with uncommitted changes on {changed}" if changed else span

    @property
    def replayed(self) -> str | None:
        if (replay := self.run.replay) is None:
            return None
        cost = replay.saved and replay.saved.cost
        saved = f", {dollars(cost)} saved" if cost else ""
        calls = count(replay.reused + replay.sent, "model call")
        return f"{replay.reused:,} of {calls} replayed{saved}"

    @property
    def resume(self) -> str | None:
        """The command that may give a verdict: it runs what is missing, and the errors again."""
        run = self.run
        unfinished = run.stopped or run.quick or (run.inconclusive and self.with_errors)
        return run.resume_command if unfinished else None

    @property
    def approve(self) -> str | None:
        """The command that makes this run the baseline, if the lack of one is all that is wrong."""
        run = self.run
        if run.exit_code != 3 or run.inconclusive or run.approval or not run.complete:
            return None
        return shlex.join(["evalflow", "approve", run.run_id])

    @property
    def retries(self) -> str:
        subject = scorers = 0
        for case in self.run.cases:
            for attempt in case.attempts + case.extra_attempts:
                subject += attempt.retries
                for score in attempt.scores.values():
                    scorers += score.retries
        parts = {"of the subject": subject, "of scorers and judges": scorers}
        return ", ".join(f"{number:,} {what}" for what, number in parts.items() if number)


def difference_facts(difference: Difference | None) -> dict[str, str]:
    """The change in pass rate, cost and latency, each under its title."""
    if difference is None:
        return {}
    low, high = map(_points, difference.interval)
    cases = cases_in_groups(difference.cases, difference.groups)
    over = f"paired on {cases}" if difference.paired else "on different cases"
    facts = {"Change": f"{_points(difference.value)} points (95% interval {low} to {high}), {over}"}
    before, now = difference.before or Expense(), difference.now or Expense()
    if before.cost is not None and now.cost is not None:
        facts["Cost"] = _moved(before.cost, now.cost, dollars, "an attempt")
    # Under a hundredth of a second, a time says more about the machine than the subject.
    if before.seconds and now.seconds and max(before.seconds, now.seconds) >= 0.01:
        facts["Latency"] = _moved(before.seconds, now.seconds, duration, "at the median")
    return facts


def scorer_rate(run: RunRecord, scorer: str) -> str:
    """The share of the cases that it scored and passed."""
    scored = len(run.cases) - run.scorers[scorer].skip if scorer in run.scorers else 0
    return percent(run.scorers[scorer].pass_ / scored if scored else None)


def independence(groups: int | None) -> str:
    return f"that {'groups' if groups else 'cases'} are independent"


def _points(share: float) -> str:
    points = round(share * 100, 1)
    return f"{points:+g}" if points else "0"


def _moved(old: float, new: float, show: Callable[[float], str], unit: str) -> str:
    ratio = new / old if old else 0
    change = f"{ratio:.1f} times as much" if ratio >= 2 else f"{ratio - 1:+z.0%}"
    return f"{show(new)} {unit}, from {show(old)}" + f" ({change})" * bool(old)


def _only_errors(case: CaseResult) -> bool:
    statuses = {score.status for score in case.scores.values()}
    return "error" in statuses and statuses.isdisjoint(("fail", "unsure"))
