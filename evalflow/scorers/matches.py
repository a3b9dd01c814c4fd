"""`matches` and `final_state`, and the deep comparison of two values that they and `calls` use."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from itertools import islice, product
from numbers import Number
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import AnyUrl, BaseModel

from evalflow.core.attempt import Attempt, Turn, path_text
from evalflow.core.case import is_missing
from evalflow.core.errors import ConfigError, describe
from evalflow.core.file import File
from evalflow.core.score import Checked, Score
from evalflow.core.values import (
    Cell,
    TableObject,
    as_text,
    count,
    identical,
    is_dataclass_instance,
    is_number,
    preview,
    shorten,
    spelt,
    to_jsonable,
    without_nulls,
)
from evalflow.scorers.base import CannotTell, Check, required, some, verdict
from evalflow.scorers.causes import caused, general_path, is_label, multiple

_Field = str | int | Callable[[Any], Any]


def matches(field: _Field | None = None, *, rel: float = 0.0, abs: float = 0.0) -> Check:
    """Make a scorer that passes when the output equals the case's `expected_output`.

    The comparison is deep, and an object such as a dataclass equals its JSON form. A fail names
    the first difference.

    Args:
        field: A key, attribute name, index or function that picks the part to compare from both
            values. By default they are compared whole.
        rel: Numbers, at any depth, may be off by this share of the expected one.
        abs: Numbers may be off by this much. With both, the larger tolerance applies.

    Example:
        `matches("label")` compares `output["label"]` with `expected_output["label"]`.
    """
    comparison = _Comparison.checked("matches", field, rel, abs)

    def score(attempt: Attempt) -> Score:
        found = comparison.misses(required(attempt, "expected_output"), attempt.output, "output")
        first = next(found, None)
        return _fail(str(first), first, "output") if first else Score(passed=True)

    return Check("matches", tuple(comparison), score, needs=("expected_output",))


def final_state(field: _Field | None = None, *, rel: float = 0.0, abs: float = 0.0) -> Check:
    """Make a scorer that passes when `attempt.state` equals the case's `expected_state`.

    It compares as `matches` does. A fail names the wrong values, their rows and, in a conversation,
    the turns that wrote each.

    Args:
        field: A key, attribute name, index or function that picks the part to compare from both
            states. By default they are compared whole.
        rel: Numbers, at any depth, may be off by this share of the expected one.
        abs: Numbers may be off by this much. With both, the larger tolerance applies.

    Example:
        `final_state("orders")` ignores the rest of the state, such as a log.
    """
    comparison = _Comparison.checked("final_state", field, rel, abs)

    def score(attempt: Attempt) -> Score:
        expected = required(attempt, "expected_state")
        if attempt.state is None:
            raise CannotTell("there is no state: `state` returned None, or the row has none")
        found = list(islice(comparison.misses(expected, attempt.state, "state"), 1000))
        told = [
            _with_its_origin(each, attempt) if place < 3 and not callable(field) else str(each)
            for place, each in enumerate(found)
        ]
        if not found:
            return Score(passed=True)
        wrong = (each for each in found if isinstance(each, Mismatch) and not callable(field))
        turns = {turn for each in wrong for turn in _turns_that_wrote(each, attempt.turns or [])}
        failed = _fail(some(told, "; ", most=3), found[0], "state")
        return failed.model_copy(update={"wrong_turns": sorted(turns) or None})

    return Check("final_state", tuple(comparison), score, needs=("expected_state", "state"))


class _Comparison(NamedTuple):
    field: _Field | None
    rel: float
    abs: float

    @classmethod
    def checked(cls, scorer: str, field: Any, rel: Any, abs: Any) -> "_Comparison":
        if isinstance(field, bool) or not (isinstance(field, str | int | None) or callable(field)):
            raise ConfigError(f"{scorer}(field=) must be a key or a function, not {field!r}.")
        for name, given in {"rel": rel, "abs": abs}.items():
            if not is_number(given) or not 0 <= given < math.inf:
                raise ConfigError(f"{scorer}({name}=) must be a number, 0 or more, not {given!r}.")
        return cls(field, float(rel), float(abs))

    def misses(self, expected: Any, actual: Any, noun: str) -> Iterator["Mismatch | str"]:
        if self.field is not None:
            try:
                expected = _pick(expected, self.field)
            except LookupError as error:
                raise CannotTell(f"the expected {noun} {error}") from None
            if is_missing(expected):
                raise CannotTell(f"the field of the expected {noun} is NaN, a missing value")
            try:
                actual = _pick(actual, self.field)
            except LookupError as error:
                yield f"the {noun} {error}"
                return
        path = (self.field,) if isinstance(self.field, str | int) else ()
        for each in differences(expected, actual, path=path):
            if not _is_close(each, self.rel, self.abs):
                yield each


def _fail(explanation: str, first: "Mismatch | str", noun: str) -> Score:
    """A fail whose cause is the first difference in the output or the state."""
    score = verdict(explanation)
    checked: Checked = "state" if noun == "state" else "value"
    if isinstance(first, str):
        return caused(score, checked, f"the {noun} lacks the field to compare")
    where = f"{general_path(first.path)} in the {noun}" if first.path else f"the {noun}"
    cause = f"{where} {first.kind}"
    if times := multiple(first.expected, first.actual):
        return caused(score, checked, cause, f"{where} is {times}")
    if is_label(first.expected) and is_label(first.actual):
        confusion = f"{where} is {preview(first.actual)}, not {preview(first.expected)}"
        return caused(score, checked, cause, confusion, splits=noun == "output")
    exact = f"{shorten(path_text(first.path), 120)} in the {noun}" if first.path else where
    return caused(score, checked, cause, f"{exact} {first.kind}")


def _with_its_origin(miss: "Mismatch | str", attempt: Attempt) -> str:
    """Describe a wrong value, with the turns that wrote it and, if it is in a list, its row."""
    if isinstance(miss, str):
        return miss
    text, path = str(miss), miss.path
    if len(path) > 1 and isinstance(path[-2], int):
        with suppress(LookupError):
            text += f", in the row {preview(reduce(_pick, path[:-1], attempt.state), 200)}"
    if numbers := list(map(str, _turns_that_wrote(miss, attempt.turns or []))):
        text += f" (written in turn{'s' * (len(numbers) > 1)} {some(numbers, most=10)})"
    return text


def _turns_that_wrote(miss: "Mismatch", turns: Iterable[Turn]) -> list[int]:
    """Turns are numbered by the user's messages."""
    paths = [path_text(miss.path)]
    if isinstance(miss.expected, list) and isinstance(miss.actual, list):
        # The items that both lists have are compared one by one, so here only the others are wrong.
        others = range(*sorted((len(miss.expected), len(miss.actual))))
        paths = [path_text((*miss.path, index)) for index in others[:100]]
    found: dict[str, set[int]] = {path: set() for path in paths}
    number = 0
    for turn in turns:
        number += turn.role == "user"
        for change, path in product(turn.changes, paths):
            if change.before is None and _holds(change.path, path):  # no earlier write is left
                found[path].clear()
            if _holds(change.path, path) or _holds(path, change.path):
                found[path].add(number)
    return sorted(set[int]().union(*found.values()))


