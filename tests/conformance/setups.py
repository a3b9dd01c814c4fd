"""Each library and instrumentation under which the agent is recorded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tests.conformance import shop
from tests.conformance.agents import frameworks, sdks

_OPENINFERENCE = ("openai", "anthropic", "langchain", "openai-agents", "llama-index")
# What each Python environment installs. The instrumentors of two projects share none.
ENVIRONMENTS = {
    "openinference": [
        *("openai", "anthropic", "mcp", "langgraph", "langchain", "langchain-openai"),
        *("openai-agents", "pydantic-ai-slim[openai]", "llama-index-llms-openai"),
        *(f"openinference-instrumentation-{name}" for name in _OPENINFERENCE),
    ],
    "openllmetry": [
        *("openai", "opentelemetry-instrumentation-openai"),
        *("anthropic", "opentelemetry-instrumentation-anthropic"),
    ],
    "dspy": ["dspy", "openinference-instrumentation-dspy"],
    "smolagents": ["smolagents[openai]", "openinference-instrumentation-smolagents"],
    "adk": ["google-adk>=2"],
    "adk1": ["google-adk>=1.25,<2"],
}
NODE_PACKAGES = [
    "ai",
    "@ai-sdk/openai",
    "zod",
    "@opentelemetry/api",
    "@opentelemetry/sdk-trace-node",
]


@dataclass(frozen=True)
class Setup:
    title: str
    package: str
    """The one whose version the manual gives."""
    agent: Callable[[str], str] | None
    """Takes the model's address, and returns the answer. `None` for the agent in JavaScript."""
    instrumentors: Sequence[str] = ()
    environment: str = "openinference"
    replies: Sequence = tuple(shop.REPLIES)
    model: str = shop.GPT
    variables: dict[str, str] = field(default_factory=dict)


def _inference(*names):
    return [f"openinference.instrumentation.{name}" for name in names]


def _sdk(key, title, package, agent, **more):
    llmetry = [f"opentelemetry.instrumentation.{package}"]
    return {
        key: Setup(title, package, agent, **more),
        f"{key}-openinference": Setup(
            f"{title}, OpenInference", package, agent, _inference(package), **more
        ),
        f"{key}-openllmetry": Setup(
            f"{title}, OpenLLMetry", package, agent, llmetry, "openllmetry", **more
        ),
    }


SETUPS = {
    **_sdk("openai-chat", "openai, chat", "openai", sdks.openai_chat),
    **_sdk("openai-responses", "openai, Responses", "openai", sdks.openai_responses),
    **_sdk("anthropic", "anthropic", "anthropic", sdks.anthropic_messages, model=shop.CLAUDE),
    "mcp": Setup("mcp, with openai", "mcp", sdks.mcp_client),
    "mcp-openinference": Setup(
        "mcp, with openai, OpenInference", "mcp", sdks.mcp_client, _inference("openai")
    ),
    "langgraph": Setup(
        "LangGraph, OpenInference", "langgraph", frameworks.langgraph, _inference("langchain")
    ),
    "openai-agents": Setup(
        "OpenAI Agents SDK, OpenInference",
        "openai-agents",
        frameworks.openai_agents,
        _inference("openai_agents"),
    ),
    "pydantic-ai": Setup("Pydantic AI", "pydantic-ai-slim", frameworks.pydantic_ai),
    "llama-index": Setup(
        "LlamaIndex, OpenInference",
        "llama-index-core",
        frameworks.llama_index,
        _inference("llama_index"),
    ),
    "dspy": Setup(
        "DSPy, OpenInference",
        "dspy",
        frameworks.dspy,
        _inference("dspy"),
        "dspy",
        frameworks.DSPY_REPLIES,
    ),
    "smolagents": Setup(
        "smolagents, OpenInference",
        "smolagents",
        frameworks.smolagents,
        _inference("smolagents"),
        "smolagents",
        frameworks.SMOLAGENTS_REPLIES,
    ),
    "google-adk-1": Setup(
        "Google ADK", "google-adk", frameworks.google_adk, environment="adk1", model=shop.GEMINI
    ),
    "google-adk": Setup(
        "Google ADK, with content",
        "google-adk",
        frameworks.google_adk,
        environment="adk",
        model=shop.GEMINI,
        variables={"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"},
    ),
    "vercel": Setup("Vercel AI SDK", "ai", None, environment="node"),
}
