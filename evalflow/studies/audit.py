"""The audit: asks whether an evaluation can fail, by scoring stand-ins for its subject."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import computed_field

from evalflow import engine
from evalflow.core.attempt import Reply, Turn
from evalflow.core.case import Case
from evalflow.core.experiment import Experiment, Outcome
from evalflow.core.fingerprint import digest
from evalflow.core.record import Record
from evalflow.core.report import RunRecord
from evalflow.core.values import count
from evalflow.engine.lookup import find_last_green
from evalflow.reports.document import (
    Block,
    Column,
    Document,
    Form,
    Item,
    Items,
    Paragraph,
    Section,
    Span,
    Table,
    Tone,
    name,
    names,
    soft,
)
from evalflow.reports.text import label, line, listing
from evalflow.run import Plan, PlannedCase, make_plan
from evalflow.run.cases import jobs_for
from evalflow.run.gating import plan_gate
from evalflow.run.loader import check_not_loading
from evalflow.run.plan import Source
from evalflow.run.state import ProgressListener
from evalflow.run.study import StudyResult
from evalflow.settings import EvaluationArguments, Given, Settings
from evalflow.store.runs import Results
from evalflow.studies import Execute, run_to_the_end
from evalflow.subjects import Subject, Trace
from evalflow.subjects.context import current_context
from evalflow.subjects.conversations import Conversation
from evalflow.subjects.harness import Harness

EVASIVE = "I don't know."
_OUTPUTS = {
    "silent": "empty text",
    "echo": "the input",
    "evasive": '"I don\'t know."',
    "shuffled": "another case's expected output",
}
_CASES_NAMED = 30


class StandIn(Record):
    """How one stand-in for the subject did."""

    passed: bool
    """It passed the gate."""
    inconclusive: bool
    """The gate gave no verdict on it."""
    cases: list[str]
    """The cases that it passed."""
    errors: list[str]
    """The scorers' errors, each once."""
    folder: str

    @classmethod
    def of(cls, run: RunRecord) -> Self:
        errors = dict.fromkeys(
            f"scorer {label(scorer)}: {line(score.explanation)}"
            for case in run.cases
            for scorer, score in case.scores.items()
            if score.status == "error"
        )
        return cls(
            passed=run.passed,
            inconclusive=run.exit_code == 3,
            cases=[case.name for case in run.cases if case.passed],
            errors=list(errors)[:20],
            folder=run.folder,
        )


class Audit(StudyResult):
    """The result of `audit`.

    Attributes:
        name: The evaluation's name.
        cases: How many cases it has.
        stand_ins: For `silent`, `echo`, `evasive` and `shuffled`: whether it `passed` the gate,
            the `cases` that it passed, the scorers' `errors`, and the `folder` of its report.
        never_missed: The scorers that failed no stand-in on any case.
    """

    name: str
    cases: int
    stand_ins: dict[str, StandIn]
    never_missed: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_code(self) -> int:
        """1 if a stand-in passed the gate, 3 if errors were all that stopped one, and else 0."""
        stand_ins = self.stand_ins.values()
        if any(each.passed for each in stand_ins):
            return 1
        return 3 if any(each.inconclusive for each in stand_ins) else 0

    def _document(self, form: Form) -> Document:
        return audit_document(self)


def audit(evaluation: EvaluationArguments) -> Audit:
    """Find out whether an evaluation can fail, by scoring four stand-ins for its subject.

    They answer with empty text, the input, "I don't know." and another case's expected output, and
    take no steps. The subject is never called and no history is written, but judges are asked.

    Args:
        evaluation: The evaluation to audit. Its limits and its baseline apply.

    Returns:
        Which stand-ins pass the gate, which cases each passes, and the scorers that none misses.

    Example:
        `assert not any(each.passed for each in audit(evaluation).stand_ins.values())`
    """
    check_not_loading()
    return run_audit(evaluation, {}, engine.execute)


def run_audit(
    evaluation: EvaluationArguments,
    given: Given,
    execute: Execute,
    progress: ProgressListener | None = None,
) -> Audit:
    plan = _plan(evaluation, given)
    cases = [planned.case for planned in plan.cases]
    outputs = {
        "silent": ["" for _ in cases],
        "echo": [case.input for case in cases],
        "evasive": [EVASIVE for _ in cases],
        "shuffled": _shuffled(cases),
    }
    reports = {
        name: run_to_the_end(_answering(plan, name, answers), execute, progress)
        for name, answers in outputs.items()
    }
    summaries = [item for report in reports.values() for item in report.scorers.items()]
    caught = {name for name, summary in summaries if summary.fail or summary.unsure}
    unjudged = {each.name for each in plan.scorers if any(map(each.lacks_judge, cases))}
    return Audit(
        name=plan.name,
        cases=len(cases),
        stand_ins={name: StandIn.of(report) for name, report in reports.items()},
        never_missed=[each.name for each in plan.scorers if each.name not in caught | unjudged],
    )


