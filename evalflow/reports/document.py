"""What a report says, apart from how a format draws it.

A run, a comparison, a diff, a history and an audit are each laid out once, as a `Document`.
`terminal`, `markdown` and `html` can draw any document. They escape all of its text, so a
layout may put users' text anywhere:

    slowest = Table(cases, [Column("case", name_of, left=True), Column("time", time_of)])
    Document(name("nightly"), sections=[Section("Slowest cases", [slowest])])
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from evalflow.reports.text import case_anchor, label, web_url

Form = Literal["terminal", "markdown", "html"]
"""Where a document is going. Layouts use it to choose how much to say."""

Tone = Literal[
    "", "good", "bad", "warn", "soft", "accent", "pass", "fail", "unsure", "error", "skip"
]
"""The colour of some text. A score's status is one too. Markdown has no colours."""

Row = TypeVar("Row")


@dataclass(frozen=True)
class Span:
    """A stretch of text with one look.

    Attributes:
        kind: `words` are prose. A `name` is one that the user chose, `code` is a value or a path,
            and a `command` is never cut or wrapped. A `tag` is a word such as "broke" before a
            reason, a `status` is one that stands alone, and `changed` text is highlighted.
        link: An address that is known to be safe. Only HTML follows one that starts with `#`.
    """

    text: str
    kind: Literal["words", "name", "code", "command", "tag", "status", "changed"] = "words"
    tone: Tone = ""
    bold: bool = False
    link: str | None = None


class Figure:
    """A call of a macro in templates/figures.html, such as a chart. Only HTML draws it."""

    def __init__(self, macro: str, *arguments: object) -> None:
        self.macro, self.arguments = macro, arguments


Text: TypeAlias = "str | Span | Figure | Sequence[Text]"
"""One line or paragraph, such as `["Run ", name(run_id), " failed."]`."""


@dataclass(frozen=True)
class Paragraph:
    text: Text


@dataclass(frozen=True)
class Item:
    """An entry in a list. A terminal shows `title (tags): text`, with the rest below it."""

    title: Text
    text: Text = ""
    tags: Sequence[str] = ()
    details: Sequence[Text] = ()
    excerpt: Sequence[str] = ()
    """Lines that are quoted as they are, such as those of a conversation."""


@dataclass(frozen=True)
class Items(Generic[Row]):
    """A list. `item` is called only for the rows that are shown, and the others are counted."""

    rows: Sequence[Row]
    item: Callable[[Row], Item]
    most: int | None = None
    """How many to show, if not the format's usual number."""
    rest: str = "in the report"
    """Ends a terminal's "and 7 more …"."""

    @staticmethod
    def of(items: Sequence[Item]) -> "Items[Item]":
        """A list of ready items, to be shown in full."""
        return Items(items, lambda item: item, len(items))


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: Text
    cell: Callable[[Row], Text]
    left: bool = False
    """It holds words. Numbers are set to the right."""
    css: str = ""
    shown: bool = True


@dataclass(frozen=True)
class Table(Generic[Row]):
    """`most` and `rest` are as in `Items`."""

    rows: Sequence[Row]
    columns: Sequence[Column[Row]]
    most: int | None = None
    rest: str = "in the report"
    status: Callable[[Row], Tone] | None = None
    """Gives each row a coloured dot in HTML. The other formats mark the rows that `fail`."""
    css: str = "figures"
    fold: str = ""
    """In HTML, the words to click on to see the table."""

    @property
    def shown_columns(self) -> list[Column[Row]]:
        return [column for column in self.columns if column.shown]


Block: TypeAlias = Paragraph | Items[Any] | Table[Any] | Figure


