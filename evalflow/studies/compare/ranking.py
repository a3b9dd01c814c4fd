"""Ranks variants from the reports of their runs on the same cases."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, combinations, product
from statistics import fmean
from typing import Any, Literal

from evalflow.core.attempt import AttemptResult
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
    WORST,
    Pair,
    PairOutcome,
    PairwiseTests,
    Result,
    VariantCase,
    errored,
    escapes,
    shows_pass_rule,
    side_by_side,
)
from evalflow.gate.statistics import by_group, group_of, share_interval
from evalflow.reports.text import call
from evalflow.store.labels import seen_of
from evalflow.studies.compare.criteria import (
    By,
    Criterion,
    Sides,
    failures,
    for_stored_runs,
    with_judges,
)


class VariantResult(Record):
    value: float | None = optional()
    """If the pass rate does not decide: its mean score, its metric, or its win rate."""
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

    status: Literal["pass", "fail", "error", "better", "worse"]
    """If the pass rate does not decide, `better` means that no variant did better on the case."""
    value: float | None = optional()
    output: Any = None
    reasons: dict[str, str] = optional({})
    """By scorer, why it missed or got its value."""
    calls: list[str] | None = optional()
    """Its tool calls, if the variants' differ."""
    state: Any = optional()
    """Its final state, if the variants' differ."""


class DifferingCase(Record):
    name: Name
    input: Any = None
    expected_output: Any = optional()
    variants: dict[Name, Side]


class Ranking(Record):
    """What the variants' results show."""

    by: By = By()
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
    groups: int | None = optional()
    """How many groups the cases are in, if any of them share one."""
    case_groups: dict[Name, Name] = optional({})
    """The cases of each pair's `outcomes`, in order, with their groups."""


class ComparisonRecord(Ranking):
    """The ranking with the facts of their comparison: the content of comparison.json."""

    format: Literal[1, 2] = 2
    """Format 1 was always decided by pass rate."""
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
    label_command: str | None = optional()
    """If a judge had a part in it: the shell command that checks the judge with labels."""


def rank(
    runs: Mapping[str, RunRecord],
    order: Sequence[Sequence[str]],
    criterion: Criterion,
    *,
    has_pass_rule: bool,
    stop_early: bool = False,
    stopped: str | None = None,
) -> Ranking:
    """Compare the variants' runs, pair by pair.

    `order` has each group's cases in the order that they ran, and `stopped` says why some did not.
    """
    variant_cases = {
        name: VariantCase.all_of(run, has_pass_rule=has_pass_rule) for name, run in runs.items()
    }
    problems, by = criterion.read(runs), with_judges(criterion, runs.values())
    every = {case: _sides(variant_cases, case, runs) for case in chain(*order)}
    passes, results = (
        _by_variant(every, side_by_side, runs),
        _by_variant(every, criterion.results, runs),
    )
    escaped = Counter(chain(*(escapes(sides).items() for sides in every.values())))
    tests = PairwiseTests(list(runs), stop_early=stop_early, scale=criterion.scale)
    counted: dict[str, Sides] = {}
    for group in order:
        if not tests.running:
            break
        cases = {case: _sides(variant_cases, case, tests.running) for case in group}
        if all(len(x) == len(tests.running) and criterion.has_all(x) for x in cases.values()):
            criterion.count(tests, list(cases.values()))
            counted |= cases
            continue
        stopped = stopped or "some cases have no result"
        if stop_early:  # the cases that finished after a gap are not a random draw
            break
    if not tests.running:
        stopped = None
    pairs = [criterion.shown(pair, counted) for pair in tests.pairs(finished=stopped is None)]
    if by.judges:
        pairs = _with_outcomes(pairs, counted.values(), criterion)
    values = {} if by.kind == "pass rate" else criterion.values(results)
    variants = {
        name: _variant(run, passes[name], values.get(name), beaten_by(name, pairs))
        for name, run in runs.items()
    }
    unanswered = any(pair.hidden_by_errors or not pair.cases for pair in pairs if not pair.decided)
    leader = max(runs, key=lambda name: merit(variants[name], by))
    groups = {name: group_of(next(iter(sides.values())).case) for name, sides in counted.items()}
    return Ranking(
        by=by,
        best=best_of(runs, pairs),
        variants=variants,
        pairs=pairs,
        exit_code=3 if stopped or unanswered else 0,
        stopped=stopped,
        stop_early=stop_early,
        warnings=[*problems, *_about_errors(runs, passes), *_about_skips(escaped)],
        judging=judging_of(run.judging for run in runs.values()),
        differing=_differing(every, results, criterion, leader),
        groups=number if (number := len(set(groups.values()))) < len(groups) else None,
        case_groups=groups if by.judges else {},
    )


