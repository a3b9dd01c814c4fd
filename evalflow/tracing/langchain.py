"""Watches LangChain and LangGraph through a callback handler that every run in an attempt gets."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from importlib import import_module
from typing import Any
from uuid import UUID

from evalflow.core.calls import cancelled
from evalflow.core.errors import describe
from evalflow.core.step import Step
from evalflow.core.usage import Usage
from evalflow.core.values import as_text, snapshot
from evalflow.tracing.messages import FAILED, NOT_RUN, read_calls
from evalflow.tracing.observed import UNFINISHED, ModelCall, ObservedStep, Observer
from evalflow.tracing.trace import Trace

# LangChain is not a dependency, so type checks must not need it.
BaseCallbackHandler: Any = import_module("langchain_core.callbacks").BaseCallbackHandler

_handler: ContextVar["_Handler | None"] = ContextVar("evalflow_langchain", default=None)
import_module("langchain_core.tracers.context").register_configure_hook(_handler, inheritable=True)

# A tool with `handle_tool_error` returns its error as a result. If it was called without the id of
# a request, only this private function is told so, just before the callback.
_tools: Any = import_module("langchain_core.tools.base")
_format_output = _tools._format_output
_handled_error: ContextVar[bool] = ContextVar("evalflow_handled_error", default=False)


def _noting_status(content: Any, artifact: Any, call_id: Any, name: str, status: str) -> Any:
    _handled_error.set(status == "error")
    return _format_output(content, artifact, call_id, name, status)


if len(inspect.signature(_format_output).parameters) != 5:
    raise ImportError("langchain_core.tools.base._format_output has changed")
_tools._format_output = _noting_status

# How `create_agent` answers the call that only carries its structured output.
_STRUCTURED_OUTPUT = "Returning structured response:"


@contextmanager
def watching(trace: Trace) -> Iterator[None]:
    """Record LangChain's model and tool calls in this context as steps of the trace."""
    token = _handler.set(_Handler(trace))
    try:
        yield
    finally:
        _handler.reset(token)


def _guarded(callback: Callable[..., None]) -> Callable[..., None]:
    """LangChain only logs a handler's errors, which would lose a step unnoticed."""

    @wraps(callback)
    def guarded(handler: "_Handler", *args: Any, **kwargs: Any) -> None:
        with handler.trace.catching_errors("a LangChain event"):
            callback(handler, *args, **kwargs)

    return guarded


class _Handler(BaseCallbackHandler):  # type: ignore[misc]
    run_inline = True

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._running: dict[UUID, ObservedStep] = {}
        self._for_output: set[UUID] = set()
        """Model calls whose tool call is only a way to get a structured output."""
        self._asked: dict[str, tuple[Step, ModelCall]] = {}
        """Calls that have not started, by id, each with the model call that asked for it."""
        self._interrupted: set[str] = set()

    @_guarded
    def on_chat_model_start(self, _: Any, prompts: list[Any], *, run_id: UUID, **more: Any) -> None:
        self._read_results(prompts)
        if "ls_structured_output_format" in (more.get("options") or {}):
            self._for_output.add(run_id)
        name = (more.get("metadata") or {}).get("ls_model_name") or more.get("name") or "model"
        step = Step(kind="llm", name=str(name))
        self._running[run_id] = self.trace.begin(Observer.FRAMEWORK, step, model=ModelCall())

    on_llm_start = on_chat_model_start

    @_guarded
    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        seen = self._running.pop(run_id)
        seen.model = model = ModelCall([])
        if message := getattr(response.generations[0][0], "message", None):  # not a text model
            if counts := getattr(message, "usage_metadata", None):
                name = message.response_metadata.get("model_name") or seen.step.name
                model.usage = Usage.model_validate({"usage": counts, "model": name})
            model.asked = read_calls([message])
        for call in (call for call in model.asked or () if not call.settled):
            if run_id in self._for_output:
                model.answer_tools.add(call.step.name)
            else:
                self._asked[call.id] = call.step, model
                self.trace.requests.append(call)
        seen.finish()

    @_guarded
    def on_retriever_end(self, documents: Any, **_: Any) -> None:
        self.trace.add_context(document.page_content for document in documents)

    @_guarded
    def on_tool_start(self, tool: Any, text: str, *, run_id: UUID, **more: Any) -> None:
        name, inputs = tool["name"], more.get("inputs")
        # A hand-written node may call the tool without the id of the request.
        same_name = (key for key, (step, _) in self._asked.copy().items() if step.name == name)
        call_id = more.get("tool_call_id") or next(same_name, "")
        self._asked.pop(call_id, None)
        step = Step(name=name, args=text if inputs is None else snapshot(inputs))
        self._running[run_id] = self.trace.begin(Observer.FRAMEWORK, step, call_id=call_id)

    @_guarded
    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        outcome = _outcome(output)
        if _handled_error.get() and "output" in outcome:
            outcome = {"error": as_text(outcome["output"] or FAILED)}
        self._running.pop(run_id).finish(**outcome)

    @_guarded
    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._running.pop(run_id).finish(error=UNFINISHED if cancelled() else describe(error))

    on_llm_error = on_tool_error

    @_guarded
    def on_chain_end(self, outputs: Any, **_: Any) -> None:
        self._read_results(outputs)

    @_guarded
    def on_chain_error(self, error: BaseException, **_: Any) -> None:
        if type(error).__name__ != "GraphInterrupt":
            return
        for call_id, (step, _model) in self._asked.copy().items():
            if call_id not in self._interrupted:
                self._interrupted.add(call_id)
                paused = step.model_copy(update={"error": NOT_RUN})
                self.trace.report(Observer.FRAMEWORK, paused, call_id=call_id)

    def _read_results(self, state: Any) -> None:
        """Record calls that no LangChain tool answered: they were denied, or ran as plain code."""
        if not self._asked:
            return
        for message in reversed(list(_messages(state))):
            if message.type == "ai":
                return  # earlier results answer earlier requests, even if an id is reused
            call_id = getattr(message, "tool_call_id", "")
            if (request := self._asked.pop(call_id, None)) is None:
                continue
            step, model = request
            if message.text.startswith(_STRUCTURED_OUTPUT):
                model.answer_tools.add(step.name)
            else:
                self.trace.withdraw(call_id)
                self.trace.report(Observer.FRAMEWORK, step.model_copy(update=_outcome(message)))


def _messages(state: Any, depth: int = 4) -> Iterator[Any]:
    """The messages in a graph's state, a node's update or a model's prompts."""
    if hasattr(state, "response_metadata"):
        yield state
    elif depth and isinstance(state, Mapping | list | tuple):
        for item in state.values() if isinstance(state, Mapping) else state:
            yield from _messages(item, depth - 1)


def _outcome(result: Any) -> dict[str, Any]:
    # A tool may wrap its message in a LangGraph `Command`.
    message = next(_messages(result.update if hasattr(result, "goto") else [result]), None)
    if getattr(message, "status", None) == "error":
        return {"error": as_text(getattr(message, "content", None) or FAILED)}
    return {"output": snapshot(getattr(message, "content", result))}
