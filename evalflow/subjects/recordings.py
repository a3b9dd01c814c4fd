"""Reads a recorded row as an attempt.

A column that holds something else than its name suggests, such as a count of `messages`, is not
read, and fails no file.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from evalflow.core.attempt import Attempt, Turn
from evalflow.core.case import TRACE_METADATA, Case
from evalflow.core.step import Step, explain_invalid
from evalflow.core.usage import Usage
from evalflow.core.values import as_text, is_blank, to_jsonable
from evalflow.tracing.messages import read_turns

# How a table writes that there was none.
_NO_ERROR = ("", "false", "0", "none", "null", "nan")


def recorded_attempt(row: Case) -> Attempt:
    why, tools, streamed = map(row.metadata.get, TRACE_METADATA)
    attempt = Attempt(
        case=row,
        output=row.output,
        context=row.context,
        steps=row.steps,
        why_no_steps=why if isinstance(why, str) and row.steps is None else None,
        known_tools=list(map(str, tools)) if isinstance(tools, list) else None,
        streamed=streamed if isinstance(streamed, str) else None,
        retrieved_refs=row.retrieved_refs,
        seconds=_seconds(row.seconds),
        usage=_usage(row.usage),
        state=row.state,
    )
    try:
        turns = _turns(row)
    except ValueError as error:
        fault = explain_invalid(error) if isinstance(error, ValidationError) else error
        why = f"the recorded conversation could not be read: {fault}"
        return replace(attempt, why_no_turns=why, why_no_steps=why if row.steps is None else None)
    if turns is None:
        return attempt
    replies = [turn for turn in turns if turn.role == "agent"]
    last = replies[-1].content if replies else None
    if not row.has("output"):
        attempt = replace(attempt, output=last)
    elif turns[-1].role == "user" and (last is None or as_text(row.output) not in as_text(last)):
        # The transcript is only the prompt, and does not show what led to the output.
        return replace(attempt, turns=[*turns, Turn("agent", row.output, row.steps)])
    if row.steps is None and replies and all(turn.steps is not None for turn in replies):
        steps: list[Step] = [step for turn in turns for step in turn.steps or ()]
        attempt = replace(attempt, steps=steps, why_no_steps=None)
    return replace(attempt, turns=turns)


def recorded_error(row: Case) -> str | None:
    """The `error` column of a recorded row that has no output to score."""
    error = as_text(row.error) if row.error else ""
    failed = error.strip().lower() not in _NO_ERROR
    return error if failed and _is_empty(to_jsonable(row.output)) else None


def _is_empty(output: Any) -> bool:
    if isinstance(output, dict | list):
        return all(map(_is_empty, output.values() if isinstance(output, dict) else output))
    return is_blank(output)


def is_recorded(row: Case) -> bool:
    """Whether a row has an output, an error, or a conversation in which the agent replied."""
    return (
        row.has("output") or bool(recorded_error(row)) or recorded_attempt(row).output is not None
    )


def _turns(row: Case) -> list[Turn] | None:
    if _is_transcript(row.turns):
        given = [dict(turn) if isinstance(turn, Turn) else turn for turn in row.turns]
        if all(isinstance(turn, Mapping) and turn.keys() <= {*Turn.model_fields} for turn in given):
            # Where some turns list their steps, the others took none.
            usual: Any = [] if any(turn.get("steps") is not None for turn in given) else None
            return [_turn(turn, usual) for turn in given]
        return read_turns(row.turns) or None
    return read_turns(row.messages) or None if _is_transcript(row.messages) else None


def _turn(fields: Mapping[str, Any], usual_steps: list[Step] | None) -> Turn:
    role = str(fields.get("role")).strip().lower().replace("assistant", "agent")
    absent = {"content": None, "steps": [] if role == "user" else usual_steps}
    return Turn.model_validate({**absent, **fields, "role": role})


def _is_transcript(value: Any) -> bool:
    return isinstance(value, list | tuple) and not all(
        isinstance(item, str | int | float | None) for item in value
    )


def _seconds(given: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(given, bool) and 0 <= float(given) < math.inf:
            return float(given)
    return None


def _usage(given: Any) -> Usage | None:
    with suppress(ValueError):
        return Usage.model_validate(given).priced() if given else None
    return None