def _holds(outer: str, inner: str) -> bool:
    return not outer or inner == outer or inner.startswith((f"{outer}.", f"{outer}["))


def _is_close(difference: "Mismatch", share: float, amount: float) -> bool:
    expected, actual = difference.expected, difference.actual
    if not ((share or amount) and is_number(expected) and is_number(actual)):
        return False
    room = max(share * abs(float(expected)), amount)
    # A little more, since 1.1 - 1.0 is above 0.1 in binary.
    return math.isfinite(room) and abs(float(actual) - float(expected)) <= room * (1 + 1e-9)


def _pick(value: Any, field: _Field) -> Any:
    if callable(field):
        try:
            return field(value)
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise LookupError(
                f"{preview(value)} made the accessor raise {describe(error)}"
            ) from None
    if isinstance(value, Mapping):
        if field in value:
            return value[field]
    elif isinstance(field, int):
        if isinstance(value, list | tuple) and -len(value) <= field < len(value):
            return value[field]
    elif hasattr(value, field) and not callable(getattr(value, field)):  # not `str.title`
        return getattr(value, field)
    raise LookupError(f"has no {field!r}: it is {preview(value)}")


Path = tuple[str | int, ...]

_TEXT_IN_JSON = date | time | timedelta | Decimal | UUID | PurePath | AnyUrl
# YAML keeps `19.90` as text, since it may be a version.
PADDED = re.compile(r"-?[0-9]+\.[0-9]+0")
_ABSENT = object()


class Mismatch(NamedTuple):
    path: Path
    expected: Any
    actual: Any

    def __str__(self) -> str:
        return located(self.path, _contrast(self.expected, self.actual))

    @property
    def kind(self) -> str:
        """What is wrong, without the values."""
        if self.actual is _ABSENT or self.expected is _ABSENT:
            return "is missing" if self.actual is _ABSENT else "is not expected"
        if isinstance(self.expected, list) and isinstance(self.actual, list):
            return f"has too {'few' if len(self.actual) < len(self.expected) else 'many'} items"
        return "is wrong"


def located(path: Iterable[str | int], problem: str) -> str:
    """Prefix a problem with its path, as in `at items[0].price: problem`."""
    where = shorten(path_text(path), 120)
    return f"at {where}: {problem}" if where else problem


