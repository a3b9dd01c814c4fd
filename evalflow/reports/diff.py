"""Two runs side by side, for `evalflow diff`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TextIO

from pydantic_core import to_json

from evalflow.core.attempt import AttemptResult
from evalflow.core.experiment import Fingerprints
from evalflow.core.report import CaseResult, RunRecord
from evalflow.core.score import Score
from evalflow.core.values import count
from evalflow.gate.baseline import edited
from evalflow.gate.difference import between
from evalflow.reports.attempts import worst_attempt
from evalflow.reports.differences import align, compare
from evalflow.reports.document import (
    Block,
    Document,
    Item,
    Items,
    Paragraph,
    Section,
    Span,
    Text,
    Tone,
    name,
    names,
    soft,
)
from evalflow.reports.terminal import print_document
from evalflow.reports.text import call, label, line
from evalflow.reports.view import ReportView, difference_facts

_IN_FULL = 50
_LONGEST_OUTPUT = 4_000
_SIGNS = _OLD, _NEW = Span("- ", tone="bad"), Span("+ ", tone="good")
_TONES: dict[str, Tone] = {"broke": "bad", "fixed": "good", "changed": "warn"}


class _Flip(NamedTuple):
    """A case whose result is not the same in both runs."""

    old: CaseResult
    new: CaseResult
    scorers: list[str]
    """Those on which it flipped. None did if only the pass rule changed its mind."""

    @property
    def kind(self) -> str:
        moves = {(_kind(self.old.scores[s]), _kind(self.new.scores[s])) for s in self.scorers}
        if ("pass", "miss") in moves or (self.old.passed and not self.new.passed):
            return "broke"
        fixed = ("miss", "pass") in moves or (not moves and self.new.passed)
        return "fixed" if fixed else "changed"


def print_diff(old: RunRecord, new: RunRecord, file: TextIO | None = None) -> None:
    print_document(diff_document(old, new), file)


def diff_html(old: RunRecord, new: RunRecord) -> str:
    from evalflow.reports.html import html  # jinja2 is slow to import

    return html(replace(diff_document(old, new), title=["What changed in ", name(new.name)]))


def diff_json(old: RunRecord, new: RunRecord) -> str:
    before, after = ({case.name: case for case in run.cases} for run in (old, new))
    found = {
        "format": 1,
        "old": old.run_id,
        "new": new.run_id,
        "difference": between(old, new),
        "added": [case for case in after if case not in before],
        "removed": [case for case in before if case not in after],
        "cases": [{"name": x.new.name, "kind": x.kind, **x._asdict()} for x in _flips(old, new)],
    }
    return to_json(found, indent=2).decode()


def _flips(old: RunRecord, new: RunRecord) -> list[_Flip]:
    before = {case.name: case for case in old.cases}
    pairs = (_flip(before[case.name], case) for case in new.cases if case.name in before)
    return sorted(filter(None, pairs), key=lambda flip: flip.kind)


def diff_document(old: RunRecord, new: RunRecord) -> Document:
    shared = {case.name for case in old.cases} & {case.name for case in new.cases}
    flips = _flips(old, new)
    kinds = [flip.kind for flip in flips]
    tally = ", ".join(f"{kinds.count(kind):,} {kind}" for kind in dict.fromkeys(kinds))
    overall = f"Of {count(len(shared), 'case')} in both runs, {tally or 'none flipped'}."
    changes = [Item(*fact) for fact in difference_facts(between(old, new)).items()]
    changes += [*_only_in("old", old, new), *_only_in("new", new, old)]
    rest = [Item([flip.kind, "  ", name(flip.new.name)]) for flip in flips[_IN_FULL:]]
    return Document(
        title="",
        sections=[
            Section("", [Items.of([_run(_OLD, old, new), _run(_NEW, new, new)])]),
            Section("", [Paragraph(overall), Items.of(changes)]),
            *(_case(flip, old, new) for flip in flips[:_IN_FULL]),
            Section("The rest, by name", [Items.of(rest)]),
        ],
    )


def _run(sign: Span, run: RunRecord, new: RunRecord) -> Item:
    view = ReportView(run)
    # A baseline file has outcomes, but no verdict.
    verdict = "" if run.run_id == new.baseline else f"  {view.verdict.upper()}"
    title: Text = [sign, name(run.name), " ", name(run.run_id), Span(verdict, tone=view.tone)]
    return Item(title, details=[" ".join([view.tally, *view.caveats])])


def _kind(score: Score) -> str:
    return "miss" if score.missed else score.status


def _flip(old: CaseResult, new: CaseResult) -> _Flip | None:
    scorers = [
        name
        for name, score in new.scores.items()
        if name in old.scores and _kind(old.scores[name]) != _kind(score)
    ]
    return _Flip(old, new, scorers) if scorers or old.passed != new.passed else None


def _only_in(side: str, run: RunRecord, other: RunRecord) -> Iterator[Item]:
    known = {case.name for case in other.cases}
    if cases := [case.name for case in run.cases if case.name not in known]:
        yield Item(f"Cases only in the {side} run", names(cases))
    if scorers := [scorer for scorer in run.scorers if scorer not in other.scorers]:
        yield Item(f"Scorers only in the {side} run", names(scorers))


def _case(flip: _Flip, old: RunRecord, new: RunRecord) -> Section:
    scorer = flip.scorers[0] if flip.scorers else None
    first, second = worst_attempt(flip.old, scorer), worst_attempt(flip.new, scorer)
    blocks: list[Block] = []
    last_pass = flip.new.last_pass if old.outcomes_only else None
    if last_pass:
        first = last_pass.attempt
        blocks.append(Paragraph(soft(["The old output is from run ", name(last_pass.run_id), "."])))
    items = [_scores(flip, each) for each in flip.scorers]
    if not new.outcomes_only and (last_pass or not old.outcomes_only):
        blocks.append(Paragraph(Span(_cause(flip, old, new, first, second), tone="accent")))
        if not old.outcomes_only:
            items += _edits_to_case(flip.old, flip.new)
        items += _attempts(first, second)
    title: Text = [Span(flip.kind.upper(), tone=_TONES[flip.kind]), "  ", name(flip.new.name)]
    return Section(title, [*blocks, Items.of(items)])


def _scores(flip: _Flip, scorer: str) -> Item:
    sides: list[Text] = []
    for sign, case in zip(_SIGNS, (flip.old, flip.new), strict=True):
        score = case.scores[scorer]
        reason = f": {line(score.explanation, 600)}" if score.explanation else ""
        sides.append([sign, score.status, reason])
    return Item(name(scorer), details=sides)


def _edits_to_case(old: CaseResult, new: CaseResult) -> Iterator[Item]:
    if old.input != new.input:
        yield _values("input", old.input, new.input)
    if old.expected_output != new.expected_output:
        yield _values("expected output", old.expected_output, new.expected_output)


def _attempts(old: AttemptResult, new: AttemptResult) -> Iterator[Item]:
    yield _values("output", _output(old), _output(new))
    if _differ(old.state, new.state):
        yield _values("state", old.state, new.state)
    if old.context != new.context:
        yield _values("context", old.context, new.context)
    if old.steps or new.steps:
        yield _lists("steps", _calls(old), _calls(new))
    if old.retrieved_refs or new.retrieved_refs:
        yield _lists("retrieved", _refs(old), _refs(new))


def _cause(
    flip: _Flip, old: RunRecord, new: RunRecord, first: AttemptResult, second: AttemptResult
) -> str:
    now = new.experiment.fingerprints or Fingerprints()
    edits = (edited(old.experiment, now, flip.new.name, scorer) for scorer in flip.scorers or [""])
    changed = dict.fromkeys(part for parts in edits for part in parts)
    differs = {
        "output": _differ(_output(first), _output(second)),
        "steps": _calls(first) != _calls(second),
        "state": _differ(first.state, second.state),
        "context": (first.context, _refs(first)) != (second.context, _refs(second)),
    }
    if parts := [*changed, *(part for part, yes in differs.items() if yes)]:
        return f"The {' and the '.join(parts)} changed."
    if not flip.scorers:
        return "No score flipped: the pass rule or the set of scorers changed."
    return "The output and steps are the same, and no edit is on record: the score itself varies."


def _differ(old: object, new: object) -> bool:
    # As JSON, because in Python 1 equals True.
    return json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True)


def _output(attempt: AttemptResult) -> object:
    return attempt.output if attempt.error is None else f"(error) {attempt.error}"


def _calls(attempt: AttemptResult) -> list[str]:
    return [
        call(step, _LONGEST_OUTPUT) + ("" if step.error is None else f" failed: {line(step.error)}")
        for step in attempt.steps or ()
    ]


def _refs(attempt: AttemptResult) -> list[str]:
    return [label(ref) for ref in attempt.retrieved_refs or ()]


def _values(title: str, old: object, new: object) -> Item:
    sides = compare(old, new, _LONGEST_OUTPUT)
    if not _differ(old, new):
        return Item(title, details=[["  ", *(piece.text for piece in sides[0])]])
    rows: list[Text] = []
    for sign, pieces in zip(_SIGNS, sides, strict=True):
        marked = [
            Span(text, "changed" if differs else "words", sign.tone) for text, differs in pieces
        ]
        rows.append([sign, marked])
    return Item(title, details=rows)


def _lists(title: str, old: Sequence[str], new: Sequence[str]) -> Item:
    rows: list[Text] = []
    for before, after in align(old, new):
        if before == after:
            rows += [soft(f"  {entry}") for entry in before]
        else:
            rows += [[_OLD, Span(entry, tone="bad")] for entry in before]
            rows += [[_NEW, Span(entry, tone="good")] for entry in after]
    return Item(title, details=rows)
