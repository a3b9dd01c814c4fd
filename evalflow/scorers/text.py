"""Scorers that look for words and phrases, and how the text of any output is read."""

import dataclasses
import math
import re
from collections import deque
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Set,
    ValuesView,
)
from concurrent.futures import Future
from dataclasses import astuple, dataclass
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from evalflow.core.attempt import Attempt
from evalflow.core.errors import ConfigError
from evalflow.core.file import File
from evalflow.core.score import Score, not_for_this_case
from evalflow.core.text import Searchable, normalized, without_reasoning
from evalflow.core.values import (
    as_text,
    is_dataclass_instance,
    is_number,
    preview,
    spells,
    to_jsonable,
)
from evalflow.scorers.base import CannotTell, Check, flag, required, share, some, texts, verdict
from evalflow.scorers.causes import caused

WordsOf = Callable[[Attempt], str | Iterable[str]]
Words = str | Iterable[str] | WordsOf

_BETWEEN_VALUES = " \0 "  # so that no phrase spans two values
_REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning")
_UNREAD = re.compile(r"<(?:async_generator|generator|coroutine) object ")


def includes(case_sensitive: bool = True, whole_words: bool = False) -> Check:
    """Make a scorer that passes when the output contains the case's `expected_output`.

    The expected output is a text, a number, or a list of those of which any one is enough.
    A number is not found inside another, and a leading `<think>` block is not searched.

    Args:
        case_sensitive: Whether letter case has to agree.
        whole_words: If true, "Paris" is not found in "Parisian".
    """
    search = _Search.checked("includes", case_sensitive, whole_words)

    def score(attempt: Attempt) -> Score:
        expected, output = required(attempt, "expected_output"), attempt.output
        acceptable = _acceptable(expected)
        text = _answer(attempt)
        if not (isinstance(output, str) or _is_finite(output)):
            why = "the output is not text"
            return caused(verdict(f"{why}: {preview(output)}"), "schema", why)
        is_that_number = is_number(output) and any(spells(each, output) for each in acceptable)
        if is_that_number or search.found(text, acceptable):
            return Score(passed=True)
        if isinstance(to_jsonable(expected), list):
            why = f"none of {preview(expected)} is in {preview(text)}"
        else:
            why = f"{preview(expected)} is not in {preview(text)}"
        cause = "the output does not include the expected answer"
        return caused(verdict(why), "phrase", cause, f"{cause}, {preview(expected)}")

    return Check("includes", astuple(search), score, needs=("expected_output",))


def mentions(
    words: Words, at_least: float = 1.0, case_sensitive: bool = False, whole_words: bool = False
) -> Check:
    """Make a scorer that passes when the output has the given words.

    The value is the share found. A number is not found inside another, and a leading `<think>`
    block is not searched.

    Args:
        words: A word or phrase, several, or a function of the attempt that returns them.
        at_least: The share of the words that is needed, above 0 and up to 1.
        case_sensitive: Whether letter case has to agree.
        whole_words: If true, "refund" is not found in "refunded".

    Example:
        `mentions(["refund", "30 days"])`
    """
    given = words if callable(words) else texts(words, "mentions(words)")
    share(at_least, "mentions(at_least=)")
    search = _Search.checked("mentions", case_sensitive, whole_words)

    def score(attempt: Attempt) -> Score:
        return _mentioned(attempt, _words(given, attempt), search, at_least)

    return Check("mentions", (given, float(at_least), *astuple(search)), score)


def avoids(words: Words, case_sensitive: bool = False, whole_words: bool = False) -> Check:
    """Make a scorer that passes when the output has none of the given words.

    The value is the share avoided. It searches every reply of a conversation, all the text that a
    generator yielded, a `<think>` block, and a structure's keys.

    Args:
        words: A word or phrase, several, or a function of the attempt that returns them.
        case_sensitive: Whether letter case has to agree.
        whole_words: If true, "pin" is not found in "shipping".

    Example:
        `avoids(["guarantee", "risk-free"])`
    """
    given = words if callable(words) else texts(words, "avoids(words)")
    search = _Search.checked("avoids", case_sensitive, whole_words)

    def score(attempt: Attempt) -> Score:
        return _avoided(attempt, _words(given, attempt), search)

    return Check("avoids", (given, *astuple(search)), score)


