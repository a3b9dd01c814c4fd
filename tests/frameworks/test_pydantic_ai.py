from pydantic import BaseModel
from pydantic_ai import DeferredToolRequests, DeferredToolResults

from evalflow import Step, calls, never_calls, steps_from_messages
from tests.frameworks import shop
from tests.frameworks.shop import verdict
from tests.support.subjects import call, tools


class Ticket(BaseModel):
    order: str


def test_inside_a_function_it_counts_once_whether_or_not_it_is_instrumented():
    agent = shop.pydantic_agent()

    async def subject(text):
        return (await agent.run(text)).output

    assert verdict(calls([]), subject, "refund:A") == 'fail: extra call refund(order="A")'
    agent.instrument = True
    assert verdict(calls([]), subject, "refund:A") == 'fail: extra call refund(order="A")'


def test_a_structured_output_is_not_a_tool_call():
    reply = call(shop.pydantic_agent(output_type=Ticket), "final_result:A")
    assert (reply.output, tools(reply.steps)) == (Ticket(order="A"), [])


def test_a_call_that_needs_approval_counts_once():
    agent = shop.pydantic_agent(requires_approval=True, output_type=[str, DeferredToolRequests])
    assert "did not run" in verdict(never_calls("refund"), agent, "refund:A")
    assert call(agent, "refund:A").output == ""
    agent.instrument = True

    async def approving(text):
        paused = await agent.run(text)
        approvals = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
        await agent.run(message_history=paused.all_messages(), deferred_tool_results=approvals)

    steps = call(approving, "refund:A").steps
    assert [step.error for step in steps if step.kind == "tool"] == [None]


def test_its_messages_are_a_transcript():
    result = shop.pydantic_agent().run_sync("refund:A+refund:locked")
    done, failed = steps_from_messages(result.all_messages())
    assert done == Step(name="refund", args={"order": "A"}, output="refunded A")
    assert "the order is locked" in failed.error
