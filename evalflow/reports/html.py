"""Draws a document as one HTML file that needs nothing else. A run's also lists its cases."""

import json
import re
import zlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.resources import files
from inspect import getmembers, isfunction
from itertools import groupby, product
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evalflow.core import values
from evalflow.core.errors import ConfigError
from evalflow.core.file import File, live_file
from evalflow.core.report import CaseResult, RunRecord
from evalflow.reports import attempts, charts, text
from evalflow.reports.differences import compare, contrast
from evalflow.reports.document import Document, parts, plain
from evalflow.reports.view import ReportView
from evalflow.store.caches import FileStore
from evalflow.store.location import Location

# Characters. A card that is over its size is drawn again with shorter values.
_LONGEST_VALUE, _SHORTER_VALUE = 200_000, 2_000
_LONGEST_SEARCHED = 200_000
_UNPACKED = 40_000_000
# Bytes. These keep any report under 10 MB, without its files.
_MOST_PLAIN_CARDS, _PLAIN_CARDS = 100, 1_200_000
_LARGEST_CARD = 3_000_000
_PACKED_CARDS, _PACKED = 5_200_000, 5_700_000
_FILES = 20_000_000
_CARDS_IN_PART = 100
_URL = re.compile(r"(https?://[!#-&(-;=?-\[\]_a-~]*[\w/=#-])", re.ASCII)


class Navigation(NamedTuple):
    """What the viewer adds to the top of a page."""

    trail: Sequence[tuple[str, str]] = ()
    """The title and address of each page above this one."""
    links: Sequence[tuple[str, str | None, str]] = ()
    """The title, address and key of each link. One with no address is left out."""


def html(
    document: Document, cases: "CaseList | None" = None, navigation: Navigation | None = None
) -> str:
    """Only a page with `cases` or `navigation` has a script."""
    script = (_script("keys.js") if navigation else "") + (_script("report.js") if cases else "")
    rows = groupby(document.key_sections_first, key=lambda section: section.beside)
    return (
        templates()
        .get_template("document.html")
        .render(
            document=document,
            rows=[(beside, list(sections)) for beside, sections in rows],
            cases=cases,
            navigation=navigation,
            script=Markup(script),
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        )
    )


class CaseList:
    """Every case's row and card, worst first, compressed for the page's script.

    The first cards are also kept as plain HTML, for a reader who has scripts off.

    Args:
        history: In the viewer, gives the address of a case's page. The list then has only the
            first cards, and its script loads the others from `card_scripts` when they are opened.
    """

    def __init__(self, run: RunRecord, history: Callable[[str], str | None] | None = None) -> None:
        self.view = view = ReportView(run)
        self._marks = _marks(view)
        self.plain: dict[str, Markup] = {}
        self._files: dict[str, str] = {}
        """The name of each file that a card shows, by its digest."""
        self.parts: dict[int, None] = {}
        """Those of `card_scripts` that the page may load."""
        self.listed = self.drawn = 0
        self._room = _PLAIN_CARDS
        packer, packed, unpacked = zlib.compressobj(), bytearray(), 0
        for case in _worst_first(view):
            if len(packed) > _PACKED and not history:
                break
            row, part = self._row(case), self.listed // _CARDS_IN_PART
            if len(packed) < _PACKED_CARDS and unpacked < _UNPACKED:
                row["text"] = _searched_words(case)
                if not (history and part):
                    row["card"] = self._card(case, min(_LARGEST_CARD, _PACKED - len(packed)))
            if history:
                row |= {"history": history(case.name), "part": part}
                self.parts |= {} if row.get("card") else {part: None}
            line = _json_line(row)
            packed += packer.compress(line)
            unpacked += len(line)
            self.listed += 1
        self.packed = Markup(b64encode(packed + packer.flush()).decode())

    def files(self) -> Iterator[tuple[File, Markup]]:
        return _stored_files(self.view.run, self._files)

    def _row(self, case: CaseResult) -> dict[str, Any]:
        """`views` has the marks and the reason of the whole case, and then of each scorer."""
        misses, views = self.view.misses(case), []
        for name in self.view.run.scorers:
            score = case.scores[name]
            marks = [score.status, *["missed"] * score.missed, *self._marks[case.name, name]]
            marks += ["failing"] * (score.missed and not case.passed)
            views.append((marks, text.line(attempts.short_reason(score), 160)))
        worst = misses[0].score.status if misses else "pass" if case.passed else "fail"
        marks = [worst if case.scored else "skip", *["missed"] * (worst != "pass" and case.scored)]
        marks += {mark: None for each, _ in views for mark in each if mark not in ("pass", "skip")}
        marks += ["failing"] * (case.scored and not case.passed)
        marks += ["passes by pass_rule"] * (case.passed and bool(misses))
        if misses:
            why = f"{text.label(misses[0].scorer, 40)}: {attempts.short_reason(misses[0].score)}"
        else:
            why = values.as_text(attempts.named_files(case.attempts[0].output))
        return {
            "key": text.case_key(case.name),
            "name": text.label(case.name, 200),
            "category": text.label(case.category or "(none)", 60),
            "views": [(marks + self._marks[case.name, None], text.line(why, 160)), *views],
        }

    def _card(self, case: CaseResult, largest: int) -> Markup | None:
        if drawn := _draw_card(self.view, case, largest, self._files):
            self.drawn += 1
            size = len(drawn.encode())
            if len(self.plain) < _MOST_PLAIN_CARDS and size <= self._room:
                self.plain[case.name] = drawn
                self._room -= size
        return drawn


