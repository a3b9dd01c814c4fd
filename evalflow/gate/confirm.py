"""The rule behind `confirm`, which tells a real change from a subject's ordinary variation.

docs/reference/methods.md explains the method.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, dropwhile
from math import ceil, log
from typing import Literal, NamedTuple

from evalflow.core.attempt import AttemptResult
from evalflow.core.experiment import Outcome
from evalflow.core.report import Breach, Evidence
from evalflow.core.values import count
from evalflow.gate.attempts import (
    CaseAttempts,
    only_scorer_failed,
    scorer_failed,
    subject_failed,
    tally,
)
from evalflow.gate.baseline import pooled
from evalflow.gate.nights import Spread, spread_of_totals
from evalflow.gate.policy import WINDOW
from evalflow.gate.rules import Findings, Reruns, Rule, RunResults, ask_for
from evalflow.gate.statistics import (
    Tally,
    as_p,
    binomial_at_most,
    by_group,
    fisher,
    group_of,
    group_size,
    miss_weight,
    too_few_groups,
    widened,
    worse_by_chance,
    worse_by_group,
)
from evalflow.gate.wording import undecided

# Each test's share of the rule's chance of a false alarm.
_DROP, _DECLINE, _DRIFT, _CRASHING_CASE, _CRASHING_RUN = 0.5, 0.35, 0.05, 0.05, 0.05
# Red runs do not enter history, so a mended drift would stay red if this run did not count too.
_STILL_DRIFTING = 0.15
# Fewer cases than this are drops to be confirmed one by one, not a change across the board.
_FEWEST_IN_A_DECLINE = 5
# A case that passes one time in ten has one chance in 500 of so many misses in a row.
_LONGEST_STREAK = 60
_MANY_FLAKY = 3
# Every case runs again if a result is this unlikely, and leaves room for a large change.
_SUSPICIOUS = 0.25
_LARGE_FALL, _LARGE_RISE_IN_CRASHES = 0.25, 0.10
_RULED_OUT = 0.003
# So many attempts with no error show that an outage is over.
_CALM_ATTEMPTS = 10

Pairs = Mapping[str, tuple[Tally, Tally]]
"""By case, its attempts before and now."""


def _apply(results: RunResults, alpha: float, found: Findings) -> None:
    if not (results.limits.confirm and results.run):
        return
    crashes = _Crashes(results, alpha)
    tests = [_ScorerTests(results, scorer, alpha, crashes) for scorer in results.scorers]
    found.outage |= crashes.outage
    ask_for(found.reruns, crashes.due, [])
    for each in tests:
        each.examine_drops(found)
    for each in tests:
        each.examine_decline(found)
    crashes.examine_run(found)
    found.warnings += _warnings(found.evidence, crashes.outage)
    found.sensitivity.append(partial(_sensitivity, tests))


def _takes_a_chance(results: RunResults) -> bool:
    known = results.reference.known_cases
    has_known_case = any(tried.case.name in known for tried in results.run)
    return bool(results.limits.confirm) and (has_known_case or not results.fresh)


RULE = Rule(_apply, _takes_a_chance)


class _Series(NamedTuple):
    """One case: its attempts in history, in this run, and in each further round."""

    group: str
    nights: Sequence[Tally]
    """Newest first."""
    first: Tally
    again: Sequence[Tally]

    @property
    def before(self) -> Tally:
        return Tally.total(self.nights)

    def after(self, rounds: int) -> tuple[Tally, Tally]:
        return self.before, Tally.total([self.first, *self.again[:rounds]])


class _Look(NamedTuple):
    """Where a test of the cases together ended, if it did not clear them."""

    kind: Literal["worse", "few groups", "open"]
    pairs: Pairs
    chance: float
    due: Sequence[str] = ()
    """The cases that the next round lacks, if there may be one."""


@dataclass(frozen=True)
class _Together:
    """Tests whether the cases together did worse, allowing for their groups and for nights."""

    series: Mapping[str, _Series]

    def follow(
        self,
        most: int,
        bar: float,
        by_case: Callable[[Pairs, int], float],
        is_clear: Callable[[Pairs, float], bool],
        fewest: int = 1,
    ) -> _Look | None:
        """Test after each round, up to `most`. `None` if the cases were cleared.

        Only whole rounds count, since the cases that ran more often were picked for having missed.
        """
        done = min([most, *(len(each.again) for each in self.series.values())])
        for rounds in range(done + 1):
            pairs = {case: each.after(rounds) for case, each in self.series.items()}
            chance = by_case(pairs, rounds)
            # What is significant over cases is never cleared, even if it is not over groups.
            if significant := chance <= bar and len(_worse(pairs)) >= fewest:
                if (both := max(chance, self._by_group(rounds))) <= bar:
                    return _Look("worse", pairs, both)
            elif is_clear(pairs, chance):
                return None
        due = [case for case, each in self.series.items() if len(each.again) == done < most]
        few_groups = significant and too_few_groups(self.sizes, chance, bar)
        return _Look("few groups" if few_groups else "open", pairs, chance, due)

    def allowing_for_nights(self, pairs: Pairs, rounds: int) -> float:
        if len(_worse(pairs)) <= 1:
            return 1.0
        return self._widen(worse_by_chance(pairs.values()), rounds)

    def undecided(self, breach: Breach) -> Breach:
        message = f"{breach.message}. {undecided(self.sizes)}"
        return breach.model_copy(update={"kind": "no-baseline", "message": message})

    def _by_group(self, rounds: int) -> float:
        """A group's misses in one run count as one event. 0 if there are no groups."""
        if len(self._groups) == len(self.series):
            return 0
        misses = (_misses_by_run(group, rounds) for group in self._groups)
        return self._widen(worse_by_group(each for each in misses if any(chain(*each))), rounds)

    @cached_property
    def sizes(self) -> list[int]:
        return list(map(len, self._groups))

    @cached_property
    def spread(self) -> Spread:
        """From the cases that have the longest history."""
        longest = max((len(each.nights) for each in self.series.values()), default=0)
        whole = ([x.nights for x in group if len(x.nights) == longest] for group in self._groups)
        varying = (group for group in whole if any(len(set(nights)) > 1 for nights in group))
        parts = [[sum(x.share for x in night) for night in zip(*g, strict=True)] for g in varying]
        return spread_of_totals(parts, len(self.series))

    def _widen(self, chance: float, rounds: int) -> float:
        if chance >= 0.5:
            return chance
        repeats = max(each.first.attempts for each in self.series.values())
        return self.spread.widen(chance, 1 + rounds / repeats)

    @cached_property
    def _groups(self) -> list[list[_Series]]:
        return by_group((each.group, each) for each in self.series.values())


