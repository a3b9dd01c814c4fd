"""Pairs the tool calls that were made with those that were expected."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from evalflow.core.step import Step
from evalflow.core.values import from_json
from evalflow.scorers.matches import PADDED, Mismatch, Path, differences

ArgsRule = Literal["exact", "subset", "ignore"]

# How many unpaired calls are searched for the one nearest to a missing call.
_NEAREST_AMONG = 20


@dataclass(frozen=True, kw_only=True)
class CallDiff:
    """How the calls differ from those expected. Numbers are indexes into the attempt's steps."""

    right: list[int]
    missing: list[Step]
    extra: list[int]
    """Empty where extra calls are allowed."""
    differing: dict[int, Mismatch]
    """Calls of the right tool, each with its first wrong argument."""
    out_of_order: list[int]

    @property
    def wrong_steps(self) -> list[int]:
        """Every call that is extra, differing or out of order."""
        return sorted([*self.extra, *self.differing, *self.out_of_order])


def counts_as_call(step: Step, ignore: Collection[str]) -> bool:
    """Whether a step is a successful call of a tool that is not ignored."""
    return step.kind == "tool" and step.error is None and step.name not in ignore


def compare_calls(
    expected: Sequence[Step],
    steps: Sequence[Step],
    *,
    ordered: bool = False,
    extra: bool = False,
    ignore: Collection[str] = (),
    args: ArgsRule = "exact",
) -> CallDiff:
    """Pair as many successful tool calls with expected ones as possible. See `calls`."""
    wanted = [step for step in expected if counts_as_call(step, ignore)]
    made = _Calls({i: step for i, step in enumerate(steps) if counts_as_call(step, ignore)}, args)
    fits = [made.fitting(want) for want in wanted]
    in_order = _longest_in_order(fits, len(steps)) if ordered else {}
    pairs = _most_pairs(fits, in_order)

    left = {
        name: deque(index for index in indexes if index not in pairs)
        for name, indexes in made.by_name.items()
    }
    missing, differing, paired = [], {}, set(pairs.values())
    for want in (want for number, want in enumerate(wanted) if number not in paired):
        candidates = islice(left.get(want.name, ()), _NEAREST_AMONG)
        if near := {index: made.faults(want, index, 20) for index in candidates}:
            nearest = min(near, key=lambda index: len(near[index]))
            differing[nearest] = near[nearest][0]
            left[want.name].remove(nearest)
        else:
            missing.append(want)
    return CallDiff(
        right=sorted(in_order if ordered else pairs),
        missing=missing,
        extra=[] if extra else sorted(index for indexes in left.values() for index in indexes),
        differing=differing,
        out_of_order=sorted(pairs.keys() - in_order.keys()) if ordered else [],
    )


_OBJECT = object()
"""Stands for a value that is not plain JSON. It may equal one that is, as a date equals a text."""


