"""Finds the properties of cases under which they fail, or drop, more often than the others.

Each property gets Fisher's exact test, widened for groups, and the tests share one 5% chance of a
false alarm (Bonferroni). Which properties are tested never depends on which cases failed.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from evalflow.core.report import CaseResult, Slice, Verdict
from evalflow.core.variation import HOW_IT_WAS_VARIED
from evalflow.gate.statistics import Tally, by_group, correlation, fisher, group_of, widened

_FALSE_ALARMS = 0.05
_FOR_WORDS = 0.25
"""The words' part of that chance. They are so many that they would drown the other properties."""
_FEWEST_CASES = 3
_MOST_SLICES = 5
_MOST_CANDIDATES = 50
_ALIKE = 0.8
"""Two slices say the same if this share of all their cases is in both."""
_LONGEST_VALUE, _LONGEST_INPUT = 60, 2_000
_WORD = re.compile(r"\b[^\W\d_]{2,30}\b")

_Properties = dict[str, list[int]]
"""By title, the positions of the cases that have a property."""


@dataclass(frozen=True)
class _Outcome:
    """Which cases are compared, and which of them went wrong."""

    among: set[int]
    wrong: set[int]
    dropped: bool
    groups: Sequence[str] = ()
    """By position. Empty if no cases share a group."""
    correlation: float = 0

    def chance(self, members: Collection[int]) -> float:
        """The chance that so many of the members go wrong, if they are like the other cases."""
        size, hits = len(self.among.intersection(members)), len(self.wrong.intersection(members))
        rest, rest_hits = len(self.among) - size, len(self.wrong) - hits
        # Most properties are plainly no worse than the rest, and the exact test is slow.
        share = len(self.wrong) / (len(self.among) or 1)
        if (
            hits - size * share
            <= 2 * (size * share * (1 - share) * rest / (size + rest or 1)) ** 0.5
        ):
            return 1.0
        chance = fisher(Tally(rest - rest_hits, rest), Tally(size - hits, size))
        return widened(chance, self._inflation(members)) if self.groups else chance

    def _inflation(self, members: Collection[int]) -> float:
        """A property of whole groups is much more a matter of luck than one that splits them."""
        inside = Counter(self.groups[at] for at in self.among.intersection(members))
        share = inside.total() / len(self.among)
        together = sum(n * (n - 2 * share * self._sizes[group]) for group, n in inside.items())
        together += share**2 * self._squared_sizes
        return 1 + self.correlation * (together / (inside.total() * (1 - share)) - 1)

    @cached_property
    def _sizes(self) -> Counter[str]:
        return Counter(self.groups[at] for at in self.among)

    @cached_property
    def _squared_sizes(self) -> int:
        return sum(size**2 for size in self._sizes.values())

    def in_groups(self, groups: Sequence[str]) -> "_Outcome":
        results = by_group((groups[at], at in self.wrong) for at in self.among)
        return replace(self, groups=groups, correlation=correlation(results))

    def without(self, members: set[int]) -> "_Outcome":
        return replace(self, among=self.among - members, wrong=self.wrong - members)


class _Candidate(NamedTuple):
    p: float
    """Multiplied by `tests`, so that it can be compared with 5%."""
    order: int
    title: str
    members: set[int]
    tests: float
    outcome: _Outcome


def find_slices(verdict: Verdict) -> list[Slice]:
    """Return the slices, the clearest first."""
    cases = [case for case in verdict.cases if case.scored]
    if not (outcomes := _outcomes(verdict, cases)):
        return []
    found: list[_Candidate] = []
    for properties, part in (_traits(cases), 1 - _FOR_WORDS), (_words(cases), _FOR_WORDS):
        tested = {t: of for t, of in properties.items() if _FEWEST_CASES <= len(of) < len(cases)}
        tests = len(tested) * len(outcomes) / part
        for outcome in outcomes:
            for title, members in tested.items():
                if (p := outcome.chance(members) * tests) <= _FALSE_ALARMS:
                    found.append(_Candidate(p, len(found), title, set(members), tests, outcome))
    return [
        Slice(
            title=each.title,
            cases=[cases[at].name for at in sorted(each.members)],
            pass_rate=sum(cases[at].passed for at in each.members) / len(each.members),
            p=each.p,
            dropped=each.outcome.dropped,
        )
        for each in _distinct(sorted(found)[:_MOST_CANDIDATES])
    ][:_MOST_SLICES]


