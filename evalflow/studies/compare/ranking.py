"""Ranks variants from the reports of their runs on the same cases."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import combinations, product
from statistics import fmean
from typing import Any, Literal

from evalflow.core.errors import ConfigError
from evalflow.core.experiment import Fingerprints
from evalflow.core.fingerprint import differs
from evalflow.core.record import Name, Record, Verbatim, optional
from evalflow.core.report import CaseResult, Interval, JudgeActivity, MetricResult, RunRecord
from evalflow.core.usage import total
from evalflow.core.values import count
from evalflow.gate.difference import expense
from evalflow.gate.measures import percentile
from evalflow.gate.pairwise import (
    Pair,
    PairwiseTests,
    Result,
    VariantCase,
    errored,
    escapes,
    shows_pass_rule,
    side_by_side,
)
from evalflow.gate.statistics import wilson


class VariantResult(Record):
    pass_rate: float | None
    """Without the cases that count as `errors`. `None` if there is none."""
    interval: Interval | None
    """It allows for any result on the cases that had an error."""
    cases: int
    errors: int
    """How many could have gone either way: a transient error, a scorer's or the harness's."""
    attempts: int
    """Including those that were paid for, but not scored before it stopped."""
    cost: float | None
    """The subject's dollars, over all of its attempts."""
    cost_per_attempt: float | None
    p95_seconds: float | None
    beaten_by: list[Name]
    gate: Literal["passed", "failed"] | None
    """`None` if its run has no verdict, or if errors may be all that failed it."""
    scorers: dict[str, float | None]
    """The share of the cases that passed each scorer, where it gave a result."""
    metrics: dict[str, MetricResult]
    run_id: Name
    folder: str


class Side(Record):
    """What one variant made of a case."""

    status: Literal["pass", "fail", "error"]
    output: Any = None
    reasons: dict[str, str] = optional({})
    """By scorer, why it missed."""


class DifferingCase(Record):
    name: Name
    input: Any = None
    expected_output: Any = optional()
    variants: dict[Name, Side]


class Ranking(Record):
    """What the variants' results show."""

    best: Name | None
    variants: dict[Name, VariantResult]
    pairs: list[Pair]
    exit_code: Literal[0, 3]
    stopped: str | None
    """Why some cases are missing, other than that `stop_early` did not need them."""
    stop_early: bool
    warnings: list[str]
    judging: JudgeActivity
    differing: Verbatim[list[DifferingCase]]


class ComparisonRecord(Ranking):
    """The ranking with the facts of their comparison: the content of comparison.json."""

    format: Literal[1] = 1
    name: Name
    started: datetime
    planned_attempts: int
    """How many it takes to run every variant on every case."""
    seed: int | None = None
    id: Name | None = None
    """From here on, `None` for a comparison of stored runs."""
    seconds: float | None = None
    flow_run_id: Name | None = None
    folder: str | None = None
    url: str | None = None
    resume_command: str | None = None


def rank(
    runs: Mapping[str, RunRecord],
    order: Sequence[str],
    *,
    has_pass_rule: bool,
    stop_early: bool = False,
    stopped: str | None = None,
) -> Ranking:
    """Compare the variants' runs, pair by pair.

    `order` has the cases in the order that they ran, and `stopped` says why some did not.
    """
    variant_cases = {
        name: VariantCase.all_of(run, has_pass_rule=has_pass_rule) for name, run in runs.items()
    }
    results: dict[str, dict[str, Result]] = {name: {} for name in runs}
    escaped: Counter[tuple[str, str]] = Counter()
    for case in order:
        sides = {name: each[case] for name, each in variant_cases.items() if case in each}
        escaped.update(escapes(sides).items())
        for name, result in side_by_side(sides).items():
            results[name][case] = result
    tests, finished = PairwiseTests(list(runs), stop_early=stop_early), True
    for case in order:
        if all(case in variant_cases[name] for name in tests.running):
            tests.add(side_by_side({name: variant_cases[name][case] for name in tests.running}))
            continue
        finished = False
        if stop_early:  # the cases that finished after a gap are not a random draw
            break
    if not finished:
        stopped = stopped or "some cases have no result"
    elif not tests.running:
        stopped = None
    pairs = tests.pairs(finished=stopped is None)
    variants = {name: _variant(name, run, results[name], pairs) for name, run in runs.items()}
    wins = [pair.winner for pair in pairs]
    best = next((name for name in runs if wins.count(name) == len(runs) - 1), None)
    unanswered = any(pair.hidden_by_errors or not pair.cases for pair in pairs if not pair.decided)
    return Ranking(
        best=best,
        variants=variants,
        pairs=pairs,
        exit_code=3 if stopped or unanswered else 0,
        stopped=stopped,
        stop_early=stop_early,
        warnings=[*_about_errors(runs, results), *_about_skips(escaped)],
        judging=JudgeActivity(
            requests=sum(run.judging.requests for run in runs.values()),
            cached=sum(run.judging.cached for run in runs.values()),
            usage=total(run.judging.usage for run in runs.values()),
        ),
        differing=_differing(runs, results, max(runs, key=lambda n: variants[n].pass_rate or 0)),
    )


