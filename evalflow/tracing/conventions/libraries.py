"""What particular libraries add to the general conventions, or write in their place."""

import re
from typing import Any

from evalflow.core.values import as_text
from evalflow.tracing.messages import speech
from evalflow.tracing.spans import Kind, Reading, Span, as_list, call_part, decoded

_ADK = "gcp.vertex.agent"
_MODEL_API = re.compile(
    r"(/chat/completions|/v1/(responses|messages)|:(streamG|g)enerateContent|/converse(-stream)?)"
    r"(\?|$)"
)
_MCP_CALL = re.compile(r"(?:^|\s)tools/call(?: (\S+))?")
_VERCEL_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("generatetext", "streamtext", "generateobject", "streamobject"), "agent"),
    **dict.fromkeys(("dogenerate", "dostream"), "model"),
    **dict.fromkeys(("embed", "embedmany", "rerank", "dorerank"), "other"),
    "doembed": "embedding",
    "toolcall": "tool",
}


def anthropic(span: Span, reading: Reading) -> None:
    """The Anthropic SDK's own spans."""
    if reason := span.get("anthropic.message.stop_reason"):
        reading.finish = reason
    if blocks := span.json("anthropic.tool_result.content"):
        reading.output = "\n".join(block.get("text") or as_text(block) for block in blocks)
    if reading.kind != "model":
        return
    if span.get("anthropic.content.truncated"):
        reading.reply, reading.why_no_answer = None, "its content is cut short"
    if "mcp-client" in str(span.get("anthropic.beta")) and not (reading.reply or reading.error):
        reading.unclear = "it does not show the MCP connector's calls: record its whole content"


def google_adk(span: Span, reading: Reading) -> None:
    """Google's Agent Development Kit."""
    if span.library != _ADK and not any(key.startswith(_ADK) for key in span.attributes):
        return
    if "(merged tools)" in (reading.tool, span.get("gen_ai.tool.description")):
        reading.kind = "other"  # it sums up parallel calls, each of which has its own span
    elif reading.tool:
        _adk_tool(span, reading)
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


def _adk_tool(span: Span, reading: Reading) -> None:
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


def http(span: Span, reading: Reading) -> None:
    """An HTTP client's request to a model, which may have no other span."""
    # A server's spans have a route, and may serve such an API themselves.
    is_client = span.get("http.route", "http.target", "url.scheme") is None
    answered = span.get("http.response.status_code", "http.status_code") == 200
    if is_client and answered and _MODEL_API.search(str(span.get("url.full", "http.url"))):
        reading.fill(kind="model")


def mcp(span: Span, reading: Reading) -> None:
    """MCP clients and servers."""
    method, named = span.get("mcp.method.name"), _MCP_CALL.search(span.name)
    if method == "tools/call" or (method is None and named):
        reading.kind, reading.sees_all_tools = "tool", False
        reading.observer = "server" if span.get("gen_ai.operation.name") else "client"
        reading.fill(tool=named and named[1])
    elif method is not None:
        reading.fill(kind="other")


def pydantic_ai(span: Span, reading: Reading) -> None:
    """Pydantic AI's tools, requests and agents."""
    if reading.tool:
        reading.fill(input=span.json("tool_arguments"), output=span.json("tool_response"))
        if deferral := span.get("pydantic_ai.tool.deferral.name"):
            reading.error = f"did not run: {deferral}"
    elif isinstance(request := span.json("model_request_parameters"), dict):
        tools = [*request.get("function_tools", ()), *request.get("output_tools", ())]
        reading.answer_tools = {tool["name"] for tool in tools if tool.get("kind") == "output"}
        reading.runnable = {tool["name"] for tool in tools if tool.get("kind") != "unapproved"}
    elif span.get("agent_name") and span.library == "pydantic-ai":
        # A structured result is written as JSON, and the span's schema does not say which it is.
        messages = as_list(span.get("pydantic_ai.all_messages"))
        said = [part.get("content") for part in messages[-1]["parts"]] if messages else []
        result = span.get("final_result")
        output = result if result in said else span.json("final_result")
        reading.fill(kind="agent", prompt=messages, output=output)


def vercel(span: Span, reading: Reading) -> None:
    """The Vercel AI SDK's `ai.*` spans."""
    operation = str(span.get("ai.operationId", "operation.name") or span.name).partition(" ")[0]
    if not (operation.startswith("ai.") and any(key.startswith("ai.") for key in span.attributes)):
        return
    reading.classify(operation.rpartition(".")[2], _VERCEL_KINDS)
    reading.fill(
        tool=span.get("ai.toolCall.name"),
        call_id=span.get("ai.toolCall.id"),
        input=span.json("ai.toolCall.args", "ai.toolCall.input"),
        output=decoded(span.get("ai.toolCall.result", "ai.response.object")),
        model=span.get("ai.model.id"),
        finish=span.get("ai.response.finishReason"),
        offered=as_list(span.get("ai.prompt.tools")),
        prompt=as_list(span.get("ai.prompt.messages")),
        reply=_vercel_reply(span) if reading.kind == "model" else None,
    )
    if reading.kind == "agent":
        reading.fill(output=span.get("ai.response.text"))
    reading.count(
        input=span.get("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
        output=span.get("ai.usage.outputTokens", "ai.usage.completionTokens"),
        total=span.get("ai.usage.totalTokens"),
        reasoning=span.get("ai.usage.reasoningTokens"),
        cache_read=span.get("ai.usage.cachedInputTokens"),
        cache_write=span.get("ai.usage.inputTokenDetails.cacheWriteTokens"),
    )


def _vercel_reply(span: Span) -> list[Any] | None:
    text = span.get("ai.response.text", "ai.response.object")
    parts = [] if text is None else [{"type": "text", "text": text}]
    for call in span.json("ai.response.toolCalls") or ():
        arguments = call.get("input", call.get("args"))
        parts.append(call_part(call.get("toolCallId"), call.get("toolName"), arguments))
    return [{"role": "assistant", "content": parts}] if parts else None


READERS = (anthropic, google_adk, http, mcp, pydantic_ai, vercel)
