"""How far a run is from an earlier one, in pass rate, cost and latency. It gates nothing."""

from collections.abc import Sequence
from itertools import chain
from statistics import fmean, mean, median

from evalflow.core.experiment import Expense, Experiment, Outcome, PastRun
from evalflow.core.report import CaseResult, Difference, RunRecord, Verdict
from evalflow.core.usage import is_replayed
from evalflow.gate.baseline import in_groups
from evalflow.gate.pairwise import PairwiseTests, VariantCase, shows_pass_rule, side_by_side
from evalflow.gate.statistics import by_group, difference_interval, group_of, unpaired_interval


def from_baseline(
    verdict: Verdict, new: Experiment, baseline: Experiment | None, history: Sequence[PastRun]
) -> Difference | None:
    """A baseline file has no cost or latency, so those then come from the last green run."""
    if baseline is None:
        return None
    runs = [baseline] if isinstance(baseline, PastRun) else [p for p in history if p.run.green]
    # Other cases may simply be dearer. Traffic is comparable, as it is drawn in the same way.
    alike = runs and (verdict.fresh or runs[0].cases.keys() == new.cases.keys())
    before = runs[0].run.expense if alike else None
    return _difference(baseline, new, before, expense(verdict.cases), paired=not verdict.fresh)


def between(old: RunRecord, new: RunRecord) -> Difference | None:
    """Paired on the cases in both runs, unless they share fewer than half.

    Two whole reports with the same scorers get the figures that a comparison of them gives.
    """
    shared = {case.name for case in old.cases} & {case.name for case in new.cases}
    paired = 2 * len(shared) >= min(len(old.cases), len(new.cases))
    before, now = (
        expense([case for case in run.cases if case.name in shared or not paired])
        for run in (old, new)
    )
    whole = not (old.outcomes_only or new.outcomes_only)
    if not (paired and whole and old.scorers.keys() == new.scorers.keys()):
        return _difference(old.experiment, new.experiment, before, now, paired=paired)
    has_pass_rule = shows_pass_rule([old, new])
    first, second = (VariantCase.all_of(run, has_pass_rule=has_pass_rule) for run in (old, new))
    tests = PairwiseTests(["new", "old"], stop_early=False)
    groups = by_group((group_of(case), case.name) for case in new.cases if case.name in shared)
    for group in groups:
        tests.add(*(side_by_side({"new": second[case], "old": first[case]}) for case in group))
    [pair] = tests.pairs(finished=True)
    if pair.difference is None or pair.interval is None:
        return None
    return Difference(
        value=pair.difference,
        interval=pair.interval,
        cases=pair.cases,
        groups=len(groups) if len(groups) < pair.cases else None,
        paired=True,
        before=before,
        now=now,
    )


def expense(cases: Sequence[CaseResult]) -> Expense:
    answered = [each for case in cases for each in case.attempts if each.error is None]
    usages = [each.usage for each in answered if each.usage]
    costs = [usage.cost for usage in usages if usage.cost is not None]
    live = (each for each in answered if not is_replayed(each.replay))
    times = [each.seconds for each in live if each.seconds is not None]
    return Expense(
        cost=mean(costs) if costs and len(costs) == len(usages) else None,
        seconds=median(times) if times else None,
    )


def _difference(
    old: Experiment, new: Experiment, before: Expense | None, now: Expense, *, paired: bool
) -> Difference | None:
    if paired:
        pairs = {case: _pair(old.cases.get(case, {}), each) for case, each in new.cases.items()}
        groups = in_groups(new, {case: x[1] - x[0] for case, x in pairs.items() if x})
        if not groups:
            return None
        value, interval = fmean(chain(*groups)), difference_interval(groups)
    else:
        # A run that counts no groups has turned them off, for the earlier run too.
        first = in_groups(old if new.groups else new, _passed(old))
        if not (first and (groups := in_groups(new, _passed(new)))):
            return None
        value = fmean(chain(*groups)) - fmean(chain(*first))
        interval = unpaired_interval(first, groups)
    cases = sum(map(len, groups))
    number = len(groups) if len(groups) < cases else None
    return Difference(
        value=value,
        interval=interval,
        cases=cases,
        groups=number,
        paired=paired,
        before=before,
        now=now,
    )


def _pair(old: dict[str, Outcome], new: dict[str, Outcome]) -> tuple[bool, bool] | None:
    """Whether a case passed, then and now, every scorer that both runs have.

    `None` if that is unknown: in either run, a scorer's error is all that kept it from passing.
    """
    both = old.keys() & new.keys()
    then, now = ([run[name] for name in both if not run[name].passed] for run in (old, new))
    if not both or _only_errors(then) or _only_errors(now):
        return None
    return not then, not now


def _only_errors(misses: Sequence[Outcome]) -> bool:
    """A crash is a miss even where `Allow(error=)` excuses it."""
    return bool(misses) and all(each.error and not each.crashes for each in misses)


def _passed(experiment: Experiment) -> dict[str, bool]:
    return {case: pair[0] for case, of in experiment.cases.items() if (pair := _pair(of, of))}
