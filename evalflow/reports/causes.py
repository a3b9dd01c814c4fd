"""The layout of a run's causes and slices: at the head of its report, and in full for `why`."""

from collections.abc import Callable, Sequence
from typing import TextIO

from evalflow.core.report import Cause, RunRecord, Slice
from evalflow.core.values import count
from evalflow.gate.slices import passed_before
from evalflow.reports.document import (
    Document,
    Fact,
    Form,
    Item,
    Items,
    Section,
    Span,
    Text,
    bold,
    command,
    name,
    names,
    soft,
)
from evalflow.reports.terminal import print_document
from evalflow.reports.text import line
from evalflow.reports.view import ReportView

CAUSES_SHOWN: dict[Form, int] = {"terminal": 5, "markdown": 10, "html": 5}
CASES_NAMED = 3
_EXAMPLES = 3
_MOST_NAMES = 50


def causes_section(
    view: ReportView, form: Form, case: Callable[[str], Text], page: str = ""
) -> Section:
    """`case` draws a case's name. `page` is the run's report, if this is another page."""
    run = view.run
    errored = {each.name for each in view.errored}

    def item(numbered: tuple[int, Cause]) -> Item:
        number, cause = numbered
        # Text has a list of the failing cases further down, but not of those with only errors.
        listed = [each for each in cause.cases if form == "html" or each in errored]
        named = [soft(names(listed, CASES_NAMED, case))] if listed else []
        return Item(_cause_line(run.causes, number, form, page), details=named)

    causes = Items(list(enumerate(run.causes, 1)), item, CAUSES_SHOWN[form], "in `evalflow why`")
    return Section(_heading(run), [causes, _slices(run, page)], key=True, css="panel causes")


def print_why(
    run: RunRecord, file: TextIO | None = None, reading: Sequence[Cause] = (), judge: str = ""
) -> None:
    """Print every cause with examples. `reading` is how `judge` grouped the judged failures."""
    view, cases = ReportView(run), {case.name: case for case in run.cases}

    def item(numbered: tuple[int, Cause]) -> Item:
        number, cause = numbered
        details: list[Text] = []
        for case in cause.cases[:_EXAMPLES]:
            reasons = {miss.reason: miss.scorer for miss in view.misses(cases[case])[:3]}
            details += [
                [name(case), soft([" (", name(by), "): ", why])] for why, by in reasons.items()
            ]
        if others := cause.cases[len(details) and _EXAMPLES :]:
            details.append(soft(["also " * bool(details), names(others, _MOST_NAMES)]))
        return Item(_cause_line(run.causes, number, "terminal"), details=details)

    def read(cause: Cause) -> Item:
        title = f"{count(len(cause.cases), 'case')}: {line(cause.title)}"
        return Item(title, details=[soft(names(cause.cases, _MOST_NAMES))])

    causes = Items.of(list(map(item, enumerate(run.causes, 1))))
    by_judge = f"A model's reading of the judged failures, by {judge}. It changes no verdict."
    document = Document(
        name(run.name),
        view.verdict,
        view.tone,
        lead=[view.tally, *["No case failed."] * (not view.failing)],
        caveats=view.caveats,
        problems=list(map(line, run.violations)),
        sections=[
            Section(_heading(run), [causes]),
            Section("", [_slices(run)]),
            Section(by_judge, [Items.of(list(map(read, reading)))]),
        ],
        facts=[Fact("Run", Span(run.run_id, "code")), Fact("Run again", command(view.first_rerun))],
    )
    print_document(document, file)


def _heading(run: RunRecord) -> str:
    failures = sum(len(cause.cases) for cause in run.causes)
    verb = "has" if failures == 1 else "have"
    return f"{count(failures, 'failure')} {verb} {count(len(run.causes), 'cause')}"


def _cause_line(causes: Sequence[Cause], number: int, form: Form, page: str = "") -> Text:
    cause = causes[number - 1]
    size = len(cause.cases)
    title = Span(line(cause.title, 400), link=f"{page}#cause={number}")
    new = Span("new since the baseline", "status", "bad") if cause.new else ""
    if form == "markdown":
        return [
            f"{number}. ",
            title,
            f" ({count(size, 'case')}",
            new and ", new since the baseline",
            ")",
        ]
    if form == "html":
        return [Span(f"{size:,}", bold=True), title, " ", new]
    place = str(number).ljust(len(str(min(len(causes), 99))))
    sized = f"{size:,}".rjust(len(f"{len(causes[0].cases):,}"))
    return [soft(place), "  ", bold(sized), "  ", title, "  ", new]


def _slices(run: RunRecord, page: str = "") -> Items[tuple[int, Slice]]:
    failed = {case.name: not case.passed for case in run.cases if case.scored} if run.slices else {}

    def item(numbered: tuple[int, Slice]) -> Item:
        number, found = numbered
        among = failed.keys() & passed_before(run) if found.dropped else set(failed)
        inside, outside = (
            f"{sum(failed[case] for case in part):,} of {len(part):,}"
            for part in (among.intersection(found.cases), among.difference(found.cases))
        )
        verb = Span(f"{'Dropped' if found.dropped else 'Fails'} more often: ", tone="warn")
        title = Span(line(found.title), link=f"{page}#slice={number}")
        return Item([verb, title, f", {inside} against {outside}"])

    return Items(list(enumerate(run.slices, 1)), item)
