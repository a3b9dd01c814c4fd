"""What reports read from a case's attempts: steps, turns, state, claims, refs and files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from evalflow.core.attempt import AttemptResult, Turn
from evalflow.core.file import replace_saved_files
from evalflow.core.report import CaseResult
from evalflow.core.score import Claim, Score
from evalflow.core.step import Step
from evalflow.core.values import as_text, count, from_json, preview
from evalflow.reports.differences import Line, Piece, changed_lines, contrast, edited_texts
from evalflow.reports.text import call, decimal, label, line, listing, spending
from evalflow.scorers.call_diff import compare_calls
from evalflow.scorers.matches import Path, differences

_ENDINGS = {
    "user": "The user ended the conversation.",
    "script": "The script ran to its end.",
    "max_turns": "The conversation was stopped at max_turns.",
}
_MOST_DIFFERENCES = 50
_MOST_FAULTS = 20
_WORST_FIRST = ("contradicted", "unverifiable", "unsure", "supported")


def worst_attempt(case: CaseResult, scorer: str | None = None) -> AttemptResult:
    """The attempt that shows best what went wrong: one with a wrong answer, else an error."""

    def rank(attempt: AttemptResult) -> int:
        statuses = {s.status for name, s in attempt.scores.items() if scorer in (None, name)}
        return 0 if statuses & {"fail", "unsure"} else 1 if "error" in statuses else 2

    return min(case.attempts, key=rank)


def attempts_to_unfold(case: CaseResult) -> set[int]:
    """The ids of the attempts to unfold: for each scorer that missed, one that it missed on."""
    shown = [worst_attempt(case)]
    for name, score in case.scores.items():
        if score.missed and not any(each.scores[name].missed for each in shown):
            shown.append(worst_attempt(case, name))
    return set(map(id, shown))


def passed_last_time(case: CaseResult) -> str | None:
    """If the case's last pass missed other scorers: those that it passed and that miss now."""
    then = case.last_pass.attempt.scores if case.last_pass else {}
    if not any(score.missed for score in then.values()):
        return None
    return listing([name for name, score in case.scores.items() if score.missed and then.get(name)])


def input_beside_name(case: CaseResult, most: int) -> str | None:
    """The input on one line, unless the case's name already says it."""
    asked = replace_saved_files(case.input, lambda name, _: name)
    if asked is None or line(as_text(asked), most) == line(case.name, most):
        return None
    return line(preview(asked, most), most)


def files_of(value: Any) -> dict[str, str]:
    """The name of each file in a stored value, by its digest."""
    found: dict[str, str] = {}
    replace_saved_files(value, lambda name, digest: found.setdefault(digest, name))
    return found


def named_files(value: Any) -> Any:
    """A stored value with each file's name in place of its record."""
    return replace_saved_files(value, lambda name, _: f"[file {name}]")


def short_reason(score: Score) -> str:
    """A score's reason. Claims are listed elsewhere, so only the worst one is quoted."""
    claims = sorted(score.claims or (), key=lambda claim: _WORST_FIRST.index(claim.verdict))
    doubted = [claim for claim in claims if claim.verdict != "supported"]
    if not (score.missed and doubted):
        return score.explanation
    worst = f"{doubted[0].verdict.capitalize()}: “{doubted[0].written or doubted[0].text}”"
    return f"{worst} ({len(claims) - len(doubted):,} of {count(len(claims), 'claim')} supported)"


def provenance(score: Score) -> list[str]:
    """Who gave a score, and how sure they were."""
    # With several claims, the probabilities are those of one, and another may be quoted.
    overall = len(score.claims or ()) < 2
    chances = score.probabilities if overall else None
    likeliest = sorted((chances or {}).items(), key=lambda item: -item[1])[:4]
    parts = [
        score.judge and f"judge {label(score.judge)}",
        score.model and score.model not in (score.judge or "") and label(score.model),
        score.escalated and "escalated",
        ", ".join(f"p({label(answer, 40)}) {decimal(p)}" for answer, p in likeliest),
        overall and score.confidence is not None and f"confidence {decimal(score.confidence)}",
        score.retries and f"retries {score.retries}",
    ]
    return [part for part in parts if isinstance(part, str) and part]


