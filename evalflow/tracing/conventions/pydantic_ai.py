"""What Pydantic AI adds to the GenAI conventions."""

from evalflow.tracing.spans import Reading, Span, as_list


def read(span: Span, reading: Reading) -> None:
    if reading.tool:
        reading.fill(input=span.json("tool_arguments"), output=span.json("tool_response"))
        if deferral := span.get("pydantic_ai.tool.deferral.name"):
            reading.error = f"did not run: {deferral}"
    elif isinstance(request := span.json("model_request_parameters"), dict):
        tools = [*request.get("function_tools", ()), *request.get("output_tools", ())]
        reading.answer_tools = {tool["name"] for tool in tools if tool.get("kind") == "output"}
        reading.runnable = {tool["name"] for tool in tools if tool.get("kind") != "unapproved"}
    elif span.get("agent_name") and span.library == "pydantic-ai":
        # A structured result is written as JSON, and the span's schema does not say which it is.
        messages = as_list(span.get("pydantic_ai.all_messages"))
        said = [part.get("content") for part in messages[-1]["parts"]] if messages else []
        result = span.get("final_result")
        output = result if result in said else span.json("final_result")
        reading.fill(kind="agent", prompt=messages, output=output)
