"""Finds the sentences that bear on a claim, and how far their words agree with it."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from evalflow.core.text import without_reasoning
from evalflow.core.values import as_text, preview
from evalflow.judges.base import State
from evalflow.judges.citations import has_reference, is_reference
from evalflow.judges.claims import PRONOUN, Statement, claims_in, without_boilerplate
from evalflow.judges.outline import outline, rendered, sentence_spans
from evalflow.judges.words import Words, read, without_framing

_LONGEST_SENTENCE = 400
_PASSAGE = 600
"""Characters: about a hundred words. Entailment models are trained on short premises."""
_MATCHES = 4
_ALREADY_FOUND = 0.25
_GENERAL = re.compile(r"\b(?:all|both|each|every|any|everything)\b", re.I)


class SentenceIndex:
    """The sentences of some texts, indexed by their words."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.sentences: list[Words] = []
        self._topics: list[set[str]] = []
        """For each sentence, the stems of its headings, and of what its "it" may stand for."""
        for block in (block for text in texts for block in outline(text)):
            topic = {stem for above in block.headings for stem in _heading_stems(above.text)}
            for sentence in map(read, _sentences(block.text)):
                before = self.sentences[-1].content if self.sentences else {}
                self._topics.append(topic | {*before} if PRONOUN.match(sentence.text) else topic)
                self.sentences.append(sentence)
        if not self.sentences:
            self.sentences, self._topics = [read("")], [set()]
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, sentence in enumerate(self.sentences):
            for stem in sentence.content | sentence.figures:
                self._places[stem].append(place)

    def __contains__(self, stem: str) -> bool:
        return stem in self._places

    def matches(self, claim: Words) -> list[Words]:
        """The few sentences that best match the claim, best first."""
        return [self.sentences[place] for place in self._best(claim)]

    def said_of_another(self, claim: Words, subject: set[str], rivals: set[str]) -> str | None:
        """A sentence that says it of another subject, if none says it of this one.

        Args:
            claim: What is said, such as "Includes phone support".
            subject: The stems of what it is said of, such as "Basic plan".
            rivals: The stems of the output's other subjects.
        """
        said = claim.content.keys() - subject
        found = [{*self._places[stem]} for stem in said if stem in self]
        if len(found) <= len(said) / 2 or not any(subject <= {*s.content} for s in self.sentences):
            return None
        places = sorted(set.intersection(*found))
        for place in places:
            sentence = self.sentences[place]
            topic = self._topics[place] | sentence.content.keys()
            # The "Pro plan" is another subject than the "Basic plan". "All plans" is not.
            is_another = topic & (subject | rivals) - said and not _GENERAL.search(sentence.text)
            if subject <= topic or not is_another:
                return None
        return self.sentences[places[0]].text if places else None

    def excerpt(self, claim: Words) -> list[str]:
        """The fewest of the best sentences that have the claim's words, in their order."""
        first, *others = self._best(claim)
        chosen, lacking = [first], claim.content.keys() - self.sentences[first].content.keys()
        for place in others:
            if found := lacking & self.sentences[place].content.keys():
                chosen.append(place)
                lacking -= found
        return [self.sentences[place].text for place in sorted(chosen)]

    def passage(self, claim: Words) -> str:
        """The sentences that best match the claim, and then their neighbours, in their order."""
        best = self._best(claim)
        nearby = (place + step for step in (-1, 1, -2, 2) for place in best)
        chosen, room = [], _PASSAGE
        for place in dict.fromkeys([*best, *nearby, *range(min(len(self.sentences), 20))]):
            if 0 <= place < len(self.sentences) and len(self.sentences[place].text) <= room:
                chosen.append(place)
                room -= len(self.sentences[place].text)
        return " ".join(self.sentences[place].text for place in sorted(chosen))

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


def _sentences(text: str) -> Iterator[str]:
    for line in text.splitlines():
        for start, end in sentence_spans(line):
            sentence = rendered(line[start:end])
            yield from textwrap.wrap(sentence, _LONGEST_SENTENCE, break_on_hyphens=False)


@lru_cache(maxsize=16)
def _heading_stems(heading: str) -> list[str]:
    return list(read(heading[-_LONGEST_SENTENCE:]).content)


_MOSTLY = 2 / 3
_NUMBERED_NAME = re.compile(r"(?<=\w )[A-Z]\w+ (\d+)(?=[,.]?(?!\S))")
_ASCII_TOKEN = re.compile(r"\w(?:[!-~]*\w)?", re.A)
_HAS_ID = re.compile(r"[a-z][-_]?\d", re.I)
_WORDS_NAMED = 8
_OUTWEIGHED = 0.3
"""What the other words are still worth when a figure or a "not" differs."""