def figure(score: Score) -> str:
    """What the scorer measured, or else the score's value."""
    return decimal(score.value) if score.measure is None else f"{score.measure:.4g}"


def spent(attempt: AttemptResult) -> list[str]:
    parts = [
        attempt.usage and spending(attempt.usage),
        attempt.user_usage and f"simulated user: {spending(attempt.user_usage)}",
        attempt.retries and f"retries {attempt.retries}",
    ]
    return [part for part in parts if isinstance(part, str)]


def has_steps_outside_turns(attempt: AttemptResult) -> bool:
    """Whether its conversation, if it has one, leaves some of its steps unshown."""
    return len(attempt.steps or ()) > sum(len(turn.steps or ()) for turn in attempt.turns or ())


class MarkedStep(NamedTuple):
    number: int
    step: Step
    faulted_by: list[str]
    """The scorers that found it wrong."""


def marked_steps(attempt: AttemptResult) -> list[MarkedStep]:
    faults: dict[int, list[str]] = {}
    for scorer, score in attempt.scores.items():
        for index in (score.wrong_steps or ()) if score.missed else ():
            faults.setdefault(index, []).append(scorer)
    steps = enumerate(attempt.steps or ())
    return [MarkedStep(index + 1, step, faults.get(index, [])) for index, step in steps]


class CallPairs(NamedTuple):
    """Wrong calls paired with the calls that they should have been. Both are keyed by number."""

    of_made: dict[int, Step]
    of_wanted: dict[int, Step]


def pair_wrong_calls(attempt: AttemptResult, wanted: Sequence[Step] | None) -> CallPairs:
    found, steps = CallPairs({}, {}), attempt.steps or []
    wrong = [each for each in marked_steps(attempt) if each.faulted_by][:_MOST_FAULTS]
    if not (wrong and wanted):
        return found
    paired = compare_calls(wanted, steps)
    # Seen from the other side, these are the wanted calls that nothing matched.
    unmet = compare_calls(steps, wanted).wrong_steps
    for number, step, _ in (each for each in wrong if each.number - 1 in paired.differing):
        alike = [at for at in unmet if wanted[at].name == step.name][:_MOST_FAULTS]
        if alike:
            nearest = min(alike, key=lambda at: len(wrong_arguments(step, wanted[at])))
            unmet.remove(nearest)
            found.of_made[number], found.of_wanted[nearest + 1] = wanted[nearest], step
    return found


def calls_not_made(attempt: AttemptResult, wanted: Sequence[Step] | None) -> list[int]:
    """The numbers of the wanted calls that an attempt with a miss has no call for."""
    if not (wanted and _has_miss(attempt)) or attempt.steps is None:
        return []
    missing = Counter(map(id, compare_calls(wanted, attempt.steps).missing))
    numbers = []
    for number, step in reversed(list(enumerate(wanted, 1))):  # one step may be listed twice
        missing[id(step)] -= 1
        numbers += [number] * (missing[id(step)] >= 0)
    return numbers


def _has_miss(attempt: AttemptResult) -> bool:
    return any(score.missed for score in attempt.scores.values())


def wrong_arguments(step: Step, wanted: Step) -> list[str]:
    found = differences(from_json(wanted.args), from_json(step.args))
    return [str(each) for each in islice(found, _MOST_FAULTS)]


def arguments(step: Step, twin: Step | None) -> Iterator[Piece]:
    """What goes between a call's brackets, with each value marked that its twin does not have."""
    given = from_json(step.args)
    return contrast(given, given if twin is None else from_json(twin.args), keywords=True)


class Message(NamedTuple):
    number: int
    """A message of the user's and the agent's reply to it share one turn number."""
    turn: Turn
    steps: list[MarkedStep]
    blamed_by: list[str]
    """The scorers that say that this turn wrote a wrong value."""

    @property
    def words(self) -> str:
        return "(unfinished)" if self.turn.content is None else as_text(self.turn.content)