@dataclass(frozen=True)
class Section:
    """It is left out if all of its blocks are lists or tables with no rows.

    Attributes:
        note: Small print beside the title in HTML, such as a count.
        key: Markdown and HTML put it first. A terminal, which is read from its end, does not.
        evident: Its table's header says what the title does, so only Markdown shows the title.
        anchor: In HTML it gets a large heading with this id.
        beside: In HTML, neighbouring sections with the same word here stand side by side.
    """

    title: Text
    blocks: Sequence[Block]
    note: Text = ""
    key: bool = False
    evident: bool = False
    anchor: str = ""
    beside: str = ""
    css: str = "panel"

    @property
    def filled(self) -> list[Block]:
        return [each for each in self.blocks if not isinstance(each, Items | Table) or each.rows]


@dataclass(frozen=True)
class Fact:
    """A named value at the end of a document. It is left out if it has no text."""

    name: str
    text: "Text | None"
    key: bool = False
    """HTML shows it at the top, under the verdict."""


@dataclass(frozen=True)
class Document:
    """A verdict, the sections that support it, and closing facts.

    Attributes:
        lead: The sentences under the verdict.
        caveats: Why the verdict covers less than it seems to.
        problems: The reasons for the verdict.
        facts_title: The heading of the facts, such as "This run".
        gauge: Stands beside the verdict in HTML.
        menu: The title, address and count of each link at the top of the HTML page. One whose
            count is 0 is left out.
    """

    title: Text
    verdict: Text = ""
    tone: Tone = "skip"
    started: datetime | None = None
    seconds: float | None = None
    lead: Sequence[Text] = ()
    caveats: Sequence[str] = ()
    problems: Sequence[Text] = ()
    warnings: Sequence[str] = ()
    sections: Sequence[Section] = ()
    facts: Sequence[Fact] = ()
    facts_title: str = ""
    gauge: Figure | None = None
    menu: Sequence[tuple[str, str, int]] = ()

    @property
    def key_sections_first(self) -> list[Section]:
        return sorted((each for each in self.sections if each.filled), key=lambda s: not s.key)


def parts(text: Text) -> Iterator[Span | Figure]:
    """The text as a flat series, with a span for each string that is not empty."""
    if isinstance(text, Span | Figure):
        yield text
    elif not isinstance(text, str):
        for each in text:
            yield from parts(each)
    elif text:
        yield Span(text)


def spans(text: Text) -> Iterator[Span]:
    return (part for part in parts(text) if isinstance(part, Span))


def plain(text: Text) -> str:
    return "".join(span.text for span in spans(text))


def toned(tone: Tone, text: Text) -> list[Span]:
    """The text in one colour, but for the parts that have their own."""
    return [span if span.tone else replace(span, tone=tone) for span in spans(text)]


def soft(text: Text) -> list[Span]:
    return toned("soft", text)


def bold(text: Text) -> list[Span]:
    return [replace(span, bold=True) for span in spans(text)]


def alarm(text: str, when: bool) -> Span:
    """A figure that stands out when it breaks a limit."""
    return Span(text, tone="bad" if when else "", bold=when)


def name(text: str, most: int = 120, *, link: str | None = None) -> Span:
    return Span(label(text, most), "name", link=link)


def case_link(case: str, page: str = "") -> Span:
    """A case's name, which opens its card in a run's HTML page; by default, in this one."""
    return name(case, link=f"{page}#{case_anchor(case)}")


def names(all_names: Sequence[str], most: int = 5, each: Callable[[str], Text] = name) -> Text:
    """Such as "a, b and 3 more"."""
    shown = [[", " if at else "", each(one)] for at, one in enumerate(all_names[:most])]
    return [*shown, f" and {len(all_names) - most:,} more"] if len(all_names) > most else shown


def command(words: str | None) -> Span | None:
    return Span(words, "command") if words else None


def locations(folder: str | None, page: str, url: str | None) -> list[Fact]:
    """Where to read more: the HTML page in the results folder, and the Prefect UI."""
    return [
        Fact("Report", folder and Span(f"{folder.rstrip('/')}/{page}", "code")),
        Fact("Prefect", url and Span(url, "code", link=url if web_url(url) else None)),
    ]
