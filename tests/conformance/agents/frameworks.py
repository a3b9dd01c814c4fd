"""The same agent in each framework. Each is imported where it is used: no environment has all."""

import asyncio
from functools import wraps

from tests.conformance import shop


def raising(error_type):
    """The tools, failing with the error that a framework passes on to the model."""

    def converted(tool):
        @wraps(tool)
        def run(*args, **kwargs):
            try:
                return tool(*args, **kwargs)
            except ValueError as error:
                raise error_type(str(error)) from None

        return run

    return [converted(tool) for tool in shop.TOOLS]


def langgraph(url):
    from langchain.agents import create_agent
    from langchain_core.tools import StructuredTool, ToolException
    from langchain_openai import ChatOpenAI

    tools = [
        StructuredTool.from_function(tool, handle_tool_error=True)
        for tool in raising(ToolException)
    ]
    model = ChatOpenAI(model=shop.GPT, base_url=url, api_key="unused", use_responses_api=True)
    state = create_agent(model, tools).invoke({"messages": [("user", shop.QUESTION)]})
    return state["messages"][-1].text


def openai_agents(url):
    import agents
    import openai

    client = openai.AsyncOpenAI(base_url=url, api_key="unused")
    model = agents.OpenAIResponsesModel(shop.GPT, client)
    agent = agents.Agent("shop", model=model, tools=list(map(agents.function_tool, shop.TOOLS)))
    return asyncio.run(agents.Runner.run(agent, shop.QUESTION)).final_output


def pydantic_ai(url):
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel(shop.GPT, provider=OpenAIProvider(base_url=url, api_key="unused"))
    agent = Agent(model, name="shop", tools=raising(ModelRetry))
    agent.instrument = True
    return asyncio.run(agent.run(shop.QUESTION)).output


def llama_index(url):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    async def run():
        model = OpenAI(model=shop.GPT, api_base=url, api_key="unused")
        agent = FunctionAgent(tools=shop.TOOLS, llm=model, streaming=False)
        return str(await agent.run(shop.QUESTION))

    return asyncio.run(run())


# DSPy has the model write its reasoning as marked text, and give its answer through a tool.
_DSPY_THOUGHT = f"[[ ## next_thought ## ]]\n{shop.THOUGHT}\n\n[[ ## completed ## ]]"
DSPY_REPLIES = [
    *((_DSPY_THOUGHT, calls) for _, calls in shop.REPLIES[:-1]),
    (_DSPY_THOUGHT, [("submit", {"answer": shop.ANSWER})]),
]


def dspy(url):
    import dspy

    model = dspy.LM(f"openai/{shop.GPT}", api_base=url, api_key="unused", cache=False)
    with dspy.context(lm=model):
        return dspy.ReAct("question -> answer", tools=shop.TOOLS)(question=shop.QUESTION).answer


# smolagents gives its answer through a tool.
SMOLAGENTS_REPLIES = [*shop.REPLIES[:-1], ("", [("final_answer", {"answer": shop.ANSWER})])]


def smolagents(url):
    from smolagents import OpenAIServerModel, ToolCallingAgent, tool

    model = OpenAIServerModel(shop.GPT, api_base=url, api_key="unused")
    agent = ToolCallingAgent(list(map(tool, shop.TOOLS)), model, verbosity_level=-1)
    return str(agent.run(shop.QUESTION))


def google_adk(url):
    from google.adk import Agent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner

    def tell_the_model(tool, args, tool_context, error):
        return {"error": str(error)}

    model = Gemini(model=shop.GEMINI, base_url=url)
    agent = Agent(name="shop", model=model, tools=shop.TOOLS, on_tool_error_callback=tell_the_model)
    events = asyncio.run(InMemoryRunner(agent).run_debug(shop.QUESTION, quiet=True))
    return events[-1].content.parts[-1].text