def messages(attempt: AttemptResult) -> list[Message]:
    """The turns, with their steps numbered and marked as among all the attempt's steps."""
    unplaced = iter(marked_steps(attempt))
    missed = ((name, score) for name, score in attempt.scores.items() if score.missed)
    named = {name: score.wrong_turns or _turns_named(score.explanation) for name, score in missed}
    found, number = [], 0
    for turn in attempt.turns or ():
        number += turn.role == "user"
        steps = []
        for step in turn.steps or ():
            same = (each for each in unplaced if each.step.name == step.name)
            steps.append(next(same, MarkedStep(0, step, []))._replace(step=step))
        blamed = [name for name, numbers in named.items() if number in numbers]
        found.append(Message(number, turn, steps, blamed if turn.changes else []))
    return found


def _turns_named(reason: str) -> set[int]:
    """Up to release 0.2, only the reason of `final_state` said which turns wrote a wrong value."""
    lists = re.findall(r"\(written in turns? (\d{1,9}(?:, \d{1,9})*)", reason)
    return {int(number) for listed in lists for number in listed.split(", ")}


def ending(attempt: AttemptResult) -> str | None:
    return attempt.ended and _ENDINGS[attempt.ended]


def chat(attempt: AttemptResult, most: int) -> Iterator[str]:
    """Lines for `most` messages and the final state. They end at the last turn to blame."""
    said = messages(attempt)
    blamed = (at for at, each in enumerate(said, 1) if each.blamed_by)
    end = max(max(blamed, default=len(said)), most)
    if end > most:
        yield f"… {count(end - most, 'earlier message')}"
    for message in said[end - most : end]:
        who = f"{message.number}. {message.turn.role}"
        for _, step, faulted_by in (each for each in message.steps if each.step.kind != "llm"):
            wrong = "wrongly " * bool(faulted_by)
            yield f"{who} {wrong}{'calls' if step.error is None else 'tries'} {call(step)}"
        for change in message.turn.changes:
            yield f"{who} writes {change}"
        yield f"{who}: {message.words}"
    if len(said) > end:
        yield f"… {count(len(said) - end, 'later message')}"
    if attempt.state is not None:
        yield f"final state: {preview(attempt.state, 1_000)}"


class WrongRow(NamedTuple):
    """The smallest record of the final state that holds a difference from the expected state."""

    path: str
    actual: Any
    expected: Any


def _states(case: CaseResult, attempt: AttemptResult) -> tuple[Any, Any]:
    """Empty for an attempt that passed, since its scorers may compare only a part of them."""
    comparable = _has_miss(attempt) and attempt.state is not None
    return (
        (case.expected_state, attempt.state)
        if comparable and case.expected_state is not None
        else ({}, {})
    )


def wrong_texts(case: CaseResult, attempt: AttemptResult) -> dict[str, list[Line]]:
    """By path, each wrong text of several lines in the state, as a diff from the expected one."""
    texts = islice(edited_texts(*_states(case, attempt))[0].items(), _MOST_FAULTS)
    return {path: changed_lines(*versions) for path, versions in texts}


def wrong_rows(case: CaseResult, attempt: AttemptResult) -> list[WrongRow]:
    """The differences other than those of `wrong_texts`."""
    _, wanted, state = edited_texts(*_states(case, attempt))
    rows: dict[Path, WrongRow] = {}
    for found in islice(differences(wanted, state), _MOST_DIFFERENCES):
        of_length = isinstance(found.actual, list) and isinstance(found.expected, list)
        path = found.path if of_length else found.path[:-1]
        actual, expected = state, wanted
        for key in path:
            actual, expected = actual[key], expected[key]
        rows[path] = WrongRow(".".join(map(str, path)), actual, expected)
    return list(rows.values())