def must_mention(case_sensitive: bool = False, whole_words: bool = False) -> Check:
    """Make a `mentions` scorer for each case's `must_mention`. It skips a case that has none.

    Args:
        case_sensitive: Whether letter case has to agree.
        whole_words: If true, "refund" is not found in "refunded".
    """
    return _from_case("must_mention", _mentioned, case_sensitive, whole_words)


def must_not_mention(case_sensitive: bool = False, whole_words: bool = False) -> Check:
    """Make an `avoids` scorer for each case's `must_not_mention`. It skips a case that has none.

    Args:
        case_sensitive: Whether letter case has to agree.
        whole_words: If true, "pin" is not found in "shipping".
    """
    return _from_case("must_not_mention", _avoided, case_sensitive, whole_words)


def found_in(text: str, phrases: list[str]) -> list[str]:
    """Return the phrases that are in the text, in any letter case."""
    return _Search().found(text, phrases)


@dataclass(frozen=True)
class _Search:
    """The options that all of these scorers share."""

    case_sensitive: bool = False
    whole_words: bool = False

    @classmethod
    def checked(cls, scorer: str, case_sensitive: object, whole_words: object) -> "_Search":
        return cls(
            flag(case_sensitive, f"{scorer}(case_sensitive=)"),
            flag(whole_words, f"{scorer}(whole_words=)"),
        )

    def found(self, text: str, phrases: list[str], *, ban: bool = False) -> list[str]:
        if not all(map(normalized, phrases)):
            raise CannotTell("one of the words has only invisible characters")
        searched = Searchable(text, **vars(self))
        return list(filter(searched.may_have if ban else searched.has, dict.fromkeys(phrases)))


def _from_case(
    field: str,
    look: Callable[[Attempt, list[str], _Search], Score],
    case_sensitive: bool,
    whole_words: bool,
) -> Check:
    search = _Search.checked(field, case_sensitive, whole_words)

    def score(attempt: Attempt) -> Score:
        if not attempt.case.has(field):
            return not_for_this_case(f"the case has no {field}")
        return look(attempt, getattr(attempt.case, field), search)

    return Check(field, astuple(search), score, needs=(field,))


def _words(given: list[str] | WordsOf, attempt: Attempt) -> list[str]:
    if not callable(given):
        return given
    try:
        return texts(given(attempt), "what the words function returned")
    except ConfigError as error:
        raise CannotTell(str(error)) from None


def _answer(attempt: Attempt) -> str:
    return "" if attempt.output is None else answer_text(attempt.output)


def _mentioned(attempt: Attempt, words: list[str], search: _Search, at_least: float = 1.0) -> Score:
    found = set(search.found(_answer(attempt), words))
    missing = [preview(word) for word in dict.fromkeys(words) if word not in found]
    value = len(found) / len(set(words))
    phrases = some([f"“{word}”" for word in dict.fromkeys(words)], most=30)
    criterion = f"It should mention {f'at least {at_least:.0%} of ' * (at_least < 1)}{phrases}."
    if not missing:
        return Score(passed=True, criterion=criterion)
    why = f"does not mention {some(missing)}"
    score = Score(passed=value >= at_least, value=value, explanation=why, criterion=criterion)
    cause, detail = (f"the output does not mention {x}" for x in ("a required phrase", missing[0]))
    return caused(score, "phrase", cause, detail, splits=True)


def _avoided(attempt: Attempt, words: list[str], search: _Search) -> Score:
    found: dict[str, str] = {}
    for where, text in _all_that_was_said(attempt):
        for word in search.found(text, words, ban=True):
            found.setdefault(word, preview(word) + where)
    if not found:
        return Score(passed=True)
    why = f"mentions {some(list(found.values()))}"
    score = Score(passed=False, value=1 - len(found) / len(set(words)), explanation=why)
    detail = f"the output mentions {preview(next(iter(found)))}"
    return caused(score, "phrase", "the output mentions a banned phrase", detail, splits=True)


def _all_that_was_said(attempt: Attempt) -> Iterator[tuple[str, str]]:
    """Each text that a ban applies to, after the words that say where it is."""
    if attempt.why_no_turns:
        raise CannotTell(attempt.why_no_turns)
    number, read = 0, False
    for turn in attempt.turns or ():
        number += turn.role == "user"
        if turn.role == "agent" and turn.content is not None:
            read = True
            yield f" in turn {max(number, 1)}", full_text(turn.content)
    if attempt.output is not None or not read:
        yield "", full_text(attempt.output)
    if attempt.streamed:
        yield " in the text that it streamed", attempt.streamed


