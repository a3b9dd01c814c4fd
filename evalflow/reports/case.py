"""Draws one case for `evalflow show RUN CASE`, as templates/card.html does for a browser.

What either has to work out about the case is in attempts.py.
"""

from collections.abc import Mapping
from typing import TextIO

from evalflow.core.attempt import AttemptResult
from evalflow.core.errors import ConfigError, choices
from evalflow.core.report import CaseResult, RunRecord
from evalflow.core.score import Score
from evalflow.core.values import as_text, shorten
from evalflow.reports.attempts import (
    MarkedStep,
    ending,
    figure,
    has_steps_outside_turns,
    marked_steps,
    messages,
    passed_last_time,
    provenance,
    retrieval,
    spent,
    wrong_rows,
    wrong_texts,
)
from evalflow.reports.document import Fact, bold, command, soft, toned
from evalflow.reports.terminal import Screen
from evalflow.reports.text import (
    call,
    duration,
    label,
    line,
    listing,
    moment,
    percent,
    pretty,
)
from evalflow.reports.view import ReportView

_LONGEST_CALL = 10_000


def print_case(report: RunRecord, case_name: str, file: TextIO | None = None) -> None:
    case, view = _find(report, case_name), ReportView(report)
    with Screen(file) as screen:
        verdict = toned("good", "PASSED") if case.passed else toned("bad", "FAILED")
        screen.heading([verdict if case.scored else "SKIPPED", "  ", label(case.name)])
        about = [report.name, report.run_id, *filter(None, [case.category]), *case.tags]
        screen.say(soft(", ".join(map(label, about))))
        for change in report.changes:
            if change.case == case.name:
                note = f" ({change.note})" if change.note else ""
                screen.say(f"{label(change.scorer)}: {change.kind} against the baseline{note}")
        for evidence in report.evidence:
            if evidence.case == case.name:
                screen.say(f"{label(evidence.scorer)}: {line(evidence.explanation)}", hang=2)
        if report.outcomes_only:
            _scores(screen, case.scores)
            screen.gap()
            for caveat in view.caveats:
                screen.say(toned("warn", caveat))
            return
        _expectations(screen, case)
        attempts = case.attempts + case.extra_attempts
        for number, attempt in enumerate(attempts, 1):
            extra = ", added by the gate" * (number > len(case.attempts))
            if len(attempts) > 1:
                screen.heading(
                    toned("accent", f"--- Attempt {number} of {len(attempts)}{extra} ---")
                )
            _attempt(screen, case, attempt)
        if original := view.originals.get(case.name):
            screen.heading(toned("accent", f"--- Its original passed: {label(original.name)} ---"))
            _block(screen, "Input", original.input)
            _output_and_steps(screen, original.attempts[0])
        if last := case.last_pass:
            when = f"{moment(last.started)}, run {label(last.run_id)}"
            passed = " ".join(filter(None, ["Last passed", passed_last_time(case)]))
            screen.heading(toned("accent", f"--- {passed} on {when} ---"))
            _output_and_steps(screen, last.attempt)
        screen.gap()
        screen.fact(Fact("Run again", command(view.rerun(case.name))))


def _find(report: RunRecord, name: str) -> CaseResult:
    cases = {case.name: case for case in report.cases}
    if name in cases:
        return cases[name]
    run, wanted = label(report.run_id), shorten(name, 120)
    if name in report.not_run:
        raise ConfigError(f"Run {run} stopped before the case {wanted!r}.")
    known = choices(wanted, (shorten(each, 120) for each in cases), most=10)
    raise ConfigError(f"Run {run} has no case {wanted!r}. {known}")


def _expectations(screen: Screen, case: CaseResult) -> None:
    _block(screen, "Input", case.input)
    if case.has_expected_output:
        _block(screen, "Expected output", case.expected_output)
    if case.expected_steps is not None:
        calls = "\n".join(call(step, _LONGEST_CALL) for step in case.expected_steps)
        _block(screen, "Expected steps", calls or "none")
    if case.metadata:
        _block(screen, "Metadata", case.metadata)


def _output_and_steps(screen: Screen, attempt: AttemptResult) -> None:
    if attempt.turns:
        _conversation(screen, attempt)
    if attempt.error is not None:
        _block(screen, "Error", attempt.traceback or attempt.error)
    elif not attempt.turns:
        _block(screen, "Output", attempt.output)
    if attempt.streamed:
        _block(screen, "Streamed", attempt.streamed)
    if attempt.why_no_turns:
        screen.say(toned("warn", attempt.why_no_turns))
    if has_steps_outside_turns(attempt) or (attempt.steps == [] and not attempt.turns):
        screen.heading("Steps" if attempt.steps else "No steps")
        _steps(screen, marked_steps(attempt), indent=2)


