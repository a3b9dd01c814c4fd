"""The same small agent in each framework, and a way to score one attempt of it."""

import asyncio

import agents
import anthropic
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool

from evalflow.core.attempt import Attempt, observations
from evalflow.core.case import Case
from evalflow.subjects.context import AttemptContext
from tests.frameworks.model import CLAUDE, GPT
from tests.scorers.attempts import said
from tests.support.subjects import attempt


def shop_tools(failure=ValueError):
    def lookup(order: str) -> str:
        """Look an order up."""
        return f"{order} is paid"

    def refund(order: str) -> str:
        """Refund an order."""
        if order == "locked":
            raise failure("the order is locked")
        return f"refunded {order}"

    return [lookup, refund]


def langchain_agent(**options):
    tools = [tool(fn) for fn in shop_tools(ToolException)]
    tools[1].handle_tool_error = True
    return create_agent(f"anthropic:{CLAUDE}", tools, **options)


def openai_agent(**tool_options):
    tools = [agents.function_tool(fn, **tool_options) for fn in shop_tools()]
    model = agents.OpenAIResponsesModel(GPT, openai.AsyncOpenAI())
    return agents.Agent(name="shop", model=model, tools=tools)


def pydantic_agent(*, requires_approval=False, **options):
    tools = shop_tools(pydantic_ai.ModelRetry)
    tools = [pydantic_ai.Tool(fn, requires_approval=requires_approval) for fn in tools]
    return pydantic_ai.Agent(f"anthropic:{CLAUDE}", tools=tools, **options)


def tool_runner(client=None, tools=None, **options):
    client = client or anthropic.Anthropic()
    tools = tools or [anthropic.beta_tool(fn) for fn in shop_tools()]
    return lambda text: client.beta.messages.tool_runner(
        model=CLAUDE,
        max_tokens=100,
        tools=tools,
        messages=[{"role": "user", "content": text}],
        **options,
    )


def verdict(scorer, subject, input):
    """What the scorer says of one attempt, such as "pass" or "fail: why"."""
    trace, reply = asyncio.run(attempt(subject, input))
    if isinstance(reply, Exception):
        raise reply
    case = Case(input=input)
    seen = AttemptContext(case, trace).result(reply).attempt
    scored = Attempt(case=case, **observations(seen))
    return said(scorer(scored))
