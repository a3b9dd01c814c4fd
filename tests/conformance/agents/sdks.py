"""Hand-written tool loops on the providers' own SDKs, and on the MCP client."""

import asyncio
import json
import sys

from tests.conformance import shop


def openai_chat(url, run_tool=shop.run_tool):
    import openai

    client = openai.OpenAI(base_url=url, api_key="unused")
    functions = ({"name": name, "parameters": shop.schema(name)} for name in shop.CALLS)
    tools = [{"type": "function", "function": function} for function in functions]
    messages = [{"role": "user", "content": shop.QUESTION}]
    while True:
        reply = client.chat.completions.create(model=shop.GPT, messages=messages, tools=tools)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(include={"role", "content", "tool_calls"}))
        for call in message.tool_calls:
            result, _ = run_tool(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def openai_responses(url):
    import openai

    client = openai.OpenAI(base_url=url, api_key="unused")
    tools = [{"type": "function", "name": n, "parameters": shop.schema(n)} for n in shop.CALLS]
    items = [{"role": "user", "content": shop.QUESTION}]
    while True:
        reply = client.responses.create(model=shop.GPT, input=items, tools=tools)
        if not (calls := [item for item in reply.output if item.type == "function_call"]):
            return reply.output_text
        items += (item.model_dump(exclude_none=True) for item in reply.output)
        for call in calls:
            text, _ = shop.run_tool(call.name, json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": text})


def anthropic_messages(url):
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key="unused")
    tools = [{"name": name, "input_schema": shop.schema(name)} for name in shop.CALLS]
    messages = [{"role": "user", "content": shop.QUESTION}]
    while True:
        reply = client.messages.create(
            model=shop.CLAUDE, max_tokens=2000, messages=messages, tools=tools
        )
        if reply.stop_reason != "tool_use":
            return reply.content[-1].text
        results = []
        for call in (block for block in reply.content if block.type == "tool_use"):
            text, failed = shop.run_tool(call.name, call.input)
            result = {"tool_use_id": call.id, "content": text, "is_error": failed}
            results.append({"type": "tool_result", **result})
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})


async def _over_mcp(url):
    from mcp import ClientSession, StdioServerParameters, stdio_client

    server = StdioServerParameters(command=sys.executable, args=["-m", __name__])
    loop = asyncio.get_running_loop()
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()

        def run_tool(name, args):
            result = asyncio.run_coroutine_threadsafe(session.call_tool(name, args), loop).result()
            return result.content[0].text, result.is_error

        return await asyncio.to_thread(openai_chat, url, run_tool)


def mcp_client(url):
    return asyncio.run(_over_mcp(url))


if __name__ == "__main__":
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("shop", log_level="CRITICAL")
    for tool in shop.TOOLS:
        server.add_tool(tool)
    server.run()
