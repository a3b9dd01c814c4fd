"""What the Anthropic SDK's own spans add to the GenAI conventions."""

from evalflow.core.values import as_text
from evalflow.tracing.spans import Reading, Span


def read(span: Span, reading: Reading) -> None:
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