@dataclass(frozen=True, kw_only=True)
class Match:
    """How far the words of one statement are found in the context or the output."""

    wanted: Words
    """The claim, or a statement of an expected answer."""
    source: str
    """What it was looked for in: "context" or "output"."""
    passage: str
    """About a hundred words of the source, around the best matching sentences."""
    excerpt: list[str]
    """The fewest sentences of the source that have the wanted words."""
    share: float
    """How many of its words were found, from 0 to 1."""
    missing: list[str]
    """The stems that were not found."""
    absent: list[str]
    """The figures that were not found."""
    altered: list[str]
    """The figures in whose place the source has another."""
    negated: str | None
    """A sentence that says it the other way round."""
    misplaced: str | None = None
    """A sentence that says it of something other than its heading."""

    @property
    def clashes(self) -> bool:
        return bool(self.altered or self.negated)

    @property
    def figure_factor(self) -> float:
        return _OUTWEIGHED if self.absent or self.altered or self.misplaced else 1.0

    @property
    def negation_factor(self) -> float:
        return _OUTWEIGHED if self.negated else 1.0

    @property
    def quote(self) -> str:
        """The sentences that support or contradict it, if any has one of its words."""
        return self.negated or (" … ".join(self.excerpt) if self.share else "")

    @property
    def reason(self) -> str:
        if self.negated:
            return f"the {self.source} says the opposite: {preview(self.negated, 200)}"
        if self.altered:
            return f"the {self.source} differs on {self._named(self.altered)}"
        if self.misplaced:
            return f"the {self.source} says it of something else: {preview(self.misplaced, 200)}"
        if self.absent or self.missing:
            return f"not in the {self.source}: {self._named(self.absent + self.missing)}"
        return f"its words are in the {self.source}" if self.share else "it has no word to look for"

    def _named(self, stems: Iterable[str]) -> str:
        written = self.wanted.content | self.wanted.figures
        # An id is named whole, for the pieces of a key could not be redacted.
        for token in filter(_HAS_ID.search, _ASCII_TOKEN.findall(self.wanted.text)):
            pieces = read(token)
            written |= dict.fromkeys(pieces.content | pieces.figures, token)
        named = [preview(word, 2_000) for word in dict.fromkeys(map(written.get, stems))]
        more = len(named) - _WORDS_NAMED
        return ", ".join(named[:_WORDS_NAMED]) + (f" and {more} more" if more > 0 else "")


def match_claims(state: State, claims: Iterable[Statement]) -> dict[str, Match]:
    """Match claims to the context, by their text. Those that state no fact are left out."""
    context, asked = SentenceIndex(state["context"]), read(as_text(state["input"]))
    subjects = {claim: _subject(claim) for claim in claims}
    rivals = set().union(*subjects.values())
    return {
        claim.text: _match_claim(text, subject, rivals, context, asked)
        for claim, subject in subjects.items()
        if (text := _searchable(claim))
    }


def _searchable(claim: Statement) -> str:
    """The words to look for. A bare "Yes" or "$250" needs its heading to mean anything."""
    text = without_framing(claim.words)
    words = read(text)
    is_bare = words.content.keys() <= words.figures.keys() and len(claim.words.split()) <= 2
    return (
        without_framing(f"{claim.headings[-1]}: {claim.words}")
        if is_bare and claim.headings
        else text
    )


def _subject(claim: Statement) -> set[str]:
    """The stems of a heading that is short enough to be a name."""
    is_name = len(claim.subject.split()) <= 4 and not is_reference(claim.subject)
    return set(read(claim.subject).content) if is_name else set()


def match_expected(state: State) -> list[list[Match]]:
    """For each acceptable answer, match each of its statements to the output."""
    expected, output = state["expected_output"], state["output"]
    answers = [
        answer
        for answer in (expected if isinstance(expected, list) else [expected])
        if answer is not None and as_text(answer).strip()
    ]
    parts = [claims_in(answer) for answer in answers]
    whole, text = without_reasoning(as_text(output)), without_boilerplate(output)
    # Citations and greetings are no part of an answer, unless one is what is expected.
    if not text or not all(parts) or has_reference(as_text(answers)):
        text = whole
    evidence, said, asked = SentenceIndex([text]), read(text), read(as_text(state["input"]))
    return [
        [_match_answer(read(part), evidence, said, asked) for part in own or [as_text(answer)]]
        for answer, own in zip(answers, parts, strict=True)
    ]