def passed_before(verdict: Verdict) -> set[str]:
    """The cases that passed in the baseline, if there is one: each miss of theirs is a drop."""
    broke = {(case, scorer) for scorer, of in verdict.scorers.items() for case in of.broke}
    did_not = {*verdict.added, *(case for of in verdict.scorers.values() for case in of.fixed)}
    for case in verdict.cases:
        missed = {(case.name, scorer) for scorer, score in case.scores.items() if score.missed}
        if not (case.passed or (missed and missed <= broke)):
            did_not.add(case.name)
    return {case.name for case in verdict.cases} - did_not


def _outcomes(verdict: Verdict, cases: Sequence[CaseResult]) -> list[_Outcome]:
    failed, before = (
        {at for at, case in enumerate(cases) if not case.passed},
        passed_before(verdict),
    )
    could_drop = {at for at, case in enumerate(cases) if case.name in before}
    outcomes = [_Outcome(set(range(len(cases))), failed, dropped=False)]
    if not failed <= could_drop:
        outcomes.append(_Outcome(could_drop, failed & could_drop, dropped=True))
    if verdict.groups:
        outcomes = [each.in_groups(list(map(group_of, cases))) for each in outcomes]
    return [each for each in outcomes if 1 < len(each.wrong) < len(each.among)]


def _distinct(candidates: Sequence[_Candidate]) -> Iterator[_Candidate]:
    """Each must still stand out among the cases that no slice before it has."""
    covered: set[int] = set()
    for best in candidates:
        if best.outcome.without(covered).chance(best.members) * best.tests > _FALSE_ALARMS:
            continue
        alike = (
            each
            for each in candidates
            if len(each.members & best.members) >= _ALIKE * len(each.members | best.members)
        )
        chosen = min(alike, key=lambda each: each.order)  # `language=de` says more than "bitte"
        covered |= best.members | chosen.members
        yield chosen


def _traits(cases: Sequence[CaseResult]) -> _Properties:
    """All properties but words, with those that the user declared first."""
    declared: _Properties = defaultdict(list)
    called: _Properties = defaultdict(list)
    for at, case in enumerate(cases):
        for key, held in {**case.metadata, "category": case.category, "tag": case.tags}.items():
            if key in HOW_IT_WAS_VARIED:
                continue
            for value in dict.fromkeys(map(_short, held)) if type(held) is list else [_short(held)]:
                if value:
                    declared[f"{key}={value}"].append(at)
        steps = (step for attempt in case.attempts for step in attempt.steps or ())
        for tool in dict.fromkeys(step.name for step in steps if step.kind == "tool"):
            called[f"{tool} was called"].append(at)
    return declared | called | _lengths(cases)


def _short(value: Any) -> str | None:
    """A value that many cases might share, as text."""
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_VALUE else None
    return str(value).lower() if isinstance(value, int | float) else None


def _lengths(cases: Sequence[CaseResult]) -> _Properties:
    """The longest and the shortest tenth, quarter and half of the inputs."""
    lengths = [len(_text(case.input)) for case in cases]
    ranked, found = sorted(lengths), {}
    for part in 10, 4, 2:
        size = max(len(cases) // part, 1)
        least, most = ranked[-size], ranked[size - 1]
        long = [at for at, length in enumerate(lengths) if length >= least]
        short = [at for at, length in enumerate(lengths) if length <= most]
        found[f"the input has {least:,} characters or more"] = long
        found[f"the input has {most:,} characters or fewer"] = short
    return found


def _words(cases: Sequence[CaseResult]) -> _Properties:
    found = defaultdict(list)
    for at, case in enumerate(cases):
        for word in set(_WORD.findall(_text(case.input)[:_LONGEST_INPUT].lower())):
            found[word].append(at)
    return {f'the input has the word "{word}"': found[word] for word in sorted(found)}


def _text(value: Any) -> str:
    """The texts in a stored input, without a structure's keys."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return " ".join(map(_text, value))
    return value if isinstance(value, str) else ""
