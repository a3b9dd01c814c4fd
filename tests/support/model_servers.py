"""Loopback servers that speak the Anthropic, OpenAI and Jev APIs, and reply from a script.

    with AnthropicServer(Fault(429, retry_after=1), Good(0.9)) as server:
        judge = server.judge()  # or give a subprocess `server.env`

Each request takes the next reply of the script, and the last one repeats for ever. An entry can
also be a function from the `Request` to a reply.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from evalflow.judges import ClaudeJudge, JevJudge, OpenAICompatibleJudge

KEY = "loopback-key-0123456789"
INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100

_PASSING = ("yes", "supported", "full", "correct", "sound")


@dataclass(frozen=True)
class Asked:
    """One question, as it arrived."""

    options: list
    claim: str | None = None


@dataclass(frozen=True)
class Request:
    headers: dict
    body: dict
    state: dict
    questions: dict


@dataclass(frozen=True)
class Good:
    """A well-formed reply.

    `answer` is the probability of the passing option (of the last one, if the options are the
    user's own), an option's name, `{option: probability}`, or a function from the state and the
    `Asked` to one of those.
    """

    answer: object = 0.95
    after: float = 0
    """Seconds to wait first."""

    def shares(self, state, asked):
        answer = self.answer(state, asked) if callable(self.answer) else self.answer
        if isinstance(answer, dict):
            return answer
        zeros = dict.fromkeys(asked.options, 0.0)
        if isinstance(answer, str):
            return zeros | {answer: 1.0}
        best = next((name for name in asked.options if name in _PASSING), asked.options[-1])
        worst = next(name for name in asked.options if name != best)
        return zeros | {best: float(answer), worst: 1.0 - answer}


@dataclass(frozen=True)
class Fault:
    status: int
    message: str = "scripted fault"
    code: str | None = None
    retry_after: float | None = None


@dataclass(frozen=True)
class Text:
    """The model says exactly this. For Jev, it is the whole body."""

    text: str


@dataclass(frozen=True)
class Body:
    """A 200 with exactly this body."""

    text: str


class Refusal:
    """The model declines. Jev has no way to, so it answers nothing."""


class CutOff:
    """The reply stops half way."""


class Hangup:
    """The connection closes with no reply."""


class ModelServer:
    path = ""

    def __init__(self, *script):
        self.script = list(script) or [Good()]
        self.requests = []
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def respond(self, path, headers, body):
        """The status, headers and text to send, or `None` to hang up."""
        if path.partition("?")[0] != self.path:
            return 404, {}, json.dumps(self.fault(Fault(404, f"nothing at {path}")))
        request = Request(headers, body, *self.read(body))
        with self._lock:
            self.requests.append(request)
            reply = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        reply = reply(request) if callable(reply) else reply
        match reply:
            case Hangup():
                return None
            case Body(text):
                return 200, {}, text
            case Fault(status, retry_after=wait):
                waiting = {} if wait is None else {"Retry-After": str(wait)}
                return status, waiting, json.dumps(self.fault(reply))
            case Good(after=seconds):
                self._closing.wait(seconds)
        return 200, {}, self.write(request, reply)


class _ChatServer(ModelServer):
    def read(self, body):
        document, schema = json.loads(body["messages"][-1]["content"]), self.schema(body)
        questions = {}
        for id_, form in schema["properties"].items():
            answer = schema["$defs"][form["$ref"].rpartition("/")[2]]["properties"]["answer"]
            questions[id_] = Asked(answer["enum"], document.get("claims", {}).get(id_))
        return document["attempt"], questions

    def write(self, request, reply):
        match reply:
            case Good():
                text = verdicts(request, reply)
            case CutOff():
                text = verdicts(request, Good())[:40]
            case Refusal():
                text = "I can't help with that."
            case Text(text):
                pass
        return json.dumps(self.completion(request, text, type(reply)))


def verdicts(request, good):
    """What a chat model that follows its instructions would say."""
    answers = {}
    for id_, asked in request.questions.items():
        shares = good.shares(request.state, asked)
        picked = max(shares, key=shares.get)
        answers[id_] = {"reason": "a scripted reason", "answer": picked, "probabilities": shares}
    return json.dumps(answers)


class AnthropicServer(_ChatServer):
    path = "/v1/messages"

    @property
    def env(self):
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY}

    def judge(self, **options):
        return ClaudeJudge(**{"base_url": self.url, "api_key": KEY} | options)

    def schema(self, body):
        return body["output_config"]["format"]["schema"]

    def fault(self, fault):
        kinds = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}
        error = {"type": kinds.get(fault.status, "api_error"), "message": fault.message}
        details = {"details": {"error_code": fault.code}} if fault.code else {}
        return {"type": "error", "error": error | details}

    def completion(self, request, text, kind):
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": [
                {"type": "thinking", "thinking": "Let me see.", "signature": "c2ln"},
                {"type": "text", "text": text},
            ],
            "stop_reason": {Refusal: "refusal", CutOff: "max_tokens"}.get(kind, "end_turn"),
            "usage": {
                "input_tokens": INPUT_TOKENS - 300,
                "cache_read_input_tokens": 200,
                "cache_creation_input_tokens": 100,
                "output_tokens": OUTPUT_TOKENS,
            },
        }


class OpenAIServer(_ChatServer):
    path = "/v1/chat/completions"

    def judge(self, **options):
        given = {"base_url": f"{self.url}/v1", "model": "scripted", "api_key": KEY}
        return OpenAICompatibleJudge(**given | options)

    def schema(self, body):
        return body["response_format"]["json_schema"]["schema"]

    def fault(self, fault):
        return {"error": {"message": fault.message, "type": "api_error", "code": fault.code}}

    def completion(self, request, text, kind):
        said = {"content": None, "refusal": text} if kind is Refusal else {"content": text}
        stop = "length" if kind is CutOff else "stop"
        return {
            "object": "chat.completion",
            "model": request.body["model"],
            "choices": [
                {"index": 0, "message": {"role": "assistant"} | said, "finish_reason": stop}
            ],
            "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS},
        }


class JevServer(ModelServer):
    path = "/v1/systemone"

    @property
    def env(self):
        return {"TYPESAFE_BASE_URL": self.url, "TYPESAFE_API_KEY": KEY}

    def judge(self, **options):
        return JevJudge(**{"base_url": self.url, "api_key": KEY} | options)

    def read(self, body):
        questions = {}
        for id_, question in body["questions"].items():
            orders = question["instructions"]
            claim = orders["claim"] if isinstance(orders, dict) else None
            questions[id_] = Asked(list(question.get("criteria", ["yes", "no"])), claim)
        return body["state"], questions

    def fault(self, fault):
        return {"detail": {"message": fault.message, "code": fault.code}}

    def write(self, request, reply):
        if isinstance(reply, Text):
            return reply.text
        if isinstance(reply, CutOff):
            return self.write(request, Good())[:40]
        asked = {} if isinstance(reply, Refusal) else request.questions
        return json.dumps(
            {
                "model": request.body["model"],
                "answers": {id_: self._answer(request, id_, reply) for id_ in asked},
                "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
            }
        )

    def _answer(self, request, id_, good):
        asked, kind = request.questions[id_], request.body["questions"][id_]["type"]
        shares = good.shares(request.state, asked)
        if kind == "noul":
            return {"type": kind, "noul": shares["yes"]}
        answer = {"type": kind, "confidence": max(shares.values())}
        if kind == "choice":
            return answer | {"choice": max(shares, key=shares.get), "probabilities": shares}
        ranked = dict(enumerate(shares.values()))
        mean = sum(rank * share for rank, share in ranked.items())
        return answer | {"score": mean, "legend": dict(enumerate(shares)), "probabilities": ranked}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        if (response := self.server.owner.respond(self.path, headers, body)) is None:
            return
        status, extra, text = response
        content = text.encode()
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(status)
            usual = {"Content-Type": "application/json", "Content-Length": str(len(content))}
            for name, value in (usual | extra).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass
