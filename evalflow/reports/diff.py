"""Two runs side by side, for `evalflow diff`."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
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
from evalflow.reports.differences import Piece, align, changed_lines, compare, edited_texts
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
    Text,
    Tone,
    case_link,
    name,
    names,
    soft,
)
from evalflow.reports.terminal import print_document
from evalflow.reports.text import call, label, line
from evalflow.reports.view import ReportView, difference_facts, independence, scorer_rate

_IN_FULL, _BY_NAME = 50, 1_000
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

    return html(diff_document(old, new, "html"))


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


def diff_document(
    old: RunRecord, new: RunRecord, form: Form = "terminal", report: str | None = None
) -> Document:
    """`report` is the address of the new run's page. The first section names the two runs."""

    def named(case: str) -> Span:
        return case_link(case, report) if report else name(case)

    shared = {case.name for case in old.cases} & {case.name for case in new.cases}
    flips = _flips(old, new)
    kinds = [flip.kind for flip in flips]
    tally = ", ".join(f"{kinds.count(kind):,} {kind}" for kind in dict.fromkeys(kinds))
    overall = f"Of {count(len(shared), 'case')} in both runs, {tally or 'none flipped'}."
    difference = between(old, new)
    changes = [Item(*fact) for fact in difference_facts(difference).items()]
    changes += [Item("Assumes", independence(difference.groups))] if difference else []
    changes += [*_only_in("old", old, new), *_only_in("new", new, old)]
    runs = Section("", [Items.of([_run(_OLD, old, new), _run(_NEW, new, new)])])
    cases = [_case(flip, old, new, named(flip.new.name)) for flip in flips[:_IN_FULL]]
    if form != "html":
        rest = [Item([flip.kind, "  ", name(flip.new.name)]) for flip in flips[_IN_FULL:]]
        totals = Section("", [Paragraph(overall), Items.of(changes)])
        return Document(
            "", sections=[runs, totals, *cases, Section("The rest, by name", [Items.of(rest)])]
        )
    columns: list[Column[_Flip]] = [
        Column("", lambda flip: named(flip.new.name), left=True),
        Column("", lambda flip: Span(flip.kind, "status", _TONES[flip.kind])),
    ]
    others = Table(flips[_IN_FULL:], columns, _BY_NAME, css="plain")
    return Document(
        ["What changed in ", name(new.name)],
        tone=_TONES[kinds[0]] if kinds else "skip",
        lead=[overall, *ReportView(new).caveats],
        sections=[
            runs,
            Section("Scorers", [_scorers(old, new)], evident=True, beside="totals"),
            Section("Overall", [Items.of(changes)], beside="totals"),
            *cases,
            Section("The rest, by name", [others]),
            *_same_result(old, new, {flip.new.name for flip in flips}, named),
        ],
    )


def _scorers(old: RunRecord, new: RunRecord) -> Table[str]:
    columns: list[Column[str]] = [
        Column("scorer", name, left=True),
        Column("old", partial(scorer_rate, old)),
        Column("new", partial(scorer_rate, new)),
    ]
    return Table(list(new.scorers | old.scorers), columns, css="scorers")


def _same_result(
    old: RunRecord, new: RunRecord, flipped: set[str], named: Callable[[str], Span]
) -> Iterator[Section]:
    """The cases that were answered in another way, and scored as before."""
    if old.outcomes_only or new.outcomes_only:
        return
    before = {case.name: case for case in old.cases if case.name not in flipped}
    cases = [
        c for c in new.cases if c.name in before and case_content(c) != case_content(before[c.name])
    ]
    if cases:
        note = count(len(cases), "case") + f", the first {_IN_FULL}" * (len(cases) > _IN_FULL)
        title = "Another answer, with the same result"
        yield Section(title, [Paragraph("")], note, anchor="same", css="")
    for case in cases[:_IN_FULL]:
        items = Items.of(case_changes(before[case.name], case))
        yield Section(named(case.name), [items], css="panel diff")


def case_content(case: CaseResult) -> str:
    """What `case_changes` compares, as one text."""
    attempt = worst_attempt(case)
    seen = _output(attempt), attempt.state, attempt.context, _calls(attempt), _refs(attempt)
    statuses = {scorer: score.status for scorer, score in case.scores.items()}
    return json.dumps([case.input, case.expected_output, statuses, seen], sort_keys=True)


