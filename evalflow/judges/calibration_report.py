"""What calibration found."""

import re
from collections.abc import Iterator
from typing import Literal

from evalflow.judges.thresholds import Thresholds
from evalflow.model.record import Record
from evalflow.model.values import count, preview

_CASES_NAMED = 10


class Agreement(Record):
    """Verdicts against labels at one set of bars. Errors and skips are in none of these."""

    thresholds: Thresholds
    agree: int
    unsure: int
    disagree: int
    false_passes: int
    """Those of `disagree` that pass what is labelled bad."""
    balanced_accuracy: float | None
    """Like kappa and the gate, it reads unsure as not passing."""
    kappa: float | None


class ScorerCalibration(Record):
    judge: str
    model: str | None
    by: Literal["yes", "sure"]
    """Whether `yes` and `no` decide this scorer, or `sure`."""
    labelled: int
    errors: int
    first_error: str | None
    skipped: int
    table: list[Agreement]
    current: Agreement
    disagreeing: list[str]
    """The cases that confidently disagree at the current bars."""
    suggested: Agreement | None
    override: str | None
    """A Python expression that sets the suggested bars."""
    note: str


class Calibration(Record):
    name: str
    max_error: float | None
    scorers: dict[str, ScorerCalibration]

    def markdown(self) -> str:
        blocks = [f"# Calibration of {_code(self.name)}"]
        for name, scorer in self.scorers.items():
            blocks += [f"## {_code(name)}", *_blocks(scorer)]
        return "\n\n".join(blocks) + "\n"


def _blocks(scorer: ScorerCalibration) -> Iterator[str]:
    judge = _code(f"{scorer.judge} {scorer.model or ''}".strip())
    yield (
        f"{count(scorer.labelled, 'label')}, judged by {judge}. Left out below: "
        f"{count(scorer.errors, 'error')}, {scorer.skipped:,} skipped."
    )
    if scorer.first_error:
        yield f"The first error: {_code(scorer.first_error)}"
    lines = [
        "| bars | agree | unsure | disagree | false passes | balanced accuracy | kappa |",
        "|---|--:|--:|--:|--:|--:|--:|",
        *(_line(scorer, line) for line in scorer.table),
        _line(scorer, scorer.current, "**now** "),
    ]
    if scorer.suggested:
        lines.append(_line(scorer, scorer.suggested, "**suggested** "))
    yield "\n".join(lines)
    if scorer.disagreeing:
        more = len(scorer.disagreeing) - _CASES_NAMED
        named = ", ".join(map(_code, scorer.disagreeing[:_CASES_NAMED]))
        yield f"Disagreeing now: {named}{f' and {more:,} more' if more > 0 else ''}."
    yield scorer.note
    if scorer.override:
        for_judge = scorer.override.startswith(Thresholds.__name__)
        yield "Give this scorer's judge these `thresholds=`:" if for_judge else "Use this scorer:"
        yield f"```python\n{scorer.override}\n```"


def _line(scorer: ScorerCalibration, line: Agreement, label: str = "") -> str:
    bars = line.thresholds
    shown = f"sure={bars.sure:g}" if scorer.by == "sure" else f"yes={bars.yes:g}, no={bars.no:g}"
    counts = (f"{n:,}" for n in (line.agree, line.unsure, line.disagree, line.false_passes))
    rates = ("–" if x is None else f"{x:.2f}" for x in (line.balanced_accuracy, line.kappa))
    return f"| {' | '.join([label + shown, *counts, *rates])} |"


def _code(text: str) -> str:
    """Users' text on one line, in a code span that it cannot close."""
    line = preview(text, 200).removeprefix('"').removesuffix('"')
    longest = max(map(len, re.findall("`+", line)), default=0)
    return f"{'`' * (longest + 1)} {line} {'`' * (longest + 1)}" if longest else f"`{line}`"
