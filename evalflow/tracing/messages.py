"""Reads a transcript: who said what, and which tools were called.

Anything unknown is refused. Skipping it would make a new format read as "no tool was called".
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from pydantic.alias_generators import to_snake

from evalflow.core.attempt import Role, Turn
from evalflow.core.step import Step
from evalflow.core.values import as_text, from_json, preview, to_jsonable

FAILED = "failed"
"""The error of a call that failed for a reason that was not recorded."""
NOT_RUN = "did not run: it was denied, is unknown or awaits approval"
NO_RESULT = "has no result in the transcript"

_Part = dict[str, Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Roles, LangChain's message types, and Pydantic AI's message kinds.
_ROLES: dict[str, Role] = {
    **dict.fromkeys(_names("user human request"), "user"),
    **dict.fromkeys(_names("assistant agent model gpt ai aimessagechunk response"), "agent"),
}
_SPEAKERS = _ROLES.keys() | _names("system developer tool function chat")
_TEXT_PARTS = _names("text input_text output_text text-plain refusal user-prompt")
_MEDIA_PART = re.compile(r"^(?:input_|output_)?(?:image|audio|video|file|document|binary)")
# Keys of a message that are read here, or that hold objects but never a call.
_MESSAGE_KEYS = _names("""
    content parts tool_calls invalid_tool_calls function_call additional_kwargs tool_call_chunks
    annotations artifact audio cache_control container context_management diagnostics
    failed_attempts input_transformations logprobs metadata output_config parsed parsed_output
    providerOptions provider_details provider_specific_fields reasoning reasoning_details
    response_metadata stop_details thinking_blocks usage usage_metadata workspace_ref
""")
# Types of parts and items that are neither a call nor a result.
_OTHER_PARTS = _names("""
    text input_text output_text text-plain refusal thinking redacted_thinking reasoning
    reasoning_content image image_url input_image audio input_audio output_audio video file
    input_file document search_result container_upload blob uri binary image-url audio-url
    video-url document-url speech source step-start cache_point compaction compaction_trigger
    source-url source-document
    fallback tool_addition tool_removal mcp_tool_listing mcp_list_tools additional_tools
    configuration_update current_time_reminder reasoning_deadline program program_output
    system-prompt user-prompt retry-feedback instruction instruction-delta instruction-digest
    instruction-baseline tool-availability-delta capability-load-delta model-settings-delta
""")
# What Gemini keeps beside the one field that says what a part is.
_BESIDE_A_PART = _names("thought thought_signature video_metadata media_resolution part_metadata")
_CALLS = ("tool_use", "_call", "tool-call", "mcp_approval_request")
_RESULTS = (
    *("tool_result", "_call_output", "tool_search_output", "tool_call_response"),
    *("tool-result", "tool-error", "tool-return", "retry-prompt", "mcp_approval_response"),
)
_RUN_BY_THE_CLIENT = _names("""
    tool_use tool_call tool-call function_call custom_tool_call computer_call shell_call
    local_shell_call apply_patch_call
""")
_CALL_IDS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "approval_request_id", "id")
_TOOL_NAMES = ("name", "tool_name", "toolName")
_ARGUMENTS = ("arguments", "args", "input", "action", "operation")
_ABOUT_A_CALL = re.compile("tool|function|call|action|invocation|step|param", re.I)
_FAILURES = _names("""
    error failed incomplete denied interrupted retried skipped tool-error retry-prompt
    invalid_tool_call error-text error-json execution-denied
""")
# The OpenAI Agents SDK has no error flag, and sends these texts as the result.
_FAILURE_TEXTS = ("An error occurred while running the tool.", "Tool execution was not approved.")
_RESULT_WRAPPERS = ("result", "output", "response", "value")
# An MCP result that was put in a message with `str`.
_PRINTED_ERROR = re.compile(r"(?:\b(?:isError|is_error)=|'(?:isError|is_error)': )True\b")


@dataclass
class ToolCall:
    """A call in a transcript."""

    message: int
    """The index of the message that asked for it."""
    id: str
    step: Step
    settled: bool
    """The transcript shows what became of it, or the model's provider ran it."""


