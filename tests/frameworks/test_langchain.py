import asyncio
import subprocess
import sys
from typing import TypedDict

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage, messages_to_dict
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from evalflow import Step, calls, conversation, never_calls, steps_from_messages
from tests.frameworks import shop
from tests.frameworks.model import CLAUDE
from tests.frameworks.shop import verdict
from tests.support.subjects import call, fail, tools

_, refund = shop.shop_tools()


class Ticket(BaseModel):
    order: str


def graph(run_tool):
    """A graph with a hand-written tool node."""
    model = ChatAnthropic(model=CLAUDE)

    def run_tools(state):
        asked = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(run_tool(c["args"]), tool_call_id=c["id"]) for c in asked]}

    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", run_tools)
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition).compile()


@pytest.mark.parametrize("run_tool", [lambda args: refund(**args), tool(refund).invoke])
def test_a_hand_written_tool_node_shows_each_call_once(run_tool):
    steps = call(graph(run_tool), "refund:A refund:B").steps
    assert [(step.args, step.output) for step in steps if step.kind == "tool"] == [
        ({"order": "A"}, "refunded A"),
        ({"order": "B"}, "refunded B"),
    ]


def test_a_call_that_leaves_no_trace_is_an_error():
    def subject(text):
        return [refund(**c["args"]) for c in ChatAnthropic(model=CLAUDE).invoke(text).tool_calls]

    said = verdict(calls([]), subject, "refund:A")
    assert said.startswith("error: no steps were observed; the model asked for 'refund'")


def test_a_tool_that_raises_is_kept_with_the_crash():
    trace, _ = fail(graph(tool(refund).invoke), "refund:locked")
    assert trace.steps()[-1].error == "ValueError: the order is locked"


@pytest.mark.parametrize("invoke", ["invoke", "ainvoke"])
def test_an_error_that_the_tool_handles_itself_is_still_a_failed_step(invoke):
    @tool
    def refund(order: str):
        """Refund an order."""
        if order == "locked":
            raise ToolException("the order is locked")
        return "done"

    def run_tool(args):
        result = getattr(refund, invoke)(args)
        return asyncio.run(result) if invoke == "ainvoke" else result

    refund.handle_tool_error = True
    steps = call(graph(run_tool), "refund:locked refund:A").steps
    assert [(step.output, step.error) for step in steps if step.kind == "tool"] == [
        (None, "the order is locked"),
        ("done", None),
    ]


def guarded_agent():
    approval = HumanInTheLoopMiddleware({"refund": True})
    return shop.langchain_agent(middleware=[approval], checkpointer=InMemorySaver())


def test_a_call_that_awaits_approval_did_not_run():
    assert "did not run" in verdict(never_calls("refund"), guarded_agent(), "refund:A")
    assert verdict(calls([]), guarded_agent(), "refund:A") == "pass"


@pytest.mark.parametrize(("decision", "ran"), [("approve", [True]), ("reject", [False])])
def test_a_call_that_was_decided_counts_once(decision, ran):
    agent, config = guarded_agent(), {"configurable": {"thread_id": "1"}}

    def subject(text):
        agent.invoke({"messages": [("user", text)]}, config)
        agent.invoke(Command(resume={"decisions": [{"type": decision}]}), config)

    steps = call(subject, "refund:A").steps
    assert [step.error is None for step in steps if step.kind == "tool"] == ran


class Search(TypedDict, total=False):
    question: str
    documents: list[str]
    answer: str


def search_graph(node, **options):
    builder = StateGraph(Search, **options).add_node("node", node)
    return builder.add_edge(START, "node").compile(checkpointer=InMemorySaver())


def test_a_state_without_messages_is_not_the_output():
    found, question = {"documents": ["the secret policy"]}, {"question": "Why?"}
    assert call(search_graph(lambda _: found | {"answer": "No."}), question).output == "No."
    _, error = fail(search_graph(lambda _: found), question)
    assert "not clear which of the state's keys" in str(error)
    declared = TypedDict("Declared", {"documents": list[str]})  # noqa: UP013
    assert call(search_graph(lambda _: found, output_schema=declared), question).output == found


def test_a_run_that_stops_for_an_approval_gives_what_it_said():
    graph = search_graph(lambda _: {"answer": interrupt("May I search?")})
    assert call(graph, {"question": "Why?"}).output == "May I search?"
    assert call(guarded_agent(), "lookup:A refund:A").output == ""


def test_a_retriever_gives_the_context():
    class Policies(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document("Refunds take 30 days.")]

    assert call(lambda text: len(Policies().invoke(text))).context == ["Refunds take 30 days."]


def test_a_checkpointer_holds_the_conversation():
    subject = conversation(lambda: shop.langchain_agent(checkpointer=InMemorySaver()))
    assert call(subject, ["hello", "again"]).output == "Answer 2."


def test_a_structured_output_is_not_a_tool_call():
    agent = shop.langchain_agent(response_format=ToolStrategy(Ticket))
    chain = ChatAnthropic(model=CLAUDE).with_structured_output(Ticket, method="function_calling")
    for subject in (agent, chain):
        reply = call(subject, "Ticket:A")
        assert (reply.output, tools(reply.steps)) == (Ticket(order="A"), [])


def test_its_messages_are_a_transcript():
    state = shop.langchain_agent().invoke({"messages": [("user", "refund:A+refund:locked")]})
    found = state["messages"]
    as_dicts = [message.model_dump() for message in found]
    for form in (found, as_dicts, messages_to_dict(found), [each.to_json() for each in found]):
        assert steps_from_messages(form) == [
            Step(name="refund", args={"order": "A"}, output="refunded A"),
            Step(name="refund", args={"order": "locked"}, error="the order is locked"),
        ]


IMPORTS_LATE = """
import asyncio
from evalflow import traced
from tests.support.subjects import attempt

@traced
def subject(_):
    import langchain_core.callbacks

trace, reply = asyncio.run(attempt(subject, timeout=120))
print(reply.steps, trace.why_no_steps)
"""


def test_importing_it_during_the_attempt_is_an_error_that_names_the_fix(request):
    command = [sys.executable, "-c", IMPORTS_LATE]
    printed = subprocess.check_output(command, text=True, cwd=request.config.rootpath)
    assert printed.startswith("None LangChain was imported during the attempt")