def case_changes(old: CaseResult, new: CaseResult) -> list[Item]:
    """One case in two runs: the scores that flipped or that miss, and what was answered."""
    flipped = flip.scorers if (flip := _flip(old, new)) else []
    scores = [
        _scores(old, new, scorer) if scorer in flipped else Item(name(scorer), _said(score))
        for scorer, score in new.scores.items()
        if scorer in flipped or score.missed
    ]
    return [*scores, *_edits_to_case(old, new), *_attempts(worst_attempt(old), worst_attempt(new))]


def _run(sign: Span, run: RunRecord, new: RunRecord) -> Item:
    view = ReportView(run)
    verdict = Span(f"  {view.verdict.upper()}", tone=view.tone)
    if run.approval:
        verdict = Span("  APPROVED", tone="good")
    elif run.run_id == new.baseline:  # a baseline file has outcomes, but no verdict
        verdict = Span("")
    title: Text = [sign, name(run.name), " ", name(run.run_id), verdict]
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


def _case(flip: _Flip, old: RunRecord, new: RunRecord, named: Span) -> Section:
    scorer = flip.scorers[0] if flip.scorers else None
    first, second = worst_attempt(flip.old, scorer), worst_attempt(flip.new, scorer)
    blocks: list[Block] = []
    last_pass = flip.new.last_pass if old.outcomes_only else None
    if last_pass:
        first = last_pass.attempt
        blocks.append(Paragraph(soft(["The old output is from run ", name(last_pass.run_id), "."])))
    items = [_scores(flip.old, flip.new, each) for each in flip.scorers]
    if not new.outcomes_only and (last_pass or not old.outcomes_only):
        blocks.append(Paragraph(Span(_cause(flip, old, new, first, second), tone="accent")))
        if not old.outcomes_only:
            items += _edits_to_case(flip.old, flip.new)
        items += _attempts(first, second)
    title: Text = [Span(flip.kind.upper(), tone=_TONES[flip.kind]), "  ", named]
    return Section(title, [*blocks, Items.of(items)], css="panel diff")


def _scores(old: CaseResult, new: CaseResult, scorer: str) -> Item:
    sides = zip(_SIGNS, (old.scores[scorer], new.scores[scorer]), strict=True)
    return Item(name(scorer), details=[[sign, _said(score)] for sign, score in sides])


def _said(score: Score) -> Text:
    reason = f": {line(score.explanation, 600)}" if score.explanation else ""
    return [Span(score.status, tone=score.status), reason]


def _edits_to_case(old: CaseResult, new: CaseResult) -> Iterator[Item]:
    if old.input != new.input:
        yield _values("input", old.input, new.input)
    if old.expected_output != new.expected_output:
        yield _values("expected output", old.expected_output, new.expected_output)


def _attempts(old: AttemptResult, new: AttemptResult) -> Iterator[Item]:
    yield _values("output", _output(old), _output(new))
    if _differ(old.state, new.state):
        files, old_state, new_state = edited_texts(old.state, new.state)
        yield from (_lines(f"state {label(path)}", *texts) for path, texts in files.items())
        if _differ(old_state, new_state):
            yield _values("state", old_state, new_state)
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
    rows = [[sign, _marked(pieces, sign)] for sign, pieces in zip(_SIGNS, sides, strict=True)]
    return Item(title, details=rows)


def _lines(title: str, old: str, new: str) -> Item:
    rows: list[Text] = []
    for mark, number, pieces in changed_lines(old, new):
        sign = {"-": _OLD, "+": _NEW}.get(mark, Span("  "))
        rows.append([sign, Span(f"{number or '':>4}  ", "code", "soft"), _marked(pieces, sign)])
    return Item(title, details=rows)


def _marked(pieces: Sequence[Piece], sign: Span) -> Text:
    return [Span(text, "changed" if differs else "words", sign.tone) for text, differs in pieces]


def _lists(title: str, old: Sequence[str], new: Sequence[str]) -> Item:
    rows: list[Text] = []
    for before, after in align(old, new):
        if before == after:
            rows += [soft(f"  {entry}") for entry in before]
        else:
            rows += [[_OLD, Span(entry, tone="bad")] for entry in before]
            rows += [[_NEW, Span(entry, tone="good")] for entry in after]
    return Item(title, details=rows)
