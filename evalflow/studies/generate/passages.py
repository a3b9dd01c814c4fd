"""Chooses the passages to ask about, and finds those that might answer a question."""

import math
from collections import defaultdict
from collections.abc import Sequence

from evalflow.core.errors import ConfigError
from evalflow.datasets.documents import Passage
from evalflow.judges.words import read

_SHORTEST = 30
"""Bytes. A passage with fewer is a heading or a stray line."""


def in_even_order(passages: Sequence[Passage]) -> list[Passage]:
    """Those worth a question, each text once, so ordered that any first few are evenly spread."""
    distinct = {passage.text: passage for passage in reversed(passages)}.values()
    usable = sorted(
        (each for each in reversed(distinct) if len(each.text.encode()) >= _SHORTEST),
        key=lambda passage: passage.document,
    )
    if not usable:
        raise ConfigError("The documents have too little text to ask about.")
    # Counting with the bits reversed gives 0, 1/2, 1/4, 3/4 and so on.
    bits = len(usable).bit_length()
    places = (int(f"{n:0{bits}b}"[::-1], 2) * len(usable) >> bits for n in range(1 << bits))
    return [usable[place] for place in dict.fromkeys(places)]


class Index:
    """Ranks passages by the words that they share with a question. Rare words count for more."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._size = len(passages)
        self._with_word: dict[str, list[Passage]] = defaultdict(list)
        for passage in passages:
            for word in read(passage.text).content:
                self._with_word[word].append(passage)

    def best(self, question: str, most: int) -> list[Passage]:
        scores: dict[Passage, float] = defaultdict(float)
        for word in read(question).content:
            found = self._with_word.get(word, ())
            for passage in found:
                scores[passage] += math.log(1 + self._size / len(found))
        return sorted(scores, key=lambda passage: -scores[passage])[:most]
