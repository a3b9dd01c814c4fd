"""`Generation`: the cases that were written, and how it is shown."""

import shlex
from collections.abc import Iterator

from pydantic import Field, computed_field, field_serializer

from evalflow.core.case import Case
from evalflow.core.origin import program
from evalflow.core.report import JudgeActivity
from evalflow.core.values import count
from evalflow.reports.document import (
    Column,
    Document,
    Fact,
    Form,
    Section,
    Span,
    Table,
    locations,
    name,
)
from evalflow.reports.text import judge_work
from evalflow.run.study import StudyResult
from evalflow.studies.generate.checks import REASONS


class Generation(StudyResult):
    """The result of `generate_cases`. It iterates over its cases, so it can be given as `data`.

    Attributes:
        docs: The folder of documents.
        cases: Those that passed every check. In JSON, their number.
        asked_for: How many cases were asked for.
        thrown_away: How many others the model wrote, by the reason why each was not kept.
        passages: How many passages there are to ask about.
        passages_covered: How many of them have a case.
        file: Where the cases were written, if they were.
        stopped: Why it did not finish. Then no file is written, and the same call goes on.
        judging: The requests, the cached answers and the cost.
        warnings: What else went wrong, such as the last request that failed.
        flow_run_id: The id of its flow run in Prefect.
        flow_run_url: That run's page, on a server that has a UI.

    Example:
        `assert generate_cases("docs", "cases.jsonl").exit_code == 0`
    """

    docs: str
    cases: list[Case] = Field(repr=False)
    asked_for: int
    thrown_away: dict[str, int]
    passages: int
    passages_covered: int
    file: str | None
    stopped: str | None
    judging: JudgeActivity
    warnings: list[str]
    flow_run_id: str
    flow_run_url: str | None

    def __iter__(self) -> Iterator[Case]:  # type: ignore[override]
        return iter(self.cases)

    def __len__(self) -> int:
        return len(self.cases)

    @field_serializer("cases")
    def _count(self, cases: list[Case]) -> int:
        return len(cases)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_code(self) -> int:
        """3 if there are fewer cases than were asked for, and else 0."""
        return 3 if len(self.cases) < self.asked_for else 0

    @property
    def conclusion(self) -> str:
        """What came of it, in a sentence or two."""
        refusals = sum(bool(case.expect_refusal) for case in self.cases)
        made = f"{len(self.cases):,} of {count(self.asked_for, 'case')}, {refusals:,} unanswerable"
        if self.stopped:
            return (
                f"Stopped at {made}: {self.stopped.rstrip('.')}. No file was written. Run it "
                "again to go on: cached replies are not paid for twice."
            )
        covered = f"{made}, on {self.passages_covered:,} of {count(self.passages, 'passage')}."
        if not self.exit_code or next(iter(self.thrown_away), None) == "failed_request":
            return covered
        return f"{covered} Ask for fewer, add documents, or try a stronger model."

    def _document(self, form: Form) -> Document:
        thrown = self.thrown_away
        columns: list[Column[str]] = [
            Column("thrown away because", REASONS.__getitem__, left=True),
            Column("count", lambda reason: f"{thrown[reason]:,}"),
        ]
        verdict = "Stopped" if self.stopped else "Too few cases" if self.exit_code else "Generated"
        return Document(
            name(self.docs),
            verdict,
            "warn" if self.exit_code else "good",
            lead=[self.conclusion],
            warnings=self.warnings,
            sections=[Section("Thrown away", [Table(list(thrown), columns)], evident=True)],
            facts=[
                Fact("Model", judge_work(self.judging)),
                Fact("Cases", self.file and Span(self.file, "code")),
                Fact("Review", self.file and Span(review_command(self.file), "command")),
                *locations(None, "", self.flow_run_url),
            ],
        )


def review_command(file: str) -> str:
    return shlex.join([program("evalflow"), "label", file])
