"""Writes what a call took and returned as the attributes of a span.

Langfuse and LangSmith keep those values in the form that each SDK or framework gave them.
"""

import json
from datetime import UTC, datetime
from typing import Any

from evalflow.core.values import from_json
from evalflow.tracing.messages import plain_messages

Attributes = dict[str, Any]


def seconds(moment: str | datetime) -> float:
    """Both products write UTC, and not always with its time zone."""
    time = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def model_call(model: str | None, input: Any, output: Any, usage: Attributes) -> Attributes:
    """`usage` has the names that follow `gen_ai.usage.`. A count that is unknown is 0 or `None`."""
    if not (usage["input_tokens"] or usage["output_tokens"]):
        usage = {"cost": usage["cost"]}
    return _present(
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model or None,
            "gen_ai.input.messages": plain_messages(_request(input)) or None,
            "gen_ai.output.messages": plain_messages(_reply(output)) or None,
            **{f"gen_ai.usage.{name}": amount for name, amount in usage.items()},
            "gen_ai.usage.cost": float(usage["cost"] or 0) or None,
        }
    )


def tool_call(name: str, id: str | None, input: Any, output: Any) -> Attributes:
    return _present(
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": id,
            "gen_ai.tool.call.arguments": input,
            "gen_ai.tool.call.result": output,
        }
    )


def other_step(kind: str, input: Any, output: Any) -> Attributes:
    """`kind` is one of OpenInference's, such as "CHAIN"."""
    attributes: Attributes = {"openinference.span.kind": kind}
    for side, value in _present({"input": input, "output": output}).items():
        is_text = isinstance(value, str)
        attributes[f"{side}.value"] = value if is_text else json.dumps(value)
        attributes[f"{side}.mime_type"] = "text/plain" if is_text else "application/json"
    for number, document in enumerate(_documents(output) if kind == "RETRIEVER" else ()):
        fields = _present(_document(document)).items()
        attributes |= {f"retrieval.documents.{number}.document.{k}": v for k, v in fields}
    return attributes


def _present(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}


def _request(input: Any) -> list[Any]:
    match input:
        case {"messages": inner} | {"contents": inner} | {"input": inner}:
            return _request(inner)
        case {"prompts": [inner]} | {"prompt": inner} | [list(inner)]:
            return _request(inner)
        case str(text):
            return [{"role": "user", "content": text}]
        case list(messages):
            return [message for message in messages if not _defines_a_tool(message)]
    return []


def _defines_a_tool(message: Any) -> bool:
    """Langfuse lists the tools that LangChain offers among the messages."""
    match message:
        case {"role": "tool", "content": dict()}:
            return len(message) == 2
    return False


def _reply(output: Any) -> list[Any]:
    """A form that is not known is kept as it is, for the reader of messages to refuse."""
    match output:
        case None:
            return []
        case {"role": _} | {"type": "ai" | "constructor"}:
            return [output]
        case {"generations": [first, *_]} | {"choices": [first, *_]}:
            return _reply(first)
        case {"candidates": [{"content": inner}, *_]} | [list(inner)]:
            return _reply(inner)
        case {"message": inner} | {"messages": inner} | {"output": inner}:
            return _reply(inner)
        case [{"message": _} | {"text": _, "generation_info": _} as first, *_]:
            return _reply(first)
        case str(content) | {"text": str(content)}:
            return [{"role": "assistant", "content": content}]
        case list(items) if not any(isinstance(item, dict) and "role" in item for item in items):
            return [{"role": "assistant", "content": items}]
    return output if isinstance(output, list) else [output]


def _documents(output: Any) -> list[Any]:
    match output:
        case {"documents": list(documents)} | list(documents):
            return documents
    return [] if output is None else [output]


def _document(document: Any) -> Attributes:
    match from_json(document):
        case {"kwargs": dict(fields)}:  # as LangChain serialises one
            return _document(fields)
        case (
            {"page_content": text}
            | {"pageContent": text}
            | {"content": text}
            | {"text": text} as fields
        ):
            return {"content": text, "id": fields.get("id")}
    return {"content": document if isinstance(document, str) else json.dumps(document)}
