"""A suite's result, and its layout in every format."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal

from pydantic import computed_field

from evalflow.core.record import Name, Record, Verbatim
from evalflow.core.usage import total
from evalflow.core.values import count
from evalflow.gate.wording import CANNOT_FAIL
from evalflow.reports import Report
from evalflow.reports.document import (
    Column,
    Document,
    Fact,
    Form,
    Item,
    Items,
    Section,
    Span,
    Table,
    Text,
    Tone,
    command,
    locations,
    name,
    names,
    soft,
)
from evalflow.reports.junit import junit
from evalflow.reports.text import duration, line, listing, percent, percent_range, spending
from evalflow.reports.view import ReportView
from evalflow.run.study import StudyResult

# By exit code, the worst first: the suite's is the first of these that any evaluation gave.
_VERDICTS: dict[int, tuple[str, Tone]] = {
    1: ("failed", "bad"),
    2: ("could not run", "warn"),
    3: ("no verdict", "warn"),
    0: ("passed", "good"),
}
_MOST_REASONS = 3


class NotRun(Record):
    """An evaluation, or a file that could not be imported, that has no report."""

    name: Name
    passed: Literal[False] = False
    exit_code: Literal[2, 3] = 2
    """3 if the suite stopped first."""
    error: str


class SuiteReport(StudyResult):
    """The reports of the evaluations that one command ran."""

    name: Name
    id: Name
    started: datetime
    seconds: float
    stopped: str | None
    lost: list[str] = []  # noqa: RUF012
    """The suite's own files that could not be written."""
    warnings: list[str]
    left_out: dict[Name, str]
    """By name, why the flags left an evaluation no case to run. It is no part of the verdict."""
    helpers: list[str]
    """The files that hold no evaluation."""
    folder: str
    url: str | None
    resume_command: str
    evaluations: Verbatim[list[Report | NotRun]]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_code(self) -> int:
        codes = {each.exit_code for each in self.evaluations} or {2}
        return next(code for code in _VERDICTS if code in codes or (code == 3 and self.lost))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    @property
    def reports(self) -> list[Report]:
        return [each for each in self.evaluations if isinstance(each, Report)]

    @property
    def worst_first(self) -> list[Report | NotRun]:
        return sorted(self.evaluations, key=lambda each: list(_VERDICTS).index(each.exit_code))

    @property
    def tally(self) -> str:
        codes = Counter(each.exit_code for each in self.evaluations)
        return f"{codes[0]:,} of {count(codes.total(), 'evaluation')} passed."

    @property
    def conclusion(self) -> str:
        """For the flow run's state, and so for an alert."""
        red = (each for each in self.worst_first if not each.passed)
        return "\n".join([self.tally, *self.lost, *(f"{x.name}: {_why(x)}" for x in red)])

    def _document(self, form: Form) -> Document:
        return _document(self, form, {})

    def html(self, links: Mapping[str, str]) -> str:
        """The index page. `links` has the address of each run's page, by run id."""
        from evalflow.reports.html import html  # jinja2 is slow to import

        return html(_document(self, "html", links))

    def junit(self) -> str:
        errors = [(each.name, each.error) for each in self.evaluations if isinstance(each, NotRun)]
        errors += [(self.name, why) for why in self.lost]
        if not self.evaluations:
            errors.append((self.name, "Every evaluation was left out."))
        return junit(self.name, self.seconds, self.reports, errors)


def _why(member: Report | NotRun) -> str:
    return line(member.error if isinstance(member, NotRun) else "; ".join(member.violations), 600)


