"""Images and PDFs in what a judge is shown."""

from base64 import b64encode, encodebytes, urlsafe_b64encode

import pytest

from evalflow import ClaudeJudge, FunctionJudge, OverlapJudge
from evalflow.core.file import File
from evalflow.core.values import to_jsonable
from evalflow.judges import Correctness, ask
from tests.support.files import PDF, png
from tests.support.judging import attempt, saying, scored
from tests.support.model_servers import AnthropicServer, JevServer, OpenAIServer

READY = ask("Is it ready?")
IMAGE = b64encode(png()).decode()


def sent(tried, Server=AnthropicServer):
    with Server() as server:
        return scored(READY, server.judge(), tried), server.requests


@pytest.mark.parametrize(
    ("Server", "kinds"),
    [(AnthropicServer, ["image", "document"]), (OpenAIServer, ["image_url", "file"])],
)
def test_each_file_is_sent_once_as_media(Server, kinds):
    image = File.from_bytes(png())
    score, (request,) = sent(attempt([image, File.from_bytes(PDF)], input={"a": image}), Server)
    parts = request.body["messages"][-1]["content"]
    assert score.passed
    assert request.state == {"input": {"a": "[file 1]"}, "output": ["[file 1]", "[file 2]"]}
    assert [part.get("text", part["type"]) for part in parts[:-1]] == [
        *("[file 1]", kinds[0]),
        *("[file 2]", kinds[1]),
    ]
    assert IMAGE in str(parts[1])


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({"url": f"data:image/png;base64,{IMAGE}"}, {"url": "[file 1]"}),
        ({"type": "base64", "data": IMAGE}, {"type": "base64", "data": "[file 1]"}),
        (f"See ![it](data:image/png;base64,{IMAGE}).", "See ![it]([file 1])."),
        (encodebytes(png()).decode(), "[file 1]\n"),
        (b64encode(png(side=400)).decode(), "[file 1]"),
        (urlsafe_b64encode(png(side=400)).decode(), "[file 1]"),
    ],
    ids=["data URL", "source block", "Markdown", "in lines", "over the limit on text", "for URLs"],
)
def test_an_image_in_base64_is_sent_as_an_image(given, shown):
    _, (request,) = sent(attempt(input=given))
    assert request.state["input"] == shown
    assert request.body["messages"][0]["content"][1]["type"] == "image"


def test_text_about_base64_stays_text():
    text = "Write data:image/png;base64,iVBORw0KGgo... as in /9j/ or data:text/plain;base64,aGk=."
    assert sent(attempt(text))[1][0].state["output"] == text


@pytest.mark.parametrize(
    ("given", "Server"),
    [
        (png(), AnthropicServer),
        ("data:audio/wav;base64," + "UklG" * 5000, OpenAIServer),
        ("Qk0a" * 20_000, OpenAIServer),
        (IMAGE, JevServer),
        (File.from_bytes(PDF), JevServer),
        (to_jsonable(File.from_bytes(png(99))), AnthropicServer),
    ],
    ids=[
        "bytes",
        "audio",
        "a bitmap",
        "base64 for Jev",
        "a File for Jev",
        "a File whose content is gone",
    ],
)
def test_what_the_judge_could_not_see_is_an_error(given, Server):
    score, requests = sent(attempt(given), Server)
    assert (score.status, requests) == ("error", [])


def test_a_file_is_not_judged_by_its_name():
    tried = attempt(File.from_bytes(png(), "cat.png"), expected_output="cat.png")
    score = scored(Correctness(), OverlapJudge(), tried)
    assert (score.status, score.explanation) == (
        "error",
        'OverlapJudge cannot read the file "cat.png"',
    )


def test_a_function_is_given_the_file():
    judge = FunctionJudge(lambda state, questions: {"it": state["output"].content == PDF})
    assert scored(READY, judge, attempt(File.from_bytes(PDF))).passed


def test_the_cache_key_follows_the_content_and_not_the_name():
    def key(seed, name):
        requests = []
        scored(READY, saying(1), attempt(File.from_bytes(png(seed), name)), requests)
        return ClaudeJudge().cache_key(requests[0][1], READY.question)

    assert key(1, "a.png") == key(1, "b.png") != key(2, "a.png")
