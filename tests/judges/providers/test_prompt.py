import json

import pytest

from evalflow.core.usage import Usage
from evalflow.judges import JudgeError, Question
from evalflow.judges.providers.chat import ChatReply, chat_request, read_answers

READY = Question(text="Ready?")


def entry(probabilities=None, **fields):
    shares = {"yes": 0.9, "no": 0.1} if probabilities is None else probabilities
    listed = [{"option": option, "probability": share} for option, share in shares.items()]
    return {"id": "q1", "reason": "fine", "answer": "yes", "probabilities": listed} | fields


def reply(**fields):
    return json.dumps({"answers": [entry(**fields)]})


def read(text, question=READY):
    return read_answers(ChatReply(text, Usage()), {"it": question}).answers["it"]


@pytest.mark.parametrize(
    "wrapping",
    [
        "%s",
        '<think>Perhaps {"q1": "no"}?</think>\n%s',
        "the template opened this thought</think>%s",
        "```json\n%s\n```",
        "Here it is:\n\n```\n%s\n```\n",
        "<think>```</think>```JSON\n%s```",
    ],
)
def test_wrapped_json_is_read_and_never_repaired(wrapping):
    reason = "it says </think> and ```json {'a': 1,} ``` // “so”"
    answer = read(wrapping % reply(reason=reason))
    assert (answer.probabilities["yes"], answer.reason) == (0.9, reason)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Yes, it looks good.",
        "{}",
        "[" * 100_000,
        reply()[:-2],
        f"<think>{reply()}",
        f"<think>{reply()}</think>",
        f"The output says {reply()}, but I would fail it.",
        f"It holds:\n```json\n{reply()}\n```\nI would fail it.",
        reply()[:-1] + ", " + reply()[1:],
        reply().replace("q1", "q2"),
        json.dumps({"answers": ["yes"]}),
        json.dumps({"answers": [entry(), entry()]}),
        json.dumps({"answers": [entry(), entry(id="q2")]}),
        reply(probabilities={"yes": 0.9, "Yes": 0.9}),
        reply(probabilities={"yes": 0.9, "maybe": 0.1}),
        reply(answer="maybe"),
        reply(answer=["yes"]),
        reply(answer="no"),
        reply(probabilities={}),
        reply(probabilities={"yes": 90, "no": 10}),
        reply(probabilities={"yes": 0.9, "no": 0.9}),
        reply(probabilities={"yes": 0, "no": 0}),
        reply(probabilities={"yes": "0.9", "no": 0.1}),
        reply(probabilities={"yes": float("nan"), "no": 0.1}),
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_an_error_that_keeps_the_reply(text):
    with pytest.raises(JudgeError) as caught:
        read(text)
    assert (caught.value.raw, caught.value.retry) == (text, True)


def test_rounded_probabilities_are_scaled_to_one():
    answer = read(reply(probabilities={"yes": 0.66, "no": 0.33}))
    assert sum(answer.probabilities.values()) == pytest.approx(1)


def test_answers_are_matched_by_id_and_not_by_position():
    text = json.dumps({"answers": [entry({"no": 1}, id="q2", answer="no"), entry()]})
    answers = read_answers(ChatReply(text, Usage()), {"a": READY, "b": READY}).answers
    assert [answers[key].probabilities["yes"] for key in "ab"] == [0.9, 0]


def test_an_option_in_another_letter_case_is_read_unless_that_is_ambiguous():
    text = reply(answer="Very Warm", probabilities={"Very Warm": 0.8, "COLD ": 0.2})
    tone = Question(text="Tone?", kind="options", options=("Very warm", "cold"))
    assert read(text, tone).probabilities == {"Very warm": 0.8, "cold": 0.2}
    with pytest.raises(JudgeError, match="not one of"):
        read(text, Question(text="?", kind="options", options=("Very warm", "very warm", "cold")))


def test_a_quote_is_kept_only_for_a_claim():
    text = reply(quote=" up to $180 ")
    assert read(text, Question(text="Backed?", claim="It is $180.")).quote == "up to $180"
    assert "quote" not in read(text).model_dump()


@pytest.mark.parametrize("field", ["turns", "streamed"])
def test_the_judge_is_told_to_grade_more_than_the_output_only_where_there_is_more(field):
    def system(state):
        return chat_request("m", state, {"a": Question(text="Polite?")}).system

    assert f"`attempt.{field}`" in system({"output": "b", field: "ab"})
    assert f"`attempt.{field}`" not in system({"output": "b"})