def card_scripts(run: RunRecord, parts: Iterable[int]) -> Iterator[str]:
    """These parts of a run's cards, as scripts: a page that is a local file can load no JSON."""
    view = ReportView(run)
    every = _worst_first(view)
    for part in parts:
        cases, shown = every[part * _CARDS_IN_PART : (part + 1) * _CARDS_IN_PART], dict[str, str]()
        cards = [_draw_card(view, case, _LARGEST_CARD, shown) for case in cases]
        figures = _macro("parts.html", "stored_files")(_stored_files(run, shown))
        content = {"keys": [text.case_key(case.name) for case in cases], "cards": cards}
        packed = b64encode(zlib.compress(_json_line(content | {"figures": figures}))).decode()
        yield f'document.currentScript.dataset.packed = "{packed}";'


def _worst_first(view: ReportView) -> list[CaseResult]:
    return [*view.failing, *(case for case in view.run.cases if not case.failing)]


def _json_line(content: object) -> bytes:
    line = json.dumps(content, ensure_ascii=False, separators=(",", ":")) + "\n"
    return line.encode(errors="replace")


def _draw_card(
    view: ReportView, case: CaseResult, largest: int, all_shown: dict[str, str]
) -> Markup | None:
    """`None` if it cannot be drawn in `largest` bytes. Its files are added to `all_shown`."""
    for most in _LONGEST_VALUE, _SHORTER_VALUE:
        shown: dict[str, str] = {}
        drawn = _macro("card.html", "card")(view, case, most, shown)
        if len(drawn.encode()) <= largest:
            all_shown |= shown
            return drawn
    return None


def _stored_files(run: RunRecord, names: dict[str, str]) -> Iterator[tuple[File, Markup]]:
    """Each file that can still be read and that fits, with its content as a data URL."""
    room = _FILES
    for digest, name in names.items():
        file = live_file(name, digest)
        with suppress(ConfigError):
            results = run.folder.rstrip("/").rpartition("/")[0] or "."
            file = file or FileStore(Location.of(results)).get(name, digest)
        if file and len(file.content) <= room:
            room -= len(file.content)
            yield file, Markup(f"data:{file.media_type};base64,{b64encode(file.content).decode()}")


def _macro(template: str, name: str) -> Callable[..., Markup]:
    found: Callable[..., Markup] = getattr(templates().get_template(template).module, name)
    return found


def _marks(view: ReportView) -> dict[tuple[str, str | None], list[str]]:
    """By case and scorer, what the list can be filtered on besides a status."""
    marks = defaultdict[tuple[str, str | None], list[str]](list)
    for scorer, of in view.run.scorers.items():
        for mark, names in ("broke", of.broke), ("fixed", of.fixed), ("flaky", of.flaky):
            for name in names:
                marks[name, scorer].append(mark)
    groups = {"added": view.added}
    groups |= {f"cause {n}": each.cases for n, each in enumerate(view.run.causes, 1)}
    groups |= {f"slice {n}": each.cases for n, each in enumerate(view.run.slices, 1)}
    for mark, names in groups.items():
        for name, key in product(names, [None, *view.run.scorers]):
            marks[name, key].append(mark)
    return marks


def _searched_words(case: CaseResult) -> str:
    """All that the search box looks in. It matches word by word, so each is kept only once."""
    found: list[Any] = [case.name, case.category, *case.tags, case.input, case.expected_output]
    found += case.metadata.values()
    results: list[Any] = []
    for attempt in case.attempts + case.extra_attempts:
        found += [part for step in attempt.steps or () for part in (step.name, step.args)]
        for name, score in attempt.scores.items():
            found += [name, score.explanation] if score.missed else []
        found += [attempt.output, attempt.error, *(turn.content for turn in attempt.turns or ())]
        found += [*(attempt.retrieved_refs or ()), *(attempt.context or ())]
        results += [part for step in attempt.steps or () for part in (step.error, step.output)]
    texts = (values.as_text(part) for part in (*found, *results) if part is not None)
    return " ".join(dict.fromkeys(" ".join(texts).split()))[:_LONGEST_SEARCHED]


def with_links(words: str) -> Iterator[tuple[str, bool]]:
    """The text in parts, each with whether it is a web address."""
    return ((part, bool(index % 2)) for index, part in enumerate(_URL.split(words)))


@cache
def _script(name: str) -> str:
    return files("evalflow.reports").joinpath("templates", name).read_text(encoding="utf-8")


def compile_templates() -> None:
    """Do now what would otherwise make the first page take a quarter of a second longer."""
    for name in templates().list_templates(["html"]):
        templates().get_template(name)


@cache
def templates() -> Environment:
    """Each function of text.py and attempts.py is a filter."""
    found = Environment(
        loader=PackageLoader("evalflow.reports"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    helpers = (each for module in (text, attempts) for _, each in getmembers(module, isfunction))
    functions: list[Any] = [charts.axis_floor, compare, contrast, parts, plain, with_links]
    functions += (each for each in helpers if each.__module__.startswith("evalflow.reports"))
    found.filters |= {function.__name__: function for function in functions}
    found.filters |= {
        "counted": values.count,
        "as_text": values.as_text,
        "number": "{:,}".format,
        "id": id,
    }
    found.filters |= {"claims": attempts.Claims}
    found.filters["kind"] = lambda block: type(block).__name__
    return found


def _visible(value: object) -> object:
    """Applied to whatever a template prints, so that no field can be forgotten."""
    return text.spell_controls(value) if type(value) is str else value
