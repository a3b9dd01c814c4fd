"""What a calibration found, and its Markdown."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from evalflow.core.record import Record
from evalflow.core.values import count, preview
from evalflow.judges.base import Thresholds

RISK = 0.05
"""The chance of a false claim, that a scorer has changed or that a bound holds."""


class Agreement(Record):
    """Verdicts against labels at one set of thresholds. Errors and skips are not counted."""

    thresholds: Thresholds | None
    """`None` for a scorer that asks no judge."""
    agree: int
    unsure: int
    disagree: int
    false_passes: int
    """Those of `disagree` that pass what is labelled bad."""
    balanced_accuracy: float | None
    """Like kappa and the gate, it reads unsure as not passing."""
    kappa: float | None


class Disagreement(Record):
    """An output that the scorer passes or fails against its label."""

    case: str
    label: bool
    input: Any
    output: Any
    reason: str
    """The scorer's explanation."""
    label_reason: str


class SinceLabelling(Record):
    """Today's verdicts against those that the scorer gave when the outputs were labelled."""

    outputs: int
    agreed: int
    """How many agreed with their labels then."""
    better: int
    worse: int
    p_value: float
    """The chance of so uneven a split between `better` and `worse`, if neither is likelier."""


class ScorerCalibration(Record):
    """One scorer's agreement with its labels, at several thresholds."""

    judge: str | None
    model: str | None
    by: Literal["yes", "sure"] | None
    """Whether `yes` and `no` decide this scorer, or `sure`. `None` if it asks no judge."""
    labelled: int
    errors: int
    first_error: str | None
    skipped: int
    examples: int = 0
    """Labelled outputs that are left out, because the judge is shown their labels."""
    table: list[Agreement]
    current: Agreement
    members: dict[str, Agreement] = Field(default_factory=dict)
    """If the judge is a panel: each member by itself."""
    disagreeing: list[str]
    """The cases that confidently disagree at the current thresholds."""
    disagreements: list[Disagreement] = Field(default_factory=list)
    since_labelling: SinceLabelling | None = None
    suggested: Agreement | None
    """The suggested thresholds, measured on the rows that chose them, so too favourably."""
    held_out: Agreement | None = None
    """What to expect of the suggestion: each row is decided by thresholds fitted without it."""
    override: str | None
    """A Python expression that sets the suggested thresholds."""
    note: str


class Calibration(Record):
    """The result of `calibrate`.

    Args:
        name: The evaluation's name.
        max_error: The bound on disagreement that was asked for, if any.
        scorers: The agreement and the suggested thresholds of each labelled scorer, by name.
        warnings: Which labels could not be used, and why.
    """

    name: str
    max_error: float | None
    scorers: dict[str, ScorerCalibration]
    warnings: list[str] = Field(default_factory=list)

    def markdown(self) -> str:
        """Return a table and a suggestion for each scorer, as Markdown."""
        blocks = [f"# Calibration of {_code(self.name)}"]
        blocks += (f"Warning: {_code(warning, 500)}" for warning in self.warnings)
        for name, scorer in self.scorers.items():
            blocks += [f"## {_code(name)}", *_blocks(scorer)]
        return "\n\n".join(blocks) + "\n"


def _blocks(scorer: ScorerCalibration) -> Iterator[str]:
    judge = _code(f"{scorer.judge} {scorer.model or ''}".strip()) if scorer.judge else "code"
    examples = f", {scorer.examples:,} shown to the judge as examples" if scorer.examples else ""
    yield (
        f"{count(scorer.labelled, 'label')}, judged by {judge}. Left out below: "
        f"{count(scorer.errors, 'error')}, {scorer.skipped:,} skipped{examples}."
    )
    if scorer.since_labelling:
        yield _since(scorer.since_labelling)
    if scorer.first_error:
        yield f"The first error: {_code(scorer.first_error)}"
    lines = [
        "| thresholds | agree | unsure | disagree | false passes | balanced accuracy | kappa |",
        "|---|--:|--:|--:|--:|--:|--:|",
        *(_line(scorer, line) for line in scorer.table),
        _line(scorer, scorer.current, "**now** "),
    ]
    for name, member in scorer.members.items():
        lines.append(_line(scorer, member, _code(name.replace("|", "/"))))
    if scorer.suggested:
        lines.append(_line(scorer, scorer.suggested, "**suggested** "))
    if scorer.held_out:
        lines.append(_line(scorer, scorer.held_out, "**suggested, on held-out rows**", bars=False))
    yield "\n".join(lines)
    if scorer.disagreements:
        yield "Disagreeing now:"
        yield "\n".join(map(_disagreement, scorer.disagreements))
    yield scorer.note
    if scorer.override:
        for_judge = scorer.override.startswith(Thresholds.__name__)
        if for_judge:
            yield "Give this scorer's judge these `thresholds=`:"
        else:
            yield "Use this scorer, with any `judge=`, `guidance=` and `examples=` that it has:"
        yield f"```python\n{scorer.override}\n```"


def _since(change: SinceLabelling) -> str:
    now = change.agreed + change.better - change.worse
    if not change.better + change.worse:
        return f"Since labelling: no change. It agrees on {now:,} of {change.outputs:,}."
    way = "better" if now > change.agreed else "worse"
    finding = f"**{way}**" if change.p_value <= RISK else "no clear change"
    return (
        f"Since labelling: {finding}. It agreed on {change.agreed:,} of {change.outputs:,}, and "
        f"now on {now:,} ({change.better:,} gained, {change.worse:,} lost; "
        f"p = {change.p_value:.2g})."
    )


def _disagreement(row: Disagreement) -> str:
    verdicts = "fails, but is labelled pass" if row.label else "passes, but is labelled fail"
    lines = [f"- {_code(row.case)} {verdicts}"]
    lines += (f"  - {name}: {_code(getattr(row, name), 400)}" for name in ("input", "output"))
    reasons = {"the scorer's reason": row.reason, "the label's reason": row.label_reason}
    lines += (f"  - {whose}: {_code(reason, 400)}" for whose, reason in reasons.items() if reason)
    return "\n".join(lines)


def _line(scorer: ScorerCalibration, line: Agreement, label: str = "", bars: bool = True) -> str:
    shown = ""
    if bars and (at := line.thresholds):
        shown = f"sure={at.sure:g}" if scorer.by == "sure" else f"yes={at.yes:g}, no={at.no:g}"
    counts = (f"{n:,}" for n in (line.agree, line.unsure, line.disagree, line.false_passes))
    rates = ("–" if x is None else f"{x:.2f}" for x in (line.balanced_accuracy, line.kappa))
    return f"| {' | '.join([(label + shown).strip(), *counts, *rates])} |"


def _code(value: object, most: int = 200) -> str:
    """Users' text on one line, in a code span that it cannot close."""
    line = preview(value, most)
    if isinstance(value, str) and value.strip():
        line = line[1:].removesuffix('"')
        line = re.sub(r'\\(["\\])', r"\1", line)  # quotes need no escape here
    line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    longest = max(map(len, re.findall("`+", line)), default=0)
    return f"{'`' * (longest + 1)} {line} {'`' * (longest + 1)}" if longest else f"`{line}`"