def judging_of(runs: Iterable[JudgeActivity]) -> JudgeActivity:
    parts = list(runs)
    return JudgeActivity(
        requests=sum(each.requests for each in parts),
        cached=sum(each.cached for each in parts),
        usage=total(each.usage for each in parts),
    )


def beaten_by(variant: str, pairs: Sequence[Pair]) -> list[str]:
    return [p.winner for p in pairs if p.winner and p.winner != variant and variant in (p.a, p.b)]


def best_of(variants: Collection[str], pairs: Sequence[Pair]) -> str | None:
    wins = Counter(pair.winner for pair in pairs)
    return next((name for name in variants if wins[name] == len(variants) - 1), None)


def merit(variant: VariantResult, by: By) -> float:
    """Orders the variants that no test has: higher is better."""
    figure = variant.pass_rate if by.kind == "pass rate" else variant.value
    return WORST if figure is None else by.sign * figure


def _sides(cases: Mapping[str, Mapping[str, VariantCase]], case: str, of: Iterable[str]) -> Sides:
    return {name: cases[name][case] for name in of if case in cases[name]}


def _by_variant(
    cases: Mapping[str, Sides], results: Callable[[Sides], Mapping[str, Result]], of: Iterable[str]
) -> dict[str, dict[str, Result]]:
    found: dict[str, dict[str, Result]] = {name: {} for name in of}
    for case, sides in cases.items():
        for name, result in results(sides).items() if sides else ():
            found[name][case] = result
    return found


def _with_outcomes(
    pairs: Sequence[Pair], cases: Iterable[Sides], criterion: Criterion
) -> list[Pair]:
    """Note how each case went, which is what labels correct."""
    outcomes: list[list[str]] = [[] for _ in pairs]
    for sides in cases:
        results, failed = criterion.results(sides), failures(sides)
        seen = {name: list(map(seen_of, each.case.attempts)) for name, each in sides.items()}
        for pair, own in zip(pairs, outcomes, strict=True):
            a, b = pair.a, pair.b
            if a not in results or b not in results:
                own.append(PairOutcome.LEFT_OUT)
            elif None in (ends := (failed.get(a, 0), failed.get(b, 0))):
                own.append(PairOutcome.NO_OUTPUT)
            elif ends[0] != ends[1]:
                own.append(PairOutcome.CRASHED if a in failed else PairOutcome.OTHER_CRASHED)
            elif a in failed or seen[a] == seen[b]:
                own.append(PairOutcome.SAME)
            else:
                own.append(_judged(*criterion.paired(a, b, sides, results)))
    noted = zip(pairs, map("".join, outcomes), strict=True)
    return [pair.model_copy(update={"outcomes": letters}) for pair, letters in noted]


def _judged(a: Result, b: Result) -> PairOutcome:
    if a is None or b is None:
        return PairOutcome.JUDGE_ERROR
    return PairOutcome.WIN if a > b else PairOutcome.LOSS if a < b else PairOutcome.TIE