def steps_from_messages(messages: Iterable[Any], *, require_results: bool = False) -> list[Step]:
    """Read the tool calls in a transcript, in order, each with its result or error.

    A call that has no result gets an error, unless it is in the last message. There it is the
    model's request, and counts as made.

    Args:
        messages: Anthropic, OpenAI chat, Gemini, Bedrock Converse, LangChain, Pydantic AI or Vercel
            AI SDK messages, OpenAI Responses items, or the OpenAI Agents SDK's run items. Each may
            be a dict or an object.
        require_results: Whether a request in the last message gets that error too.

    Returns:
        One `Step` for each call, to pass as `Reply(steps=)`.

    Raises:
        TypeError: If `messages` is not a list of messages.
        ValueError: For a message or part of an unknown kind, or a result that has no call.

    Example:
        Reply(answer, steps=steps_from_messages(messages))
    """
    return [step for _, step in _steps(plain_messages(messages), require_results)]


def read_turns(messages: Sequence[Any]) -> list[Turn]:
    """A transcript as turns. All that the agent says and does between two messages is one turn."""
    plain, calls = plain_messages(messages), defaultdict(list)
    for index, step in _steps(plain):
        calls[index].append(step)
    said: list[tuple[Role, list[str], list[Step]]] = []
    for index, message in enumerate(plain):
        role, texts = speech(message)
        if role == "user" and texts:
            said.append(("user", texts, []))
            texts = []
        if (role == "agent" and texts) or calls[index]:
            if not said or said[-1][0] != "agent":
                said.append(("agent", [], []))
            said[-1][1].extend(texts)
            said[-1][2].extend(calls[index])
    return [Turn(role, "\n\n".join(texts), steps) for role, texts, steps in said]


def _steps(messages: list[Any], require_results: bool = False) -> Iterator[tuple[int, Step]]:
    """Each call after the index of its message, with an error if its result is missing."""
    calls = _calls(messages)
    # In OpenAI's Responses, each call and each thought of one reply is an item of its own.
    items = takewhile(lambda item: _kind(item).endswith((*_CALLS, "reasoning")), reversed(messages))
    last_reply = len(messages) - max(len(list(items)), 1)
    for call in calls:
        made = call.settled or (call.message >= last_reply and not require_results)
        yield call.message, call.step if made else call.step.model_copy(update={"error": NO_RESULT})


def speech(message: Any) -> tuple[Role | None, list[str]]:
    """Who spoke, if it was the user or the agent, and what they said. Reasoning is left out."""
    message = _plain(message)
    role = _ROLES.get(_speaker(message)) if isinstance(message, dict) else None
    if role is None or message.get("channel") == "analysis":  # gpt-oss reasons in that channel
        return role, []
    blocks = [*_as_list(_decoded(_first(message, ("parts", "content")))), message.get("refusal")]
    return role, [text for block in _typed(blocks) for text in _said(block) if text.strip()]


def _said(block: Any) -> list[str]:
    if not isinstance(block, dict):
        return [block] if isinstance(block, str) else []
    if (kind := _kind(block)) in _TEXT_PARTS:
        content = _as_list(_first(block, ("text", "content", "refusal")))
        return [text for part in content for text in _said(part)]
    return [f"[{kind}]"] if _MEDIA_PART.search(kind) else []


def read_calls(messages: Iterable[Any]) -> list[ToolCall]:
    """Like `steps_from_messages`, but each call keeps its id and the index of its message."""
    return _calls(plain_messages(messages))


def _calls(messages: list[Any]) -> list[ToolCall]:
    calls: list[ToolCall] = []
    waiting: defaultdict[str, deque[ToolCall]] = defaultdict(deque)  # some models reuse ids
    for index, message in enumerate(messages):
        for part in _parts(message):
            key = str(_first(part, (*_CALL_IDS, *_TOOL_NAMES)))
            if part["type"].endswith(_CALLS):
                calls.append(_call(part, index, key))
                waiting[key].append(calls[-1])
            elif waiting.get(key):
                _settle(waiting[key].popleft(), part)
            elif call := _answered_without_id(part, calls):
                waiting[call.id].remove(call)
                _settle(call, part)
            elif key not in waiting:
                raise ValueError(f"the transcript has a result but not its call: {preview(part)}")
    # Once it is approved, an MCP call is listed again under the id of its request.
    last = {call.id: call for call in calls}
    return [call for call in calls if call.step.error != NOT_RUN or last[call.id] is call]


