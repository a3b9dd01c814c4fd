"""The Vercel AI SDK's `ai.*` spans."""

from typing import Any

from evalflow.tracing.spans import Kind, Reading, Span, as_list, call_part, decoded

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("generatetext", "streamtext", "generateobject", "streamobject"), "agent"),
    **dict.fromkeys(("dogenerate", "dostream"), "model"),
    **dict.fromkeys(("embed", "embedmany", "rerank", "dorerank"), "other"),
    "doembed": "embedding",
    "toolcall": "tool",
}


def read(span: Span, reading: Reading) -> None:
    operation = str(span.get("ai.operationId", "operation.name") or span.name).partition(" ")[0]
    if not (operation.startswith("ai.") and any(key.startswith("ai.") for key in span.attributes)):
        return
    reading.classify(operation.rpartition(".")[2], _KINDS)
    reading.fill(
        tool=span.get("ai.toolCall.name"),
        call_id=span.get("ai.toolCall.id"),
        input=span.json("ai.toolCall.args", "ai.toolCall.input"),
        output=decoded(span.get("ai.toolCall.result", "ai.response.object")),
        model=span.get("ai.model.id"),
        finish=span.get("ai.response.finishReason"),
        offered=as_list(span.get("ai.prompt.tools")),
        prompt=as_list(span.get("ai.prompt.messages")),
        reply=_reply(span) if reading.kind == "model" else None,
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


def _reply(span: Span) -> list[Any] | None:
    text = span.get("ai.response.text", "ai.response.object")
    parts = [] if text is None else [{"type": "text", "text": text}]
    for call in span.json("ai.response.toolCalls") or ():
        arguments = call.get("input", call.get("args"))
        parts.append(call_part(call.get("toolCallId"), call.get("toolName"), arguments))
    return [{"role": "assistant", "content": parts}] if parts else None
