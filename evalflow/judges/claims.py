"""Splits an output into the claims that it makes, each with its heading or its record."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from evalflow.core.file import replace_saved_files
from evalflow.core.text import normalized, without_reasoning
from evalflow.core.values import as_text, to_jsonable
from evalflow.judges import citations
from evalflow.judges.outline import Block, outline, rendered, sentence_spans

_LONGEST_HEADING = 200
_TITLE = re.compile(r"[^\W\d][\w'’&/+-]*(?: [^\W\d][\w'’&/+-]*)?")
_INLINE_LABEL = re.compile(r"((?:[^\s:]+ ){0,3}[^\s:]+): ")
PRONOUN = re.compile(r"(?:it|its|they|their|this|these|that|he|his|she|her)\b", re.I)
_NAMING_KEY = re.compile(r"(?:.*[_ ])?(?:name|title|label|id)", re.I)
_BLANKS = re.compile(r" ?\0(?:[ ,]{0,2}\0)*")
_BEFORE_A_TAG = re.compile(r"[.!] (?=\[\w+\]\.?\s*\Z)")
_LIST_NUMBER = re.compile(
    r"(?:^|(?<=[.!?;] )|(?<=[.!?]\*\* )|(?<=: )(?=[*_(]{0,2}1\D))[*_]{0,2}"
    r"(?:\(?(?P<number>\d{1,3})[.)][*_]{0,2}(?: +(?=\S)|(?=[A-Z][a-z]))"
    r"|(?i:step|tip|question) \d{1,3}[.:)][*_]{0,2}(?: +|$))"
)


@dataclass(frozen=True)
class Statement:
    """A sentence, a list item or a value of an output."""

    words: str
    """As it reads, without markup or citations. A value has its keys and its record before it."""
    written: str
    """As it stands in the output."""
    headings: tuple[str, ...] = ()
    """The headings and lead-ins that it stands under, outermost first."""
    subject: str = ""
    """The nearest heading, or the name of its record."""

    @property
    def text(self) -> str:
        """The claim as a judge is asked about it."""
        return ": ".join([*self.headings, self.words])


def claims_in(output: object) -> list[str]:
    """Return the text of each claim that an output makes."""
    return [statement.text for statement in statements_in(output)]


def statements_in(output: object) -> list[Statement]:
    """Return the claims that an output makes, in order and each once."""
    pieces = list(_pieces(replace_saved_files(to_jsonable(output), _about_file)))
    claims = [
        piece
        for piece in _with_antecedents(pieces)
        if not _is_boilerplate(piece.words) and not _is_plain_question(piece.words)
    ]
    distinct: dict[str, Statement] = {}
    for claim in claims or (piece for piece in pieces if _is_assent(piece.words)):
        distinct.setdefault(claim.text, claim)
    return list(distinct.values())


def without_boilerplate(output: object) -> str:
    """Return all that an output says, a sentence to a line, without citations and greetings."""
    pieces = _pieces(to_jsonable(output), titles=True)
    return "\n".join(piece.words for piece in pieces if not _is_boilerplate(piece.words))


def _about_file(name: str, digest: str) -> str:
    return f"What the attached file `{name}` shows."


def _with_antecedents(pieces: Sequence[Statement]) -> Iterator[Statement]:
    """Keep a repeated sentence apart from its twin, by putting what it refers to before it.

    "It is free." after "Basic plan" and after "Pro plan" are two claims.
    """
    times = Counter(piece.text for piece in pieces)
    last = topic = ""
    for piece in pieces:
        is_pronoun = PRONOUN.match(piece.words)
        if times[piece.text] > 1 and (antecedent := last if is_pronoun else topic):
            yield replace(piece, headings=(*piece.headings, antecedent))
            continue
        if not is_pronoun and not _is_boilerplate(piece.words):
            last = _heading(piece.words)
            # A question, or a line with no full stop, is a heading that is not marked as one.
            if times[piece.text] == 1 and not piece.words.endswith((".", "!", "。")):
                topic = last
        yield piece


def _heading(text: str) -> str:
    text = text.rstrip(":：. ")
    return (
        text if len(text) <= _LONGEST_HEADING else f"{text[:_LONGEST_HEADING].rsplit(' ', 1)[0]}…"
    )


def _pieces(value: object, titles: bool = False) -> Iterator[Statement]:
    if isinstance(value, str):
        yield from _in_text(without_reasoning(value), titles)
    elif isinstance(value, dict):
        yield from _in_record(list(value.items()))
    elif isinstance(value, list):
        records = [list(item.items()) for item in value if isinstance(item, dict)]
        naming = iter(_naming_fields(records))
        for item in value:
            if isinstance(item, dict):
                yield from _in_record(list(item.items()), next(naming))
            else:
                yield from _pieces(item, titles)
    elif value is not None:
        yield Statement(as_text(value), as_text(value))


_Record = Sequence[tuple[str, object]]


def _in_record(record: _Record, naming: Mapping[int, str] | None = None) -> Iterator[Statement]:
    """One claim for each value, as "key: value", or "name: key: value" in a list or a table."""
    naming = naming or {}
    for place, (key, value) in enumerate(record):
        names = list(naming.values())
        name = ", ".join(names[: list(naming).index(place)] if place in naming else names)
        # A single word is data, even if it is "ok".
        is_word = isinstance(value, str) and value.isalpha()
        for piece in _pieces(value) if is_word else statements_in(value):
            if citations.is_sources_label(key) and citations.names_sources(piece.written):
                continue
            words = ": ".join(filter(None, [name, key, piece.text]))
            yield Statement(words, piece.written, subject=piece.subject or name)


def _naming_fields(records: Sequence[_Record]) -> list[dict[int, str]]:
    """For each record, the places and texts of the fewest fields that tell it from the others."""
    candidates = []
    for record in records:
        fields = sorted(
            enumerate(record),
            key=lambda field: (
                not _NAMING_KEY.fullmatch(field[1][0]),
                type(field[1][1]) is not str,
            ),
        )
        names = [(place, _name(key, value)) for place, (key, value) in fields]
        candidates.append([(place, name) for place, name in names if name])
    for size in (1, 2, 3):
        naming = [dict(names[:size]) for names in candidates]
        if len({tuple(names.values()) for names in naming}) == len(records):
            break
    return naming


def _name(key: str, value: object) -> str:
    if isinstance(value, dict | list | None) or citations.is_sources_label(key):
        return ""
    text = rendered(_without(as_text(value), citations.citation_spans(as_text(value))))
    if len(text.split()) > 6:
        return ""
    return text if isinstance(value, str) else f"{key} {text}"


def _in_text(text: str, titles: bool) -> Iterator[Statement]:
    if (data := _json(text)) is not None:
        yield from _pieces(data, titles)
        return
    blocks = outline(text)
    numbers = _numbers_in(*blocks)
    sentences = {block: list(_sentences(block, numbers)) for block in blocks}
    above = {heading for block in blocks for heading in block.headings}
    for block in _without_sources(blocks):
        labels = [sentences[heading][-1].words for heading in block.headings if sentences[heading]]
        headings = tuple(_heading(label) for label in labels if not _is_boilerplate(label))
        if block in above and not titles and _is_title(block, sentences[block]):
            continue
        for piece in _in_block(block, sentences[block]):
            under = (*headings, *piece.headings)
            yield replace(piece, headings=under, subject=piece.subject or "".join(under[-1:]))


def _without_sources(blocks: Sequence[Block]) -> Iterator[Block]:
    """Leave out a "Sources:" line, and those entries after it that only name a source."""
    listing = False
    for block in blocks:
        if citations.is_sources_label(rendered(block.text)) and len(blocks) > 1:
            listing = True
        elif not (listing and citations.names_sources(block.text)):
            listing = listing and block.kind == "prose" and block.level > 0
            yield block


def _json(text: str) -> object:
    """The object or array that a text holds, if it holds nothing else."""
    try:
        return to_jsonable(json.loads(text)) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _is_title(block: Block, sentences: Sequence[Statement]) -> bool:
    """A word or two, marked as a heading. Three can be a claim: "# Smoking cures cancer"."""
    text = _heading(" ".join(sentence.words for sentence in sentences))
    if citations.is_reference(text):
        return True
    marked = block.kind == "heading" or block.leads_in
    return marked and bool(_TITLE.fullmatch(text)) and not citations.ASSERTS.search(text)


def _in_block(block: Block, sentences: Sequence[Statement]) -> Iterator[Statement]:
    if block.kind == "table" and len(block.rows) > 1:
        header, *rows = block.rows
        records = [list(zip(map(rendered, header), row, strict=True)) for row in rows]
        for record, naming in zip(records, _naming_fields(records), strict=True):
            yield from _in_record(record, naming)
    elif block.kind == "code" and (data := _json(block.text)) is not None:
        yield from _pieces(data)
    elif block.kind in ("code", "table"):
        yield from (Statement(line, line) for line in map(str.strip, block.text.splitlines()))
    else:
        # "Basic plan: Costs $5. Includes email." is a heading and its items on one line.
        label = ""
        for sentence in sentences:
            if (found := _INLINE_LABEL.match(sentence.words)) and not _is_boilerplate(found[1]):
                label = found[1]
                yield replace(sentence, subject=label)
            else:
                yield replace(sentence, headings=(label,) if label else ())


def _numbers_in(*blocks: Block) -> set[int]:
    """The numbers that stand where those of a list would."""
    marks = (found for block in blocks for found in _LIST_NUMBER.finditer(block.text))
    return {int(found["number"]) for found in marks if found["number"]}


def _list_numbers(block: Block, in_text: set[int]) -> Iterator[tuple[int, int]]:
    """Where a line numbers its items. A number with no neighbour, as in "42. It is.", is kept."""
    in_line = _numbers_in(block)
    for found in _LIST_NUMBER.finditer(block.text):
        number = int(found["number"] or 0)
        others = in_line if found.start() else {0, *in_text}
        if not found["number"] or others & {number - 1, number + 1}:
            yield found.span()


def _sentences(block: Block, numbers: set[int]) -> Iterator[Statement]:
    """The sentences of a line, without its citations, list numbers and notes of sources."""
    line, marks = block.text, list(_list_numbers(block, numbers))
    if block.kind in ("code", "table") or citations.is_source_note(_without(line, marks)):
        return
    # Blanked, not removed, so that places in it are places in the line.
    blanked = _without(line, [*citations.citation_spans(line), *marks], fill="\0")
    cuts = {place for span in sentence_spans(blanked.replace("\0", " ")) for place in span}
    # "[travel]" may name a source or say something. Either way it is part of the sentence before.
    cuts -= {found.end() for found in _BEFORE_A_TAG.finditer(blanked)}
    for start, end in pairwise(sorted(cuts | {start for start, _ in marks})):
        sentence = blanked[start:end]
        words = rendered(_BLANKS.sub("", sentence)).lstrip(",: ")
        if any(map(str.isalnum, words)) and not citations.is_source_note(line[start:end]):
            lead = len(sentence) - len(sentence.lstrip("\0 "))
            yield Statement(words, line[start + lead : start + len(sentence.rstrip("\0 "))])


def _without(text: str, spans: Sequence[tuple[int, int]], fill: str = "") -> str:
    """The text with each character in the spans replaced by `fill`."""
    characters = list(text)
    for start, end in spans:
        characters[start:end] = [fill] * (end - start)
    return "".join(characters)


# Boilerplate: sentences that assert nothing. A sentence counts only if all of it is known to be
# such. A harmless one that is kept costs one question, but a dropped claim would pass unchecked.

_SOURCE = (
    r"(?:the |these |this |my |your )?(?:(?:given|provided|available|above|retrieved) )?"
    r"(?:passages?|context|documents?|information|sources?|texts?)"
    r"(?: (?:provided|given|above|available))?"
)
_FROM_SOURCE = rf"(?:based (?:solely |only )?on|according to|from|in|with|using) {_SOURCE}"
_THAT = r"(?: (?:that|this|it|(?:the|that|this|your) question))?"
_ASSENT = (
    r"certainly|of course|absolutely|definitely|gladly|alright|all right|got it|understood"
    r"|(?:great|perfect|excellent)(?! question)"
)
_STOCK_PHRASES = [
    r"(?:hi|hello|hey|dear customer|good (?:morning|afternoon|evening))(?: there)?",
    r"sure(?: thing)?|ok(?:ay)?|you're welcome|goodbye|(?:best|kind|warm) (?:regards|wishes)",
    r"(?:(?:that's|that is|what) an? )?(?:good|great|excellent|interesting) question",
    r"no problem|no worries|my pleasure|good luck|take care|cheers|(?:safe|happy) travels",
    r"enjoy(?: your (?:trip|stay|day|weekend|visit))?",
    r"have a (?:good|great|nice|safe|wonderful) (?:trip|stay|weekend|evening|one)",
    r"(?:thanks|thank you)(?: for (?:asking|reaching out|your (?:question|patience|message)))?",
    r"(?:i )?hope (?:this|that) helps|(?:i'm |i'd be )?(?:happy|glad) to help|have a \w+ day",
    r"i can help(?: you)?(?: with that)?|let me (?:help(?: you)?(?: with that)?|explain|check)",
    r"(?:i'm |i am )?sorry|i apologi[sz]e|unfortunately|but|i'm afraid",
    rf"i (?:don't|do not) know(?: the answer(?: to)?)?{_THAT}|i(?:'m| am) not sure|i have no idea",
    rf"(?:i (?:can't|cannot)|(?:i'm |i am )?unable to) (?:answer|say|tell|help(?: with)?){_THAT}",
    r"i (?:don't|do not) have (?:enough|that|this) information(?: to answer)?" + _THAT,
    r"i (?:couldn't|could not|can't|cannot|didn't|did not) find (?:that|this|it|an answer)",
    _FROM_SOURCE,
    r"here(?:'s| is| are) (?:a|an|the|my|some|your) (?:brief |short |quick )?"
    r"(?:answer|summary|steps|details|overview)(?: to (?:the|your) question)?",
    r"here(?:'s| is) (?:what i found|what you need to know)|here you go",
    r"(?:the )?answer(?: is)?|in (?:summary|short|conclusion)|as follows",
    r"summary|steps|overview|details",
    r"hallo|(?:vielen )?danke?|gerne?|bonjour|merci(?: beaucoup)?|hola|(?:muchas )?gracias",
    r"你好|您好|谢谢|我不知道|こんにちは|わかりません",
]
# Each phrase is matched as a whole and never taken back, so the time is linear.
_STOCK = re.compile(rf"(?:(?>(?:{'|'.join([_ASSENT, *_STOCK_PHRASES])})\b) ?)+")
_GREETING = re.compile(r"(?:Hi|Hello|Hey|Dear) [A-Z][a-z]+[!,.]")
_ONLY_ASSENT = re.compile(_ASSENT)

# Offers of help are worded too freely to list. One has a polite phrase, and no word but these.
_POLITE = re.compile(
    r"\b(?:feel free|hesitate|let (?:me|us) know|hope|thanks?|(?:happy|glad|here) to|just ask"
    r"|anything else|appreciate)\b"
)
_POLITE_WORDS = frozenset(
    """
    a about additional again am and answer answered answers any anything appreciate are ask asking
    assist assistance be can clarification clarifies clears concerns contact contacting could
    detail details do don't else explanation feel find follow for free further get glad happy have
    help helped helpful helps here hesitate hope i i'd i'll i'm if in info information is it just
    know let like matter me more much need needed not on or other out patience please queries
    question questions reach reaching should so something thank thanks that the there there's
    things this to topic touch up us useful very want was we what with would you you'd your
    """.split()  # noqa: SIM905
)

_QUESTION = re.compile(
    r"(?:what|which|who|when|where|how|is|are|do|does|did|can|could|would|will you|shall"
    r"|should|may|have|anything)\b[^,;:—–]*\?|[^,;:，；：]*？"
)
_QUESTION_THAT_ASSERTS = re.compile(
    r"\d|\b(?:know|aware|reali[sz]e|believe|heard|since|because|was|were|been)\b"
)


def _is_boilerplate(sentence: str) -> bool:
    """Whether it is only a greeting, an offer of help, a stock lead-in or "I don't know"."""
    words = _words(sentence)
    if not words.strip("_' ") or _STOCK.fullmatch(words) or _GREETING.fullmatch(sentence):
        return True
    return bool(_POLITE.search(words)) and _POLITE_WORDS.issuperset(words.split())


def _is_assent(sentence: str) -> bool:
    """Whether it is a phrase such as "Certainly!", which means "yes" when it stands alone."""
    return bool(_ONLY_ASSENT.fullmatch(_words(sentence)))


def _is_plain_question(sentence: str) -> bool:
    """Whether it only asks. "Did you know that it closed?" also asserts something."""
    text = sentence.lower()
    return bool(_QUESTION.fullmatch(text)) and not _QUESTION_THAT_ASSERTS.search(text)


def _words(sentence: str) -> str:
    return " ".join(re.findall(r"[\w']+", normalized(sentence)))