def _misses_by_run(group: Sequence[_Series], rounds: int) -> tuple[list[int], list[int]]:
    """A group's weighted misses in each earlier run that all its cases have, and in each now."""
    nights = min(len(each.nights) for each in group)
    rows = []
    for each in group:
        weight = miss_weight(*each.after(rounds)) * each.first.attempts
        runs = (*each.nights[:nights], each.first, *each.again[:rounds])
        rows.append([round(weight * (1 - run.share)) for run in runs])
    totals = [sum(run) for run in zip(*rows, strict=True)]
    return totals[:nights], totals[nights:]


def _worse(pairs: Pairs) -> list[str]:
    return [case for case, (before, now) in pairs.items() if now.share < before.share]


def _rules_out(pairs: Pairs, fall: float) -> bool:
    """Whether there are too few misses for the usual passes to have fallen by this share."""
    passing = [(before, now) for before, now in pairs.values() if before.passes]
    now = Tally.total(now for _, now in passing)
    usual = sum(before.share * each.attempts for before, each in passing) / max(now.attempts, 1)
    return binomial_at_most(now.misses, now.attempts, 1 - usual * (1 - fall)) <= _RULED_OUT


def _shares(pairs: Pairs) -> tuple[float, float]:
    """The mean share of passes, before and now."""
    before, now = zip(*pairs.values(), strict=True)
    return sum(x.share for x in before) / len(pairs), sum(x.share for x in now) / len(pairs)


