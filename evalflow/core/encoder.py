"""`Encoder`, which makes results safe to store, and `restore`, which rebuilds a stored attempt."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache, reduce
from itertools import islice
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import TypeAdapter

from evalflow.core.attempt import CONTENT, Attempt, AttemptResult, Turn, observations
from evalflow.core.case import Case
from evalflow.core.record import VERBATIM, CutAt, Record
from evalflow.core.secrets import Redactor
from evalflow.core.step import Step
from evalflow.core.values import as_text, to_jsonable

SomeRecord = TypeVar("SomeRecord", bound=Record)

LONGEST_TEXT = 200_000
LARGEST_VALUE = 1_000_000
MOST_STEPS = 5_000
LARGEST_STEPS = 2_000_000
"""Characters in the arguments, outputs and errors of all the steps of one attempt."""
# Secrets are redacted before a text is cut, with room for one that lies across the cut.
_MARGIN = 5_000
_CONTAINERS = (dict, list, tuple)
_CUT_NOTE = re.compile(r"… \[cut: [\d,]{1,20} (?:characters|steps) in all\]")


class Encoder:
    """Redacts secrets, turns users' values into JSON, and cuts what is too long.

    Each result goes through it before it is written or shown. Encoding twice changes nothing
    more, unless a secret has become known in between.
    """

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
        self._altered = False
        """Set whenever something is cut or redacted."""

    def record(self, record: SomeRecord, most: int = LARGEST_VALUE) -> SomeRecord:
        """Encode every field, at any depth, except those marked `Name` or `Verbatim`."""
        changes = dict(self._changed_fields(record, most))
        return record.model_copy(update=changes) if changes else record

    def attempt(self, live: AttemptResult) -> AttemptResult:
        """Encode an attempt, and note in it what was lost, so that no changed value is scored."""
        changes, altered, self._altered = {}, False, False
        for name, encoded in self._changed_fields(live, LARGEST_VALUE):
            changes[name] = encoded
            altered |= self._altered and name in CONTENT
            self._altered = False
        output = changes.get("output", live.output)
        plain = not altered and _is_json(live.output, output)
        kind = None if plain or altered else _rebuildable(live.output, output)
        steps = zip(live.steps or (), changes.get("steps", ()), strict=False)
        losses = {
            "altered": altered,
            "exact": plain or kind is not None,
            "output_type": kind,
            "exact_steps": all(_is_json([a.args, a.output], [b.args, b.output]) for a, b in steps),
            "state_objects": sorted(
                objects_in([live.state, *(x.content for x in live.turns or ())])
            ),
        }
        return live.model_copy(update=changes | losses)

    def text(self, text: str, most: int = LONGEST_TEXT) -> str:
        most = min(most, LONGEST_TEXT)
        encoded = self._redact(text[: most + _MARGIN])
        if len(text) > most and not _was_cut(text, most):
            encoded = f"{encoded[:most]}… [cut: {len(text):,} characters in all]"
        self._altered |= encoded != text
        return encoded

    def texts(self, texts: Iterable[str]) -> list[str]:
        return [self.text(text) for text in texts]

    def value(self, value: object, most: int = LARGEST_VALUE) -> Any:
        """Any value as JSON. A structure of more than `most` characters becomes a cut text."""
        encoded = to_jsonable(value, lambda text: self.text(text, most))
        if isinstance(encoded, list | dict):
            text = json.dumps(encoded, ensure_ascii=False)
            if len(text) > most:
                return self.text(text, most)
        return encoded

    def steps(self, steps: list[Step] | None, room: int = LARGEST_STEPS) -> list[Step] | None:
        """The steps, with the longest values cut until they fit in `room` together."""
        if not steps:
            return steps
        kept, beyond = steps[:MOST_STEPS], steps[MOST_STEPS:]
        sizes = [len(as_text(part)) for step in kept for part in (step.args, step.output)]
        most = _fair_share([*sizes, *(len(step.error or "") for step in kept)], room)
        encoded = [self.record(step, most) for step in kept]
        if beyond:
            self._altered = True
            name = beyond[0].name
            note = name if _CUT_NOTE.fullmatch(name) else f"… [cut: {len(steps):,} steps in all]"
            encoded.append(Step(kind="step", name=note))
        return encoded

    def _turns(self, turns: list[Turn]) -> list[Turn]:
        """All the turns share the room of one attempt's steps, and as much again for their text."""
        steps = iter(self.steps([step for turn in turns for step in turn.steps or ()]) or ())
        most = _fair_share([len(as_text(turn.content)) for turn in turns], LARGEST_STEPS)
        encoded = []
        for turn in turns:
            rest = self.record(turn.model_copy(update={"steps": None}), most)
            own = turn.steps and list(islice(steps, len(turn.steps)))
            encoded.append(rest.model_copy(update={"steps": own}))
        return encoded

    def _changed_fields(self, record: Record, most: int) -> Iterator[tuple[str, Any]]:
        for name, rule in _rules(type(record)).items():
            if (value := getattr(record, name)) is not None:
                encoded = rule(self, value, most)
                if encoded is not value:
                    yield name, encoded


_Rule = Callable[[Encoder, Any, int], Any]
"""Encodes a value of one type, given the most characters that it may have."""

