"""What Google's Agent Development Kit adds to the GenAI conventions."""

from evalflow.core.values import as_text
from evalflow.tracing.messages import speech
from evalflow.tracing.spans import Reading, Span

_ADK = "gcp.vertex.agent"


def read(span: Span, reading: Reading) -> None:
    if span.library != _ADK and not any(key.startswith(_ADK) for key in span.attributes):
        return
    if "(merged tools)" in (reading.tool, span.get("gen_ai.tool.description")):
        reading.kind = "other"  # it sums up parallel calls, each of which has its own span
    elif reading.tool:
        _read_tool(span, reading)
    elif isinstance(response := span.json(f"{_ADK}.llm_response"), dict) and response:
        request = span.json(f"{_ADK}.llm_request") or {}
        reading.fill(kind="model", prompt=request.get("contents"))
        reading.reply = [response["content"]] if "content" in response else None
        used = response.get("usage_metadata") or {}
        reading.count(
            total=used.get("total_token_count"), cache_read=used.get("cached_content_token_count")
        )
    elif reading.tokens.get("reasoning_tokens") and any(
        len(speech(message)[1]) > 1 for message in reading.reply or ()
    ):
        reading.why_no_answer = "it writes the model's thoughts as text, like the answer"
    if thoughts := span.get("gen_ai.usage.experimental.reasoning_tokens"):
        counted = reading.tokens.get("input_tokens", 0) + reading.tokens.get("output_tokens", 0)
        reading.count(total=counted + thoughts)


def _read_tool(span: Span, reading: Reading) -> None:
    hidden = span.get(f"{_ADK}.tool_call_args") == span.get(f"{_ADK}.tool_response") == "{}"
    if not hidden:
        reading.fill(
            input=span.json(f"{_ADK}.tool_call_args"), output=span.json(f"{_ADK}.tool_response")
        )
    match reading.output:
        case {"error": why} if why:
            reading.output, reading.error = None, as_text(why)
        case {"result": result, **rest} if not rest:
            reading.output = result