class Retrieval(NamedTuple):
    found: set[str]
    """Relevant and retrieved."""
    missed: list[str]
    """Relevant, but not retrieved."""
    unfounded: set[str]
    """Cited, but not retrieved."""
    recall: float | None


def retrieval(case: CaseResult, attempt: AttemptResult) -> Retrieval:
    """Nothing counts as missed or unfounded if the subject did not say what it retrieved."""
    if attempt.retrieved_refs is None:
        return Retrieval(set(), [], set(), None)
    retrieved, relevant = set(attempt.retrieved_refs), dict.fromkeys(case.relevant_refs)
    found = retrieved & relevant.keys()
    return Retrieval(
        found=found,
        missed=[ref for ref in relevant if ref not in retrieved],
        unfounded=set(attempt.cited_refs or ()) - retrieved,
        recall=len(found) / len(relevant) if relevant else None,
    )


class Stretch(NamedTuple):
    """A stretch of an output or a passage, with the claim that it makes or bears on."""

    text: str
    number: int = 0
    verdict: str = ""


class ClaimRow(NamedTuple):
    number: int
    claim: Claim
    passages: list[int]
    """The numbers of the passages that hold the judge's quote."""


class Claims:
    """An attempt's claims, numbered, and located in its output and its context."""

    def __init__(self, attempt: AttemptResult) -> None:
        scores = [score for score in attempt.scores.values() if score.claims]
        self.missed = any(score.missed for score in scores)
        self.rows: list[ClaimRow] = []
        self._context = attempt.context or []
        self._quoted: list[list[tuple[int, int, ClaimRow]]] = [[] for _ in self._context]
        self._written: list[tuple[int, int, ClaimRow]] = []
        for score in sorted(scores, key=lambda score: not score.missed):
            after = 0
            for claim in score.claims or ():
                row = ClaimRow(len(self.rows) + 1, claim, [])
                self.rows.append(row)
                self._find_quote(row)
                if claim.written and isinstance(attempt.output, str):
                    start = attempt.output.find(claim.written, after)
                    if start >= 0:
                        after = start + len(claim.written)
                        self._written.append((start, after, row))
        self.rows.sort(key=_rank)

    def in_output(self, output: str) -> Iterator[Stretch]:
        return _stretches(output, self._written)

    def in_passage(self, index: int) -> Iterator[Stretch]:
        """Where quotes overlap, the worst verdict is the one that shows."""
        places: list[tuple[int, int, ClaimRow]] = []
        for start, end, row in sorted(self._quoted[index], key=lambda place: _rank(place[2])):
            worse = sorted(place[:2] for place in places if _rank(place[2]) < _rank(row))
            for taken_from, taken_to in (each for each in worse if each[0] < end):
                places += [(start, taken_from, row)] * (start < taken_from)
                start = max(start, taken_to)
            places += [(start, end, row)] * (start < end)
        return _stretches(self._context[index], places)

    def _find_quote(self, row: ClaimRow) -> None:
        for part in (row.claim.passage or "").split(" … "):
            if not (words := re.findall(r"\w+", part)):
                continue
            for index, text in enumerate(self._context):
                start = text.find(part)
                if start >= 0:
                    self._quoted[index].append((start, start + len(part), row))
                elif near := re.search(r"\W+".join(words), text, re.IGNORECASE):
                    self._quoted[index].append((*near.span(), row))
                else:
                    continue
                if index + 1 not in row.passages:
                    row.passages.append(index + 1)
                break


def _rank(row: ClaimRow) -> int:
    return _WORST_FIRST.index(row.claim.verdict)


def _stretches(text: str, places: list[tuple[int, int, ClaimRow]]) -> Iterator[Stretch]:
    """Of a place that overlaps an earlier one, only the rest is marked, which may be nothing."""
    done = 0
    for start, end, row in sorted(places, key=lambda place: place[:2]):
        yield Stretch(text[done:start])
        yield Stretch(text[max(start, done) : end], row.number, row.claim.verdict)
        done = max(done, end)
    yield Stretch(text[done:])
