"""Marks where two values differ, in less than quadratic time."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from evalflow.core.attempt import path_text
from evalflow.core.values import count
from evalflow.reports.text import clip, pretty

_WORDS = re.compile(r" ?(?:\d+(?:[.,]\d+)+|\w+|\S)|\s")
_SENTENCES = re.compile(r"(?<=\n)|(?<=[.?!])(?= )")
_MOST_TO_MATCH = 120
_LINES_TO_MATCH, _LINES_SHOWN, _LINES_AROUND, _LONGEST_LINE = 2_000, 200, 3, 500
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


class Line(NamedTuple):
    sign: str
    """`-` if only the old text has it, `+` if only the new one does, and else a space."""
    number: int | None
    """`None` for a note of what is left out."""
    pieces: list[Piece]


def changed_lines(old: str, new: str) -> list[Line]:
    """A unified diff, in which the changed words of an edited line are marked."""
    lines, numbers = list[Line](), {"-": 1, "+": 1}
    stretches = [
        each for each in align(old.split("\n"), new.split("\n"), _LINES_TO_MATCH) if any(each)
    ]
    for at, (before, after) in enumerate(stretches, 1):
        if before == after:
            around = _LINES_AROUND * (at > 1), _LINES_AROUND * (at < len(stretches))
            lines += _unchanged(after, numbers["+"], *around)
        else:
            pairs = islice(zip_longest(before, after, fillvalue=""), _LINES_SHOWN // 2)
            marked = [compare(*pair, _LONGEST_LINE) for pair in pairs]
            for side, (sign, own) in enumerate({"-": before, "+": after}.items()):
                shown = enumerate(marked[: len(own)], numbers[sign])
                lines += [Line(sign, number, both[side]) for number, both in shown]
                lines += _left_out(len(own) - len(marked), "more changed line")
        if len(lines) > 2 * _LINES_SHOWN:
            return [*lines, Line(" ", None, [Piece("… the rest is left out")])]
        numbers = {"-": numbers["-"] + len(before), "+": numbers["+"] + len(after)}
    return lines


def _unchanged(texts: Sequence[str], first: int, head: int, tail: int) -> list[Line]:
    """The first `head` and the last `tail` of these lines, numbered from `first`."""
    lines = [
        Line(" ", n, [Piece(clip(text, _LONGEST_LINE))]) for n, text in enumerate(texts, first)
    ]
    gap = _left_out(len(lines) - head - tail, "equal line")
    return [*lines[:head], *gap, *lines[len(lines) - tail :]] if gap else lines


def _left_out(number: int, noun: str) -> list[Line]:
    return [Line(" ", None, [Piece(f"… {count(number, noun)}")])] if number > 0 else []


def edited_texts(old: Any, new: Any) -> tuple[dict[str, tuple[str, str]], Any, Any]:
    """Find the texts of several lines, such as files, that differ between two values.

    Returns:
        Both versions of each by its path, and then the two values with "…" in their place.
    """
    found: dict[str, tuple[str, str]] = {}

    def without(a: Any, b: Any, path: tuple[str | int, ...]) -> tuple[Any, Any]:
        if isinstance(a, str) and isinstance(b, str) and a != b and "\n" in a + b:
            found[path_text(path)] = a, b
            return "…", "…"
        if type(a) is type(b) and isinstance(a, dict | list) and a != b:
            shared = range(min(len(a), len(b))) if isinstance(a, list) else [k for k in a if k in b]
            a, b = a.copy(), b.copy()
            for key in shared:
                a[key], b[key] = without(a[key], b[key], (*path, key))
        return a, b

    return found, *without(old, new, ())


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


def align(
    old: Sequence[str], new: Sequence[str], most: int = _MOST_TO_MATCH
) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """Both sequences in stretches that face each other: either equal or replaced."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    first, second = old[head : len(old) - tail], new[head : len(new) - tail]
    yield old[:head], new[:head]
    if max(len(first), len(second)) > most:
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
