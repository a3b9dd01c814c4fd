"""Fill-in-the-blank cases, made by rule, for a first run with no model."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest

from evalflow.core.text import UNSPACED, without_code, without_markup
from evalflow.datasets.documents import Passage, in_even_order, sentences
from evalflow.studies.generate.checks import Draft, Duplicates

_NUMBER = re.compile(r"(?<![\w.,])\d+(?:[.,:]\d+)*(?![a-zA-Z])")
_WORD = re.compile(rf"[{UNSPACED}]{{2}}|[^\s\d.,;:!?()\[\]\"{UNSPACED}]{{4,}}")
_NOT_PROSE = re.compile(r"^\s*(?:[#|<].*|[-*+] |\d+\. )", re.M)
_FEWEST_WORDS = 4


def fill_in_the_blanks(passages: Sequence[Passage], most: int) -> list[Draft]:
    """One from each passage, then a second from each, and so on."""
    kept = Duplicates()
    laps = zip_longest(*map(_blanks, in_even_order(passages)))
    return list(islice(filter(kept.add, filter(None, chain.from_iterable(laps))), most))


def _blanks(passage: Passage) -> Iterator[Draft]:
    for paragraph in _NOT_PROSE.sub("\n", without_code(passage.text)).split("\n\n"):
        for sentence in map(str.strip, sentences(" ".join(without_markup(paragraph).split()))):
            longest = max(_WORD.finditer(sentence), key=lambda word: len(word[0]), default=None)
            if blank := _NUMBER.search(sentence) or longest:
                question = f"{sentence[: blank.start()]}____{sentence[blank.end() :]}"
                draft = Draft(passage, question, blank[0], sentence)
                if len(draft.asked) >= _FEWEST_WORDS and draft.fault() is None:
                    yield draft