@dataclass(frozen=True)
class _Crashes:
    """The subject's errors, which one later pass does not clear. Here a pass is any answer."""

    results: RunResults
    alpha: float

    @cached_property
    def outage(self) -> set[str]:
        """The cases with transient errors, if those that ran again have answered ever since."""
        answers = [_from_first_answer(tried) for tried in self._interrupted]
        if answers and all(each and not any(map(subject_failed, each)) for each in answers):
            return {tried.case.name for tried in self.results.run if _only_transient(tried)}
        return set()

    @cached_property
    def due(self) -> list[str]:
        """A case that crashed gets every extra attempt, and an outage enough to show its end."""
        calm = 1 + ceil(_CALM_ATTEMPTS / max(len(self._interrupted), 1))
        answered = [each for each in self._interrupted if _from_first_answer(each)]
        waiting = [each for each in answered if len(_from_first_answer(each)) < calm]
        waiting += [each for each in self._crashed if each.case.name not in self.recurring]
        return [each.case.name for each in waiting if len(each.extra) < self.results.limits.confirm]

    @cached_property
    def recurring(self) -> dict[str, tuple[float, float]]:
        """The cases that crashed again too often for chance, each with its p-value and bar."""
        usual = Tally.total(each.before for each in self._series.values())
        # The bar allows for the cases that crash on a usual night, not for those of this one.
        bar = self.alpha * _CRASHING_CASE / max(1, len(self.results.run) * (1 - usual.share))
        chances = {
            each.case.name: fisher(usual, _answers(_from_first_answer(each)[1:]))
            for each in self._crashed
        }
        return {case: (chance, bar) for case, chance in chances.items() if chance <= bar}

    def examine_run(self, found: Findings) -> None:
        """Crashes are cleared only once they are shown to be about as rare as usual."""
        series = {case: each for case, each in self._series.items() if case not in self.outage}
        test = _Together(series)
        look = series and test.follow(
            self.results.limits.confirm,
            self.alpha * _CRASHING_RUN,
            by_case=lambda pairs, _: worse_by_chance(pairs.values()),
            is_clear=lambda pairs, _: _rules_out(pairs, _LARGE_RISE_IN_CRASHES),
        )
        if not look:
            return
        before, now = _shares({c: (x.before, Tally.total(x.again)) for c, x in series.items()})
        if look.kind == "worse":
            found.breaches.append(_crash_breach(look.pairs, as_p(look.chance)))
        elif look.due:
            ask_for(found.follow_ups, look.due, [])
            message = "the subject crashed, and the cases have not all run again"
            found.unsettled.append(Breach(kind="no-verdict", message=message))
        elif before - now >= _LARGE_RISE_IN_CRASHES / 2:
            found.breaches.append(_crash_breach(look.pairs, "too little history to clear that"))
        elif look.kind == "few groups":
            found.breaches.append(test.undecided(_crash_breach(look.pairs, as_p(look.chance))))

    @cached_property
    def _dropped(self) -> list[CaseAttempts]:
        """The cases that dropped through an error, unless `Allow(error=)` covers all of them."""
        results = self.results
        failed = [tried for tried in results.run if any(map(subject_failed, tried.attempts))]
        uncovered = [each for each in results.scorers if len(failed) > results.allowed(each).errors]
        watched = results.reference.can_drop
        return [t for t in failed if any(watched(t.case.name, scorer) for scorer in uncovered)]

    @cached_property
    def _interrupted(self) -> list[CaseAttempts]:
        can_drop, scorers = self.results.reference.can_drop, self.results.scorers
        hit = filter(_only_transient, self.results.run)
        return [t for t in hit if any(can_drop(t.case.name, scorer) for scorer in scorers)]

    @cached_property
    def _crashed(self) -> list[CaseAttempts]:
        return [tried for tried in self._dropped if tried.case.name not in self.outage]

    @cached_property
    def _series(self) -> dict[str, _Series]:
        series = {}
        for tried in self.results.run if self._crashed else ():
            usual = (self.results.reference.usual(tried.case.name, s) for s in self.results.scorers)
            if outcomes := max(usual, key=len):
                nights = [Tally(x.attempts - x.crashes, x.attempts) for x in outcomes]
                again = [_answers([attempt]) for attempt in tried.extra]
                first = _answers(tried.attempts)
                series[tried.case.name] = _Series(group_of(tried.case), nights, first, again)
        return series