class _Calls:
    """The calls that were made, indexed by argument so that few have to be compared in full."""

    def __init__(self, calls: dict[int, Step], rule: ArgsRule) -> None:
        self._rule = rule
        self._args = {index: from_json(step.args) for index, step in calls.items()}
        self.by_name: dict[str, list[int]] = {}
        self._by_value: defaultdict[tuple[Path, Any], list[int]] = defaultdict(list)
        self._fitting: dict[object, list[int]] = {}
        for index, step in calls.items():
            self.by_name.setdefault(step.name, []).append(index)
            for leaf in _leaves(self._args[index], (step.name,)):
                self._by_value[leaf].append(index)

    def faults(self, want: Step, index: int, most: int) -> list[Mismatch]:
        """The first few ways in which a call's arguments are not the expected ones."""
        wanted, given = from_json(want.args), self._args[index]
        if self._rule == "ignore" or wanted is None or (wanted == {} and given is None):
            return []
        return list(islice(differences(wanted, given, subset=self._rule == "subset"), most))

    def fitting(self, want: Step) -> list[int]:
        """The calls that could be this expected one. Equal expectations share one list."""
        args = None if self._rule == "ignore" else from_json(want.args)
        leaves = [] if args is None else list(_leaves(args, (want.name,)))
        plain = [leaf for leaf in leaves if leaf[1] is not _OBJECT]
        key = (want.name, repr(args)) if len(plain) == len(leaves) else id(want)
        if key not in self._fitting:
            candidates = min(
                (self._holding(*leaf) for leaf in plain),
                key=lambda lists: sum(map(len, lists)),
                default=[self.by_name.get(want.name, [])],
            )
            self._fitting[key] = sorted(
                index for each in candidates for index in each if not self.faults(want, index, 1)
            )
        return self._fitting[key]

    def _holding(self, path: Path, value: Any) -> list[list[int]]:
        """The calls that have this value at this place, or an object that may contain it."""
        keys = [(path, value), *((path[: end + 1], _OBJECT) for end in range(len(path)))]
        return [self._by_value.get(key, []) for key in keys]


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Each value in some arguments that is not a list or a dict, with its place."""
    keyed = type(value) is dict and all(type(key) is str for key in value)
    if (keyed or type(value) is list) and len(path) < 8:  # the limit also ends a cycle
        for key, item in value.items() if keyed else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif isinstance(value, str) and PADDED.fullmatch(value):
        yield path, _OBJECT
    elif type(value) in (str, int, float, bool, type(None)) and value == value:
        yield path, value
    else:
        yield path, _OBJECT


def _longest_in_order(fits: list[list[int]], steps: int) -> dict[int, int]:
    """The most pairs, from call to expected call, that keep the order of both.

    This is the bit-parallel longest common subsequence (Hyyrö, 2004). Each row of the usual table
    is one integer, whose bit for a call is 0 where that call makes the subsequence longer.
    """
    distinct = {id(indexes): indexes for indexes in fits}
    masks = {key: sum(1 << index for index in indexes) for key, indexes in distinct.items()}
    rows = [(1 << steps) - 1]
    for indexes in fits:
        matched = rows[-1] & masks[id(indexes)]
        rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & rows[0])
    pairs, number, index = {}, len(fits) - 1, steps - 1
    while number >= 0 and index >= 0:
        if rows[number + 1] >> index & 1:
            index -= 1
            continue
        if rows[number] >> index & 1:
            pairs[index] = number
            index -= 1
        number -= 1
    return pairs


def _most_pairs(fits: list[list[int]], start: dict[int, int]) -> dict[int, int]:
    """A maximum bipartite matching, from call to expected call, grown from `start`.

    Taking the first fit is not enough: a loose expectation may take the call that a strict one
    needs, and has to be moved to another.
    """
    pairs = dict(start)
    call_of = {number: index for index, number in pairs.items()}
    untried = {id(indexes): iter(indexes) for indexes in fits}
    exhausted: set[int] = set()
    for number, indexes in enumerate(fits):
        if number in call_of or id(indexes) in exhausted:
            continue
        reached_from: dict[int, int] = {}
        free = next((index for index in untried[id(indexes)] if index not in pairs), None)
        if free is not None:
            reached_from[free] = number
        elif (free := _search(number, fits, pairs, reached_from)) is None:
            exhausted.add(id(indexes))
        while free is not None:
            taker = reached_from[free]
            pairs[free] = taker
            call_of[taker], free = free, call_of.get(taker)
    return pairs


def _search(
    number: int, fits: list[list[int]], pairs: dict[int, int], reached_from: dict[int, int]
) -> int | None:
    """The nearest free call, going through expected calls that could give theirs up."""
    queue, searched = deque([number]), set()
    while queue:
        current = queue.popleft()
        if id(fits[current]) in searched:
            continue
        searched.add(id(fits[current]))
        for index in fits[current]:
            if index not in reached_from:
                reached_from[index] = current
                if index not in pairs:
                    return index
                queue.append(pairs[index])
    return None
