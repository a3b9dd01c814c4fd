"""Draws a document as a pull request comment, a job summary or a Prefect artifact.

Escapes do not stop GitHub from making mentions, links and emoji, so whatever is not a plain word
goes into a code span, where no renderer looks. No span is set in bold, because some renderers let
stars inside a span end the bold around it, and then read the rest of the span as Markdown.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from evalflow.reports.document import (
    Block,
    Document,
    Fact,
    Item,
    Items,
    Paragraph,
    Span,
    Table,
    Text,
    names,
    plain,
    spans,
)
from evalflow.reports.text import label, line, spell_controls, without_ci_commands

_ICONS = {"good": "✅", "pass": "✅", "bad": "❌", "fail": "❌", "warn": "⚠️", "error": "⚠️"}
_WORD, _NUMBER = r"[^\W\d_]+(?:['/-][^\W\d_]+)*", r"[-+]?\d{1,6}(?:[.,]\d{1,6})*%?"
_PLAIN_WORD = re.compile(rf"""["'(]*(?:{_WORD}|{_NUMBER})["').,:;?!]*|[(/≤≥↓→]|\)?[,:.]?""")
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)](?: |$))")
# In bytes, which no way of counting characters exceeds. A comment may hold 65,536.
_LONGEST_COMMENT = 64_000
_LONGEST_COMMAND, _LONGEST_PATH = 1_500, 500
_MOST_ROWS = 50


class _Rows(NamedTuple):
    """A list or a table, which can be cut short."""

    rows: list[str]
    total: int
    header: Sequence[str] = ()

    def fit(self, room: int) -> str:
        """As many rows as there are bytes for, and how many that leaves out."""
        kept = []
        for row in self.rows:
            room -= len(row.encode()) + 1
            if room < 0:
                break
            kept.append(row)
        if len(kept) < self.total:
            kept.append(f"\n_{self.total - len(kept):,} more left out here; see the report._")
        return "\n".join([*self.header, *kept])


def markdown(document: Document) -> str:
    """The longest lists and tables are cut until the whole fits in a comment."""
    blocks, room = list(_blocks(document)), _LONGEST_COMMENT // 2
    while True:
        drawn = (block if isinstance(block, str) else block.fit(room) for block in blocks)
        whole = without_ci_commands("\n\n".join(filter(None, drawn)) + "\n")  # it may be printed
        if len(whole.encode()) <= _LONGEST_COMMENT or not room:
            return whole
        room = room * 2 // 3


def _blocks(document: Document) -> Iterator[str | _Rows]:
    icon, warning = _ICONS.get(document.tone, ""), _ICONS["warn"]
    if document.title:
        verdict = f"{icon} {_inline(document.verdict)}: " if document.verdict else ""
        yield f"## {verdict}{_inline(document.title)}"
    yield from map(_inline, document.lead)
    yield from (f"{warning} {_inline(caveat)}" for caveat in document.caveats)
    yield _bullets(icon, document.problems)
    yield _bullets(f"{warning} Warning:", [line(text, 600) for text in document.warnings])
    for section in document.key_sections_first:
        if section.title:
            yield f"### {_inline(section.title)}"
        yield from map(_block, section.filled)
    yield from _facts(document.facts_title, document.facts)


def _bullets(start: str, texts: Sequence[Text]) -> _Rows:
    return _Rows([f"- {start} {_inline(text)}" for text in texts[:_MOST_ROWS]], len(texts))


def _block(block: Block) -> str | _Rows:
    if isinstance(block, Items | Table):
        rows = block.rows[: min(block.most or _MOST_ROWS, _MOST_ROWS)]
        if isinstance(block, Table):
            return _table(block, rows)
        return _Rows([_item(block.item(row)) for row in rows], len(block.rows))
    return _inline(block.text) if isinstance(block, Paragraph) else ""