def _conversation(screen: Screen, attempt: AttemptResult) -> None:
    screen.heading("Conversation")
    for message in messages(attempt):
        who = f"{message.turn.role}, turn {message.number}"
        screen.say(toned("accent", who) if message.turn.role == "user" else bold(who), indent=2)
        _steps(screen, message.steps, indent=4)
        for change in message.turn.changes:
            screen.say(soft("writes "), str(change), indent=4, hang=2)
        if message.blamed_by:
            screen.say(
                toned("bad", f"<- wrote the wrong value: {listing(message.blamed_by)}"), indent=4
            )
        screen.say(message.words, indent=4)
    if ended := ending(attempt):
        screen.say(soft(ended), indent=2)


def _attempt(screen: Screen, case: CaseResult, attempt: AttemptResult) -> None:
    _output_and_steps(screen, attempt)
    for number, failed in enumerate(attempt.earlier_tries, 1):
        screen.heading(f"Try {number}, which failed and was retried")
        for step in failed.steps or ():
            screen.say(call(step, _LONGEST_CALL), indent=2, hang=2)
        screen.say(toned("error", f"error: {failed.error}"), indent=2)
    if attempt.state is not None:
        _block(screen, "Final state", attempt.state)
    for path, lines in wrong_texts(case, attempt).items():
        screen.heading(f"Not as expected: {label(path or 'the state')} (- expected, + found)")
        for sign, at, pieces in lines:
            screen.say(soft(f"{at or '':>4} {sign} "), [each.text for each in pieces], hang=7)
    for row in wrong_rows(case, attempt):
        screen.heading(f"Not as expected: {label(row.path or 'the state')}")
        screen.say(soft("found     "), toned("bad", as_text(row.actual)), indent=2, hang=10)
        screen.say(soft("expected  "), as_text(row.expected), indent=2, hang=10)
    if attempt.context:
        screen.heading("Context")
    for number, text in enumerate(attempt.context or (), 1):
        screen.say(soft(f"{number}. "), text, indent=2, hang=3)
    _refs(screen, case, attempt)
    _scores(screen, attempt.scores)
    took = [] if attempt.seconds is None else [f"Took {duration(attempt.seconds)}"]
    screen.gap()
    screen.say(soft(", ".join([*took, *spent(attempt)])))


def _scores(screen: Screen, scores: Mapping[str, Score]) -> None:
    if scores:
        screen.heading("Scores")
    for scorer, score in scores.items():
        _score(screen, label(scorer), score)


def _score(screen: Screen, title: str, score: Score) -> None:
    status = toned(score.status, f"{score.status:<7}")
    screen.say(status, bold(title), soft(f"  {figure(score)}"), indent=2)
    if score.explanation:
        screen.say(score.explanation, indent=9)
    if sources := provenance(score):
        screen.say(soft(", ".join(sources)), indent=9)
    for claim in (score.claims or ()) if score.missed else ():
        verdict = toned("good" if claim.verdict == "supported" else "bad", f"{claim.verdict}: ")
        screen.say(verdict, claim.text, indent=9, hang=2)
        if claim.passage:
            screen.say(soft(f"passage: {claim.passage}"), indent=11)
    if score.raw is not None:
        screen.say(soft("raw reply: "), score.raw, indent=9)


def _steps(screen: Screen, steps: list[MarkedStep], indent: int) -> None:
    for number, step, faulted_by in steps:
        kind = "" if step.kind == "tool" else f"{step.kind} "
        wrong = f"  <- wrong: {', '.join(map(label, faulted_by))}" if faulted_by else ""
        called = toned("bad" if faulted_by else "", [call(step, _LONGEST_CALL), bold(wrong)])
        screen.say(soft(f"{number or '-'}. {kind}"), called, indent=indent, hang=3)
        if step.error is not None:
            screen.say(toned("error", f"error: {step.error}"), indent=indent + 3)
        elif step.output is not None:
            screen.say(soft(f"-> {pretty(step.output)}"), indent=indent + 3)


def _refs(screen: Screen, case: CaseResult, attempt: AttemptResult) -> None:
    found = retrieval(case, attempt)
    rows = {
        "relevant": case.relevant_refs or None,
        "retrieved": attempt.retrieved_refs,
        "not retrieved": found.missed or None,
        "cited": attempt.cited_refs,
        "cited, but not retrieved": sorted(found.unfounded) or None,
    }
    if any(refs is not None for refs in rows.values()):
        screen.heading(
            "Refs" + ("" if found.recall is None else f": recall {percent(found.recall)}")
        )
    for title, refs in rows.items():
        if refs is not None:
            screen.say(soft(f"{title}: "), ", ".join(map(label, refs)) or "none", indent=2, hang=2)


def _block(screen: Screen, title: str, value: object) -> None:
    screen.heading(title)
    screen.say(pretty(value) or soft("(empty)"), indent=2)