def _document(suite: SuiteReport, form: Form, links: Mapping[str, str]) -> Document:
    views = {report.run_id: ReportView(report) for report in suite.reports}

    def title(member: Report | NotRun) -> Span:
        return name(member.name, link=links.get(getattr(member, "run_id", "")))

    def problem(member: Report | NotRun) -> Item:
        if isinstance(member, NotRun):
            return Item(title(member), details=[_why(member)])
        details: list[Text] = [_why(member)]
        for cause in member.causes[:_MOST_REASONS]:
            details.append([line(cause.title), soft([" (", names(cause.cases, 3), ")"])])
        if form != "html":
            details.append(soft(["report ", Span(f"{member.folder}/report.html", "code")]))
        if approve := views[member.run_id].approve:
            details.append(soft(["to accept it: ", Span(approve, "code")]))
        return Item(title(member), details=details)

    caveats = [f"Stopped early: {line(suite.stopped)}."] if suite.stopped else []
    if partial := sum(not each.complete and not each.stopped for each in suite.reports):
        caveats.append(f"Partial run of {count(partial, 'evaluation')}.")
    caveats += _weaker_gates(suite.reports)
    if suite.left_out:
        caveats.append(f"{count(len(suite.left_out), 'evaluation')} had no case to run.")
    red = [each for each in suite.worst_first if not each.passed]
    left_out = [Item(name(each), line(why)) for each, why in suite.left_out.items()]
    drops = [
        Item(title(each), names([case.name for case in broken], 10))
        for each in suite.reports
        if each.quick and (broken := views[each.run_id].broken)
    ]
    resumable = suite.stopped or any(view.resume for view in views.values())
    subjects = total(each.subject_usage for each in suite.reports)
    judges = total(each.judging.usage for each in suite.reports)
    verdict, tone = _VERDICTS[suite.exit_code]
    return Document(
        name(suite.name),
        "Incomplete" if suite.exit_code == 2 and suite.reports else verdict.capitalize(),
        tone,
        started=suite.started,
        seconds=suite.seconds,
        lead=[suite.tally],
        caveats=caveats,
        problems=list(map(line, suite.lost)),
        warnings=[*suite.warnings, *_warnings(suite)],
        sections=[
            Section("Evaluations", [_table(suite, views, title)], evident=True),
            Section("Not passed", [Items(red, problem, len(red))]),
            Section("Drops, not gated", [Items.of(drops)]),
            Section("Left out", [Items.of(left_out)]),
        ],
        facts=[
            Fact("Subjects", spending(subjects) if subjects else None),
            Fact("Judges", spending(judges) if judges else None),
            Fact("Helpers", suite.helpers and ["no evaluation in ", names(suite.helpers, 10)]),
            *locations(suite.folder, "index.html", suite.url),
            Fact("Resume", command(suite.resume_command) if resumable else None, key=True),
        ],
        facts_title="This suite",
    )


def _weaker_gates(reports: Sequence[Report]) -> Iterator[str]:
    """What the reader of a green suite would otherwise learn only from each report."""
    gates = {
        "strict=False is on, so the rules are lenient": [x for x in reports if not x.strict],
        "a quick run, which does not gate single drops": [x for x in reports if x.quick],
        "no limit applies, so nothing could fail it": [x for x in reports if CANNOT_FAIL in x.gate],
    }
    for said, members in gates.items():
        if members:
            yield f"{listing([each.name for each in members], 3)}: {said}."


def _table(
    suite: SuiteReport, views: Mapping[str, ReportView], title: Callable[[Report | NotRun], Text]
) -> Table[Report | NotRun]:
    def result(member: Report | NotRun) -> Span:
        word, tone = _VERDICTS[member.exit_code]
        return Span(word, tone=tone)

    def status(member: Report | NotRun) -> Tone:
        return "pass" if member.passed else "fail" if member.exit_code == 1 else "error"

    def figure(heading: str, cell: Callable[[Report], str]) -> Column[Report | NotRun]:
        def or_dash(member: Report | NotRun) -> str:
            scored = isinstance(member, Report) and views[member.run_id].scored
            return cell(member) if scored and isinstance(member, Report) else "-"

        return Column(heading, or_dash)

    def cases(run: Report) -> str:
        view = views[run.run_id]
        left = f", {len(run.not_run):,} not run" if run.not_run else ""
        return f"{view.passed:,} / {view.scored:,}{left}"

    columns = [
        Column("evaluation", title, left=True),
        Column("result", result, left=True),
        figure("cases", cases),
        figure("pass rate", lambda run: "quick" if run.quick else percent(run.pass_rate)),
        figure("95% interval", lambda run: percent_range(None if run.quick else run.interval)),
        figure("baseline", lambda run: percent(run.baseline_pass_rate)),
        figure("time", lambda run: duration(run.seconds)),
    ]
    return Table(suite.worst_first, columns, len(suite.evaluations), status=status, css="scorers")


def _warnings(suite: SuiteReport) -> list[str]:
    """Each once, with the evaluations that gave it."""
    whose: dict[str, list[str]] = {}
    for report in suite.reports:
        for warning in report.warnings:
            whose.setdefault(warning, []).append(report.name)
    return [f"{listing(members, 3)}: {warning}" for warning, members in whose.items()]
