"""`grade`: builds the requests about one attempt, sends them, and escalates unsure answers."""

import asyncio
import re
from base64 import urlsafe_b64decode
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from evalflow.core.attempt import Attempt
from evalflow.core.file import File, live_file, replace_saved_files
from evalflow.core.score import Score, Status
from evalflow.core.values import as_text, preview, shorten, to_jsonable
from evalflow.judges.base import Answer, Answers, Judge, JudgeError, Question, Request, State
from evalflow.judges.panel import majority
from evalflow.judges.scorer import Decision, Judged

Send = Callable[[Judge, State, Mapping[str, Question]], Awaitable[Answers | None]]
"""Gets a judge's answers, with whatever retries, limits and cache the caller has.

It returns `None` if they are not to be had yet, as when the request waits for a batch.
"""

LONGEST_STATE = 500_000
"""Characters of JSON. A longer state is an error: a judge never sees only a part."""

_LONGEST_RAW = 20_000

# A data URL, or bare base64 that starts as a PNG, JPEG, GIF, WebP or PDF does.
_ENCODED = re.compile(
    r"(?:data:[\w.+-]+/[\w.+-]+;base64,|(?<![\w+/])(?=iVBORw0KGgo|/9j/|R0lGOD|UklGR|JVBERi0))"
    r"((?:[\w+/-]{64,76}\r?\n)*[\w+/-]+={0,2})",
    re.A,
)
# What `to_jsonable` makes of a file's bytes, and of a Pillow image.
_UNWRAPPED = re.compile(r"\\x89PNG\r\n|\\xff\\xd8\\xff|GIF8[79]a.*?\x00|%PDF-\d\.\d\s|<PIL\.")
_SHORTEST_ENCODED_FILE = 48
_LONGEST_ENCODED_TEXT = 10_000
# Other base64, longer than any token or signature. Unlike hex or a gene, it mixes letter cases.
_LONG_RUN = re.compile(r"(?<![\w+/-])[\w+/-]{50000,}", re.A)


async def grade(
    scorers: Mapping[str, Judged], attempt: Attempt, judge: Judge | None, send: Send
) -> dict[str, Score]:
    """Score an attempt with scorers that share a judge, in as few requests as possible.

    `judge` is the first to ask. A score that waits for an answer is left out: grade again later.
    """
    scorers = _for_case(scorers, attempt)
    scores, groups = _prepare(scorers, attempt, judge)
    for state, questions in groups:
        assert judge is not None
        scores |= await _ask(judge.chain(), scorers, state, questions, send)
    return {name: scores[name] for name in scorers if name in scores}


def first_requests(
    scorers: Mapping[str, Judged], attempt: Attempt, judge: Judge
) -> Iterator[tuple[Judge, Request]]:
    """The requests that `grade` would send before any escalation, each with its judge."""
    for state, questions in _prepare(_for_case(scorers, attempt), attempt, judge)[1]:
        for asked in judge.members.values() or [judge]:
            for part in _parts(asked, questions):
                yield asked, (state, part)


def _for_case(scorers: Mapping[str, Judged], attempt: Attempt) -> dict[str, Judged]:
    return {name: scorer.for_case(attempt.case) for name, scorer in scorers.items()}


def _prepare(
    scorers: Mapping[str, Judged], attempt: Attempt, judge: Judge | None
) -> tuple[dict[str, Score], list[tuple[State, dict[str, Question]]]]:
    """The scores that take no judge, and the other scorers' questions grouped by their state."""
    scores: dict[str, Score] = {}
    by_view: dict[tuple[str, ...], dict[str, Question]] = defaultdict(dict)
    for name, scorer in scorers.items():
        asked = scorer.guided_questions(attempt)
        if isinstance(asked, Score):
            scores[name] = asked
            continue
        for number, question in enumerate(asked, 1):
            key = name if question.claim is None and len(asked) == 1 else f"{name}#{number}"
            by_view[scorer.sees][key] = replace(question, scorer=name)
    groups = []
    for questions in by_view.values():
        asker = scorers[next(iter(questions.values())).scorer]
        try:
            if judge is None:
                raise JudgeError("there is no judge to ask; set judge=")
            groups.append((_state(attempt, asker, judge), questions))
        except JudgeError as error:
            scores |= _errors(questions, Score.error(str(error)))
    return scores, groups


