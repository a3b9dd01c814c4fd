"""Reads Markdown as blocks under their headings, and splits a line into sentences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING, Literal

from sentencex import get_sentence_boundaries

from evalflow.core.text import without_markup

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# A long token with a digit may be a key, which can only be redacted while it is whole.
_LITERAL = re.compile(
    r"(?<!`)(?P<ticks>`{1,3})(?!`)(?P<code>[^\n]{1,500}?)(?<!`)(?P=ticks)(?!`)"
    r"|(?<![a-z\d])(?=[\w./+=-]{0,60}\d)[a-z\d][\w./+=-]{18,}[a-z\d]",
    re.I | re.A,
)
_HTML_BREAK = re.compile(r"</?(?:br|div|h[1-6]|li|ol|p|ul)(?:\s[^<>]*|/)?>", re.I)
_BULLET = re.compile(
    r"[•‣◦]\s*|[–—]\s+|\(?(?:[a-z]|[ivx]{2,4})\)\s+"
    r"|(?:[a-h]|[ivx]{1,4})\. (?=[A-Z])|(?=\(\d{1,2}\)\s)|\d{1,2}、"
)
_BOLD = re.compile(r"(\*\*|__)[^*_]+(?<![.!?])\1:?")
_CLOSING = re.compile(r"(?:[*_\"'”’ ]|\[[^\[\]]*\]|\([^()]*\))*+\Z")
_CONTINUES = re.compile(r"[a-z$€£]|\d+(?![\d.)])")
_WRAPPED = 40
"""A shorter line was ended on purpose, and not by wrapping."""
_LABEL_WORDS = 3
_BOLD_LEVEL = 7
"""A bold line is a heading below Markdown's six levels."""


@dataclass(eq=False)
class Block:
    """A line of prose, a heading, a table or fenced code."""

    text: str
    """As written, without the mark of its list, quotation or heading."""
    kind: Literal["prose", "heading", "table", "code"] = "prose"
    level: int = 0
    """For a heading, from 1. For anything else, how far it is nested in lists."""
    paragraph: int = -1
    """The line of the text on which its paragraph starts."""
    rows: list[list[str]] = field(default_factory=list)
    """A table's cells, with the header first."""
    headings: tuple["Block", ...] = ()
    """The headings, lead-ins and list items that it stands under, outermost first."""

    @property
    def leads_in(self) -> bool:
        return self.kind == "prose" and _ending(self.text).endswith((":", "："))


def outline(text: str) -> list[Block]:
    """Return the blocks of a text in order. No line that has a letter or digit is lost."""
    blocks = sorted(_blocks(text), key=lambda block: block.paragraph)
    _promote_bold_lines(blocks)
    sections = _section_labels(blocks)
    headings: list[Block] = []
    labels: list[Block] = []
    for previous, block in pairwise([Block(""), *blocks]):
        if block.kind == "heading":
            headings, labels = [above for above in headings if above.level < block.level], []
        else:
            labels = [label for label in labels if _reaches(label, previous, block, sections)]
            if _introduces(previous, block):
                labels = [*(label for label in labels if label.level < previous.level), previous]
        block.headings = (*headings, *labels)
        if block.kind == "heading":
            headings.append(block)
    return blocks


def _ending(line: str) -> str:
    """The end of a line, up to any closing marks and citations."""
    return _CLOSING.sub("", line[-200:])


def _is_finished(line: str) -> bool:
    return _ending(line).endswith((*".!?:。！？：",))


def _is_bold(line: str) -> bool:
    return bool((bold := _BOLD.match(line)) and _CLOSING.match(line, bold.end()))


def _promote_bold_lines(blocks: Sequence[Block]) -> None:
    """A bold line is a heading if there are several, or a list follows. Else it is emphasis."""
    bold = [
        (block, following)
        for block, following in pairwise(blocks)
        if block.kind == "prose" and not block.level and _is_bold(block.text)
    ]
    for block, following in bold:
        if len(bold) > 1 or following.kind == "table" or following.level:
            block.kind, block.level = "heading", _BOLD_LEVEL


def _section_labels(blocks: Sequence[Block]) -> set[Block]:
    """Several short lead-ins, such as "Basic plan:", each cover the paragraphs up to the next."""
    labels = {
        block
        for block in blocks
        if block.leads_in and not block.level and len(block.text.split()) <= _LABEL_WORDS
    }
    return labels if len(labels) > 1 else set()


def _introduces(label: Block, block: Block) -> bool:
    if label.kind != "prose" or not label.text:
        return False
    if block.level > label.level:
        return bool(label.level) or label.leads_in or not _is_finished(label.text)
    return block.level == label.level and label.leads_in and not block.leads_in


def _reaches(label: Block, previous: Block, block: Block, sections: set[Block]) -> bool:
    """Whether a lead-in or list item that covers `previous` also covers the next block."""
    if block.level != label.level:
        return block.level > label.level
    if block.leads_in or previous.level > label.level:
        return False
    return bool(block.level) or block.paragraph == previous.paragraph or label in sections


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Only the blocks are parsed. Indented text is prose, and "[Note]: Free" is no link definition.
    off = ["code", "html_block", "inline", "reference"]
    return MarkdownIt("commonmark").enable("table").disable(off)


