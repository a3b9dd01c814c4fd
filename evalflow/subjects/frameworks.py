"""Runs the agents of other frameworks. Their steps are recorded by `tracing`.

No framework is a dependency, so their objects are recognised by the names of their classes.
"""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any
from uuid import uuid4

from evalflow.core.calls import Runner, cancelled
from evalflow.core.signatures import is_instance
from evalflow.core.values import from_json, preview
from evalflow.tracing.messages import read_calls
from evalflow.tracing.observed import UNFINISHED, Observer
from evalflow.tracing.recorded import ANSWER_KEYS, agents_texts, answer_in_state
from evalflow.tracing.trace import Trace, current_trace
from evalflow.tracing.watchers import private_provider

_USE_A_FUNCTION = "use a function that invokes it and returns the answer"


class _LangChainSession:
    def __init__(self, runnable: Any) -> None:
        self._runnable = runnable
        self._history: list[Any] = []
        self._config = {"configurable": {"thread_id": str(uuid4())}}

    async def send(self, input: Any) -> Any:
        chat = "messages" in getattr(self._runnable, "channels", ())
        if chat and not isinstance(input, Mapping):
            input = {"messages": [*self._history, *_as_messages(input)]}
        result = await self._runnable.ainvoke(input, self._config)
        if not isinstance(result, Mapping):
            return _answered(_reply_text(result))
        messages = result.get("messages", []) if chat else []
        if chat and not self._runnable.checkpointer:
            self._history = messages
        said = agents_texts(messages)
        if paused := result.get("__interrupt__"):
            return _paused([*said, *(each.value for each in paused if isinstance(each.value, str))])
        if result.get("structured_response") is not None:
            return _answered(result["structured_response"], said)
        if not messages:
            return _answered(self._answer_in(result, input))
        if getattr(messages[-1], "type", None) == "human":
            raise ValueError(f"the graph added no reply to `messages`; {_USE_A_FUNCTION}")
        return _answered(_reply_text(messages[-1]), said)

    def _answer_in(self, result: Mapping[str, Any], input: Any) -> Any:
        """A graph's state also holds its input and its tools' results, which are not the answer."""
        if builder := getattr(self._runnable, "builder", None):
            is_state = builder.output_schema is builder.state_schema
        else:
            is_state = isinstance(input, Mapping) and input.keys() < result.keys()
            is_state = (is_state or "input" in result) and any(map(result.get, ANSWER_KEYS))
        if not is_state:
            return result
        for answer in answer_in_state(result):
            return _reply_text(answer)
        raise ValueError(
            f"it is not clear which of the state's keys, {preview(list(result))}, the user is "
            f"told. Name it `answer`, give the graph an output_schema, or {_USE_A_FUNCTION}"
        )


class _OpenAIAgentsSession:
    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._history: list[Any] = []

    async def send(self, input: Any) -> Any:
        runner = import_module("agents").Runner
        result = await runner.run(self._agent, [*self._history, *_as_messages(input)])
        self._agent, self._history = result.last_agent, result.to_input_list()
        said = agents_texts(self._history)
        return _paused(said) if result.interruptions else _answered(result.final_output, said)


class _PydanticAISession:
    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._history: list[Any] = []

    async def send(self, input: Any) -> Any:
        added = []
        if not getattr(self._agent, "instrument", None):
            settings = import_module("pydantic_ai").InstrumentationSettings
            instrumentation = import_module("pydantic_ai.capabilities").Instrumentation
            added.append(instrumentation(settings=settings(tracer_provider=private_provider())))
        result = await self._agent.run(input, message_history=self._history, capabilities=added)
        self._history = result.all_messages()
        said = agents_texts(result.new_messages())
        if is_instance(result.output, "pydantic_ai", "DeferredToolRequests"):
            return _paused(said)
        return _answered(result.output, said)


def _answered(output: Any, said: Sequence[str] = (), trace: Trace | None = None) -> Any:
    """Note what an agent said on its way to this output, since the user was told that too."""
    if trace := trace or current_trace.get():
        trace.covered = True
        # A text that is JSON is the structured output.
        if any(text != output and from_json(text) is text for text in said):
            trace.add_streamed("\n\n".join(said))
    return output


def _paused(said: Sequence[str]) -> Any:
    """The output of a run that waits for an approval is the last thing that it said."""
    return _answered(said[-1] if said else "", said)


_SESSIONS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("langchain_core", "Runnable"): _LangChainSession,
    ("agents", "AgentBase"): _OpenAIAgentsSession,
    ("pydantic_ai", "AbstractAgent"): _PydanticAISession,
}


def new_session(agent: object) -> Any:
    """A new conversation with a framework's agent, which has `send`. `None` for other objects."""
    if callable(agent) or hasattr(agent, "send"):  # a user's subclass that says how to call it
        return None
    made = (session(agent) for kind, session in _SESSIONS.items() if is_instance(agent, *kind))
    return next(made, None)


def is_tool_runner(returned: object) -> bool:
    """Whether this is the Anthropic SDK's tool runner, which does nothing until it is read."""
    return is_instance(returned, "anthropic", "BaseToolRunner")


async def finish_tool_runner(runner: Any, trace: Trace, thread: Runner) -> Any:
    """Run a tool runner to its end, and return its answer.

    The results of its tools are read from its messages, which also covers the last ones.
    """
    transcript: list[Any] = []
    replies: list[Any] = []

    def asks_for_tools(message: Any) -> bool:
        transcript.append({"role": "assistant", "content": message.content})
        replies.append(message)
        return bool(message.stop_reason == "tool_use")

    def run() -> None:
        for item in runner:
            if cancelled():
                return
            if asks_for_tools(item if hasattr(item, "content") else item.get_final_message()):
                transcript.append(runner.generate_tool_call_response())

    async def run_async() -> None:
        async for item in runner:
            if asks_for_tools(item if hasattr(item, "content") else await item.get_final_message()):
                transcript.append(await runner.generate_tool_call_response())

    try:
        await trace.run(run_async if hasattr(runner, "__aiter__") else run, thread=thread)
    finally:
        with trace.catching_errors("the tool runner's messages"):
            for call in read_calls(filter(None, transcript.copy())):
                unsettled = {} if call.settled else {"error": UNFINISHED}
                trace.report(Observer.STREAM, call.step.model_copy(update=unsettled))
    if not replies:
        raise ValueError("the tool runner had already finished; return it before reading it")
    if (output := getattr(replies[-1], "parsed_output", None)) is None:
        output = "".join(block.text for block in replies[-1].content if block.type == "text")
    return _answered(output, agents_texts(list(filter(None, transcript))), trace)


def _as_messages(input: Any) -> list[Any]:
    return list(input) if isinstance(input, list) else [{"role": "user", "content": input}]


def _reply_text(result: Any) -> Any:
    return str(result.text) if is_instance(result, "langchain_core", "BaseMessage") else result
