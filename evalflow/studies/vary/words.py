"""Edits the words of a text in any script, but not those that the right answer may depend on."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from random import Random
from typing import Any

from evalflow.core.case import Case
from evalflow.core.values import to_jsonable
from evalflow.judges.words import SPELLED

_QUOTED = r""""[^"\n]*"|“[^”\n]*”|«[^»\n]*»|「[^」\n]*」|`[^`]*`|(?<!\w)'[^'\n]*'(?!\w)"""
_NUMBER_WORDS = "|".join([*SPELLED, "hundred|thousand|[mb]illion|dozen|half|twice"])
_ASCII_RUN = re.compile(r"[!-~]+")
_ID = re.compile(r"[\d@_#]|\w[./:]+\w")
_KEPT = re.compile(rf"{_QUOTED}|\b(?:{_NUMBER_WORDS})\b", re.I)
_SENTENCE_START = re.compile(r"(?:^|[.!?:\n])\W*(?=\w)")
_SHORTEST_MISSPELT = 4

_Span = tuple[int, int]


def with_typos(text: str, case: Case, random: Random, rate: float) -> str:
    words = _free_words(text, case)
    # A slip in a short word, such as "not", would too often make another word.
    words = [(start, end) for start, end in words if end - start >= _SHORTEST_MISSPELT] or words
    chosen = random.sample(words, max(1, round(rate * len(words)))) if words else []
    return _edited(text, sorted(chosen), lambda word: _misspelt(word, random))


def in_capitals(text: str, case: Case) -> str:
    return _edited(text, _free_words(text, case), str.upper)


def says_the_same_facts(text: str, other: str, case: Case) -> bool:
    """Whether a rewording has the text's numbers, ids, names and expected words, and no others."""
    kept = {each.casefold() for each in expected_texts(case) if each.casefold() in text.casefold()}
    return (
        _figures(text) == _figures(other)
        and _names(text) <= words_in(other)
        and _names(other) <= words_in(text)
        and all(each in other.casefold() for each in kept)
    )


def words_in(text: str) -> set[str]:
    return {text[start:end].casefold() for start, end in _words(text)}


def expected_texts(case: Case) -> list[str]:
    """The texts and numbers that a right result has."""
    arguments = [step.args for step in case.expected_steps or ()]
    expected = [case.expected_output, case.must_mention, arguments, case.expected_state]
    return list(_leaves(to_jsonable(expected)))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif not isinstance(value, bool | None) and str(value).strip():
        yield str(value)


def _words(text: str) -> Iterator[_Span]:
    """Runs of letters with their accents and vowel signs, which a regex's `\\w` would split."""
    at = 0
    for is_word, characters in groupby(text, _is_letter):
        start, at = at, at + len(list(characters))
        if is_word:
            yield start, at


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM" and not character.isnumeric()


def _facts(text: str) -> list[_Span]:
    """Where its quotations, numbers and ids are."""
    ids = [run.span() for run in _ASCII_RUN.finditer(text) if _ID.search(run[0])]
    return [*ids, *(found.span() for found in _KEPT.finditer(text))]


def _figures(text: str) -> set[str]:
    facts = {text[start:end].strip("\"'“”«».,;:!?()").casefold() for start, end in _facts(text)}
    return facts | {each for each in text if each.isnumeric()}


def _names(text: str) -> set[str]:
    """Words with a capital that the start of a sentence does not explain."""
    starts = {found.end() for found in _SENTENCE_START.finditer(text)}
    words = ((text[start:end], start in starts) for start, end in _words(text))
    return {
        word.casefold()
        for word, is_first in words
        if word != "I" and any(map(str.isupper, word[is_first:]))
    }


def _free_words(text: str, case: Case) -> list[_Span]:
    """The words that may be edited. Any word with a capital could be a name."""
    expected = expected_texts(case)
    phrases = (re.finditer(re.escape(each), text, re.I) for each in expected if len(each) > 1)
    spans = [*_facts(text), *(found.span() for each in phrases for found in each)]
    kept = {at for start, end in spans for at in range(start, end)}
    masked = "".join("\0" if at in kept else each for at, each in enumerate(text))
    free = [(a, b) for a, b in _words(masked) if not any(map(str.isupper, text[a:b]))]
    # A word that is touched by a kept one is a part of it, unless the script has no spaces.
    free = [(a, b) for a, b in free if _is_wide(text[a]) or not {a - 1, b} & kept]
    # A long expected answer may repeat the whole question, which would leave nothing to edit.
    echoed = words_in(" ".join(expected))
    return [(a, b) for a, b in free if text[a:b].casefold() not in echoed] or free


def _is_wide(character: str) -> bool:
    """As in Chinese and Japanese, where one character can be a whole word."""
    return unicodedata.east_asian_width(character) == "W"


def _misspelt(word: str, random: Random) -> str:
    letters: list[str] = []
    for each in word:
        if letters and unicodedata.category(each)[0] == "M":
            letters[-1] += each
        else:
            letters.append(each)
    at = random.randrange(min(1, len(letters) - 1), len(letters))
    before, letter, after = letters[:at], letters[at], letters[at + 1 :]
    slips = [[*before, letter, letter, *after]]
    if len(letters) >= _SHORTEST_MISSPELT and not _is_wide(letter[0]):
        slips += [[*before, *after], [*before, *after[:1], letter, *after[1:]]]
    return "".join(random.choice([slip for slip in slips if slip != letters]))


def _edited(text: str, words: Sequence[_Span], edit: Callable[[str], str]) -> str:
    pieces, done = [], 0
    for start, end in words:
        pieces += [text[done:start], edit(text[start:end])]
        done = end
    return "".join([*pieces, text[done:]])