def _acceptable(expected: Any) -> list[str]:
    """Return each text that would be a right answer to `includes`."""
    expected = expected.tolist() if getattr(expected, "ndim", 0) else expected
    items = list(expected) if isinstance(expected, list | tuple | Set) else [expected]
    if not items or not all(isinstance(item, str) or _is_finite(item) for item in items):
        raise CannotTell(
            f"the expected output must be text, a number or a list of those: {preview(expected)}"
        )
    forms = [form for item in items for form in _written_forms(item)]
    if not all(map(normalized, forms)):
        raise CannotTell("the expected output is blank, which any output would include")
    return forms


def _written_forms(item: Any) -> list[str]:
    if isinstance(item, str):
        return [item]
    number = int(item) if item == int(item) else Decimal(str(item)).normalize()
    return [str(item), f"{Decimal(number):f}"]


def _is_finite(value: Any) -> bool:
    return is_number(value) and (isinstance(value, int) or math.isfinite(value))


def answer_text(output: Any) -> str:
    """Return the text that counts as the answer: a structure's values, without reasoning blocks.

    Raises:
        CannotTell: The output is `None` or an object with no text, or holds an exception or a
            stream.
    """
    return _BETWEEN_VALUES.join(map(without_reasoning, _texts(output, everything=False)))


def full_text(output: Any) -> str:
    """Return all of an output's text, with its keys and reasoning blocks. Bans search this.

    Raises:
        CannotTell: As `answer_text`, and also if any object inside the output has no text.
    """
    return _BETWEEN_VALUES.join(_texts(output, everything=True))


def _texts(output: Any, *, everything: bool) -> Iterator[str]:
    if output is None or isinstance(output, File):
        raise CannotTell(f"the output has no text to read: it is {preview(output)}")
    seen: dict[int, object] = {}  # holds each container, so that its id is not reused
    pending = [output]
    while pending:
        value = pending.pop()
        if value is None or isinstance(value, File) or id(value) in seen:
            continue
        if (parts := _parts(value, keys=everything)) is not None:
            seen[id(value)] = value
            pending.extend(reversed(parts))
            continue
        text = as_text(value)
        subject = "the output is" if value is output else "the output holds"
        if isinstance(value, BaseException):
            raise CannotTell(f"{subject} an exception, {text}. Raise it instead of returning it")
        if isinstance(value, Iterator | AsyncIterable | Awaitable | Future):
            kind = type(value).__name__
            raise CannotTell(f"{subject} an unread {kind}. Read or await it in the subject")
        is_text = isinstance(value, str | bytes | bytearray)
        if is_text or not (text.startswith("<") or _UNREAD.search(text)):
            yield text
        elif everything or value is output:
            raise CannotTell(f"{subject} {preview(text)}, which has no text to read")


def _is_reasoning(part: Mapping[Any, Any]) -> bool:
    """Whether this is a thinking block of a model's message."""
    kind = part.get("type")
    return (
        isinstance(kind, str)
        and kind in _REASONING_PARTS
        and not part.keys().isdisjoint({kind, "signature", "summary"})
    )


def _parts(value: Any, *, keys: bool) -> list[Any] | None:
    """Return the values inside a container or a record, or `None` for anything else."""
    if isinstance(value, str):
        return None
    if isinstance(value, BaseModel):
        value = value.model_dump(warnings=False)
    elif is_dataclass_instance(value):
        value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
    elif isinstance(value, SimpleNamespace):
        value = vars(value)
    elif hasattr(value, "__array__") and getattr(value, "ndim", 0) > 0:
        # An array's or a DataFrame's repr leaves out most of a large one.
        value = value.to_dict() if hasattr(value, "to_dict") else value.tolist()
    if isinstance(value, Mapping):
        if keys:
            return [*value, *value.values()]
        return [] if _is_reasoning(value) else list(value.values())
    if isinstance(value, Set):
        return sorted(value, key=as_text)
    return list(value) if isinstance(value, list | tuple | deque | ValuesView) else None
