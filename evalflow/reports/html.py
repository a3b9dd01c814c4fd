"""Draws a document as one HTML file that needs nothing else. A run's also lists its cases."""

import json
import re
import zlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.resources import files
from itertools import groupby, product
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evalflow.core import values
from evalflow.core.errors import ConfigError
from evalflow.core.file import File, live_file
from evalflow.core.report import CaseResult, RunRecord
from evalflow.reports import attempts, charts, text
from evalflow.reports.differences import compare, contrast
from evalflow.reports.document import Document, parts, plain
from evalflow.reports.history import result_of
from evalflow.reports.view import ReportView
from evalflow.store.caches import FileStore
from evalflow.store.location import Location

# Characters. A card that is over its size is drawn again with shorter values.
_LONGEST_VALUE, _SHORTER_VALUE = 200_000, 2_000
_LONGEST_SEARCHED = 20_000
_UNPACKED = 40_000_000
# Bytes. These keep any report under 10 MB, without its files.
_MOST_PLAIN_CARDS, _PLAIN_CARDS = 100, 1_200_000
_LARGEST_CARD = 3_000_000
_PACKED_CARDS, _PACKED = 5_200_000, 5_700_000
_FILES = 20_000_000
_URL = re.compile(r"(https?://[!#-&(-;=?-\[\]_a-~]*[\w/=#-])", re.ASCII)


def html(document: Document, cases: "CaseList | None" = None) -> str:
    """Only a page with `cases` has a script."""
    script = _script()
    rows = groupby(document.key_sections_first, key=lambda section: section.beside)
    return (
        _templates()
        .get_template("document.html")
        .render(
            document=document,
            rows=[(beside, list(sections)) for beside, sections in rows],
            cases=cases,
            script=Markup(script),
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        )
    )


class CaseList:
    """Every case's row and card, worst first, compressed for the page's script.

    The first cards are also kept as plain HTML, for a reader who has scripts off.
    """

    def __init__(self, run: RunRecord) -> None:
        self.view = view = ReportView(run)
        self._marks = _marks(view)
        self.plain: dict[str, Markup] = {}
        self._files: dict[str, str] = {}
        """The name of each file that a card shows, by its digest."""
        self.listed = self.drawn = 0
        self._room = _PLAIN_CARDS
        failing = {case.name for case in view.failing}
        others = (case for case in view.run.cases if case.name not in failing)
        packer, packed, unpacked = zlib.compressobj(), bytearray(), 0
        for case in [*view.failing, *others]:
            if len(packed) > _PACKED:
                break
            row = self._row(case)
            if len(packed) < _PACKED_CARDS and unpacked < _UNPACKED:
                row |= self._details(case, min(_LARGEST_CARD, _PACKED - len(packed)))
            line = json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n"
            packed += packer.compress(line.encode(errors="replace"))
            unpacked += len(line)
            self.listed += 1
        self.packed = Markup(b64encode(packed + packer.flush()).decode())

    def files(self) -> Iterator[tuple[File, Markup]]:
        """Each file that can still be read and that fits, with its content as a data URL."""
        room = _FILES
        for digest, name in self._files.items():
            file = live_file(name, digest)
            with suppress(ConfigError):
                results = self.view.run.folder.rstrip("/").rpartition("/")[0] or "."
                file = file or FileStore(Location.of(results)).get(name, digest)
            if file and len(file.content) <= room:
                room -= len(file.content)
                yield (
                    file,
                    Markup(f"data:{file.media_type};base64,{b64encode(file.content).decode()}"),
                )

    def _row(self, case: CaseResult) -> dict[str, Any]:
        """`views` has the marks and the reason of the whole case, and then of each scorer."""
        misses, views = self.view.misses(case), []
        for name in self.view.run.scorers:
            score = case.scores[name]
            marks = [score.status, *["missed"] * score.missed, *self._marks[case.name, name]]
            views.append((marks, text.line(attempts.short_reason(score), 160)))
        worst = misses[0].score.status if misses else "pass" if case.passed else "fail"
        marks = [worst if case.scored else "skip", *["missed"] * (worst != "pass" and case.scored)]
        marks += {mark: None for each, _ in views for mark in each if mark not in ("pass", "skip")}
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

    def _details(self, case: CaseResult, largest: int) -> dict[str, str]:
        draw = _templates().get_template("card.html").module.card  # type: ignore[attr-defined]
        for most in _LONGEST_VALUE, _SHORTER_VALUE:
            shown: dict[str, str] = {}
            drawn = draw(self.view, case, most, shown)
            if (size := len(drawn.encode())) <= largest:
                break
        else:
            return {}
        self.drawn += 1
        self._files |= shown
        if len(self.plain) < _MOST_PLAIN_CARDS and size <= self._room:
            self.plain[case.name] = drawn
            self._room -= size
        return {"card": drawn, "text": _searched_text(case)[:_LONGEST_SEARCHED]}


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


def _searched_text(case: CaseResult) -> str:
    """All that the search box looks in."""
    found: list[Any] = [case.name, case.category, *case.tags, case.input, case.expected_output]
    found += case.metadata.values()
    for attempt in case.attempts + case.extra_attempts:
        found += [attempt.output, attempt.error, *(turn.content for turn in attempt.turns or ())]
        found += [part for step in attempt.steps or () for part in (step.name, step.args)]
        for name, score in attempt.scores.items():
            found += [name, score.explanation] if score.missed else []
    return "\n".join(dict.fromkeys(values.as_text(part) for part in found if part is not None))


def with_links(words: str) -> Iterator[tuple[str, bool]]:
    """The text in parts, each with whether it is a web address."""
    return ((part, bool(index % 2)) for index, part in enumerate(_URL.split(words)))


@cache
def _script() -> str:
    return files("evalflow.reports").joinpath("templates/report.js").read_text(encoding="utf-8")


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
    templates.filters |= {"counted": values.count, "number": "{:,}".format, "id": id}
    templates.filters |= {"claims": attempts.Claims, "as_text": values.as_text}
    templates.filters["kind"] = lambda block: type(block).__name__
    return templates


def _visible(value: object) -> object:
    """Applied to whatever a template prints, so that no field can be forgotten."""
    return text.spell_controls(value) if type(value) is str else value


_FILTERS: list[Callable[..., object]] = [
    *(
        text.case_anchor,
        text.clip,
        text.decimal,
        text.dollars,
        text.duration,
        text.label,
        text.line,
    ),
    *(text.listing, text.moment, text.percent, text.percent_range, text.pretty, text.spending),
    *(attempts.arguments, attempts.attempts_to_unfold, attempts.ending, attempts.files_of),
    *(attempts.marked_steps, attempts.messages, attempts.named_files, attempts.pair_wrong_calls),
    *(attempts.provenance, attempts.retrieval, attempts.short_reason),
    *(attempts.wrong_arguments, attempts.wrong_rows),
    *(charts.axis_floor, compare, contrast, parts, plain, result_of, with_links),
]
