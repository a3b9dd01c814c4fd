"""`grade`: builds the requests about one attempt, sends them, and escalates unsure answers."""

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
from evalflow.core.score import Score
from evalflow.core.values import as_text, preview, shorten, to_jsonable
from evalflow.judges.base import Answer, Answers, Judge, JudgeError, Question, Request, State
from evalflow.judges.scorer import Decision, Judged, decide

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

    Args:
        scorers: The scorers by name.
        attempt: The attempt to score.
        judge: The first judge to ask. With `None`, a scorer that needs one gives an error.
        send: Called for each request, to get its answers.

    Returns:
        The scores by name. Those that wait for an answer are left out, so grade again later.
    """
    scores, groups = _prepare(scorers, attempt, judge)
    for state, questions in groups:
        assert judge is not None
        scores |= await _ask(judge.chain(), scorers, state, questions, send)
    return {name: scores[name] for name in scorers if name in scores}


def first_requests(
    scorers: Mapping[str, Judged], attempt: Attempt, judge: Judge
) -> Iterator[Request]:
    """The requests that `grade` would send before any escalation."""
    for state, questions in _prepare(scorers, attempt, judge)[1]:
        for part in _parts(judge, questions):
            yield state, part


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
            key = name if question.claim is None else f"{name}#{number}"
            by_view[scorer.sees][key] = replace(question, scorer=name)
    groups = []
    for sees, questions in by_view.items():
        try:
            if judge is None:
                raise JudgeError("there is no judge to ask; set judge=")
            groups.append((_state(attempt, sees, judge), questions))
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
        try:
            answers = await _send_in_parts(judge, state, questions, send)
        except JudgeError as error:
            raw = error.raw and shorten(error.raw, _LONGEST_RAW)
            who = {"judge": judge.name, "model": judge.model, "escalated": escalated}
            return scores | _errors(questions, Score.error(str(error), raw=raw, **who))
        if answers is None:
            return {}
        for key, question in questions.items():
            bars = (
                None if escalated and judge is chain[-1] else scorers[question.scorer].bars(judge)
            )
            status = decide(question, answers[key].probabilities, bars)
            verdicts[question.scorer][key] = Decision(
                question, answers[key], status, judge, escalated, state
            )
        scores = {name: scorers[name].sum_up([*own.values()]) for name, own in verdicts.items()}
        # An unsure claim is not worth asking again once other claims have settled the score.
        questions = {
            key: question
            for key, question in questions.items()
            if verdicts[question.scorer][key].status == scores[question.scorer].status == "unsure"
        }
        if not questions:
            break
    return scores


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


def _state(attempt: Attempt, sees: Sequence[str], judge: Judge) -> State:
    """What the judge is shown. Raises `JudgeError` if it cannot read all of that."""
    state = {"input": attempt.input, "output": attempt.output}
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
    if size > LONGEST_STATE and all(link.reads_files for link in judge.chain()):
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
    if blind := next((link for link in judge.chain() if not link.reads_files), None):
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
