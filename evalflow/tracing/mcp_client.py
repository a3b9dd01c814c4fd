"""Watches the official MCP client, through two public methods of its `ClientSession`."""

from functools import wraps
from types import ModuleType
from typing import Any

from evalflow.core.errors import describe
from evalflow.core.step import Step
from evalflow.core.values import snapshot, to_jsonable
from evalflow.tracing.messages import FAILED, is_error_result
from evalflow.tracing.observed import UNFINISHED, Observer
from evalflow.tracing.trace import current_trace, note_stray, note_watched_tools


def watch(module: ModuleType) -> None:
    call, listing = module.ClientSession.call_tool, module.ClientSession.list_tools

    @wraps(call)
    async def call_tool(session: Any, name: str, arguments: Any = None, *a: Any, **k: Any) -> Any:
        if (trace := current_trace.get()) is None:
            note_stray(name)
            return await call(session, name, arguments, *a, **k)
        seen = trace.begin(Observer.CLIENT, Step(name=name, args=snapshot(arguments or {})))
        try:
            result = await call(session, name, arguments, *a, **k)
        except BaseException as error:
            seen.finish(error=describe(error) if isinstance(error, Exception) else UNFINISHED)
            raise
        with trace.catching_errors(f"the result of {name}"):
            seen.finish(**_outcome(to_jsonable(result)))
        return result

    @wraps(listing)
    async def list_tools(session: Any, *args: Any, **more: Any) -> Any:
        listed = await listing(session, *args, **more)
        note_watched_tools(session, [tool.name for tool in listed.tools])
        return listed

    module.ClientSession.call_tool, module.ClientSession.list_tools = call_tool, list_tools


def _outcome(result: dict[str, Any]) -> dict[str, Any]:
    if "content" not in result:
        return {"error": "did not run: the server asked for more input, or deferred it"}
    texts = [block.get("text") for block in result["content"]]
    output = "\n".join(texts) if None not in texts else result["content"]
    if is_error_result(result):
        return {"error": "\n".join(filter(None, texts)) or FAILED}
    return {"output": output or result.get("structured_content") or result.get("structuredContent")}
