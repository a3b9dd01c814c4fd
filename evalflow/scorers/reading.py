"""An output as text in which to look for words."""

import unicodedata
from collections.abc import Iterator
from typing import Any

from evalflow.model.values import as_text, preview, to_jsonable
from evalflow.scorers.check import CannotTell

# Models and word processors write these where people type the plain marks.
_TYPOGRAPHY = str.maketrans("‘’ʼ“”‐", "'''\"\"-", "\u00ad\u200b\u2060\ufeff")


def normalized(text: str) -> str:
    """NFKC, trimmed, with each run of white space as one space."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def output_text(output: Any, *, keys: bool = False) -> str:
    """Text as it is; of a structure, the values in it and, if asked, its keys."""
    if isinstance(output, str):
        return output
    data = to_jsonable(output)
    opaque = isinstance(data, str) and data.startswith("<") and not isinstance(output, bytes)
    if output is None or opaque:
        raise CannotTell(f"the output has no text to read: it is {preview(output)}")
    return " \0 ".join(_leaves(data, keys))  # so that no phrase spans two values


def found_in(text: str, words: list[str], *, case_sensitive: bool = False) -> list[str]:
    """The words that are anywhere in the text, also inside a longer word."""

    def fold(text: str) -> str:
        text = normalized(text.translate(_TYPOGRAPHY))
        return text if case_sensitive else text.casefold()

    folded = {word: fold(word) for word in words}
    if not all(folded.values()):
        raise CannotTell("one of the words has only invisible characters")
    text = fold(text)
    return [word for word, form in folded.items() if form in text]


def _leaves(data: Any, keys: bool) -> Iterator[str]:
    if isinstance(data, dict):
        data = [*data, *data.values()] if keys else list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from _leaves(item, keys)
    elif data is not None:
        yield as_text(data)
