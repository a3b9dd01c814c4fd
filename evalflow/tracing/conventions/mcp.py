"""The spans of MCP clients and servers."""

import re

from evalflow.tracing.spans import Reading, Span

_CALL = re.compile(r"(?:^|\s)tools/call(?: (\S+))?")


def read(span: Span, reading: Reading) -> None:
    method, named = span.get("mcp.method.name"), _CALL.search(span.name)
    if method == "tools/call" or (method is None and named):
        reading.kind, reading.sees_all_tools = "tool", False
        reading.observer = "server" if span.get("gen_ai.operation.name") else "client"
        reading.fill(tool=named and named[1])
    elif method is not None:
        reading.fill(kind="other")