def _answered_without_id(result: _Part, calls: list[ToolCall]) -> ToolCall | None:
    """Ollama and Gemini may write no id. The result is then for the first call that fits it."""
    if _first(result, _CALL_IDS) is not None:
        return None
    name = _first(result, _TOOL_NAMES)
    return next((c for c in calls if not c.settled and name in (None, c.step.name)), None)


def is_error_result(result: Any) -> bool:
    """Whether a tool's result, in JSON's types or as text, has MCP's `isError` set."""
    match from_json(result):
        case {"isError": True} | {"is_error": True}:
            return True
        case dict(fields):
            return any(map(is_error_result, map(fields.get, _RESULT_WRAPPERS)))
        case [{"type": "text" | "input_text", "text": only}]:
            return is_error_result(only)
        case str(text):
            return "content" in text and bool(_PRINTED_ERROR.search(text))
    return False


def plain_messages(messages: Iterable[Any]) -> list[Any]:
    """The messages as JSON, without the wrappers that frameworks keep them in."""
    if isinstance(messages, str | bytes | Mapping) or hasattr(messages, "model_dump"):
        raise TypeError(f"steps_from_messages takes a list of messages, not {preview(messages)}")
    return list(map(_plain, messages))


def _plain(message: Any) -> Any:
    if hasattr(message, "raw_item"):  # converting a whole run item would convert its agent too
        message = {"type": message.type, "raw_item": message.raw_item}
    match plain := to_jsonable(message):
        case {"type": "tool_approval_item", "raw_item": dict(call)}:
            return {**call, "type": "tool_result", "content": NOT_RUN, "is_error": True}
        case {"raw_item": item} | {"type": "constructor", "lc": 1, "kwargs": item}:
            return item
        case {"type": str(kind), "data": dict(fields)} if len(plain) == 2 and kind in _SPEAKERS:
            return {**fields, "type": kind}
        case [str(role), content] if role in _SPEAKERS:
            return {"role": role, "content": content}
        case {"parts": list()} if _first(plain, ("role", "kind", "type")) is None:
            return {**plain, "role": "user"}  # Gemini's default
    return plain


def _speaker(message: _Part) -> str:
    return str(_first(message, ("role", "kind", "type"))).strip().lower()


def _kind(part: _Part) -> str:
    return str(_first(part, ("part_kind", "type", "kind")))


def _parts(message: Any) -> Iterator[_Part]:
    """The calls and results in a message or an item, each with a `type`."""
    if not isinstance(message, dict):
        raise _unknown("message", message)
    speaker = _speaker(message)
    if speaker not in _SPEAKERS and "role" in message:
        raise _unknown("role", speaker)
    if speaker not in _SPEAKERS or message.get("type") == "additional_tools":
        yield from _blocks([message])
        return
    for key, value in message.items():
        if key not in _MESSAGE_KEYS and _may_hold_a_call(key, value):
            raise _unknown(f"key {key!r} in a message", value)
    content = _first(message, ("parts", "content"))
    named = _first(message, ("tool_call_id", *_TOOL_NAMES))
    if speaker in ("tool", "function") and (named or not isinstance(content, list)):
        yield {**message, "id": None, "type": "tool_result"}  # that id is the message's own
        return
    listed = list(_listed_calls(message))
    # LangChain lists the calls that are also in the content.
    ids = {call["id"] for call in listed if call.get("id")}
    both = (_decoded(message.get("content")), _decoded(message.get("parts")))
    for part in _blocks([block for blocks in both for block in _as_list(blocks)]):
        if not (part["type"].endswith(_CALLS) and _first(part, _CALL_IDS) in ids):
            yield part
    yield from listed