def _match_claim(
    text: str, subject: set[str], rivals: set[str], context: SentenceIndex, asked: Words
) -> Match:
    claim, question = read(text), asked.text.lower()
    # The input is no evidence, but an id or a name such as "Windows 10" from it only says what is
    # being talked about, and a line that leads into a list only repeats the question.
    known = {*asked.ids, *(asked.content if text.endswith(":") else ())}
    known |= {name[1] for name in _NUMBERED_NAME.finditer(text) if name[0].lower() in question}
    wanted = [stem for stem in claim.content if stem not in known]
    missing = [stem for stem in wanted if stem not in context]
    sentences = context.matches(claim)
    return Match(
        wanted=claim,
        source="context",
        passage=context.passage(claim),
        excerpt=context.excerpt(claim),
        share=1 - len(missing) / len(wanted) if wanted else float(bool(claim.content)),
        missing=missing,
        absent=[stem for stem in claim.figures if stem not in context and stem not in known],
        altered=_altered(claim, sentences),
        negated=_negated(claim, sentences),
        misplaced=context.said_of_another(claim, subject, rivals) if subject else None,
    )


def _match_answer(answer: Words, output: SentenceIndex, said: Words, asked: Words) -> Match:
    # Repeating the question earns nothing.
    wanted = [stem for stem in answer.content if stem not in asked.content] or [*answer.content]
    offered = said.content.keys() - asked.content or said.content.keys()
    missing = [stem for stem in wanted if stem not in said.content]
    if found := len(wanted) - len(missing):
        # A surname for a full name: all that it offers is right, though it offers less.
        recall = found / len(wanted)
        share = max(recall, (recall + min(1, found / len(offered))) / 2)
    else:
        # An answer such as "The Who" has only small words, and must appear as it is.
        phrase = rf"(?<!\w){re.escape(answer.text.rstrip('.'))}(?!\w)"
        share = float(not wanted and bool(re.search(phrase, said.text, re.IGNORECASE)))
    sentences = output.matches(answer)
    absent = [stem for stem in answer.figures if stem not in output]
    rivals = said.figures.keys() - answer.figures
    return Match(
        wanted=answer,
        source="output",
        passage=output.passage(answer),
        excerpt=output.excerpt(answer),
        share=share,
        missing=missing,
        absent=[stem for stem in absent if rivals or stem not in asked.figures],
        altered=_altered(answer, sentences),
        negated=_negated(answer, sentences),
    )


def _altered(wanted: Words, sentences: Sequence[Words]) -> list[str]:
    """The figures for which the best matching sentence has another figure, or another unit."""
    best = sentences[0]
    theirs = {pair for sentence in sentences for pair in sentence.units}
    measured = {number for number, _ in theirs}
    altered = {number for number, _ in wanted.units - theirs if number in measured}
    altered |= _reordered(wanted, sentences)
    if best.figures.keys() - wanted.figures:
        # A claim may join two sentences, but each has to give it more than the figure.
        rest = wanted.content.keys() - wanted.figures - best.content.keys()
        sources = [best, *(other for other in sentences if rest & other.content.keys())]
        altered |= wanted.figures.keys() - {
            stem for source in sources for stem in source.content | source.figures
        }
    return [stem for stem in wanted.figures if stem in altered]


def _reordered(wanted: Words, sentences: Sequence[Words]) -> set[str]:
    """The figures of a date, a time or a score that the sentences put together in another way."""
    dates = {date for sentence in sentences for date in sentence.dates}
    series = {numbers for sentence in sentences for numbers in sentence.series}
    return {date.day for date in wanted.dates if dates and not any(map(date.fits, dates))} | {
        number
        for numbers in wanted.series - series
        if sorted(numbers) in map(sorted, series)
        for number in numbers
    }


def _negated(wanted: Words, sentences: Sequence[Words]) -> str | None:
    """A sentence with much the same clause, where just one of the two has a "not"."""
    theirs = [(clause, sentence) for sentence in sentences for clause in sentence.clauses]
    denials = [(clause, sentence) for clause, sentence in theirs if clause.denied]
    for own in wanted.clauses:
        # "Accepted without a receipt" and "not accepted without a receipt" both deny something.
        twins = {other.denials: sentence for other, sentence in denials if other.stems == own.stems}
        if own.denied and twins and own.denials not in twins:
            return next(iter(twins.values())).text
        for other, sentence in theirs if own.denied else denials:
            shared = own.stems & other.stems
            denies = bool(own.denied & shared)
            # A claim may add detail to what is ruled out, and is still ruled out.
            sizes = [len(own.stems), *([] if denies else [max(3, len(other.stems))])]
            if (
                denies != bool(other.denied & shared)
                and len(shared) >= _MOSTLY * min(sizes)
                and not any(
                    shared <= third.stems and bool(third.denied & shared) == denies
                    for third, _ in theirs
                )
            ):
                return sentence.text
    return None
