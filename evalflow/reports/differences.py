"""Marks where two values differ, in less than quadratic time."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from evalflow.reports.text import pretty

_WORDS = re.compile(r" ?(?:\d+(?:[.,]\d+)+|\w+|\S)|\s")
_SENTENCES = re.compile(r"(?<=\n)|(?<=[.?!])(?= )")
_MOST_TO_MATCH = 120
# With less than this in common, marks would cover nearly everything and point at nothing.
_LEAST_ALIKE = 0.3


class Piece(NamedTuple):
    text: str
    differs: bool = False


def compare(old: Any, new: Any, most: int) -> tuple[list[Piece], list[Piece]]:
    """About `most` characters of each value, from near the first difference."""
    first, second = pretty(_sorted(old)), pretty(_sorted(new))
    if first == second and isinstance(old, str) != isinstance(new, str):
        first, second = (json.dumps(value, ensure_ascii=False) for value in (old, new))
    same, lead_in = _shared_start(first, second), most // 20
    start = same - lead_in if first != second and same > most - lead_in else 0
    pairs = _pairs(first[start : start + most], second[start : start + most])
    shared = 2 * sum(len(a) for a, b in pairs if a == b)
    alike = shared >= _LEAST_ALIKE * sum(len(a) + len(b) for a, b in pairs)

    def side(index: int, whole: str) -> list[Piece]:
        pieces = [Piece(pair[index], alike and pair[0] != pair[1]) for pair in pairs if pair[index]]
        if start:
            pieces.insert(0, Piece(f"[{start:,} equal characters] …"))
        if (left := len(whole) - start - most) > 0:
            pieces.append(Piece(f"… [{left:,} more characters]"))
        return pieces

    return side(0, first), side(1, second)


def contrast(value: Any, other: Any, *, keywords: bool = False) -> Iterator[Piece]:
    """JSON on one line, with each part marked that `other` lacks or has another value for.

    With `keywords`, a dict is written as a call's arguments are.
    """
    if isinstance(value, dict) and (keywords or isinstance(other, dict)):
        theirs = other if isinstance(other, dict) else {}
        yield Piece("{" * (not keywords))
        for index, (key, item) in enumerate(value.items()):
            yield Piece(", " * bool(index))
            yield Piece(f"{key}=" if keywords else f"{_json(key)}: ", key not in theirs)
            yield from contrast(item, theirs[key]) if key in theirs else [Piece(_json(item), True)]
        yield Piece("}" * (not keywords))
    elif isinstance(value, list) and isinstance(other, list):
        yield Piece("[")
        for index, item in enumerate(value):
            yield Piece(", " * bool(index))
            shared = index < len(other)
            yield from contrast(item, other[index]) if shared else [Piece(_json(item), True)]
        yield Piece("]")
    else:
        same = value == other and isinstance(value, bool) == isinstance(other, bool)
        yield Piece(_json(value), not same)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def align(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """Both sequences in stretches that face each other: either equal or replaced."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    first, second = old[head : len(old) - tail], new[head : len(new) - tail]
    yield old[:head], new[:head]
    if max(len(first), len(second)) > _MOST_TO_MATCH:
        yield first, second
    else:
        for _, a, b, c, d in SequenceMatcher(None, first, second).get_opcodes():
            yield first[a:b], second[c:d]
    yield old[len(old) - tail :], new[len(new) - tail :]


def _pairs(old: str, new: str) -> list[tuple[str, str]]:
    """Sentences first, so that the words to match come in small groups."""
    pairs = []
    for first, second in align(_SENTENCES.split(old), _SENTENCES.split(new)):
        words = align(_WORDS.findall("".join(first)), _WORDS.findall("".join(second)))
        for a, b in (map("".join, stretches) for stretches in words):
            # The space before a changed word is no part of the change.
            pairs += [(" ", " "), (a[1:], b[1:])] if a[:1] == b[:1] == " " else [(a, b)]
    return pairs


def _shared_start(old: Sequence[str], new: Sequence[str]) -> int:
    lengths = range(1, min(len(old), len(new)) + 1)
    return bisect_left(lengths, True, key=lambda length: old[:length] != new[:length])


def _sorted(value: Any) -> Any:
    """The order of keys is no difference."""
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value, key=str)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value