def _answers(attempts: Sequence[AttemptResult]) -> Tally:
    return Tally(len(attempts) - sum(map(subject_failed, attempts)), len(attempts))


def _from_first_answer(tried: CaseAttempts) -> list[AttemptResult]:
    """The extra attempts, but for the errors at their start, which may all be one short outage."""
    return list(dropwhile(subject_failed, tried.extra))


def _only_transient(tried: CaseAttempts) -> bool:
    failed = list(filter(subject_failed, tried.attempts))
    answered = (attempt for attempt in tried.attempts if attempt.error is None)
    wrong = any(score.missed for attempt in answered for score in attempt.scores.values())
    return bool(failed) and all(attempt.transient for attempt in failed) and not wrong


def _crash_breach(pairs: Pairs, why: str) -> Breach:
    before, now = (Tally.total(side) for side in zip(*pairs.values(), strict=True))
    message = (
        f"the subject crashed on {now.misses:,} of {now.attempts:,} calls, against "
        f"{before.misses:,} of {before.attempts:,} before ({why})"
    )
    return Breach(kind="decline", message=message, cases=_worse(pairs))


@dataclass(frozen=True)
class _ScorerTests:
    """The tests of one scorer's results: each drop, a decline across cases, and a slow drift."""

    results: RunResults
    scorer: str
    rule_alpha: float
    crashes: _Crashes

    @property
    def alpha(self) -> float:
        return self.rule_alpha / len(self.results.scorers)

    def examine_drops(self, found: Findings) -> None:
        for tried in self.results.run:
            if (
                self.results.reference.can_drop(tried.case.name, self.scorer)
                and self._tally(tried.attempts).misses
                and not only_scorer_failed(tried.attempts, self.scorer)
            ):
                found.evidence.append(self._examine_drop(tried, found.reruns))

    def _examine_drop(self, tried: CaseAttempts, reruns: Reruns) -> Evidence:
        name, scorer, reference = tried.case.name, self.scorer, self.results.reference
        outcomes, most = reference.usual(name, scorer), self.results.limits.confirm
        usual, first = pooled(outcomes), tried.tally(scorer)
        bar = self.alpha * _DROP / len(self.results.run)

        extra = self._extra(tried)
        judged = [each for each in extra[:most] if not scorer_failed(each, scorer)]
        has_results = len(judged) == most and any(each.error is None for each in judged)
        # Where cases are known to vary, N misses in a row say little, so it goes on.
        goes_on = has_results and (_has_flaked(outcomes) or self._many_vary)
        longest = max(most, _LONGEST_STREAK) if goes_on else most
        extra = _up_to_first_pass(extra[:longest], scorer)
        again = tally(attempt.scores[scorer] for attempt in extra)
        now = Tally.total([first, again])

        starkest = Tally(usual.attempts, usual.attempts), Tally(0, first.attempts + longest)
        chance = fisher(usual, now) if fisher(*starkest) <= bar else None
        confirmed = True
        if chance is not None and chance <= bar:
            why = f"too stark for chance (p = {chance:.2g}, bar {bar:.2g})"
        elif again.passes and name in self.crashes.recurring:
            chance, bar = self.crashes.recurring[name]
            times = _answers([*tried.attempts, *tried.extra]).misses
            why = (
                f"it crashed {times} times, too often for chance (p = {chance:.2g}, bar {bar:.2g})"
            )
        elif again.passes:
            confirmed, why = False, "it passed when run again"
        else:
            why = "no extra attempt passed"
            ask_for(reruns, [name] if len(extra) < longest else [], [scorer])
        where = "green runs" if reference.recent(name, scorer) else "the baseline"
        return Evidence(
            case=name,
            scorer=scorer,
            confirmed=confirmed,
            passes=now.passes,
            attempts=now.attempts,
            history_passes=usual.passes,
            history_attempts=usual.attempts,
            p_value=chance,
            bar=bar,
            explanation=f"passed {now.passes} of {now.attempts} now, "
            f"{usual.passes} of {usual.attempts} in {where}: {why}",
        )

    @cached_property
    def _many_vary(self) -> bool:
        """Then a case that has only just passed for the first time may well have been lucky."""
        usual = (self.results.reference.usual(x.case.name, self.scorer) for x in self.results.run)
        return sum(map(_has_flaked, usual)) >= _MANY_FLAKY

    def examine_decline(self, found: Findings) -> None:
        """Whether the cases together did worse than lately, or else than at first."""
        test, what = _Together(self._series), "declined across cases"
        look = test.follow(
            self.results.limits.confirm,
            self.alpha * _DECLINE,
            by_case=test.allowing_for_nights,
            is_clear=lambda pairs, chance: chance > _SUSPICIOUS or _rules_out(pairs, _LARGE_FALL),
            fewest=_FEWEST_IN_A_DECLINE,
        )
        if look and len(look.pairs) >= _FEWEST_IN_A_DECLINE:
            breach = self._breach(look.pairs, look.chance, what)
            if look.kind == "worse":
                found.breaches.append(breach)
                return
            if look.due:
                ask_for(found.follow_ups, look.due, [self.scorer])
                said = f"{self.scorer}: it may have declined, and the cases have not run again"
                found.unsettled.append(Breach(kind="no-verdict", scorer=self.scorer, message=said))
            elif look.kind == "few groups":
                found.breaches.append(test.undecided(breach))
        found.breaches += self._drift()

    def fewest_in_a_decline(self) -> int | None:
        """No fewer cases than this can show a decline. `None` if not even all of them can."""
        chances = sorted(
            fisher(each.before, Tally(0, each.first.attempts))
            for each in self._series.values()
            if each.before.passes
        )
        left = log(self.alpha * _DECLINE)
        for number, chance in enumerate(chances, 1):
            left -= log(max(chance, 1e-300))
            if left >= 0 and number >= _FEWEST_IN_A_DECLINE:
                return number
        return None

    def _drift(self) -> list[Breach]:
        """The first green runs against this one and the latest, which have moved with a drift."""
        reference, lately, alone = self.results.reference, {}, []
        for case, each in self._series.items():
            origin = reference.origin(case, self.scorer)
            if origin and origin.runs > WINDOW:
                since = pooled(reference.recent(case, self.scorer)[: origin.runs - WINDOW])
                first = Tally(origin.passes, origin.attempts)
                lately[case] = (first, Tally.total([since, each.first]))
                alone.append((first, each.first))
        if len(_worse(lately)) < _FEWEST_IN_A_DECLINE or worse_by_chance(alone) > _STILL_DRIFTING:
            return []
        # Each case as a group of its own, so that the spread takes in what groups add too.
        apart = {case: each._replace(group=case) for case, each in self._series.items()}
        excess, _, most = _Together(apart).spread
        most += group_size(_Together(self._series).sizes) - 1
        chance = widened(worse_by_chance(lately.values()), 1 + min(excess, most))
        if chance > self.alpha * _DRIFT:
            return []
        return [self._breach(lately, chance, "drifted down since the first or approved runs")]

    def _breach(self, pairs: Pairs, chance: float, what: str) -> Breach:
        before, now = _shares(pairs)
        message = f"{self.scorer}: {what}, from {before:.0%} to {now:.0%} ({as_p(chance)})"
        return Breach(kind="decline", scorer=self.scorer, message=message, cases=_worse(pairs))

    def _tally(self, attempts: Sequence[AttemptResult]) -> Tally:
        """History leaves out the errors that are allowed, so they would look like a decline."""
        scores = (attempt.scores[self.scorer] for attempt in attempts)
        return tally(x for x in scores if not (x.status == "error" and self._allows_errors))

    @cached_property
    def _allows_errors(self) -> bool:
        allowed = self.results.allowed(self.scorer).errors
        return allowed > 0 and len(self.results.with_errors(self.scorer)) <= allowed

    def _extra(self, tried: CaseAttempts) -> list[AttemptResult]:
        return [attempt for attempt in tried.extra if self.scorer in attempt.scores]

    @cached_property
    def _series(self) -> dict[str, _Series]:
        series = {}
        for tried in self.results.run:
            name, first = tried.case.name, self._tally(tried.attempts)
            usual = self.results.reference.usual(name, self.scorer)
            nights = [Tally(each.passed_attempts, each.attempts) for each in usual]
            if nights and first.attempts and name not in self.crashes.outage:
                again = [self._tally([each]) for each in self._extra(tried)]
                series[name] = _Series(group_of(tried.case), nights, first, again)
        return series