def _item(item: Item) -> str:
    tags: Text = [" (", names(item.tags), ")"] if item.tags else ""
    rows = [f"- {_inline([item.title, tags, [': ', item.text] if item.text else ''])}"]
    rows += [f"  - {_inline(detail)}" for detail in item.details]
    if item.excerpt:
        rows += [f"  {row}" for row in _fenced("\n".join(item.excerpt)).split("\n")]
    return "\n".join(rows)


def _table(table: Table[Any], rows: Sequence[object]) -> _Rows:
    def drawn(row: object) -> str:
        cells = [_cell(column.cell(row)) for column in table.shown_columns]
        if table.status and table.status(row) == "fail":
            cells[0] = f"{_ICONS['fail']} {cells[0]}"
        return f"| {' | '.join(cells)} |"

    header = [
        f"| {' | '.join(_cell(column.title) for column in table.shown_columns)} |",
        f"|{'|'.join(':--' if column.left else '--:' for column in table.shown_columns)}|",
    ]
    return _Rows([drawn(row) for row in rows], len(table.rows), header)


def _cell(text: Text) -> str:
    if plain(text) == "-":
        return "-"
    # Renderers disagree about a backslash before an escaped pipe, so keep the two apart.
    return _inline(text).replace("\\|", "\\\u2060|").replace("|", "\\|")


def _facts(title: str, facts: Sequence[Fact]) -> Iterator[str | _Rows]:
    rows, commands = [], []
    for fact in facts:
        if isinstance(fact.text, Span) and fact.text.kind == "command":
            # A command is whole or absent.
            if len((words := spell_controls(fact.text.text)).encode()) <= _LONGEST_COMMAND:
                commands += [f"{_inline(fact.name)}:", _fenced(words)]
        elif fact.text:
            rows.append(f"- {_inline([fact.name, ': ', fact.text])}")
    if rows:
        yield f"### {_inline(title)}"
    yield _Rows(rows, len(rows))
    yield from commands


def _inline(text: Text) -> str:
    """One line, which is safe at the start of a Markdown line too."""
    drawn = ""
    # Neighbouring words are judged together, since "www" and ".a.org" are plain only when apart.
    for are_words, group in groupby(spans(text), key=_is_words):
        alike = list(group)
        pieces = [_prose(plain(alike))] if are_words else map(_span, alike)
        for piece in pieces:
            # The ticks of two code spans must not run together.
            drawn += f" {piece}" if drawn.endswith("`") and piece.startswith("`") else piece
    return _LIST_NUMBER.sub(r"\1\\", drawn.strip())


def _is_words(span: Span) -> bool:
    return span.kind in ("words", "changed") and not _is_linked(span)


def _is_linked(span: Span) -> bool:
    return span.link is not None and not span.link.startswith("#")


def _span(span: Span) -> str:
    if span.kind == "status" and span.tone in _ICONS:
        return _ICONS[span.tone]
    if span.kind in ("name", "code", "command"):
        drawn = _code(label(span.text, _LONGEST_PATH + 1))
    else:
        drawn = _prose(span.text)
    if span.kind == "tag" and "`" not in drawn:
        drawn = f"**{drawn}**:"
    return f"[{drawn}]({span.link})" if _is_linked(span) else drawn


def _prose(text: str) -> str:
    """The text on one line, with all but plain words as code."""
    runs = groupby(spell_controls(text).split(), key=lambda word: bool(_PLAIN_WORD.fullmatch(word)))
    drawn = [" ".join(words) if is_plain else _code(" ".join(words)) for is_plain, words in runs]
    before, after = " " * text[:1].isspace(), " " * text[-1:].isspace()
    return f"{before}{' '.join(drawn)}{after}" if drawn else before


def _code(text: str) -> str:
    ticks = _ticks(text, least=1)
    return f"`{text}`" if ticks == "`" and text else f"{ticks} {text} {ticks}"


def _fenced(text: str) -> str:
    ticks = _ticks(text, least=3)
    return f"{ticks}\n{spell_controls(text)}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    """More backticks than the text has in a row."""
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