def rank_stored_runs(runs: Mapping[str, RunRecord]) -> Ranking:
    """Compares runs that were made apart, on the cases that are the same in all of them."""
    _check_scorers(runs)
    known = [run.experiment.fingerprints or Fingerprints() for run in runs.values()]
    sizes = [{case.name: len(case.attempts) for case in run.cases} for run in runs.values()]
    common = [name for name in sizes[0] if all(name in each for each in sizes)]
    shared = [name for name in common if len({f.cases.get(name) for f in known} - {None}) <= 1]
    if not shared:
        why = "was edited between them" if common else "of one is missing from another"
        raise ConfigError(f"These runs cannot be compared: every case {why}.")
    if uneven := [name for name in shared if len({each[name] for each in sizes}) > 1]:
        raise ConfigError(
            f"These runs have different repeats, as on {uneven[0]!r}. A case passes only if all "
            "of its attempts do, so the run with fewer would look better."
        )
    _check_pass_rules(runs, set(shared))
    warnings = []
    if left_out := len(set().union(*sizes)) - len(shared):
        warnings.append(
            f"Only the {count(len(shared), 'case')} that are the same in every run are compared, "
            f"which leaves out {left_out:,}."
        )
    for scorer in known[0].scorers:
        if any(
            differs(a.scorers.get(scorer), b.scorers.get(scorer))
            or differs(a.judges.get(scorer), b.judges.get(scorer))
            for a, b in combinations(known, 2)
        ):
            warnings.append(
                f"The scorer {scorer} or its judge was edited between these runs, so a difference "
                "may not be the subject's."
            )
    # Where a run stopped may depend on its results, as it does with `--fail-fast`.
    stopped = next((f"{name}: {run.stopped}" for name, run in runs.items() if run.stopped), None)
    narrowed = {name: _narrowed(run, set(shared)) for name, run in runs.items()}
    found = rank(narrowed, shared, has_pass_rule=shows_pass_rule(runs.values()), stopped=stopped)
    return found.model_copy(update={"warnings": [*warnings, *found.warnings]})


def _check_scorers(runs: Mapping[str, RunRecord]) -> None:
    used = {
        name: {scorer for scorer, summary in run.scorers.items() if summary.skip < len(run.cases)}
        for name, run in runs.items()
        if run.cases
    }
    for one, other in combinations(used, 2):
        if apart := sorted(used[one] ^ used[other]):
            raise ConfigError(
                f"Only one of {one} and {other} was scored by {apart[0]!r}, so their pass rates "
                "mean different things. Give both the same scorers with `evalflow rescore`."
            )


def _check_pass_rules(runs: Mapping[str, RunRecord], shared: set[str]) -> None:
    """Refuse runs whose pass rules differ, as equal scores with unequal results show."""
    seen: dict[object, bool] = {}
    for case in (case for run in runs.values() for case in run.cases if case.name in shared):
        scores = {(name, s.status, s.value, s.measure) for name, s in case.scores.items()}
        known = not any(map(errored, case.attempts))
        if known and seen.setdefault((case.name, frozenset(scores)), case.passed) != case.passed:
            raise ConfigError(
                f"With the same scores, {case.name!r} passes in one run and fails in another, so "
                "their pass_rule or `must` differs. Give both the same with `evalflow rescore`."
            )


def _narrowed(run: RunRecord, names: set[str]) -> RunRecord:
    """The run on some of its cases. Its metrics are of all of them, so it loses those."""
    cases = [case for case in run.cases if case.name in names]
    if len(cases) == len(run.cases):
        return run
    usage = total(attempt.usage for case in cases for attempt in case.attempts)
    return run.model_copy(update={"cases": cases, "metrics": {}, "subject_usage": usage})


