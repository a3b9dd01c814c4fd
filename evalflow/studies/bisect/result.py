"""`Bisection`, the result of a search, and its layout."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from evalflow.core.attempt import AttemptResult
from evalflow.core.record import Name, Record, Verbatim
from evalflow.core.values import count, preview
from evalflow.reports.attempts import short_reason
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
    locations,
    name,
    names,
    soft,
)
from evalflow.reports.text import call, dollars, line
from evalflow.run.study import StudyResult
from evalflow.studies.bisect.repository import CommitDetails


class Example(Record):
    """One case that a change broke, with an attempt from each side of it."""

    case: Name
    scorer: Name
    input: Any
    before: Verbatim[AttemptResult]
    after: Verbatim[AttemptResult]


class Breakage(Record):
    """Cases that broke at the same place."""

    suspects: list[Name]
    """The candidate that broke them. There are several if those before the last cannot run."""
    probability: float
    cases: list[Name]
    commit: CommitDetails | None
    example: Example | None


class Candidate(Record):
    name: Name
    label: Name
    """As reports show it: a commit's id is cut short."""
    calls: int
    passes: int
    attempts: int
    """Those on the cases that broke, or else on all, without errors that are not its own."""
    passed_over: str | None
    """Why it could not run."""


class Bisection(StudyResult):
    """What `bisect` found. Its attributes are the keys of `evalflow bisect --json`.

    Attributes:
        culprit: The first candidate that broke some cases, or `None`. For a commit, its full id.
        probability: That the culprit is right or, if there is none, that the likeliest suspect is.
        suspects: The candidates that may be the culprit, in order. Empty if the ends do not differ.
        calls: How many times a subject was called.
        conclusion: All of that in a sentence or two.
        exit_code: 0 if there is a culprit, and otherwise 3.
        ends_differ: Whether the last candidate was shown to do worse than the first.
        breaks: Each change that was found, the earliest first, with its `suspects`, `probability`,
            `cases`, its `commit` with the changed files, and an `example` before and after.
        unexplained: The cases that probably broke too, and not at any of `breaks`.
        candidates: Each one's `name`, `calls` and `passes`, and why it was `passed_over`.
        stopped: Why the search ended early.
        cost: The dollars that the subjects and judges reported, if they did.
        warnings: What a reader should know before believing it.
        format: The version of bisection.json.
        name: The evaluation's name.
        id: The name of its folder, and of its flow run.
        started: When it began.
        seconds: How long it took.
        folder: Where bisection.json and the run of each probe are.
        flow_run_id: The flow run's id in Prefect.
        url: The flow run in the Prefect UI, on a lasting server.

    Example:
        `print(bisect(evaluation, prompts).conclusion)`
    """

    format: Literal[1] = 1
    name: Name
    culprit: Name | None
    probability: float
    suspects: list[Name]
    calls: int
    conclusion: str
    exit_code: Literal[0, 3]
    ends_differ: bool
    breaks: list[Breakage]
    unexplained: list[Name]
    candidates: list[Candidate]
    stopped: str | None
    cost: float | None
    warnings: list[str]
    id: Name
    started: datetime
    seconds: float
    folder: str
    flow_run_id: Name
    url: str | None

    def __repr__(self) -> str:
        return f"<Bisection {self.name!r}: {self.conclusion}>"

    __str__ = __repr__

    def _document(self, form: Form) -> Document:
        labels = {each.name: each.label for each in self.candidates}
        ends = f"{self.candidates[0].label}..{self.candidates[-1].label}"
        spent = "" if self.cost is None else f", {dollars(self.cost)}"
        return Document(
            name(self.name),
            "Culprit found" if self.culprit else "No culprit",
            "good" if self.culprit else "warn",
            started=self.started,
            seconds=self.seconds,
            lead=[line(self.conclusion, 2_000)],
            warnings=self.warnings,
            sections=[_probed(self), *(_breakage(each, labels, form) for each in self.breaks)],
            facts_title="This search",
            facts=[
                Fact("Unexplained", names(self.unexplained, 20)),
                Fact("Range", [name(ends, 240), f", {count(len(labels) - 1, 'change')}"]),
                Fact("Calls", f"{self.calls:,}{spent}"),
                *locations(self.folder, "bisection.json", self.url),
            ],
        )


def _probed(found: Bisection) -> Section:
    blamed = {each.suspects[0] for each in found.breaks if len(each.suspects) == 1}
    suspects = set(found.suspects)

    def note(each: Candidate) -> Text:
        if each.name in blamed:
            return Span("broke them", tone="bad", bold=True)
        why = each.passed_over and f"passed over: {line(each.passed_over, 200)}"
        return Span(
            "; ".join(filter(None, ["suspect" * (each.name in suspects), why])), tone="warn"
        )

    columns: list[Column[Candidate]] = [
        Column("candidate", lambda each: name(each.label, 60), left=True),
        Column("calls", lambda each: f"{each.calls:,}"),
        Column(
            "broken cases passed" if found.breaks else "passed",
            lambda each: f"{each.passes:,} of {each.attempts:,}" if each.attempts else "-",
        ),
        Column("", note, left=True),
    ]
    rows = [each for each in found.candidates if each.calls or each.passed_over]
    return Section("Probed", [Table(rows, columns, 40, "with --json")], evident=True)


def _breakage(broke: Breakage, labels: dict[str, str], form: Form) -> Section:
    items = [Item("Broke", names(broke.cases, 10))]
    title = [names([labels[each] for each in broke.suspects])]
    if commit := broke.commit:
        title.append(f" {line(commit.title, 120)}")
        files = names(commit.files, 10, lambda file: Span(line(file, 120), "code"))
        items = [Item("By", line(f"{commit.author}, {commit.date}")), Item("Files", files), *items]
    if example := broke.example:
        items.append(Item("Example", name(example.case), details=list(_sides(example, form))))
    return Section(title, [Items.of(items)], key=True)


def _sides(example: Example, form: Form) -> Iterator[Text]:
    yield [soft("input  "), Span(line(preview(example.input, 200)), "code")]
    for side, attempt in (("before", example.before), ("after", example.after)):
        score = attempt.scores[example.scorer]
        status = Span(score.status, "status", score.status)
        yield [soft(f"{side:7}"), name(example.scorer), " ", status, " ", line(short_reason(score))]
        # Markdown goes to pull requests and to Prefect's database, where outputs do not belong.
        if form == "terminal" and attempt.error is None:
            yield soft(f"output {line(preview(attempt.output, 200))}")
            if tools := [call(step, 60) for step in attempt.steps or () if step.kind == "tool"]:
                yield soft(f"called {line(', '.join(tools))}")
