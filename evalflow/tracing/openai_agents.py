"""Watches the OpenAI Agents SDK through run hooks, which work with its tracing on or off.

The SDK has no global hooks, so `Runner`'s public methods are wrapped to add them inside an attempt.
"""

import inspect
import sys
import time
from asyncio import CancelledError
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from evalflow.core.errors import describe
from evalflow.core.step import Step
from evalflow.core.usage import Usage
from evalflow.core.values import from_json, snapshot
from evalflow.tracing.messages import FAILED, NOT_RUN, ToolCall, read_calls
from evalflow.tracing.observed import UNFINISHED, ModelCall, ObservedStep, Observer
from evalflow.tracing.trace import Trace, current_trace, note_stray

# The SDK is not a dependency, so type checks must not need it.
agents: Any = import_module("agents")
RunHooksBase: Any = import_module("agents.lifecycle").RunHooksBase

_SOURCE = "an OpenAI Agents SDK event"

_by_span: WeakKeyDictionary[Any, ObservedStep] = WeakKeyDictionary()


def watching(_trace: Trace) -> AbstractContextManager[None]:
    """Nothing is needed for each attempt: importing this module wrapped `Runner`."""
    return nullcontext()


class _Hooks(RunHooksBase):  # type: ignore[misc]
    """Records one run, and passes every event on to the user's own hooks."""

    def __init__(self, trace: Trace, users: Any, config: Any) -> None:
        self._trace, self._users = trace, users or RunHooksBase()
        self._model = config.get("model") if isinstance(config, dict) else config and config.model
        self._model_call: ObservedStep | None = None
        self._asked: list[ToolCall] = []
        self._running: dict[str, ObservedStep] = {}
        for name in vars(RunHooksBase).keys() - vars(_Hooks).keys():
            if name.startswith("on_"):
                setattr(self, name, getattr(self._users, name))

    async def on_llm_start(self, context: Any, agent: Any, *rest: Any) -> None:
        await self._users.on_llm_start(context, agent, *rest)
        with self._trace.catching_errors(_SOURCE):
            model = self._model or agent.model or agents.models.get_default_model()
            name = model if isinstance(model, str) else getattr(model, "model", None)
            step = Step(kind="llm", name=str(name or type(model).__name__))
            self._model_call = self._trace.begin(Observer.FRAMEWORK, step, model=ModelCall())

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        with self._trace.catching_errors(_SOURCE):
            assert self._model_call is not None
            counts = {"usage": response.usage, "model": self._model_call.step.name}
            # Every call that the model asked for is recorded here, so none is left to wait for.
            self._model_call.model = ModelCall([], Usage.model_validate(counts))
            self._model_call.finish()
            self._asked = read_calls(response.output)
            for call in self._asked:
                step = call.step.model_copy(update={} if call.settled else {"error": NOT_RUN})
                self._trace.report(Observer.FRAMEWORK, step, call_id=call.id)
        await self._users.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        await self._users.on_tool_start(context, agent, tool)
        with self._trace.catching_errors(_SOURCE):
            if call_id := getattr(context, "tool_call_id", None):
                step = Step(name=tool.name, args=from_json(context.tool_arguments or "{}"))
                seen = self._trace.begin(Observer.FRAMEWORK, step, call_id=call_id)
            else:  # the shell, computer and patch tools are not told which request they answer
                seen = self._begin(tool.name.startswith, Step(name=tool.name))
            self._running[call_id or tool.name] = seen
            _end_on_error(seen)
            for server in agent.mcp_servers:
                _watch_mcp_errors(server)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        with self._trace.catching_errors(_SOURCE):
            seen = self._running.pop(getattr(context, "tool_call_id", None) or tool.name)
            limit = getattr(tool, "timeout_seconds", None)
            if limit is not None and time.perf_counter() - seen.started >= limit:
                seen.finish(error=UNFINISHED)  # the SDK stopped waiting; its thread goes on
            elif seen.step.error is None:
                seen.finish(output=snapshot(result))
        await self._users.on_tool_end(context, agent, tool, result)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        with self._trace.catching_errors(_SOURCE):
            default = agents.Handoff.default_tool_name
            names = [getattr(h, "tool_name", None) or default(h) for h in from_agent.handoffs]
            self._begin(names.__contains__, Step(name=default(to_agent))).finish()
        await self._users.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)

    def _begin(self, is_named: Callable[[str], bool], otherwise: Step) -> ObservedStep:
        """Begin the first call that was asked for under such a name."""
        for call in self._asked:
            if not call.settled and is_named(call.step.name):
                call.settled = True
                return self._trace.begin(Observer.FRAMEWORK, call.step, call_id=call.id)
        return self._trace.begin(Observer.FRAMEWORK, otherwise)


def _end_on_error(seen: ObservedStep) -> None:
    """Catch a tool's failure. Hooks see it as an ordinary result; only its span is told."""
    span = agents.get_current_span()
    if span is None or span.span_data.type != "function":
        raise LookupError(f"{seen.step.name} has no span, so a failure would go unseen")
    set_error = span.set_error

    def noting(error: dict[str, Any]) -> None:
        raised = sys.exception()  # the span itself is given no details by default
        if isinstance(raised, CancelledError):
            seen.finish(error=UNFINISHED)
        else:
            seen.finish(error=describe(raised) if raised else error["message"])
        set_error(error)

    span.set_error, _by_span[span] = noting, seen


def _watch_mcp_errors(server: Any) -> None:
    """Catch an MCP result's error flag, which the SDK passes to neither hooks nor spans."""
    if hasattr(call_tool := server.call_tool, "evalflow_watches"):
        return

    @wraps(call_tool)
    async def noting(*args: Any, **kwargs: Any) -> Any:
        result = await call_tool(*args, **kwargs)
        failed = getattr(result, "is_error", None) or getattr(result, "isError", None)
        if failed and (span := agents.get_current_span()) in _by_span:
            text = "\n".join(getattr(block, "text", "") for block in result.content)
            _by_span[span].finish(error=text or FAILED)
        return result

    vars(noting)["evalflow_watches"] = True
    server.call_tool = noting


def _with_hooks(method: Any) -> Any:
    signature = inspect.signature(method)

    def arguments(*args: Any, **kwargs: Any) -> inspect.BoundArguments:
        bound = signature.bind(*args, **kwargs)
        hooks = bound.arguments.get("hooks")
        if (trace := current_trace.get()) is None:
            note_stray("an OpenAI Agents SDK agent")
        elif isinstance(hooks, RunHooksBase | None) and not isinstance(hooks, _Hooks):
            bound.arguments["hooks"] = _Hooks(trace, hooks, bound.arguments.get("run_config"))
        return bound

    def run(*args: Any, **kwargs: Any) -> Any:
        bound = arguments(*args, **kwargs)
        return method(*bound.args, **bound.kwargs)

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        return await run(*args, **kwargs)

    return classmethod(wraps(method)(run_async if inspect.iscoroutinefunction(method) else run))


for _name in ("run", "run_sync", "run_streamed"):
    setattr(agents.Runner, _name, _with_hooks(getattr(agents.Runner, _name).__func__))
