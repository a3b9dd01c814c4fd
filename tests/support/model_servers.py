"""Loopback servers that speak the Anthropic, OpenAI and Jev APIs, and reply from a script.

    with AnthropicServer(Fault(429, retry_after=1), Good(0.9)) as server:
        judge = server.judge()  # or give a subprocess `server.env`

Each request takes the next reply of the script, and the last one repeats for ever. An entry can
also be a function from the `Request` to a reply. A request that the real API would refuse (see
model_rules.py) gets its 400 instead, and is listed in `server.refused`.
"""

import json
import random
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from evalflow import ClaudeJudge, ClaudeUser, JevJudge, OpenAICompatibleJudge, OpenAICompatibleUser
from tests.support.model_rules import Invalid, check_batch, check_completion, check_message

KEY = "loopback-key-0123456789"
INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100

_PASSING = ("yes", "supported", "full", "correct", "sound")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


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


def says(message, status="continue"):
    """A well-formed reply of a simulated user."""
    return Text(json.dumps({"thinking": "a private thought", "message": message, "status": status}))


class Refusal:
    """The model declines. Jev has no way to, so it answers nothing."""


class CutOff:
    """The reply stops half way."""


@dataclass(frozen=True)
class Stopped:
    """A well-formed reply, but with this `stop_reason` or `finish_reason`."""

    reason: str


class Expired:
    """In a batch: the request's turn did not come within a day."""


class Hangup:
    """The connection closes with no reply."""


class ModelServer:
    path = ""

    def __init__(self, *script):
        self.script = list(script) or [Good()]
        self.requests, self.refused = [], []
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
        if not re.fullmatch(self.path, path.partition("?")[0]):
            return self.failure(Fault(404, f"nothing at {path}"))
        request, reply = self.take(headers, body)
        match reply:
            case Hangup():
                return None
            case Body(text):
                return 200, {}, text
            case Fault():
                return self.failure(reply)
            case Good(after=seconds):
                self._closing.wait(seconds)
        return 200, {}, self.write(request, reply)

    def take(self, headers, body):
        """The request as read, and the reply to it."""
        try:
            self.check(body)
        except Invalid as invalid:
            self.refused.append(invalid.args[0])
            return None, Fault(400, *invalid.args)
        request = Request(headers, body, *self.read(body))
        with self._lock:
            self.requests.append(request)
            reply = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        return request, reply(request) if callable(reply) else reply

    def check(self, body):
        """Raise `Invalid` if the real API would refuse the request."""

    def failure(self, fault):
        waiting = {} if fault.retry_after is None else {"Retry-After": str(fault.retry_after)}
        return fault.status, waiting, json.dumps(self.fault(fault))


class _ChatServer(ModelServer):
    @property
    def schemas(self):
        """The distinct schemas that it was sent."""
        return {json.dumps(self.schema(request.body)) for request in self.requests}

    def read(self, body):
        """Finds the questions in the prompt, as a model would."""
        content = body["messages"][-1]["content"]
        document = json.loads(content if isinstance(content, str) else content[-1]["text"])
        questions = {}
        if "attempt" not in document:  # a simulated user's request, or `why --judge`
            return document, questions
        for section in self.instructions(body).split("\n\n# Question ")[1:]:
            lines = section.rpartition("\nOptions")[2].split("\n")[1:]
            options = [json.JSONDecoder().raw_decode(line[2:])[0] for line in lines]
            claims = document["claims"] if section.startswith("for") else {section.split()[0]: None}
            questions |= {id_: Asked(options, claim) for id_, claim in claims.items()}
        return document["attempt"], questions

    def write(self, request, reply):
        match reply:
            case Good():
                text = verdicts(request, reply)
            case Stopped():
                text = verdicts(request, Good())
            case CutOff():
                text = verdicts(request, Good())[:40]
            case Refusal():
                text = "I can't help with that."
            case Text(text):
                pass
        return json.dumps(self.completion(request, text, reply))


def verdicts(request, good):
    """What a chat model that follows its instructions would say."""
    answers = []
    for id_, asked in request.questions.items():
        shares = good.shares(request.state, asked)
        answers.append(
            {
                "id": id_,
                "quote": request.state["context"][0][:40] if asked.claim else "",
                "reason": "a scripted reason",
                "answer": max(shares, key=shares.get),
                "probabilities": [{"option": o, "probability": p} for o, p in shares.items()],
            }
        )
    return json.dumps({"answers": answers})


@dataclass
class Batch:
    id: str
    results: list
    created: datetime = field(default_factory=lambda: datetime.now(UTC))
    polls: int = 0


