"""How far the words of a claim or an expected answer are found in a text, and what clashes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from evalflow.judges.claims import claims_in
from evalflow.judges.evidence import Evidence
from evalflow.judges.questions import State
from evalflow.judges.words import Words, read
from evalflow.model.values import as_text, preview

_MOSTLY = 2 / 3
_WORDS_NAMED = 8
_OUTWEIGHED = 0.3
"""What the other words are still worth when a figure or a "not" differs."""


@dataclass(frozen=True, kw_only=True)
class Match:
    wanted: Words
    """The claim, or a statement of an expected answer."""
    source: str
    """What it was looked for in: "context" or "output"."""
    passage: str
    """The part of that which bears on it."""
    excerpt: str
    """Only the sentences that have its words."""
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

    @property
    def clashes(self) -> bool:
        return bool(self.altered or self.negated)

    @property
    def figure_factor(self) -> float:
        return _OUTWEIGHED if self.absent or self.altered else 1.0

    @property
    def negation_factor(self) -> float:
        return _OUTWEIGHED if self.negated else 1.0

    @property
    def reason(self) -> str:
        if self.negated:
            return f"the {self.source} says the opposite: {preview(self.negated, 200)}"
        if self.altered:
            return f"the {self.source} differs on {self._named(self.altered)}"
        if self.absent or self.missing:
            return f"not in the {self.source}: {self._named(self.absent + self.missing)}"
        return f"its words are in the {self.source}" if self.share else "it has no word to look for"

    def _named(self, stems: Iterable[str]) -> str:
        written = self.wanted.content | self.wanted.figures
        named = [preview(written[stem], 40) for stem in dict.fromkeys(stems)]
        more = len(named) - _WORDS_NAMED
        return ", ".join(named[:_WORDS_NAMED]) + (f" and {more} more" if more > 0 else "")


def match_claims(state: State, claims: Iterable[str]) -> list[Match]:
    """Each claim against the context."""
    context, asked = Evidence(state["context"]), read(as_text(state["input"]))
    return [_match_claim(claim, context, asked) for claim in claims]


def match_expected(state: State) -> list[list[Match]]:
    """For each acceptable answer, each of its statements against the output."""
    expected, output = state["expected_output"], state["output"]
    text = output if isinstance(output, str) else "\n".join(claims_in(output)) or as_text(output)
    evidence, said, asked = Evidence([text]), read(text), read(as_text(state["input"]))
    return [
        [
            _match_answer(read(part), evidence, said, asked)
            for part in claims_in(answer) or [as_text(answer)]
        ]
        for answer in (expected if isinstance(expected, list) else [expected])
        if answer is not None and as_text(answer).strip()
    ]


def _match_claim(text: str, context: Evidence, asked: Words) -> Match:
    claim = read(text)
    # The input is no evidence, but an id from it only says what is being talked about, and a
    # line that leads into a list only repeats the question.
    known = {*asked.ids, *(asked.content if text.endswith(":") else ())}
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
    )


def _match_answer(answer: Words, output: Evidence, said: Words, asked: Words) -> Match:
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
    if best.figures.keys() - wanted.figures:
        # A claim may join two sentences, but each has to give it more than the figure.
        rest = wanted.content.keys() - wanted.figures - best.content.keys()
        sources = [best, *(other for other in sentences if rest & other.content.keys())]
        altered |= wanted.figures.keys() - {
            stem for source in sources for stem in source.content | source.figures
        }
    return [stem for stem in wanted.figures if stem in altered]


def _negated(wanted: Words, sentences: Sequence[Words]) -> str | None:
    """A sentence with much the same clause, where just one of the two has a "not"."""
    theirs = [(clause, sentence) for sentence in sentences for clause in sentence.clauses]
    denials = [(clause, sentence) for clause, sentence in theirs if clause.denied]
    for own in wanted.clauses:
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