async def _ask(
    chain: Sequence[Judge],
    scorers: Mapping[str, Judged],
    state: State,
    questions: Mapping[str, Question],
    send: Send,
) -> dict[str, Score]:
    """Ask each judge of a chain the questions that the one before it was unsure of."""
    scores: dict[str, Score] = {}
    verdicts: dict[str, dict[str, Decision]] = defaultdict(dict)
    for judge in chain:
        escalated = judge is not chain[0]
        # With nobody left to hand a doubt to, the likelier answer stands.
        bars = None if escalated and judge is chain[-1] else scorers
        try:
            if judge.members:
                decided = await _poll(judge, scorers, state, questions, send)
            else:
                decided = await _decide(judge, bars, state, questions, send)
        except JudgeError as error:
            raw = error.raw and shorten(error.raw, _LONGEST_RAW)
            who = {"judge": judge.name, "model": judge.model, "escalated": escalated}
            return scores | _errors(questions, Score.error(str(error), raw=raw, **who))
        if decided is None:
            return {}
        for key, decision in decided.items():
            verdicts[decision.question.scorer][key] = replace(decision, escalated=escalated)
        scores = {name: _sum_up(scorers[name], [*own.values()]) for name, own in verdicts.items()}
        # An unsure claim is not worth asking again once other claims have settled the score.
        questions = {
            key: question
            for key, question in questions.items()
            if verdicts[question.scorer][key].status == scores[question.scorer].status == "unsure"
        }
        if not questions:
            break
    return scores


async def _decide(
    judge: Judge,
    scorers: Mapping[str, Judged] | None,
    state: State,
    questions: Mapping[str, Question],
    send: Send,
) -> dict[str, Decision] | None:
    """One judge's decisions, at the thresholds of `scorers` or else at none."""
    if (answers := await _send_in_parts(judge, state, questions, send)) is None:
        return None
    decided = {}
    for key, question in questions.items():
        bars = scorers[question.scorer].bars(judge) if scorers else None
        decided[key] = Decision.of(question, answers[key], judge, bars, state)
    return decided


async def _poll(
    panel: Judge,
    scorers: Mapping[str, Judged],
    state: State,
    questions: Mapping[str, Question],
    send: Send,
) -> dict[str, Decision] | None:
    """A panel's decisions. Each member gets a request of its own."""

    async def ask(member: Judge) -> Mapping[str, Decision | JudgeError] | None:
        try:
            return await _decide(member, scorers, state, questions, send)
        except JudgeError as error:
            return dict.fromkeys(questions, error)

    replies = await asyncio.gather(*map(ask, panel.members.values()))
    cast = {name: own for name, own in zip(panel.members, replies, strict=True) if own is not None}
    if len(cast) < len(replies):
        return None
    decided = {}
    for key, question in questions.items():
        votes = {name: own[key] for name, own in cast.items()}
        decision = Decision.of(question, majority(question, votes), panel, None, state)
        decided[key] = replace(decision, votes=votes)
    return decided


def _sum_up(scorer: Judged, verdicts: Sequence[Decision]) -> Score:
    """The score, with the status that each member would have given it if a panel decided."""

    def status(member: str) -> Status:
        own = [vote for each in verdicts if isinstance(vote := each.votes[member], Decision)]
        return scorer.sum_up(own).status if len(own) == len(verdicts) else "error"

    score, members = scorer.sum_up(verdicts), verdicts[0].votes
    if not members or any(each.judge is not verdicts[0].judge for each in verdicts):
        return score
    return score.model_copy(update={"votes": {member: status(member) for member in members}})


async def _send_in_parts(
    judge: Judge, state: State, questions: Mapping[str, Question], send: Send
) -> dict[str, Answer] | None:
    """Every part is sent even if an earlier one has to wait, so that all go in one batch."""
    answers: dict[str, Answer] = {}
    for part in _parts(judge, questions):
        if reply := await send(judge, state, part):
            answers |= reply.answers
    return answers if answers.keys() >= questions.keys() else None


def _parts(judge: Judge, questions: Mapping[str, Question]) -> list[dict[str, Question]]:
    items, most = list(questions.items()), judge.most_questions or len(questions)
    return [dict(items[start : start + most]) for start in range(0, len(items), most)]


