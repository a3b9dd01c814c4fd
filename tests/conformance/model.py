"""A loopback reasoning model that gives scripted replies, in the form of four providers' APIs."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.conformance import shop
from tests.conformance.shop import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, REASONING_TOKENS


def chat(number, text, calls):
    message = {"role": "assistant", "content": text or None, "reasoning_content": shop.THOUGHT}
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": n, "arguments": json.dumps(args)}}
            for id, n, args in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1,
        "model": shop.GPT,
        "choices": [choice],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "completion_tokens": OUTPUT_TOKENS,
            "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def chat_events(reply, request):
    """Arguments come in two pieces, and the usage only if it was asked for."""
    [choice], head = reply["choices"], reply | {"object": "chat.completion.chunk", "usage": None}
    deltas = [{"role": "assistant", "content": choice["message"]["content"]}]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        name, text = call["function"].values()
        start = call | {"index": index, "function": {"name": name, "arguments": text[:5]}}
        rest = {"index": index, "function": {"arguments": text[5:]}}
        deltas += [{"tool_calls": [start]}, {"tool_calls": [rest]}]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if request.get("stream_options", {}).get("include_usage"):
        yield head | {"choices": [], "usage": reply["usage"]}


def responses(number, text, calls):
    summary = [{"type": "summary_text", "text": shop.THOUGHT}]
    output = [{"type": "reasoning", "id": f"rs_{number}", "summary": summary}]
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{number}", "status": "completed"}
        output.append(message | {"role": "assistant", "content": content})
    for id, name, args in calls:
        call = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "status": "completed"}
        output.append(call | {"name": name, "arguments": json.dumps(args)})
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": shop.GPT,
        "status": "completed",
        "output": output,
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def response_events(reply, _request):
    started = reply | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "sequence_number": 0, "response": started}
    yield {"type": "response.completed", "sequence_number": 1, "response": reply}


def messages(number, text, calls):
    content = [{"type": "thinking", "thinking": shop.THOUGHT, "signature": "c2ln"}]
    content += [{"type": "text", "text": text}] if text else []
    content += [{"type": "tool_use", "id": id, "name": n, "input": args} for id, n, args in calls]
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": shop.CLAUDE,
        "content": content,
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
            "cache_read_input_tokens": CACHED_TOKENS,
            "cache_creation_input_tokens": 0,
            "output_tokens": OUTPUT_TOKENS,
        },
    }


def gemini(_number, text, calls):
    parts = [{"text": shop.THOUGHT, "thought": True}, *([{"text": text}] if text else [])]
    parts += [{"functionCall": {"name": name, "args": args}} for _, name, args in calls]
    return {
        "modelVersion": shop.GEMINI,
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": INPUT_TOKENS,
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS - REASONING_TOKENS,
            "thoughtsTokenCount": REASONING_TOKENS,
            "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


APIS = {
    "/chat/completions": (chat, chat_events),
    "/responses": (responses, response_events),
    "/messages": (messages, None),
    ":generateContent": (gemini, None),
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        number, (text, calls) = next(self.server.replies)
        calls = [(f"call_{number}_{at}", *call) for at, call in enumerate(calls)]
        write, events = next(api for path, api in APIS.items() if path in self.path)
        reply = write(number, text, calls)
        kind, body = "application/json", json.dumps(reply)
        if request.get("stream"):
            kind = "text/event-stream"
            body = "".join(f"data: {json.dumps(event)}\n\n" for event in events(reply, request))
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_): ...


@contextmanager
def serving(replies=shop.REPLIES):
    """Give the replies in order, one for each request. Yields the address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies = enumerate(replies)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
