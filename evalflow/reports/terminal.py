"""Draws a document, or a progress bar, for a terminal or a pipe. No text is read as markup."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import StringIO
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, TextIO

from evalflow.reports.document import (
    Document,
    Fact,
    Item,
    Items,
    Paragraph,
    Section,
    Span,
    Table,
    Text,
    bold,
    soft,
    spans,
    toned,
)
from evalflow.reports.text import duration, line, listing, spell_controls, without_ci_commands

if TYPE_CHECKING:
    import rich.text
    from rich.console import RenderableType

_STYLES = {
    "good": "green",
    "bad": "red",
    "warn": "yellow",
    "soft": "dim",
    "accent": "cyan",
    "pass": "green",
    "fail": "red",
    "unsure": "yellow",
    "error": "magenta",
    "skip": "dim",
}
_WIDEST = 110
_ITEMS_SHOWN = 5
_FACT_NAME_WIDTH = 11


def print_document(document: Document, file: TextIO | None = None) -> None:
    with Screen(file) as screen:
        _head(screen, document)
        for section in document.sections:
            _section(screen, section)
        screen.gap()
        for warning in document.warnings:
            screen.say(Span("Warning: ", tone="warn", bold=True), line(warning, 1000), hang=2)
        screen.gap()
        for fact in document.facts:
            screen.fact(fact)


def as_plain_text(document: Document) -> str:
    """What `print_document` writes to a pipe: no colour, and no wrapping."""
    buffer = StringIO()
    print_document(document, buffer)
    return buffer.getvalue()


def _head(screen: "Screen", document: Document) -> None:
    verdict = [s if s.kind == "name" else s.text.upper() for s in spans(document.verdict)]
    took = "" if document.seconds is None else f"  {duration(document.seconds)}"
    if document.title:
        heading: Text = [toned(document.tone, verdict), "  " if verdict else "", document.title]
        screen.say(bold(heading), soft(took))
    for sentence in document.lead:
        screen.say(sentence)
    for caveat in document.caveats:
        screen.say(Span(caveat, tone="warn", bold=True), hang=2)
    for problem in document.problems:
        screen.say(toned(document.tone, ["- ", problem]), hang=2)


def _section(screen: "Screen", section: Section) -> None:
    if not section.filled:
        return
    screen.gap()
    indent = 0
    if section.title and not section.evident:
        screen.heading(section.title)
        indent = 2
    for block in section.filled:
        if isinstance(block, Paragraph):
            screen.say(block.text, indent=indent)
        elif isinstance(block, Items):
            shown = block.rows[: block.most or _ITEMS_SHOWN]
            for row in shown:
                _item(screen, block.item(row), indent)
            screen.more(len(block.rows) - len(shown), block.rest, indent)
        elif isinstance(block, Table):
            shown = block.rows[: block.most]
            _table(screen, block, shown)
            screen.more(len(block.rows) - len(shown), block.rest, indent=0)


def _item(screen: "Screen", item: Item, indent: int) -> None:
    title = bold(item.title) if item.details and not item.text else item.title
    tags = f" ({listing(item.tags)})" if item.tags else ""
    screen.say(title, soft(tags), ": " if item.text else "", item.text, indent=indent, hang=2)
    for detail in *item.details, *map(soft, item.excerpt):
        screen.say(detail, indent=indent + 2, hang=2)


def _table(screen: "Screen", table: Table[Any], rows: Sequence[object]) -> None:
    columns = []
    if table.status:
        marks = ["x" if table.status(row) == "fail" else " " for row in rows]
        columns.append([_rich(Span(mark, tone="bad", bold=True)) for mark in (" ", *marks)])
    for column in table.shown_columns:
        cells = [_rich(soft(column.title)), *(_rich(column.cell(row)) for row in rows)]
        width = max(cell.cell_len for cell in cells)
        for cell in cells:
            cell.align("left" if column.left else "right", width)
        columns.append(cells)
    for row_cells in zip(*columns, strict=True):
        screen.add(_rich("  ").join(row_cells))


class Screen:
    """Gathers lines, and writes them in one piece at the end of its `with` block."""

    def __init__(self, file: TextIO | None) -> None:
        from rich.console import Console  # slow to import

        self._file = file or sys.stdout
        self._terminal = self._file.isatty()
        self._console = Console(file=self._file, force_terminal=self._terminal, force_jupyter=False)
        self._lines: list[rich.text.Text] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._lines and not self._lines[-1]:
            self._lines.pop()  # a gap with nothing after it
        with self._console.capture() as captured:
            self._console.print(_rich("\n").join(self._lines), soft_wrap=True)
        text, encoding = without_ci_commands(captured.get()), self._console.encoding
        self._file.write(text.encode(encoding, "backslashreplace").decode(encoding))
        self._file.flush()

    def say(self, *parts: Text, indent: int = 0, hang: int = 0) -> None:
        """Prose. It is wrapped for a terminal, and left whole in a pipe, for `grep`."""
        text = _rich(parts)
        width = max(20, min(self._console.width, _WIDEST) - indent - hang)
        rows = text.wrap(self._console, width) if self._terminal else text.split(allow_blank=True)
        for number, row in enumerate(rows):
            self.add(_rich(" " * (indent + hang * (number > 0))) + row)

    def add(self, row: "rich.text.Text") -> None:
        row.rstrip()
        self._lines.append(row)

    def fact(self, fact: Fact) -> None:
        """A command or a path is there to be copied, so it is never wrapped."""
        title = soft(f"{fact.name:<{_FACT_NAME_WIDTH - 1}} ")
        if isinstance(fact.text, Span) and fact.text.kind in ("code", "command"):
            self._lines.append(_rich([title, toned("accent", fact.text)]))
        elif fact.text:
            self.say(title, fact.text, hang=_FACT_NAME_WIDTH)

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append(_rich(""))

    def heading(self, title: Text) -> None:
        self.gap()
        self.say(bold(title))

    def more(self, left_out: int, where: str, indent: int) -> None:
        if left_out:
            self.say(soft(f"and {left_out:,} more {where}"), indent=indent)


def _rich(text: Text) -> "rich.text.Text":
    import rich.text

    drawn = rich.text.Text()
    for span in spans(text):
        style = (
            _STYLES.get(span.tone, "") + " bold" * span.bold + " reverse" * (span.kind == "changed")
        )
        words = spell_controls(span.text)
        drawn.append(f"[{words}]" if span.kind == "tag" else words, style.strip())
    return drawn


Update = Callable[[int, int, int], None]


@contextmanager
def progress_bar(quiet: bool = False) -> Iterator[Update | None]:
    """Yields `update(done, total, missed)`, for any thread. It draws only on a terminal."""
    if quiet or not sys.stderr.isatty():
        yield None if quiet else lambda done, total, missed: None
        return

    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    spinner, started = Spinner("dots", "Starting Prefect…", style="cyan"), monotonic()
    latest: tuple[int, int, int] | None = None

    def update(done: int, total: int, missed: int) -> None:
        nonlocal latest
        latest = done, total, missed  # rich's own thread does the drawing

    def draw() -> "RenderableType":
        return spinner if latest is None else _bar(*latest, monotonic() - started)

    # What user code prints passes through this console, above the bar, and must not be restyled.
    console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    shared = sys.stdout.isatty() and os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    with Live(console=console, get_renderable=draw, transient=True, redirect_stdout=shared):
        yield update


def _bar(done: int, total: int, missed: int, seconds: float) -> "RenderableType":
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    row = Table.grid(padding=(0, 2))
    row.add_row(
        ProgressBar(total, done, width=30, complete_style="cyan", finished_style="cyan"),
        f"{done:,}/{total:,}",
        Text(f"{missed:,} missed", "red" if missed else "dim"),
        Text(f"{seconds // 60:.0f}:{int(seconds % 60):02}", "dim"),
    )
    return row