def _blocks(text: str) -> Iterator[Block]:
    lines = re.split(r"\r\n?|\n", text)
    unread = set(range(len(lines)))
    tokens = _parser().parse(text)
    levels = [0]
    table: Block | None = None
    for place, token in enumerate(tokens):
        start, end = token.map or (0, 0)
        if token.type.endswith("list_open"):
            # Bullets are often put under a numbered item with no indent, so they count as deeper.
            levels.append(levels[-1] + (1 if token.tag == "ol" else 2))
        elif token.type.endswith("list_close"):
            levels.pop()
        elif token.type == "table_open":
            table = Block("\n".join(lines[start:end]), "table", levels[-1], start)
            yield table
        elif token.type == "table_close":
            table = None
        elif table is not None:
            _read_table(table, token, lines, unread)
        elif token.type == "fence":
            # After the opening fence, one word names a language, but more may be a claim.
            unread -= {*range(start + (" " in token.info.rstrip()), end)}
            yield Block(token.content, "code", levels[-1], start + 1)
        elif token.type == "inline":
            unread -= {*range(start, end)}
            if (opening := tokens[place - 1]).type == "heading_open":
                yield Block(token.content, "heading", int(opening.tag[1]), start)
            else:
                paragraph = _number(tokens[place - 2]) + token.content
                yield from _prose(paragraph, lines[start:end], levels[-1], start)
    # The parser leaves out "42." as an empty list item, and whatever is nested very deeply.
    for start in unread:
        if any(map(str.isalnum, lines[start])):
            yield Block(lines[start].strip(), paragraph=start)


def _read_table(table: Block, token: "Token", lines: Sequence[str], unread: set[int]) -> None:
    if token.type == "tr_open":
        table.rows.append([])
    elif token.type == "inline" and token.map:
        table.rows[-1].append(token.content)
        # The parser cuts a row that has more cells than the header, so that is also read as prose.
        row = lines[token.map[0]].strip().strip("|").replace("\\|", "")
        if row.count("|") < len(table.rows[-1]):
            unread.discard(token.map[0])


def _number(item: "Token") -> str:
    """The number that opens a list item. It is kept, since "42. It is small." may be an answer."""
    return f"{item.info}{item.markup} " if item.type == "list_item_open" and item.info else ""


def _prose(paragraph: str, source: Sequence[str], level: int, start: int) -> Iterator[Block]:
    """A block for each line of a paragraph. A sentence that was wrapped is joined again."""
    lines: list[tuple[int, list[str]]] = []
    for line, written in zip_longest(paragraph.split("\n"), source, fillvalue=""):
        # Markdown counts a line right after a list as part of the last item. Writers do not.
        own_level = 0 if lines and written[:1].strip() else level
        for part in filter(None, map(str.strip, _HTML_BREAK.split(line))):
            if bullet := _BULLET.match(part):
                lines.append((max(own_level, 2), [part[bullet.end() :]]))
            elif lines and _is_wrapped(lines[-1][1][-1], part):
                lines[-1][1].append(part)
            else:
                lines.append((own_level, [part]))
    return (Block(" ".join(parts), level=depth, paragraph=start) for depth, parts in lines)


def _is_wrapped(line: str, following: str) -> bool:
    return len(line) >= _WRAPPED and not _is_finished(line) and bool(_CONTINUES.match(following))


# The splitter never splits inside quotes or brackets, where a whole answer may stand.
_ENCLOSING = str.maketrans(dict.fromkeys('"“”„«»()[]*_', " "))
_OPENING = '"“„«([*_'
# Nor does it split after "!" or "?" in text that has no capitals.
_LOWER_START = re.compile(r"[!?] +[a-z]")
_INNER_STOP = re.compile(
    r"[.!?](?=[\"”»)\]]+(?:[,:;]| [a-z]))"
    r"|(?<=\d)\.(?= (?:Januar|Februar|März|Mai|Juni|Juli|Oktober|Dezember)\b"
    r"| (?:April|August|September|November) \d{4})"  # a German date: 3. Mai
)

_ESCAPES = {ord(mark): f"&#{ord(mark)};" for mark in "*_`~\\[<>&"}


def sentence_spans(line: str) -> list[tuple[int, int]]:
    """Return where each sentence of a line starts and ends. Together they cover the line."""
    masked = _LITERAL.sub(lambda literal: "Xx".ljust(len(literal[0]), "x"), line)
    masked = _INNER_STOP.sub("x", masked).translate(_ENCLOSING)
    masked = _LOWER_START.sub(lambda found: found[0].upper(), masked)
    starts = []
    for sentence in get_sentence_boundaries("en", masked.encode(errors="replace").decode()):
        if words := sentence["text"].lstrip():
            start = sentence["end_index"] - len(words)
            while start and line[start - 1] in _OPENING:
                start -= 1
            starts.append(start)
    return list(pairwise([0, *starts[1:], len(line)]))


def mask_code(line: str) -> str:
    """Return the line with the inside of each code span overwritten, and its length unchanged."""
    return _LITERAL.sub(lambda found: "x" * len(found[0]) if found["code"] else found[0], line)


def rendered(text: str) -> str:
    """Return inline Markdown as it reads, on one line. Code spans keep every character."""
    escaped = _LITERAL.sub(lambda found: (found["code"] or found[0]).translate(_ESCAPES), text)
    return " ".join(without_markup(escaped).split())
