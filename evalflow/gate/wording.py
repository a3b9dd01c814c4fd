"""A gate in plain sentences, for a dry run and for the report."""

from collections.abc import Iterator, Mapping, Sequence

from evalflow.core.case import Case
from evalflow.core.values import count
from evalflow.gate.limits import ANY, Limits, percentage
from evalflow.gate.nights import FEWEST_NIGHTS
from evalflow.gate.policy import Scope, has_every_case

CANNOT_FAIL = "Nothing could fail this run: it has no limit that applies."
_PASSED_BEFORE = "that passed in the baseline"
_METRIC_LIMITS = {
    "at_least": "is under",
    "at_most": "is over",
    "max_fall": "falls by more than",
    "max_rise": "rises by more than",
}


def in_sentences(
    scorers: Sequence[str],
    limits: Limits,
    scope: Scope,
    cases: Sequence[tuple[Case, int]],
    found_baseline: bool | None,
) -> list[str]:
    """What fails a run of these cases, each with its number of attempts, and what does not.

    `found_baseline` is `None` before history has been read.
    """
    has_baseline = found_baseline is not False
    if not cases:
        return []
    size = max(scope.cases_in_data, len(cases))
    allow = {name: limits.written(name) for name in scorers}
    misses = {name: x.miss for name, x in allow.items() if _is_limit(x.miss, size)}
    drops = {name: x.drop for name, x in allow.items() if has_baseline and _is_limit(x.drop, size)}
    drops = {name: each for name, each in drops.items() if misses.get(name) != 0}  # said already
    musts = sum(bool(case.must) for case, _ in cases)
    failures = [
        *_over(misses, scorers, "misses", "miss"),
        *_over(drops, scorers, f"{_PASSED_BEFORE} misses", f"{_PASSED_BEFORE} miss"),
        *([f"under {limits.threshold * 100:g}% of the cases pass"] if limits.threshold else []),
        *([f"a `must` scorer misses (on {count(musts, 'case')})"] if musts else []),
        *_metric_limits(limits, has_baseline),
        *(_against_baseline(limits, scope) if has_baseline else ()),
    ]
    said = [CANNOT_FAIL]
    if not failures and scope.needs_baseline and not has_baseline and limits.strict:
        said = []
    elif failures:
        said = [f"It fails if {'; or if '.join(failures)}."]
        gated = {*misses, *drops, *(name for case, _ in cases for name in case.must)}
        for planned in limits.metrics.values():
            gated.update(planned.metric.measure.scorers(scorers) if planned.metric.limits else ())
        gates_all = limits.threshold or (has_baseline and limits.confirm)
        if not gates_all and (free := [name for name in scorers if name not in gated]):
            said.append(f"No limit applies to {_either(free)}.")
    return [*said, *_conditions(limits, scope, cases, found_baseline)]


def false_alarms(chance: float, *, is_grouped: bool) -> str:
    return (
        f"The tests share a {chance:.0%} chance of a false alarm, if "
        f"{'groups' if is_grouped else 'cases'} are independent and nights differ little "
        f"(before {FEWEST_NIGHTS} green runs, not at all)."
    )


def cases_in_groups(cases: int, groups: int | None, noun: str = "case") -> str:
    """Such as "200 cases in 40 groups", or "200 cases" if none of them share a group."""
    grouped = f" in {count(groups, 'group')}" if groups and groups < cases else ""
    return f"{count(cases, noun)}{grouped}"


def undecided(sizes: Sequence[int]) -> str:
    """Why a change that is clear over cases gives no verdict, and what to do."""
    return (
        f"With {cases_in_groups(sum(sizes), len(sizes))}, there are too few groups to tell that "
        "from chance. Add groups, approve this run or, if the cases are independent, "
        "set group_by=None"
    )


def _against_baseline(limits: Limits, scope: Scope) -> Iterator[str]:
    if limits.confirm:
        yield "the cases decline or crash together"
    if has_every_case(scope) or scope.sampled:
        yield "new cases pass significantly less often"
    if has_every_case(scope) and limits.strict:
        yield f"a {'scorer' if scope.recorded else 'case or scorer'} that passed is gone"


def _conditions(
    limits: Limits, scope: Scope, cases: Sequence[tuple[Case, int]], found_baseline: bool | None
) -> Iterator[str]:
    if limits.measuring:
        yield f"No answer misses {_either(limits.measuring)}, which only measures; an error does."
    if scope.needs_baseline and not found_baseline and limits.strict:
        yield "If no run is green or approved yet, a miss gives no verdict for lack of a baseline."
    if limits.confirm and found_baseline is not False:
        yield "A drop runs again, and is neither a drop nor a miss if `confirm` finds it flaky."
    counts = (each for allow in limits.allow.values() for each in vars(allow).values())
    if scope.is_narrowed and any(isinstance(each, int) and each for each in counts):
        yield "Those counts are for all of the cases, and shrink in a run of only some."
    attempts = sum(number for _, number in cases)
    # The chance that no attempt meets such a fault is 1%.
    if (unseen := 1 - 0.01 ** (1 / attempts)) >= 0.05:
        yield (
            f"With {count(attempts, 'attempt')}, it cannot reliably detect a fault in under "
            f"{unseen:.0%} of calls."
        )
    if not limits.strict:
        yield (
            "strict=False is on, so the rules are lenient: a missing baseline, a removed case, an "
            "idle scorer or a leftover error is only a warning."
        )


def _over(
    allowances: Mapping[str, int | str], scorers: Sequence[str], one: str, several: str
) -> Iterator[str]:
    """One clause for the scorers that have each allowance."""
    for allowance in dict.fromkeys(allowances.values()):
        alike = [name for name, each in allowances.items() if each == allowance]
        names = "any one scorer" if len(alike) == len(scorers) > 2 else _either(alike)
        if isinstance(allowance, str):
            yield f"over {allowance} of the cases {several} {names}"
        elif allowance:
            verb = one if allowance == 1 else several
            yield f"more than {count(allowance, 'case')} {verb} {names}"
        else:
            yield f"a case {one} {names}"


def _is_limit(allowance: int | str, cases: int) -> bool:
    """Whether so many cases could go over it."""
    if isinstance(allowance, int):
        return allowance < cases
    return allowance != ANY and percentage(allowance) != 100


def _metric_limits(limits: Limits, has_baseline: bool) -> Iterator[str]:
    for name, planned in limits.metrics.items():
        for kind, limit in planned.metric.limits.items():
            if has_baseline or kind in ("at_least", "at_most"):
                yield f"{name} {_METRIC_LIMITS[kind]} {limit}"


def _either(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else names[0]