class AnthropicServer(_ChatServer):
    """Also serves Message Batches, whose items take their replies from the same script."""

    # Anthropic's and Foundry's; Bedrock's; Vertex's.
    path = r".*/v1/messages|/model/(.+)/invoke|/projects/.+/models/(.+):rawPredict"

    def __init__(self, *script):
        super().__init__(*script)
        self.batches = {}
        self.holding = False
        """While this is true, no batch ends."""
        self.batch_faults = []
        """A `Fault`, a `Hangup` or `None` for each coming call to the batch API."""

    @property
    def env(self):
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY}

    def judge(self, **options):
        return ClaudeJudge(**{"base_url": self.url, "api_key": KEY} | options)

    def user(self, **options):
        return ClaudeUser(**{"base_url": self.url, "api_key": KEY} | options)

    def respond(self, path, headers, body):
        if path.startswith("/v1/messages/batches"):
            fault = self.batch_faults.pop(0) if self.batch_faults else None
            if isinstance(fault, Fault):
                return self.failure(fault)
            response = self._respond_about_batches(path.partition("?")[0], headers, body)
            return None if fault else response  # after a hangup, the work has been done
        if (cloud := re.fullmatch(self.path, path)) and cloud.lastindex:
            del body["anthropic_version"]
            body["model"] = cloud[cloud.lastindex]
        return super().respond(path, headers, body)

    def check(self, body):
        check_message(body)

    def instructions(self, body):
        return body["system"][0]["text"]

    def schema(self, body):
        return body["output_config"]["format"]["schema"]

    def fault(self, fault):
        error = {"type": _ERROR_TYPES.get(fault.status, "api_error"), "message": fault.message}
        details = {"details": {"error_code": fault.code}} if fault.code else {}
        return {"type": "error", "error": error | details, "request_id": f"req_{uuid4().hex}"}

    def completion(self, request, text, reply):
        usual = {Refusal: "refusal", CutOff: "max_tokens"}.get(type(reply), "end_turn")
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": [
                {"type": "thinking", "thinking": "Let me see.", "signature": "c2ln"},
                {"type": "text", "text": text},
            ],
            "stop_reason": reply.reason if isinstance(reply, Stopped) else usual,
            "usage": {
                "input_tokens": INPUT_TOKENS - 300,
                "cache_read_input_tokens": 200,
                "cache_creation_input_tokens": 100,
                "output_tokens": OUTPUT_TOKENS,
            },
        }

    def _respond_about_batches(self, path, headers, body):
        match path.split("/")[4:]:
            case [] if body is None:
                listed = [self._describe(batch) for batch in reversed(self.batches.values())]
                return 200, {}, json.dumps({"data": listed, "has_more": False})
            case []:
                try:
                    check_batch(body)
                except Invalid as invalid:
                    return self.failure(Fault(400, *invalid.args))
                results = [self._result(headers, item) for item in body["requests"]]
                random.Random(len(results)).shuffle(results)
                batch = Batch(f"msgbatch_{uuid4().hex[:8]}", results)
                self.batches[batch.id] = batch
                return 200, {}, json.dumps(self._describe(batch))
            case [id_] if id_ in self.batches:
                self.batches[id_].polls += 1
                return 200, {}, json.dumps(self._describe(self.batches[id_]))
            case [id_, "results"] if id_ in self.batches and not self.holding:
                return 200, {}, "".join(json.dumps(r) + "\n" for r in self.batches[id_].results)
        return self.failure(Fault(404, "no such batch"))

    def _result(self, headers, item):
        request, reply = self.take(headers, item["params"])
        match reply:
            case Expired():
                result = {"type": "expired"}
            case Fault():
                result = {"type": "errored", "error": self.fault(reply)}
            case _:
                result = {"type": "succeeded", "message": json.loads(self.write(request, reply))}
        return {"custom_id": item["custom_id"], "result": result}

    def _describe(self, batch):
        ended = batch.polls and not self.holding
        counts = dict.fromkeys(["processing", "succeeded", "errored", "canceled", "expired"], 0)
        for item in batch.results:
            counts[item["result"]["type"] if ended else "processing"] += 1
        return {
            "id": batch.id,
            "type": "message_batch",
            "created_at": batch.created.isoformat(),
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": counts,
            "results_url": f"{self.url}/v1/messages/batches/{batch.id}/results" if ended else None,
        }


class OpenAIServer(_ChatServer):
    path = "/v1/chat/completions"

    def __init__(self, *script, reasoning=False, window=None):
        super().__init__(*script)
        self.window = window
        """If given, the server counts a prompt's tokens and cuts it to this, as Ollama does."""
        self.reasoning = reasoning
        """Whether its model refuses `temperature` and `max_tokens`."""

    def check(self, body):
        check_completion(body, reasoning=self.reasoning)

    def instructions(self, body):
        return body["messages"][0]["content"]

    def judge(self, **options):
        given = {"base_url": f"{self.url}/v1", "model": "scripted", "api_key": KEY}
        return OpenAICompatibleJudge(**given | options)

    def user(self, **options):
        return OpenAICompatibleUser(f"{self.url}/v1", "scripted", **{"api_key": KEY} | options)

    def schema(self, body):
        return body["response_format"]["json_schema"]["schema"]

    def fault(self, fault):
        return {"error": {"message": fault.message, "type": "api_error", "code": fault.code}}

    def completion(self, request, text, reply):
        said = {"content": None, "refusal": text} if type(reply) is Refusal else {"content": text}
        stop = "length" if type(reply) is CutOff else getattr(reply, "reason", "stop")
        prompt = json.dumps(request.body["messages"], ensure_ascii=False)
        read = max(INPUT_TOKENS, len(prompt.split()) // 500 * 1000)
        if self.window:
            read = min(len(prompt) // 4, self.window)
        return {
            "object": "chat.completion",
            "model": request.body["model"],
            "choices": [
                {"index": 0, "message": {"role": "assistant"} | said, "finish_reason": stop}
            ],
            "usage": {"prompt_tokens": read, "completion_tokens": OUTPUT_TOKENS},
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
        self._reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def do_GET(self):
        self._reply(None)

    def _reply(self, body):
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
