"""The run as one HTML file that needs nothing else."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evalflow.model import values
from evalflow.model.report import RunRecord
from evalflow.model.results import CaseResult
from evalflow.reports import attempts, figures, notes, text
from evalflow.reports.compare import compare
from evalflow.reports.digest import Digest, limits

# With the caps in the templates, these keep any report under 10 MB.
_MOST_CARDS = 100
_BYTES_FOR_CARDS = 3_000_000

_FILTERS: list[Callable[..., object]] = [
    *(text.call, text.clip, text.decimal, text.dollars, text.duration, text.label, text.line),
    *(text.listing, text.moment, text.percent, text.pretty, text.spending, text.web_url),
    *(notes.confirmed, notes.flakiest, notes.flaky, notes.standing, notes.streaks),
    *(attempts.marked_steps, attempts.provenance, attempts.retrieval, attempts.telling_attempt),
    *(figures.axis_floor, figures.categories, figures.latency),
    *(compare, limits),
]


class _Shelf(NamedTuple):
    """The cases of one section: cards for the first, and the rest for a list."""

    cards: list[Markup]
    rest: list[CaseResult]

    @property
    def total(self) -> int:
        return len(self.cards) + len(self.rest)


class _Cards:
    """Draws cards for as long as there is room, and knows which cases got one."""

    def __init__(self, digest: Digest) -> None:
        self._digest = digest
        self._room = _BYTES_FOR_CARDS
        self.anchors: dict[str, str] = {}

    def shelf(self, cases: list[CaseResult], *, unfolded: bool) -> _Shelf:
        template, cards = _templates().get_template("card.html"), []
        for case in cases[:_MOST_CARDS]:
            anchor = f"case-{len(self.anchors) + 1}"
            card = template.render(digest=self._digest, case=case, anchor=anchor, unfolded=unfolded)
            if (size := len(card.encode())) > self._room:
                break
            self._room -= size
            self.anchors[case.name] = anchor
            cards.append(Markup(card))
        return _Shelf(cards, cases[len(cards) :])


def html(run: RunRecord) -> str:
    digest = Digest(run)
    cards = _Cards(digest)
    failing = {case.name for case in digest.failing}
    others = [case for case in run.cases if case.name not in failing]
    shelves = {
        "wrong": cards.shelf(digest.wrong, unfolded=True),
        "errored": cards.shelf(digest.errored, unfolded=False),
        "passes": cards.shelf([case for case in others if case.scored], unfolded=False),
        "skipped": cards.shelf([case for case in others if not case.scored], unfolded=False),
    }
    page = _templates().get_template("report.html")
    return page.render(run=run, digest=digest, anchors=cards.anchors, **shelves)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("evalflow.reports"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {function.__name__: function for function in _FILTERS}
    templates.filters |= {"counted": values.count, "number": "{:,}".format}
    return templates


def _visible(value: object) -> object:
    """Applied to whatever a template prints, so that no field can be forgotten."""
    return text.visible(value) if type(value) is str else value
