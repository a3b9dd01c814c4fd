"""An evaluation's runs over time, and notes on how steadily its cases pass."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, TextIO

from evalflow.core.experiment import RunFacts, Trend
from evalflow.core.values import as_text, count
from evalflow.reports.document import (
    Column,
    Document,
    Item,
    Items,
    Section,
    Span,
    Table,
    Tone,
    case_link,
    name,
    soft,
)
from evalflow.reports.terminal import print_document
from evalflow.reports.text import line, moment, percent

_NOTES_SHOWN = 15
_METRICS_SHOWN = 5


class Note(NamedTuple):
    """One thing to say about a case, with every scorer that it holds for."""

    case: str
    text: str
    scorers: list[str]

    def item(self) -> Item:
        return Item(case_link(self.case), self.text, tags=self.scorers)


def merge_notes(remarks: Iterable[tuple[str, str, str]]) -> list[Note]:
    """Each remark is a case, a text and a scorer. Those that differ only in scorer become one."""
    scorers: dict[tuple[str, str], list[str]] = {}
    for case, text, scorer in remarks:
        scorers.setdefault((case, text), []).append(scorer)
    return [Note(*key, names) for key, names in scorers.items()]


def print_history(evaluation: str, trend: Trend, file: TextIO | None = None) -> None:
    print_document(history_document(evaluation, trend), file)


def history_document(evaluation: str, trend: Trend) -> Document:
    approvals = [
        Item(
            [name(run.run_id), soft([" by ", name(given.by), f", {moment(given.at)}"])],
            line(given.reason or "no reason given", 2_000),
        )
        for run in reversed(trend.runs)
        if (given := run.approval)
    ]
    return Document(
        [name(evaluation), soft(f"  {count(len(trend.runs), 'run')}, newest first")],
        sections=[
            Section("Runs", [runs_table(trend)], evident=True),
            Section("Approvals", [Items.of(approvals)]),
            *steadiness(trend, _NOTES_SHOWN),
        ],
    )


def runs_table(trend: Trend) -> Table[RunFacts]:
    """The newest first."""
    runs = trend.runs[::-1]
    last_green = next((run for run in runs if run.green), None)

    def result(run: RunFacts) -> Span:
        word, tone = result_of(run)
        return Span("last green" if run is last_green and not run.approved else word, tone=tone)

    def value(metric: str, run: RunFacts) -> str:
        return f"{run.metrics[metric]:.4g}" if metric in run.metrics else "-"

    def about(run: RunFacts) -> str:
        return "" if run.about is None else line(as_text(run.about), 60)

    metrics = list(runs[0].metrics)[:_METRICS_SHOWN] if runs else []
    columns: list[Column[RunFacts]] = [
        Column("run", lambda run: name(run.run_id), left=True),
        Column("started", lambda run: moment(run.started), left=True),
        Column("result", result, left=True),
        Column("pass rate", lambda run: percent(run.pass_rate)),
        *(Column(name(metric, 20), partial(value, metric)) for metric in metrics),
        Column("about", about, left=True, shown=any(run.about is not None for run in runs)),
    ]
    return Table(runs, columns)


def steadiness(trend: Trend, most: int) -> list[Section]:
    """The cases that are failing, that failed for a while, and that flip most often."""
    failing = []
    for each in trend.failing:
        never = "" if each.ever_passed else "; no pass on record"
        text = f"{moment(each.started)}, {count(each.runs, 'run')}{never}"
        failing.append((each.case, text, each.scorer))
    remarks = {
        "Failing since": failing,
        "Failed, and then fixed": [
            (each.case, f"failed from {moment(each.first)} to {moment(each.last)}", each.scorer)
            for each in trend.episodes
        ],
        "Flakiest": [
            (
                each.case,
                f"{each.flips} flips; passed {each.passes} of {each.runs} runs",
                each.scorer,
            )
            for each in trend.flakiest
        ],
    }
    return [
        Section(title, [Items(merge_notes(found), Note.item, most, rest="")], beside="history")
        for title, found in remarks.items()
    ]


def result_of(run: RunFacts) -> tuple[str, Tone]:
    if not run.complete:
        return "partial", "warn"
    if run.inconclusive:
        return "no verdict", "warn"
    if run.approved:
        return "approved", "good"
    if run.held_back:
        return "passed, held back", "warn"
    return ("passed", "good") if run.passed else ("failed", "bad")