def _state(attempt: Attempt, scorer: Judged, judge: Judge) -> State:
    """What the judge is shown. Raises `JudgeError` if it cannot read all of that."""
    sees = scorer.sees
    state = {"input": attempt.input, "output": attempt.output, **scorer.own_state(attempt)}
    if attempt.case.has("expected_output"):
        state["expected_output"] = attempt.expected_output
    if attempt.context is not None:
        state["context"] = attempt.context
    if attempt.steps is not None:
        # Times differ on every run, and would keep the cache from ever being used.
        state["steps"] = [
            {name: value for name, value in step if name != "seconds" and value is not None}
            for step in attempt.steps
        ]
    plain = {name: to_jsonable(state[name]) for name in sees if name in state}
    if "output" in sees:
        plain |= _besides_the_output(attempt)
    shown: State = replace_saved_files(plain, partial(_file, judge))
    size = len(as_text(shown))
    if size > LONGEST_STATE and all(link.reads_files for link in judge.asked()):
        size = len(as_text(Attachments().detach(shown)))  # images in base64 are not read as text
    if size > LONGEST_STATE:
        raise JudgeError(
            f"the attempt is {size:,} characters, and a judge reads at most {LONGEST_STATE:,}"
        )
    return shown


def _besides_the_output(attempt: Attempt) -> dict[str, Any]:
    """The turns and streamed text. The turns go without their steps, which are in `steps`."""
    if attempt.why_no_turns:
        raise JudgeError(attempt.why_no_turns)
    said: dict[str, Any] = {"streamed": attempt.streamed} if attempt.streamed else {}
    if attempt.turns:
        said["turns"] = [{"role": turn.role, "content": turn.content} for turn in attempt.turns]
    return {name: to_jsonable(value) for name, value in said.items()}


def _file(judge: Judge, name: str, digest: str) -> File:
    if blind := next((link for link in judge.asked() if not link.reads_files), None):
        raise JudgeError(f"{type(blind).__name__} cannot read the file {preview(name)}")
    # Without its own name, which must change neither the answer nor the cache key.
    if (file := live_file("file", digest)) is None:
        raise JudgeError(f"the content of the file {preview(name)} is no longer stored")
    return file


def _errors(questions: Mapping[str, Question], error: Score) -> dict[str, Score]:
    return {question.scorer: error for question in questions.values()}


class Attachments:
    """Takes images and PDFs out of a state, so that a chat model can be sent them as media."""

    def __init__(self) -> None:
        self.labels: dict[File, str] = {}
        """The files found so far, each once, in order."""

    def detach(self, value: Any) -> Any:
        """A copy of plain data with a label, such as `[file 1]`, in place of each file.

        Raises `JudgeError` for binary data that could only be sent as meaningless text.
        """
        if isinstance(value, File):
            return self.labels.setdefault(value, f"[file {len(self.labels) + 1}]")
        if isinstance(value, dict):
            return {key: self.detach(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.detach(item) for item in value]
        if not isinstance(value, str):
            return value
        if _UNWRAPPED.match(value):
            raise JudgeError(
                "the attempt holds an image or a PDF that the judge cannot see; give it as "
                "File(path) or File.from_bytes(content)"
            )
        text = _ENCODED.sub(self._decode, value)
        for run in _LONG_RUN.findall(text):
            if all(re.search(kind, run) for kind in ("[A-Z]", "[a-z]", "[0-9]")):
                raise _unreadable(run)
        return text

    def _decode(self, found: re.Match[str]) -> str:
        if len(found[1]) >= _SHORTEST_ENCODED_FILE:
            with suppress(ValueError):  # not base64, or not a kind of file that a model reads
                return str(self.detach(File.from_bytes(urlsafe_b64decode(found[1] + "=="))))
        if len(found[1]) > _LONGEST_ENCODED_TEXT:
            raise _unreadable(found[1])
        return found[0]


def _unreadable(encoded: str) -> JudgeError:
    return JudgeError(
        f"the attempt holds {len(encoded):,} characters of base64 that are not a PNG, "
        "JPEG, GIF, WebP or PDF of at most 20 MB, so the judge cannot read them"
    )
