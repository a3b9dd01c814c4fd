"""A loopback model that answers in capitals, in Anthropic's or OpenAI's form, and counts calls."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "loopback-key-0123456789"
MODEL = "claude-sonnet-4-5"
COST = 0.0045
"""Of each call, in dollars."""


class ShoutingModel:
    def __init__(self):
        self.asked, self.tool_calls = [], []
        self.faults = []
        """What goes wrong with the next replies: a status, "cut" or "error event"."""
        self.answer = str.upper
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def take(self):
        """The prompts since it was last called, sorted."""
        asked, self.asked = self.asked, []
        return sorted(asked)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "model" not in body:
            model.tool_calls.append(body)
            return self._send(200, "application/json", "{}")
        prompt = body["messages"][-1]["content"]
        model.asked.append(prompt)
        fault = model.faults.pop(0) if model.faults else None
        if isinstance(fault, int):
            return self._send(fault, "application/json", "{}")
        form = _anthropic if "/messages" in self.path else _openai
        whole, events = form(model.answer(prompt))
        if not body.get("stream"):
            return self._send(200, "application/json", json.dumps(whole))
        if fault == "cut":
            del events[-2:]
        elif fault:
            events.insert(-1, {"type": "error", "error": {"message": "overloaded"}})
        return self._send(200, "text/event-stream", "".join(map(_event, events)))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-encoding", "gzip")
        self.send_header("retry-after-ms", "1")
        self.send_header("set-cookie", "session=a-response-header")
        self.end_headers()
        self.wfile.write(gzip.compress(text.encode()))

    def log_message(self, *_):
        pass


def _event(event):
    if event == "[DONE]":
        return "data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _pieces(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


def _anthropic(text):
    usage = {"input_tokens": 1000, "output_tokens": 100}
    start = {"id": "m", "type": "message", "role": "assistant", "model": MODEL, "usage": usage}
    deltas = ({"type": "text_delta", "text": piece} for piece in _pieces(text))
    end = {"stop_reason": "end_turn"}
    return start | end | {"content": [{"type": "text", "text": text}]}, [
        {"type": "message_start", "message": start | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": 100}},
        {"type": "message_stop"},
    ]


def _openai(text):
    start = {"id": "c", "object": "chat.completion", "created": 1, "model": MODEL}
    usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}}
    choice = {"index": 0, "finish_reason": "stop"}
    message = {"role": "assistant", "content": text}
    return start | usage | {"choices": [choice | {"message": message}]}, [
        *(start | {"choices": [{"index": 0, "delta": {"content": x}}]} for x in _pieces(text)),
        start | usage | {"choices": [choice | {"delta": {}}]},
        "[DONE]",
    ]