def _decoded(content: Any) -> Any:
    """A database may hold a message's list of parts as JSON text."""
    parts = from_json(content) if isinstance(content, str) else None
    kinds = (part.get("type") for part in _as_list(parts) if isinstance(part, dict))
    has_tools = any(kind in ("tool_use", "tool_result", "tool-call") for kind in kinds)
    return parts if has_tools and isinstance(parts, list) else content


def _blocks(blocks: list[Any]) -> Iterator[_Part]:
    for block in _typed(blocks):
        if isinstance(block, str):
            continue
        if not isinstance(block, dict):
            raise _unknown("part", block)
        kind = _kind(block)
        if kind == "retry-prompt" and not block.get("tool_name"):
            continue  # it is about the output, not about a call
        if kind.endswith((*_CALLS, *_RESULTS)):
            yield {**block, "type": kind}
        elif kind.startswith("data-") and not _may_hold_a_call(kind, block):
            continue  # an application's own data, in Vercel's messages
        elif kind not in _OTHER_PARTS and not _MEDIA_PART.search(kind):
            raise _unknown("message or part" if kind == "None" else f"type {kind!r}", block)


def _typed(blocks: list[Any]) -> Iterator[Any]:
    """The blocks, with those of other designs rewritten as parts that have a known `type`."""
    for block in blocks:
        match block:
            case {"type": str(kind), "toolCallId": _, "state": _} if "tool" in kind.split("-"):
                yield from _vercel_parts(block)
            case {"type": "server_tool_call", "server_tool_call": dict(fields)}:
                yield {**block, "args": {key: fields[key] for key in fields if key != "type"}}
            case {"type": "server_tool_call_response", "server_tool_call_response": output}:
                yield {**block, "output": output}
            case dict() if _kind(block) == "None":
                yield _keyed_part(block)
            case _:
                yield block


def _vercel_parts(part: _Part) -> Iterator[_Part]:
    """In Vercel's UI messages, one `tool-<name>` part is both the call and its result."""
    name = part.get("toolName") or part["type"].removeprefix("tool-")
    yield {"type": "tool_call", "id": part["toolCallId"], "name": name, "args": part.get("input")}
    result = {"type": "tool_result", "id": part["toolCallId"]}
    match part["state"]:
        case "output-available":
            yield {**result, "output": part.get("output")}
        case "output-error":
            yield {**result, "output": part.get("errorText"), "is_error": True}
        case "output-denied" | "approval-requested" | "approval-responded":
            yield {**result, "output": NOT_RUN, "is_error": True}
        case "input-streaming" | "input-available":
            pass
        case state:
            yield {"type": f"{part['type']} in the state {state}"}


def _keyed_part(part: _Part) -> _Part:
    """Gemini and Bedrock give a part no type: the one field that is set says what it is."""
    fields = {to_snake(key): value for key, value in part.items() if value is not None}
    match [(key, value) for key, value in fields.items() if key not in _BESIDE_A_PART]:
        case [] | [("reasoning_content" | "cache_point" | "search_result", _)]:
            return {"type": "reasoning"}
        case [("text", text)] | [("guard_content", {"text": {"text": text}})]:
            return {"type": "reasoning" if fields.get("thought") else "text", "text": text}
        case [("citations_content", {"content": list(cited)})]:
            return {"type": "text", "text": list(_typed(cited))}
        case [("function_call" | "tool_use", dict(call))]:
            return {**call, "type": "tool_call", "call_id": call.get("toolUseId")}
        case [("tool_result", dict(result))]:
            return {**result, "type": "tool_result", "call_id": result.get("toolUseId")}
        case [("function_response", dict(result))]:
            failed = isinstance(sent := result.get("response"), dict) and bool(sent.get("error"))
            return {**result, "type": "tool_result", "is_error": failed}
        case [("executable_code", dict(code))]:
            return {"type": "server_tool_use", "name": "code_execution", "args": code}
        case [("code_execution_result", {"outcome": outcome} as result)]:
            ended = {"output": result.get("output"), "is_error": outcome != "OUTCOME_OK"}
            return {"type": "tool_result", "name": "code_execution", **ended}
        case [("inline_data" | "file_data" | "image" | "document" | "video" | "audio", _)]:
            return {"type": "reasoning" if fields.get("thought") else "file"}
    return part