def _up_to_first_pass(attempts: list[AttemptResult], scorer: str) -> list[AttemptResult]:
    passes = (at for at, attempt in enumerate(attempts, 1) if attempt.scores[scorer].passed)
    return attempts[: next(passes, len(attempts))]


def _has_flaked(newest_first: Sequence[Outcome]) -> bool:
    """Misses from before a case first passed show that it was mended, not that it varies."""
    since_first_pass = dropwhile(lambda each: not each.passed_attempts, reversed(newest_first))
    return any(not each.passed for each in since_first_pass) or any(
        each.watched for each in newest_first
    )


def _warnings(evidence: Sequence[Evidence], outage: set[str]) -> Iterable[str]:
    if outage:
        yield (
            f"{count(len(outage), 'case')} had transient errors that were over when they ran "
            "again. That counts as an outage, not as a decline."
        )
    if thin := {e.case for e in evidence if not e.confirmed and e.history_attempts < 3} - outage:
        yield (
            f"`confirm` cleared {count(len(thin), 'drop')} on a second chance, with too little "
            "history to tell flaky from worse."
        )


def _sensitivity(tests: Sequence[_ScorerTests]) -> str:
    """What `confirm` can and cannot detect with the history that it has."""
    reference, run = tests[0].results.reference, tests[0].results.run
    if reference.baseline is None and not reference.normal:
        return "`confirm` has no baseline and no history, so it detects nothing."
    pairs = [(tried.case.name, each.scorer) for each in tests for tried in run]
    runs = max((len(reference.recent(*pair)) for pair in pairs), default=0)
    drift = any((origin := reference.origin(*pair)) and origin.runs > WINDOW for pair in pairs)
    fewest = min(filter(None, (each.fewest_in_a_decline() for each in tests)), default=None)
    can, cannot = [], ["a few cases that now miss only some of the time"]
    if any(reference.can_drop(*pair) for pair in pairs):
        can += ["a case that now always misses; a large rise in crashes"]
    else:
        cannot = ["a change in a single case, since none of these passed in a baseline"]
    if fewest:
        can += [f"a decline in {fewest} or more cases"]
    else:
        cannot += ["a decline across cases (too few cases or runs)"]
    if drift:
        can += ["a slow drift"]
    else:
        cannot += [f"a slow drift (it takes {WINDOW + 1} green runs)"]
    history = count(runs, "green run") if runs else "only the baseline"
    said = {"It can detect": can, "It cannot detect": cannot}
    lists = (f"{lead}: {'; '.join(items)}." for lead, items in said.items() if items)
    return " ".join([f"The history of `confirm` is {history}.", *lists])