def _plan(evaluation: EvaluationArguments, given: Given) -> Plan:
    """The evaluation with its limits and its baseline, but in no history."""
    plan = make_plan(evaluation, {**given, "repeats": 1, "throttle": 0}, history=False)
    baseline = _baseline(plan, Settings.of(evaluation, given))
    limits = replace(plan.gate.limits, strict=False)
    return replace(
        plan,
        harness=Harness(plan.harness.environment),
        cases=[PlannedCase(each.case, jobs_for([each.case])) for each in plan.cases],
        gate=replace(plan.gate, limits=limits, baseline=baseline, baseline_name="the baseline"),
        results=Results(plan.results.location / "audits"),
        command=None,
    )


def _baseline(plan: Plan, settings: Settings) -> Experiment | None:
    """What a run would be compared with. Until there is one, a run in which every case passed."""
    gate = plan_gate(settings, replace(plan.gate.limits, strict=False), None, plan.redact, [])
    if not (gate.last_green or gate.baseline_name):
        return None
    if found := find_last_green(plan.name) if gate.last_green else gate.baseline:
        return found
    passed = Outcome(passed=True, value=1)
    outcomes = {
        each.case.name: {x.name: passed for x in plan.scorers if x.skips(each.case) is None}
        for each in plan.cases
    }
    return Experiment(name=plan.name, cases=outcomes)


class _Answers(Subject):
    """Gives each case its prepared output, takes no steps, and leaves the environment as it is."""

    def __init__(self, name: str, outputs: Mapping[str, Any], talks: bool) -> None:
        self.source, self._outputs, self._talks = name, outputs, talks

    async def respond(self, input: Any, trace: Trace) -> Reply:
        context = current_context.get()
        assert context is not None
        output, trace.observed, trace.covered = self._outputs[context.case.name], True, True
        if self._talks:
            context.note(turns=[Turn("user", input), Turn("agent", output)], ended="user")
        return Reply(output, retrieved_refs=[])


def _answering(plan: Plan, stand_in: str, outputs: Sequence[Any]) -> Plan:
    by_case = {each.case.name: output for each, output in zip(plan.cases, outputs, strict=True)}
    subject = _Answers(stand_in, by_case, talks=isinstance(plan.subject, Conversation))
    return replace(plan, name=f"{plan.name} audit {stand_in}", source=Source(subject=subject))


def _shuffled(cases: Sequence[Case]) -> list[Any]:
    """For each case, the expected output of the next case that expects something else.

    Without `expected_output`, the words that a case must mention stand for it.
    """
    expected = [
        case.expected_output if case.has("expected_output") else " ".join(case.must_mention) or None
        for case in cases
    ]
    keys = [digest(each) for each in expected]
    answers = {key: each for key, each in zip(keys, expected, strict=True) if each is not None}
    order = list(answers)
    following = dict(zip(order, order[1:] + order[:1], strict=True))
    others = (following.get(key, order[0]) if order else key for key in keys)
    return ["" if other == key else answers[other] for key, other in zip(keys, others, strict=True)]


def audit_document(audit: Audit) -> Document:
    stand_ins = audit.stand_ins
    fooled = [who for who, each in stand_ins.items() if each.passed]
    verdicts: dict[int, tuple[str, Tone, str]] = {
        0: ("Can fail", "good", "No stand-in for the subject passes the gate."),
        1: ("Cannot fail", "bad", f"The gate passes {listing(fooled)}."),
        3: ("No verdict", "warn", "A stand-in gave no verdict, so the gate may not stop it."),
    }
    verdict, tone, lead = verdicts[audit.exit_code]
    columns: list[Column[str]] = [
        Column("stand-in", str, left=True),
        Column("output", lambda who: _OUTPUTS[who], left=True),
        Column("gate", lambda who: _gate(stand_ins[who]), left=True),
        Column("cases passed", lambda who: f"{len(stand_ins[who].cases):,} of {audit.cases:,}"),
    ]
    errors = list(dict.fromkeys(error for each in stand_ins.values() for error in each.errors))
    sections = [
        Section("Stand-ins", [Table(list(stand_ins), columns)], evident=True),
        _passed_cases(audit),
        _never_missed(audit.never_missed),
        Section("Errors", [Items(errors, Item, rest="with --json")]),
    ]
    return Document(name(audit.name), verdict, tone, lead=[lead], sections=sections)


def _gate(stand_in: StandIn) -> Span:
    if stand_in.inconclusive:
        return Span("no verdict", tone="warn")
    return Span("passes", tone="bad", bold=True) if stand_in.passed else Span("fails", tone="good")


def _passed_cases(audit: Audit) -> Section:
    passed_by: dict[str, list[str]] = {}
    for who, each in audit.stand_ins.items():
        for case in each.cases:
            passed_by.setdefault(case, []).append(who)

    def item(case: str) -> Item:
        return Item(name(case), tags=passed_by[case])

    title = f"{count(len(passed_by), 'case')} that a stand-in passes"
    return Section(title, [Items(list(passed_by), item, _CASES_NAMED, "with --json")])


def _never_missed(scorers: list[str]) -> Section:
    caution = soft("The audit does not show that these can fail.")
    blocks: list[Block] = [Paragraph(names(scorers, 20)), Paragraph(caution)]
    return Section("Scorers that no stand-in misses", blocks if scorers else [])