def _listed_calls(message: _Part) -> Iterator[_Part]:
    """The calls that OpenAI chat and LangChain keep beside the content."""
    if not (message.get("tool_calls") or message.get("invalid_tool_calls")):
        raw = (message.get("additional_kwargs") or {}).items()
        message = message | {key: value for key, value in raw if value}
    for key in ("tool_calls", "function_call", "invalid_tool_calls"):
        for call in _as_list(from_json(message.get(key))):
            asked = _first(call, ("function", "custom")) or call if isinstance(call, dict) else None
            if not isinstance(asked, dict):
                raise _unknown("call", call)
            kind = "invalid_tool_call" if key == "invalid_tool_calls" else "tool_call"
            yield {**asked, "id": call.get("id"), "type": kind}


def _call(part: _Part, message: int, key: str) -> ToolCall:
    kind, name = part["type"], _first(part, _TOOL_NAMES)
    if (
        name is None
        and kind.endswith("_call")
        and not kind.endswith(("tool_call", "function_call"))
    ):
        name = kind.removesuffix("_call")  # one of OpenAI's built-in tools
    if not isinstance(name, str):
        raise _unknown("call without a name", part)
    args = _first(part, _ARGUMENTS)
    output = part.get("output")
    error = part.get("error") or _failure(part) or (is_error_result(output) and output)
    if kind == "mcp_approval_request":
        error = NOT_RUN
    step = Step(
        name=name,
        args={} if args == "" else from_json(args),
        output=output,
        error=as_text(error) if error else None,
    )
    return ToolCall(message, key, step, settled=kind not in _RUN_BY_THE_CLIENT or bool(error))


def _settle(call: ToolCall, result: _Part) -> None:
    call.settled = True
    if result["type"] == "mcp_approval_response":
        return
    output = _text(_first(result, ("content", "output", "result", "response", "error")))
    failed = _failure(result) or result.get("is_error") or result.get("isError")
    failed = failed or is_error_result(output) or is_error_result(result.get("artifact"))
    if isinstance(output, dict):
        kind = str(output.get("type"))
        failed = failed or kind.endswith("_result_error") or kind in _FAILURES
        if result["type"] == "tool-result" and output.keys() == {"type", "value"}:
            output = output["value"]
    if failed or (isinstance(output, str) and output.startswith(_FAILURE_TEXTS)):
        call.step = call.step.model_copy(update={"error": as_text(output or FAILED)})
    else:
        call.step = call.step.model_copy(update={"output": output})


def _failure(part: _Part) -> str | None:
    marks = (str(part.get(key)) for key in ("status", "outcome", "type"))
    return next((mark for mark in marks if mark in _FAILURES), None)


def _text(content: Any) -> Any:
    """A result without its blocks. Those that are all text are joined."""
    if not isinstance(content, list) or not content:
        return content
    if len(content) == 1 and isinstance(content[0], dict) and content[0].keys() == {"json"}:
        return content[0]["json"]  # Bedrock's
    texts = [block.get("text") if isinstance(block, dict) else None for block in content]
    return "\n".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else content


def _first(part: _Part, keys: Iterable[str]) -> Any:
    for key in keys:
        if (value := part.get(key)) is not None:
            return value
    return None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _may_hold_a_call(key: str, value: Any) -> bool:
    """Whether an unknown field has, at any depth, an object that is named or shaped like a call."""
    if isinstance(value, list):
        return any(_may_hold_a_call(key, item) for item in value)
    if not isinstance(value, dict):
        return False
    labels = [key, *value, _kind(value)]
    if any(map(_ABOUT_A_CALL.search, labels)) or not value.keys().isdisjoint(_ARGUMENTS):
        return True
    return any(_may_hold_a_call(*field) for field in value.items())


def _unknown(what: str, value: Any) -> ValueError:
    return ValueError(
        f"this {what} is not part of a transcript format that evalflow knows, and may hold a "
        f"tool call: {preview(value)}. Remove it, or build the Steps yourself"
    )
