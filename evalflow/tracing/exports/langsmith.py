"""LangSmith's runs, alone or with their `child_runs`: from its SDK, its API or a bulk export."""

from collections.abc import Iterator
from typing import Any

from evalflow.core.values import from_json
from evalflow.tracing.exports.payloads import Attributes, model_call, other_step, seconds, tool_call
from evalflow.tracing.spans import Span

NAME = "LangSmith"
_THREAD = ("session_id", "thread_id", "conversation_id")  # a run's own `session_id` is its project


def fits(record: dict[str, Any]) -> bool:
    return "run_type" in record


def spans(run: dict[str, Any]) -> Iterator[tuple[str, Span]]:
    metadata = (from_json(run.get("extra")) or {}).get("metadata") or {}
    span = Span(
        id=str(run["id"]),
        parent=str(run.get("parent_run_id") or ""),
        name=run["name"],
        library="langsmith",
        session=next(filter(None, map(metadata.get, _THREAD)), None),
        started=seconds(run["start_time"]),
        ended=seconds(run.get("end_time") or run["start_time"]),
        attributes=_attributes(run),
        failed=bool(run.get("error")) or not run.get("end_time"),
        status=(run.get("error") or "had not finished").partition("Traceback (most")[0].strip(),
    )
    yield str(run["trace_id"]), span
    for child in run.get("child_runs") or ():
        yield from spans(child)


def _attributes(run: dict[str, Any]) -> Attributes:
    # In a table, each of these is JSON text.
    inputs, outputs, extra = (
        from_json(run.get(key)) or {} for key in ("inputs", "outputs", "extra")
    )
    metadata = extra.get("metadata") or {}
    # A result that is not a dict is kept under "output".
    output = outputs["output"] if outputs.keys() == {"output"} else outputs or None
    match run["run_type"]:
        case "llm":
            model = metadata.get("ls_model_name") or inputs.get("model")
            reported = metadata.get("usage_metadata") or outputs.get("usage_metadata")
            return model_call(model, inputs, output, _usage(run, reported))
        case "tool":
            return tool_call(run["name"], extra.get("tool_call_id"), inputs, output)
        case "prompt" | "parser":
            return {}
    match list(inputs.values()):
        case [str(text)]:
            return other_step(run["run_type"].upper(), text, output)
    return other_step(run["run_type"].upper(), inputs or None, output)


def _usage(run: dict[str, Any], reported: dict[str, Any] | None) -> Attributes:
    """What the model reported comes first, since the server may estimate its own counts."""
    usage = reported or {
        "input_tokens": run.get("prompt_tokens"),
        "output_tokens": run.get("completion_tokens"),
        "input_token_details": from_json(run.get("prompt_token_details")),
    }
    details = usage.get("input_token_details") or {}
    return {
        "input_tokens": int(usage.get("input_tokens") or 0),
        "output_tokens": int(usage.get("output_tokens") or 0),
        "cache_read.input_tokens": details.get("cache_read"),
        "cache_creation.input_tokens": details.get("cache_creation"),
        "cost": run.get("total_cost"),
    }