def differences(
    expected: Any, actual: Any, *, subset: bool = False, path: Path = ()
) -> Iterator[Mismatch]:
    """Yield each difference, in the order of `expected`. With `subset`, extra keys are allowed."""
    if type(expected) is type(actual) is dict and identical(expected, actual):
        return
    if _typed(expected) and _typed(actual) and type(expected) is not type(actual):
        yield Mismatch(path, expected, actual)
        return
    expected, actual = _untyped(expected, actual), _untyped(actual, expected, is_expected=False)
    want, got = _plain(expected, actual), _plain(actual, expected)
    if isinstance(want, Mapping) and isinstance(got, Mapping):
        if isinstance(want, TableObject):
            want, got = without_nulls(want), without_nulls(got)
        want, got = _by_text(want), _by_text(got)
        for key in want if subset else want | got:
            if key in want and key in got:
                yield from differences(want[key], got[key], subset=subset, path=(*path, key))
            else:
                yield Mismatch((*path, key), want.get(key, _ABSENT), got.get(key, _ABSENT))
    elif isinstance(want, list) and isinstance(got, list):
        if isinstance(expected, Set) or isinstance(actual, Set):
            want, got = sorted(want, key=_order), sorted(got, key=_order)
        for index, pair in enumerate(zip(want, got, strict=False)):
            yield from differences(*pair, subset=subset, path=(*path, index))
        if len(want) != len(got):
            yield Mismatch(path, want, got)
    elif not _equal(want, got):
        yield Mismatch(path, want, got)


def _typed(value: Any) -> bool:
    """Whether this is a model, enum or dataclass. Two of those must be of one class to be equal."""
    return isinstance(value, BaseModel | Enum) or is_dataclass_instance(value)


def _untyped(value: Any, other: Any, *, is_expected: bool = True) -> Any:
    """Read a text as a number or a bool, if `other` is one and the text could not be written so."""
    if not isinstance(value, str):
        return value
    other = other.item() if type(other).__module__ == "numpy" and not other.ndim else other
    had_no_type = isinstance(value, Cell) or (is_expected and PADDED.fullmatch(value))
    if isinstance(other, Decimal) or (had_no_type and isinstance(other, int | float)):
        meant = spelt(value)
        if meant is not None and isinstance(meant, bool) == isinstance(other, bool):
            return float(meant) if isinstance(other, float) else meant
    return value


def _plain(value: Any, other: Any) -> Any:
    """Convert the top level of `value` to a form that can be compared with `other`."""
    if isinstance(value, Enum):
        return _plain(value.value, other)
    if isinstance(value, File):  # compared by content, whatever its name
        return value
    if isinstance(value, BaseModel):
        if isinstance(other, BaseModel):
            return dict(value)
        aliases = {f.serialization_alias for f in type(value).model_fields.values()} - {None}
        by_alias = isinstance(other, Mapping) and not aliases.isdisjoint(other)
        return _plain(value.model_dump(by_alias=by_alias, warnings=False), other)
    if is_dataclass_instance(value):
        fields = [f.name for f in dataclasses.fields(value) if f.compare or not _typed(other)]
        return {name: getattr(value, name) for name in fields}
    if isinstance(value, tuple) and hasattr(value, "_asdict") and isinstance(other, Mapping):
        return value._asdict()
    if isinstance(value, tuple | Set):
        return list(value)
    if hasattr(value, "__array__") and hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, _TEXT_IN_JSON) and isinstance(other, str):
        return to_jsonable(value)
    if isinstance(value, float) and isinstance(other, Decimal):
        return Decimal(str(value))
    return value


def _by_text(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    """Convert keys to text, as JSON does, unless two would then collide."""
    keyed = {key if type(key) is str else as_text(key): item for key, item in mapping.items()}
    return keyed if len(keyed) == len(mapping) else dict(mapping)


def _order(item: Any) -> tuple[int, Any]:
    item = item.value if isinstance(item, Enum) else item
    if isinstance(item, int | float | Decimal) and not isinstance(item, bool):
        return 0, item
    return 1, as_text([item])


def _equal(want: Any, got: Any) -> bool:
    if isinstance(want, Number) and isinstance(got, Number):
        both_nan = want != want and got != got
        return isinstance(want, bool) == isinstance(got, bool) and (want == got or both_nan)
    return bool(want == got)


def _contrast(want: Any, got: Any) -> str:
    if got is _ABSENT:
        return f"missing, expected {preview(want)}"
    if want is _ABSENT:
        return f"not expected, got {preview(got)}"
    if isinstance(want, list) and isinstance(got, list):
        shared = min(len(want), len(got))
        rest = (
            f"lacks {preview(want[shared:])}" if want[shared:] else f"adds {preview(got[shared:])}"
        )
        return f"expected {count(len(want), 'item')}, got {len(got):,}: it {rest}"
    if isinstance(want, str) and isinstance(got, str):
        # Long texts are shown from just before their first difference.
        parting = (at for at, (a, b) in enumerate(zip(want, got, strict=False)) if a != b)
        if (shared := next(parting, min(len(want), len(got)))) > 50:
            want, got = "…" + want[shared - 20 :], "…" + got[shared - 20 :]
    elif as_text(want) == as_text(got) or (_typed(want) and _typed(got)):
        return f"expected {_with_type(want)}, got {_with_type(got)}"
    return f"expected {preview(want)}, got {preview(got)}"


def _with_type(value: Any) -> str:
    return f"{preview(value)} ({type(value).__name__})"