def rank_stored_runs(runs: Mapping[str, RunRecord], by: str | None = None) -> Ranking:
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
    stops = {name: "it was a quick run" if x.quick else x.stopped for name, x in runs.items()}
    stopped = next((f"{name}: {why}" for name, why in stops.items() if why), None)
    narrowed = {name: _narrowed(run, set(shared)) for name, run in runs.items()}
    criterion = Criterion() if by is None else for_stored_runs(by, runs.values())
    # The last run that has groups gives them, since an older one may be from before they were set.
    grouped = max(reversed(narrowed.values()), key=lambda run: bool(run.groups))
    order = by_group((group_of(case), case.name) for case in grouped.cases)
    has_pass_rule = shows_pass_rule(runs.values())
    found = rank(narrowed, order, criterion, has_pass_rule=has_pass_rule, stopped=stopped)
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
    run: RunRecord, results: Mapping[str, Result], value: float | None, winners: list[str]
) -> VariantResult:
    known = [result for result in results.values() if result is not None]
    errors = len(results) - len(known)
    cases = [(group_of(case), results[case.name]) for case in run.cases if case.name in results]
    at_worst, at_best = (
        share_interval(by_group((group, hidden if x is None else x) for group, x in cases))
        for hidden in (0.0, 1.0)
    )
    attempts = [attempt for case in run.cases for attempt in case.attempts]
    times = [each.seconds for each in attempts if each.error is None and each.seconds is not None]
    return VariantResult(
        value=value,
        pass_rate=fmean(known) if known else None,
        interval=(at_worst[0], at_best[1]) if at_worst and at_best else None,
        cases=len(results),
        errors=errors,
        attempts=len(attempts),
        cost=run.subject_usage.cost if run.subject_usage else None,
        cost_per_attempt=expense(run.cases).cost,
        p95_seconds=percentile(times, 95) if times else None,
        beaten_by=winners,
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
            why = next(iter(_explained(cases[0], None)[1].values()), "pass_rule failed")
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
    cases: Mapping[str, Sides],
    results: Mapping[str, Mapping[str, Result]],
    criterion: Criterion,
    leader: str,
) -> list[DifferingCase]:
    """The cases on which variants disagree. Those on which the leader is behind come first."""
    found, behind = [], set()
    for case, sides in cases.items():
        own = {name: results[name][case] for name in sides if case in results[name]}
        if len(known := {each for each in own.values() if each is not None}) < 2:
            continue
        if own.get(leader) not in (None, max(known)):
            behind.add(case)
        first = next(iter(sides.values())).case
        found.append(
            DifferingCase(
                name=case,
                input=first.input,
                expected_output=first.expected_output,
                variants=_without_same(
                    {name: _side(name, sides, own[name], max(known), criterion) for name in own}
                ),
            )
        )
    return sorted(found, key=lambda case: case.name not in behind)


def _side(name: str, sides: Sides, result: Result, best: float, criterion: Criterion) -> Side:
    by, value = criterion.by, None
    attempt, reasons = _explained(sides[name].case, result if result != WORST else False)
    status: Any = "error" if result is None else "pass" if result else "fail"
    if by.kind != "pass rate" and result is not None:
        status = "better" if result == best else "worse"
        if result != WORST:
            attempt, reasons = sides[name].case.attempts[0], criterion.reasons(name, sides)
            value = None if by.kind == "preference" else by.sign * result + 0.0
    calls = [call(step) for step in attempt.steps or () if step.kind == "tool"]
    return Side(
        status=status,
        value=value,
        output=attempt.output,
        reasons=reasons,
        calls=None if attempt.steps is None else calls,
        state=attempt.state,
    )


def _explained(case: CaseResult, result: Result) -> tuple[AttemptResult, dict[str, str]]:
    """Of several attempts, the one that explains a miss or an error, with its scorers' reasons."""
    kinds = [("error",)] if result is None else [("fail", "unsure"), ("error",), ("skip",)]
    for wanted, each in product([] if result else kinds, case.attempts):
        if reasons := {n: s.explanation for n, s in each.scores.items() if s.status in wanted}:
            return each, reasons
    return case.attempts[0], {}


def _without_same(sides: dict[str, Side]) -> dict[str, Side]:
    first, *others = sides.values()
    parts = ("calls", "state")
    same = {x: None for x in parts if all(getattr(o, x) == getattr(first, x) for o in others)}
    return {name: side.model_copy(update=same) for name, side in sides.items()}
