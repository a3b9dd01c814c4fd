"""What a model wrote, and the reasons to throw it away."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from evalflow.core.text import Searchable, normalized
from evalflow.datasets.documents import Passage
from evalflow.judges.words import read

REASONS = {
    "failed_request": "the request failed",
    "unreadable": "the reply was not in the form that was asked for",
    "nothing_to_ask": "the model found nothing to ask",
    "needs_passage": "the question only makes sense beside the passage",
    "invented_quote": "the quote is not in the passage",
    "gives_away_answer": "the question gives away its answer",
    "unsupported_answer": "the answer is not in the quote",
    "duplicate": "it is nearly the same as another case",
    "answerable": "it should have no answer, but the documents may give one",
}
NO_ANSWER = "The documents do not say."
GENERATED = "generated"
_MOST_COMPARED = 50
"""Of the questions that differ by one word. More than that come from one template."""
_COMMON = 2_000
"""A word that is in more passages finds only so many, but counts for any that others find."""

_POINTS_AT_THE_PASSAGE = re.compile(
    r"\b(?:the|this|that|given|provided|above|following) (?:passage|excerpt|paragraph)\b"
    r"|\b(?:this|given|provided|above) (?:text|document|article|section|page|table|list|context)\b"
    r"|\b(?:according to|based on|in|does) the (?:text|document|article|context|author)"
    r"(?:[,?]| (?:say|state|mention|describe))"
    r"|\b(?:is|are|was|were) mentioned\b|\b(?:listed|described|shown|mentioned) (?:above|here)\b"
    r"|^(?:\w+ ){1,3}(?:does|did|is|was|do|are|were) (?:he|she|they)\b"
    r"|\b(?:laut (?:dem )?(?:text|abschnitt)|(?:im|diesem) (?:text|abschnitt))\b"
    r"|\b(?:(?:selon|d'après|dans) (?:le|ce) (?:texte|passage)|según el (?:texto|pasaje))\b"
    r"|\b(?:согласно тексту|в тексте|в отрывке)\b|文中|本文|上文|这段|這段|この文章|본문|지문에"
)


@dataclass(frozen=True)
class Draft:
    """A question on a passage, which may become a case."""

    passage: Passage
    question: str
    answer: str = ""
    quote: str = ""
    answerable: bool = True

    @cached_property
    def asked(self) -> frozenset[str]:
        """The stems of the question's words."""
        return frozenset(read(self.question).content)

    @cached_property
    def told(self) -> frozenset[str]:
        """The stems that the answer adds to the question."""
        return frozenset(read(self.answer).content) - self.asked

    def fault(self) -> str | None:
        """The key in `REASONS` of the first check that it fails."""
        if not self.question or (self.answerable and not self.answer):
            return "nothing_to_ask"
        if len(self.asked) < 2 or _POINTS_AT_THE_PASSAGE.search(normalized(self.question)):
            return "needs_passage"
        if not self.answerable:
            return None
        # A model often ends its quote with a full stop where the sentence goes on.
        quote = self.quote.strip('"“”').rstrip(".。")
        if not (quote and Searchable(self.passage.text, whole_words=True).has(quote)):
            return "invented_quote"
        if not self.told and read(self.answer).content:
            return "gives_away_answer"
        evidence, figures = read(quote), read(self.answer).figures.keys() - self.asked
        backed = 2 * len(self.told & evidence.content.keys()) > len(self.told)
        known = evidence.figures.keys() | evidence.content.keys()
        return None if backed and figures <= known else "unsupported_answer"

    def row(self, author: str) -> dict[str, Any]:
        """The case, as a row of a case file."""
        return {
            "input": self.question,
            "expected_output": self.answer if self.answerable else NO_ANSWER,
            "expect_refusal": not self.answerable,
            "relevant_refs": [self.passage.document] if self.answerable else [],
            "group": self.passage.document,
            "category": "answerable" if self.answerable else "unanswerable",
            "tags": [GENERATED],
            "context": [self.passage.text],
            "metadata": {"written_by": author} | ({"quote": self.quote} if self.quote else {}),
        }


class Duplicates:
    """Finds near-duplicates without comparing every pair.

    Two questions are that if they have the same words. They also are if their answers are alike,
    and they differ by one word or rest on the same quote.
    """

    def __init__(self) -> None:
        self._asked: set[frozenset[str]] = set()
        self._kept: dict[Hashable, list[Draft]] = defaultdict(list)

    def has(self, draft: Draft) -> bool:
        near = (
            other for key in _keys(draft) for other in self._kept.get(key, [])[-_MOST_COMPARED:]
        )
        return draft.asked in self._asked or any(_alike(other.told, draft.told) for other in near)

    def add(self, draft: Draft) -> bool:
        """Keep it, unless it is a duplicate."""
        if is_new := not self.has(draft):
            self._asked.add(draft.asked)
            for key in _keys(draft):
                self._kept[key].append(draft)
        return is_new


def _keys(draft: Draft) -> list[Hashable]:
    words = draft.asked
    all_but_one = [words - {word} for word in words] if len(words) > 3 else []
    return [words, *all_but_one, *filter(None, [normalized(draft.quote)])]


def _alike(one: Set[str], other: Set[str]) -> bool:
    return 2 * len(one & other) >= len(one | other)


class Index:
    """Ranks passages by the words that they share with a question. Rare words count for more."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._with_word: dict[str, dict[int, None]] = defaultdict(dict)
        for at, passage in enumerate(passages):
            for word in read(passage.text).content:
                self._with_word[word][at] = None

    def best(self, question: str, most: int) -> list[Passage]:
        scores: dict[int, float] = defaultdict(float)
        words = filter(None, map(self._with_word.get, read(question).content))
        for found in sorted(words, key=len):
            weight = math.log(1 + len(self._passages) / len(found))
            for at in (scores.keys() & found.keys()).union(islice(found, _COMMON)):
                scores[at] += weight
        return [self._passages[at] for at in sorted(scores, key=lambda x: (-scores[x], x))[:most]]
