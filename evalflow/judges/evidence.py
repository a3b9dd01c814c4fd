"""Finding the parts of a long text that bear on a claim."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable

from evalflow.judges.words import Words, read

_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)\s+|(?<=[a-z]{2}[.!?])(?=[A-Z])|(?<=[。！？])|\n"
)
_LONGEST_SENTENCE = 400
_PASSAGE = 600
"""Characters: about a hundred words. Entailment models are trained on short premises."""
_MATCHES = 4
_ALREADY_FOUND = 0.25


class Evidence:
    """Texts that are not all blank, indexed by sentence."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.sentences = [
            read(piece)
            for text in texts
            for sentence in _SENTENCE_END.split(text)
            for piece in textwrap.wrap(sentence.strip(), _LONGEST_SENTENCE, break_on_hyphens=False)
        ]
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, sentence in enumerate(self.sentences):
            for stem in sentence.content | sentence.figures:
                self._places[stem].append(place)

    def __contains__(self, stem: str) -> bool:
        return stem in self._places

    def matches(self, claim: Words) -> list[Words]:
        """The few sentences that best match the claim, best first."""
        return [self.sentences[place] for place in self._best(claim)]

    def excerpt(self, claim: Words) -> str:
        """The fewest of the best sentences that have the claim's words, in their order."""
        first, *others = self._best(claim)
        chosen, lacking = [first], claim.content.keys() - self.sentences[first].content.keys()
        for place in others:
            if found := lacking & self.sentences[place].content.keys():
                chosen.append(place)
                lacking -= found
        return self._text(chosen)

    def passage(self, claim: Words) -> str:
        """The sentences that best match the claim, and then their neighbours, in their order."""
        best = self._best(claim)
        nearby = (place + step for step in (-1, 1, -2, 2) for place in best)
        chosen, room = [], _PASSAGE
        for place in dict.fromkeys([*best, *nearby, *range(min(len(self.sentences), 20))]):
            if 0 <= place < len(self.sentences) and len(self.sentences[place].text) <= room:
                chosen.append(place)
                room -= len(self.sentences[place].text)
        return self._text(chosen)

    def _text(self, places: Iterable[int]) -> str:
        return " ".join(self.sentences[place].text for place in sorted(places))

    def _best(self, claim: Words) -> list[int]:
        """Rare words count most, and a word counts for less once a chosen sentence has it."""
        weights = {
            stem: math.log(1 + len(self.sentences) / len(self._places[stem]))
            for stem in claim.content | claim.figures
            if stem in self
        }
        best: list[int] = []
        while len(best) < _MATCHES:
            gains: dict[int, float] = defaultdict(float)
            for stem, weight in weights.items():
                for place in self._places[stem]:
                    gains[place] += weight
            for place in best:
                del gains[place]
            if not gains:
                break
            best.append(max(gains, key=gains.__getitem__))
            for stem in weights.keys() & self.sentences[best[-1]].content:
                weights[stem] *= _ALREADY_FOUND
        return best or [0]