_KNOWN: dict[object, _Rule | None] = {
    **dict.fromkeys([bool, int, float, datetime, NoneType]),
    str: lambda encoder, text, most: text and encoder.text(text, most),
    list[Step]: lambda encoder, steps, _: encoder.steps(steps),
    list[Turn]: lambda encoder, turns, _: encoder._turns(turns),
}


@cache
def _rules(kind: type[Record]) -> dict[str, _Rule]:
    """The rule for each field of a record that can hold text."""
    rules = {name: _rule(field.rebuild_annotation()) for name, field in kind.model_fields.items()}
    return {name: rule for name, rule in rules.items() if rule}


def _rule(kind: Any) -> _Rule | None:
    """`None` for a type that needs no encoding. An unknown type is treated as a user's value."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _marked(_rule(parts[0]), parts[1:])
    if kind in _KNOWN or origin is Literal:
        return _KNOWN.get(kind)
    if origin is list:
        return _for_list(_rule(parts[0]))
    if origin is dict:
        return _for_dict(_rule(parts[0]), _rule(parts[1]))
    if origin in (Union, UnionType) and parts[1:] == (NoneType,):
        rule = _rule(parts[0])
        return rule and (lambda encoder, x, most: None if x is None else rule(encoder, x, most))
    if isinstance(kind, type) and issubclass(kind, Record):
        return Encoder.record
    if isinstance(kind, type) and issubclass(kind, tuple):  # a NamedTuple
        parts = tuple(kind.__annotations__.values())
    if parts and not any(_rule(part) for part in parts if part is not ...):
        return None
    return Encoder.value


def _marked(rule: _Rule | None, marks: tuple[object, ...]) -> _Rule | None:
    if rule is None or VERBATIM in marks:
        return None
    limit = next((mark.characters for mark in marks if isinstance(mark, CutAt)), LARGEST_VALUE)
    return lambda encoder, value, most: rule(encoder, value, min(most, limit))


def _for_list(rule: _Rule | None) -> _Rule | None:
    return rule and (lambda encoder, items, most: items and [rule(encoder, x, most) for x in items])


def _for_dict(for_keys: _Rule | None, for_values: _Rule | None) -> _Rule | None:
    def encode(encoder: Encoder, items: dict[Any, Any], most: int) -> dict[Any, Any]:
        keys = [for_keys(encoder, x, most) for x in items] if for_keys else items
        values = [for_values(encoder, x, most) if for_values else x for x in items.values()]
        return items and dict(zip(keys, values, strict=True))

    return encode if for_keys or for_values else None


def has_cut(value: object) -> bool:
    """Whether a part of an encoded value is missing."""
    return _CUT_NOTE.search(as_text(value)) is not None


def _was_cut(text: str, most: int) -> bool:
    """Whether a text is over its limit only by the note that ends it."""
    note = _CUT_NOTE.search(text, max(len(text) - 60, 0))
    return note is not None and note.start() <= most and note.end() == len(text)


def _fair_share(sizes: list[int], room: int) -> int:
    """The size to cut the largest values to, so that all fit in `room` and the rest stay whole."""
    for left, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * left > room:
            return min(room // left, LARGEST_VALUE)
        room -= size
    return LARGEST_VALUE


def restore(result: AttemptResult, case: Case) -> tuple[Attempt, bool]:
    """Rebuild a stored attempt, and say whether it is exactly what the subject gave."""
    output, exact = result.output, result.exact
    if result.output_type is not None:
        try:
            output = _rebuild(result.output_type, output)
        except Exception:  # the class is gone, or has changed
            exact = False
    context = case.context if result.cases_context or result.context is None else result.context
    # The citations are found again, since the function that finds them may have been edited.
    fields = observations(result, output=output, context=context, cited_refs=None)
    return Attempt(case=case, **fields), exact


def _is_json(value: Any, saved: Any) -> bool:
    if type(value) is not type(saved):
        return False
    if isinstance(value, dict):
        return list(value) == list(saved) and all(map(_is_json, value.values(), saved.values()))
    return all(map(_is_json, value, saved)) if isinstance(value, list) else True


def objects_in(value: Any) -> set[str]:
    """The types in a value that JSON does not keep, with "key" for a key that is not text."""
    kinds, key_kinds, seen, waiting = {type(value)}, set[type](), set(), [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, _CONTAINERS) and id(each) not in seen:
            seen.add(id(each))
            if isinstance(each, dict):
                key_kinds.update(map(type, each))
                each = each.values()
            kinds.update(map(type, each))
            waiting += each
    found = {kind.__name__ for kind in kinds - {dict, list, str, int, float, bool, NoneType}}
    return found | {"key"} if key_kinds - {str} else found


def _rebuildable(value: object, saved: Any) -> str | None:
    kind = f"{type(value).__module__}:{type(value).__qualname__}"
    with suppress(Exception):
        if _rebuild(kind, saved) == value:
            return kind
    return None


def _rebuild(kind: str, saved: Any) -> Any:
    # Only classes that the evaluation has loaded: a results file never causes an import.
    module, _, name = kind.partition(":")
    found: object = reduce(getattr, name.split("."), sys.modules[module])
    if not isinstance(found, type):
        raise TypeError(kind)
    return _adapter(found).validate_python(saved)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
