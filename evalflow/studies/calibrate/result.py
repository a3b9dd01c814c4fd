"""What a calibration found, and its Markdown."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any, Literal

from pydantic import Field

from evalflow.core.record import Record
from evalflow.core.values import as_text, count
from evalflow.judges.base import Thresholds
from evalflow.reports.document import (
    Block,
    Column,
    Document,
    Item,
    Items,
    Paragraph,
    Section,
    Span,
    Table,
    Text,
    name,
)
from evalflow.reports.markdown import markdown
from evalflow.reports.text import label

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
        sections = [Section(name(key), list(_blocks(each))) for key, each in self.scorers.items()]
        title: Text = ["Calibration of ", name(self.name)]
        return markdown(Document(title, warnings=self.warnings, sections=sections))


def _blocks(scorer: ScorerCalibration) -> Iterator[Block]:
    judge = name(f"{scorer.judge} {scorer.model or ''}".strip()) if scorer.judge else "code"
    examples = f", {scorer.examples:,} shown to the judge as examples" if scorer.examples else ""
    left_out = f"Left out below: {count(scorer.errors, 'error')}, {scorer.skipped:,} skipped"
    labels = count(scorer.labelled, "label")
    yield Paragraph([f"{labels}, judged by ", judge, f". {left_out}{examples}."])
    if scorer.since_labelling:
        yield Paragraph(_since(scorer.since_labelling))
    if scorer.first_error:
        yield Paragraph(["The first error: ", _code(scorer.first_error)])
    yield _table(scorer)
    for member, own in scorer.members.items():
        if (errors := _decided(scorer.current) - _decided(own)) > 0:
            yield Paragraph([name(member), f" had {count(errors, 'error')}, left out of its line."])
    if wrong := scorer.disagreements:
        yield Paragraph(f"Disagreeing now: {len(wrong):,}. The JSON report has each in full.")
        yield Items(wrong, _disagreement)
    yield Paragraph(scorer.note)
    if scorer.override:
        advice = "Use this scorer, with any judge, guidance and examples that it has:"
        if scorer.override.startswith(Thresholds.__name__):
            advice = "Give this scorer's judge these thresholds:"
        yield Items.of([Item(advice, excerpt=[scorer.override])])


def _decided(agreement: Agreement) -> int:
    return agreement.agree + agreement.unsure + agreement.disagree


def _table(scorer: ScorerCalibration) -> Block:
    def row(title: str, agreement: Agreement) -> tuple[Text, Agreement]:
        if (at := agreement.thresholds) is None:
            return title, agreement
        shown = f"sure={at.sure:g}" if scorer.by == "sure" else f"yes={at.yes:g}, no={at.no:g}"
        return [title and f"{title} ", Span(shown, "code")], agreement

    rows = [*(row("", each) for each in scorer.table), row("now", scorer.current)]
    rows += [(name(member), each) for member, each in scorer.members.items()]
    if scorer.suggested and scorer.held_out:
        rows += [
            row("suggested", scorer.suggested),
            ("suggested, on held-out rows", scorer.held_out),
        ]
    columns: list[Column[tuple[Text, Agreement]]] = [Column("thresholds", itemgetter(0), left=True)]
    for field in ("agree", "unsure", "disagree", "false_passes", "balanced_accuracy", "kappa"):
        columns.append(Column(field.replace("_", " "), partial(_figure, field)))
    return Table(rows, columns)


def _figure(field: str, row: tuple[Text, Agreement]) -> str:
    number = getattr(row[1], field)
    return "-" if number is None else f"{number:,}" if isinstance(number, int) else f"{number:.2f}"


def _since(change: SinceLabelling) -> str:
    now = change.agreed + change.better - change.worse
    if not change.better + change.worse:
        return f"Since labelling: no change. It agrees on {now:,} of {change.outputs:,}."
    way = "better" if now > change.agreed else "worse"
    return (
        f"Since labelling: {way if change.p_value <= RISK else 'no clear change'}. It agreed on "
        f"{change.agreed:,} of {change.outputs:,}, and now on {now:,} ({change.better:,} gained, "
        f"{change.worse:,} lost; p = {change.p_value:.2g})."
    )


def _disagreement(row: Disagreement) -> Item:
    verdicts = "fails, but is labelled pass" if row.label else "passes, but is labelled fail"
    reasons = {"the scorer's reason": row.reason, "the label's reason": row.label_reason}
    shown = {"input": row.input, "output": row.output} | {k: x for k, x in reasons.items() if x}
    return Item(name(row.case), verdicts, details=[[f"{k}: ", _code(x)] for k, x in shown.items()])


def _code(value: object) -> Span:
    return Span(label(as_text(value), 400), "code")
