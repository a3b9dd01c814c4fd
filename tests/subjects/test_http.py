import base64
import json
import logging
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evalflow import http_subject
from evalflow.core.attempt import Reply
from evalflow.core.errors import ConfigError, is_transient, retry_after
from tests.support.subjects import call, call_many, fail, tools

TOKEN, PASSWORD, KEY = "tok-abcdefgh", "p@ss word", "query/key"


class Echo(BaseHTTPRequestHandler):
    """Answers with the request, under the status that the path names."""

    def do_POST(self):
        path = self.path[1:].partition("?")[0]
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        echo = {"auth": self.headers["Authorization"], "path": self.path, "body": sent}
        echo |= {"cookie": self.headers["Cookie"], "padding": "x" * 1000}
        body = (
            sent if path in ("text", "broken", "events", "stream") else json.dumps(echo)
        ).encode()
        self.send_response(int(path) if path.isdigit() else 200)
        kinds = {"text": "text/plain", "events": "text/event-stream", "lines": "application/jsonl"}
        if path == "stream":
            self.send_header("Content-Type", "text/plain")
        else:
            self.send_header("Content-Type", kinds.get(path, "application/json"))
            self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "7")
        self.send_header("Set-Cookie", "chat=1")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_): ...


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture(scope="module")
def host():
    with Server(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_by_default_it_posts_the_input_and_gives_the_json(host):
    subject = http_subject(f"http://{host}/chat", headers={"Authorization": f"Bearer {TOKEN}\n"})
    call(subject)
    reply = call(subject, "Łódź")
    assert json.loads(reply.output["body"]) == {"input": "Łódź"}
    assert (reply.output["auth"], reply.output["cookie"]) == (f"Bearer {TOKEN}", None)
    assert reply.steps is None


def test_text_goes_and_comes_as_it_is(host):
    assert call(http_subject(f"http://{host}/text", body=str.upper)).output == "HI"


def test_a_get_adds_the_body_to_the_query(host):
    subject = http_subject(f"http://{host}/ask?v=1", method="get", body=lambda text: {"q": text})
    assert call(subject, "a&b").output["path"] == "/ask?v=1&q=a%26b"


def test_200_requests_32_at_a_time_each_have_their_own_steps(host):
    def pick(response):
        sent = json.loads(response.json()["body"])
        return Reply(sent["input"], steps=[{"name": "echo", "args": sent}])

    for n, reply in enumerate(call_many(http_subject(f"http://{host}/", reply=pick), range(200))):
        assert (reply.output, tools(reply.steps)) == (n, [("echo", {"input": n})])


@pytest.mark.parametrize(
    ("status", "again"), [(503, True), (429, True), (400, False), (302, False)]
)
def test_only_a_passing_fault_is_worth_another_try(host, status, again):
    _, error = fail(http_subject(f"http://{host}/{status}"))
    assert (is_transient(error), retry_after(error)) == (again, 7)
    assert str(error).startswith(f"POST http://{host}/{status} answered {status} ")
    assert '{"auth": null' in str(error) and len(str(error)) < 300


def test_a_refused_connection_is_worth_another_try():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        _, error = fail(http_subject(f"http://127.0.0.1:{deaf.getsockname()[1]}/?key={KEY}"))
    assert is_transient(error)
    assert error.__context__ is None and KEY not in str(error)


def test_broken_json_is_an_error(host):
    _, error = fail(http_subject(f"http://{host}/broken", body=lambda _: "<html>"))
    assert str(error).endswith("answered broken JSON: <html>")


@pytest.mark.parametrize("user", ["", "me:p%40ss%20word@"])
def test_secrets_are_listed_and_shown_nowhere(host, user, caplog):
    caplog.set_level(logging.INFO)
    subject = http_subject(
        f"http://{user}{host}/401?api_key=query%2Fkey&topic=shipping",
        headers={"Authorization": f"Bearer {TOKEN}", "Accept": "application/json"},
    )
    secrets = {f"Bearer {TOKEN}", TOKEN, KEY, "query%2Fkey"}
    if user:
        secrets |= {PASSWORD, "p%40ss%20word", base64.b64encode(b"me:p@ss word").decode()}
    assert set(subject.secrets) == secrets
    _, error = fail(subject)
    shown = [*traceback.format_exception(error), vars(error), subject, subject.source, caplog.text]
    assert "[redacted]" in str(error)
    assert [secret for secret in secrets if secret in repr(shown)] == []


def test_a_token_in_the_path_is_stored_nowhere(host, runner, evaluate, tmp_path):
    token = "x7Kq2mVd9RbT4nLw8ZcH"
    subject = http_subject(f"http://{host}/{token}/chat")
    report = runner(evaluate(subject=subject))
    assert report.cases[0].attempts[0].output["path"] == "/[redacted]/chat"
    stored = [each.read_text() for each in tmp_path.rglob("*") if each.is_file()]
    assert token not in repr([subject, stored, runner.history.stored])


@pytest.mark.parametrize(
    ("url", "options", "said"),
    [
        (f"localhost:8000/chat?key={TOKEN}", {}, "not 'localhost:8000/chat'"),
        (f"http://me:{TOKEN}@localhost:port/", {}, "needs a URL"),
        (f"localhost/hooks/{TOKEN}1234567890", {}, "needs a URL"),
        (None, {}, "needs a URL"),
        ("http://localhost", {"method": "POTS"}, "no method 'POTS'"),
        ("http://localhost", {"headers": {"X-Key": None}}, "check that it is set"),
        ("http://localhost", {"headers": {"X-Key": f"{TOKEN}\nmore"}}, "one line"),
        ("http://localhost", {"headers": {f"X-Key: {TOKEN}": ""}}, "header names"),
        ("http://localhost", {"reply": "answer"}, "function of the response"),
    ],
)
def test_bad_settings_are_refused_without_showing_a_secret(url, options, said):
    with pytest.raises(ConfigError, match=said) as caught:
        http_subject(url, **options)
    assert TOKEN not in str(caught.value)


def streaming(host, path="events", **options):
    """A service that answers with its input, as a stream of events."""
    return http_subject(f"http://{host}/{path}", body=str, **options)


@pytest.mark.parametrize("path", ["events", "text"])
@pytest.mark.parametrize(
    ("stream", "output"),
    [
        ("\ufeffdata: hun\n\ndata: ter2\n\n", "hunter2"),
        ("data: hun\n\ndata: ter\n\ndata: 2\n\ndata: [DONE]\n\n", "hunter2"),
        (': hi\r\n\r\ndata: "hun"\r\n\r\ndata: "ter2 \\u00e9"\r\n\r\n', "hunter2 é"),
        (
            "event: token\ndata: a\ndata: b\n\nevent: ping\ndata: {}\n\nevent: token\ndata:  c\n",
            "a\nb c",
        ),
    ],
)
def test_pieces_of_text_are_joined(host, path, stream, output):
    assert call(streaming(host, path), stream).output == output


def test_a_function_builds_the_reply_from_other_events(host):
    def reply(events):
        text = "".join(event.json()["delta"] for event in events if event.event == "message")
        return Reply(text, steps=[event.json() for event in events if event.event == "tool"])

    stream = (
        'data: {"delta": "No"}\n\nevent: tool\ndata: {"name": "refund", "error": "denied"}\n\n'
        'data: {"delta": "pe"}\n\ndata: [DONE]\n\n'
    )
    built = call(streaming(host, events=reply), stream)
    assert (built.output, built.steps[0].error) == ("Nope", "denied")
    assert "give http_subject an events= function" in str(fail(streaming(host), stream)[1])


@pytest.mark.parametrize("options", [{}, {"events": len}, {"reply": lambda answer: answer.text}])
@pytest.mark.parametrize(
    ("end", "why"),
    [
        ("event: error\ndata: overloaded\n\n", "sent an error event: overloaded"),
        ("event: error\n", "sent an error event"),
        ('data: {"error": {"message": "overloaded"}}\n\n', "sent an error event"),
        ('data: {"type": "response.failed"}\n\n', "sent an error event"),
        ('event: done\ndata: {"error": "overloaded"}\n\n', "sent an error event"),
        ("data: [ERROR] overloaded\n\n", "sent an error event"),
        ("data: and th", "ended in the middle of an event"),
    ],
)
def test_a_stream_that_fails_is_an_error_however_it_is_read(host, options, end, why):
    assert why in str(fail(streaming(host, **options), "data: hun\n\ndata: ter2\n\n" + end)[1])


@pytest.mark.parametrize(
    ("path", "stream"),
    [
        ("events", 'data: ["hun"]\n\ndata: ["ter2"]\n\n'),
        ("events", 'data: "hun"\n\ndata: "ter2"\n\ndata: END\n\n'),
        ("lines", "any"),
    ],
)
def test_pieces_that_cannot_be_joined_are_an_error(host, path, stream):
    assert "give http_subject a" in str(fail(streaming(host, path), stream)[1])


def test_a_stream_with_no_events_is_an_error(host):
    assert "sent no events" in str(fail(streaming(host), ": only a comment\n\n")[1])


def test_reply_and_events_exclude_each_other():
    with pytest.raises(ConfigError, match="either reply= or events="):
        streaming("localhost", reply=str, events=str)


def test_json_lines_that_are_streamed_as_plain_text_are_not_scored_raw(host):
    lines = '{"delta": "hun"}\n{"delta": "ter2"}\n'
    streamed, whole = streaming(host, "stream"), streaming(host, "text")
    assert "reply= function" in str(fail(streamed, lines)[1])
    assert call(whole, lines).output == lines
    assert call(streamed, f"Here they are:\n{lines}").output.endswith(lines)