def _variant(
    name: str, run: RunRecord, results: Mapping[str, Result], pairs: Sequence[Pair]
) -> VariantResult:
    known = [result for result in results.values() if result is not None]
    errors = len(results) - len(known)
    at_worst, at_best = wilson(sum(known), len(results)), wilson(sum(known) + errors, len(results))
    attempts = [attempt for case in run.cases for attempt in case.attempts]
    times = [each.seconds for each in attempts if each.error is None and each.seconds is not None]
    return VariantResult(
        pass_rate=fmean(known) if known else None,
        interval=(at_worst[0], at_best[1]) if at_worst and at_best else None,
        cases=len(results),
        errors=errors,
        attempts=len(attempts),
        cost=run.subject_usage.cost if run.subject_usage else None,
        cost_per_attempt=expense(run.cases).cost,
        p95_seconds=percentile(times, 95) if times else None,
        beaten_by=[p.winner for p in pairs if p.winner and p.winner != name and name in (p.a, p.b)],
        gate="passed" if run.passed else "failed" if run.exit_code == 1 and not errors else None,
        scorers={scorer: _share_passing(run.cases, scorer) for scorer in run.scorers},
        metrics=run.metrics,
        run_id=run.run_id,
        folder=run.folder,
    )


def _share_passing(cases: Sequence[CaseResult], scorer: str) -> float | None:
    passed = [
        case.scores[scorer].passed
        for case in cases
        if case.scores[scorer].status != "skip"
        and (
            any(each.crashed or each.scores[scorer].status == "fail" for each in case.attempts)
            or all(each.scores[scorer].status != "error" for each in case.attempts)
        )
    ]
    return fmean(passed) if passed else None


def _about_errors(
    runs: Mapping[str, RunRecord], results: Mapping[str, Mapping[str, Result]]
) -> Iterator[str]:
    for name, run in runs.items():
        if cases := [case for case in run.cases if results[name].get(case.name, True) is None]:
            why = next(iter(_side(cases[0], None).reasons.values()), "pass_rule failed")
            yield (
                f"{name} had an error on {count(len(cases), 'case')}, which its pass rate leaves "
                f"out. The first: {why}"
            )
        crashes = {c.name: a.error for c in run.cases for a in c.attempts if a.crashed}
        if crashes:
            yield (
                f"{name} crashed or timed out on {count(len(crashes), 'case')}. Each is a miss. "
                f"The first: {next(iter(crashes.values()))}"
            )


def _about_skips(escaped: Counter[tuple[str, str]]) -> Iterator[str]:
    for (name, scorer), cases in escaped.items():
        yield (
            f"{scorer} skipped {name} on {count(cases, 'case')} where another variant was scored. "
            "Each is a miss."
        )


def _differing(
    runs: Mapping[str, RunRecord], results: Mapping[str, Mapping[str, Result]], leader: str
) -> list[DifferingCase]:
    """The cases on which variants disagree. Those that the leader fails come first."""
    by_case: dict[str, dict[str, CaseResult]] = {}
    for name, run in runs.items():
        for case in run.cases:
            if case.name in results[name]:
                by_case.setdefault(case.name, {})[name] = case
    found = [
        DifferingCase(
            name=case,
            input=next(iter(sides.values())).input,
            expected_output=next(iter(sides.values())).expected_output,
            variants={name: _side(each, results[name][case]) for name, each in sides.items()},
        )
        for case, sides in by_case.items()
        if {True, False} <= {results[name][case] for name in sides}
    ]
    return sorted(found, key=lambda case: results[leader].get(case.name) is not False)


def _side(case: CaseResult, result: Result) -> Side:
    """Of several attempts, the one that explains the result."""
    attempt, reasons = case.attempts[0], {}
    kinds = [("error",)] if result is None else [("fail", "unsure"), ("error",), ("skip",)]
    for wanted, each in product([] if result else kinds, case.attempts):
        if reasons := {n: s.explanation for n, s in each.scores.items() if s.status in wanted}:
            attempt = each
            break
    status = "error" if result is None else "pass" if result else "fail"
    return Side(status=status, output=attempt.output, reasons=reasons)
