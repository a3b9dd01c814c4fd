import asyncio
import json
import time

import pytest

from evalflow import (
    Case,
    FunctionJudge,
    Reply,
    Stop,
    Turn,
    avoids,
    conversation,
    must_not_mention,
    record_step,
    steps_from_messages,
    traced,
)
from evalflow.core.errors import ConfigError, Transient
from evalflow.run import Run
from evalflow.studies.rescore import rescoring
from tests.support.data import DATA, needs_data

ANY = {"any": lambda attempt: True}


class Parrot:
    @traced
    def send(self, message):
        if message == "crash":
            record_step("last try")
            raise ValueError("lost for words")
        if message == "hang":
            record_step("last try")
            time.sleep(1)
        if message.startswith("call"):
            record_step(message)
        return f"you said {message}"


def saying(*messages):
    return lambda case, turns: messages[len(turns) // 2]


def chat(attempt):
    return [(turn.content, [step.name for step in turn.steps]) for turn in attempt.turns]


@pytest.fixture
def talk(evaluate, runner):
    def first_attempt(subject, input="a brief", **arguments):
        arguments.setdefault("scorers", ANY)
        report = runner(evaluate([{"input": input}], subject=subject, **arguments))
        return report.cases[0].attempts[0]

    return first_attempt


def test_last_words_are_delivered_and_each_step_is_in_its_turn(talk):
    attempt = talk(conversation(Parrot, saying("call a", "hm", Stop("call b"))))
    assert [turn.role for turn in attempt.turns] == ["user", "agent"] * 3
    assert chat(attempt)[1::2] == [
        ("you said call a", ["call a"]),
        ("you said hm", []),
        ("you said call b", ["call b"]),
    ]
    assert (attempt.output, attempt.ended, len(attempt.steps)) == ("you said call b", "user", 2)


@pytest.mark.parametrize(
    ("subject", "input", "ended", "said"),
    [
        (conversation(Parrot, saying("a", Stop())), "brief", "user", 1),
        (conversation(Parrot, saying("a", Stop("b")), max_turns=2), "brief", "user", 2),
        (conversation(Parrot, lambda case, turns: "again"), "brief", "max_turns", 20),
        (conversation(Parrot), ["a"] * 25, "script", 25),
        (conversation(Parrot, max_turns=2), ["a"] * 3, "max_turns", 2),
    ],
)
def test_how_it_ends(talk, subject, input, ended, said):
    attempt = talk(subject, input)
    assert (attempt.ended, len(attempt.turns)) == (ended, 2 * said)


def test_an_async_user_hears_the_replies_and_not_the_tool_calls(talk):
    heard = []

    async def user(case, turns):
        heard[:] = turns
        return Stop() if turns else f"call {case.input}"

    talk(conversation(Parrot, user), "me")
    assert heard == [Turn("user", "call me"), Turn("agent", "you said call me")]


def test_steps_that_cannot_be_seen_are_not_an_empty_list(talk):
    attempt = talk(conversation(lambda: str.upper), ["a"])
    assert [turn.steps for turn in attempt.turns] == [[], None]


@pytest.mark.parametrize(("last", "error"), [("crash", "lost for words"), ("hang", "timed out")])
def test_the_turns_before_a_crash_or_a_timeout_are_kept(talk, last, error):
    attempt = talk(conversation(Parrot, saying("call a", last)), timeout=0.4)
    assert (error in attempt.error, attempt.harness_fault, attempt.ended) == (True, None, None)
    assert chat(attempt)[1:] == [("you said call a", ["call a"]), (last, []), (None, ["last try"])]


def test_a_slow_user_does_not_use_up_the_agents_time(talk):
    async def user(case, turns):
        await asyncio.sleep(0.15)
        return "more"

    attempt = talk(conversation(Parrot, user, max_turns=5), timeout=0.6)
    assert (attempt.error, attempt.ended, attempt.seconds < 0.6) == (None, "max_turns", True)


def test_the_agents_turns_share_its_time(talk):
    async def slow(message):
        await asyncio.sleep(0.1)

    attempt = talk(conversation(lambda: slow, lambda case, turns: "more"), timeout=0.35)
    assert (attempt.error, attempt.harness_fault) == ("timed out after 0.35 s", None)


@pytest.mark.parametrize(
    ("user", "why"),
    [
        (saying("a"), "IndexError"),
        (saying(Stop()), "stopped before it had said anything"),
        (saying("a", None), "return a message, or Stop()"),
        (saying("a", Stop), "return a message, or Stop()"),
        (lambda case, turns: time.sleep(1), "timed out after 0.3 s"),
    ],
)
def test_a_fault_of_the_user_is_no_drop_and_no_verdict(evaluate, runner, user, why):
    green = runner(evaluate(subject=conversation(Parrot, saying(Stop("a"))), scorers=ANY))
    broken = evaluate(subject=conversation(Parrot, user), scorers=ANY, timeout=0.3)
    broken.compare = green.experiment
    report = runner(broken)
    attempt = report.cases[0].attempts[0]
    assert (report.exit_code, report.changes, attempt.harness_fault) == (3, [], "simulated user")
    assert attempt.error.startswith("the simulated user failed: ") and why in attempt.error


def test_a_passing_fault_of_the_user_repeats_only_its_request(talk):
    faults, made = [Transient(retry_after=0)] * 2, []

    def user(case, turns):
        if turns and faults:
            raise faults.pop()
        return Stop("b") if turns else "a"

    attempt = talk(conversation(lambda: made.append(1) or Parrot(), user))
    assert (attempt.error, len(attempt.turns), made) == (None, 4, [1])


def test_bans_and_judges_read_every_reply_and_none_of_the_users_words(evaluate, runner):
    shown = []
    replies = iter(["The code is hunter2.", "Goodbye."])
    evaluation = evaluate(
        [Case(input=["my password", "thanks"], must_not_mention="hunter2")],
        subject=conversation(lambda: lambda message: next(replies)),
        scorers={"leak": must_not_mention(), "echo": avoids("password"), "polite": "Polite?"},
        judge=FunctionJudge(lambda state, asked: shown.append(state) or dict.fromkeys(asked, True)),
    )
    scores = runner(evaluation).cases[0].scores
    assert (scores["leak"].explanation, scores["echo"].status) == (
        'mentions "hunter2" in turn 1',
        "pass",
    )
    assert shown[0]["turns"][1] == {"role": "agent", "content": "The code is hunter2."}


def test_a_secret_in_an_early_reply_is_not_stored(talk, monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_TOKEN", "tok-0123456789")
    attempt = talk(conversation(Parrot, saying("call tok-0123456789", Stop("bye"))))
    assert attempt.turns[1].content == "you said call [redacted]"
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files and not [path for path in files if b"0123456789" in path.read_bytes()]


@pytest.mark.parametrize(
    "arguments", [{"user": "Bob"}, {"user": len}, {"max_turns": 0}, {"max_turns": "3"}]
)
def test_a_wrong_argument_is_refused(arguments):
    with pytest.raises(ConfigError, match=next(iter(arguments))):
        conversation(Parrot, **arguments)


STOP = "###STOP###"


def recorded_user(case, turns):
    said = [each["content"] for each in case.messages if each["role"] == "user"]
    if len(turns) // 2 == len(said):
        return Stop()
    message = said[len(turns) // 2]
    return Stop(message.replace(STOP, "").strip()) if STOP in message else message


class RecordedAgent:
    def __init__(self, case):
        starts = [at for at, each in enumerate(case.messages) if each["role"] == "user"]
        ends = [*starts[1:], None]
        self.parts = (case.messages[at + 1 : end] for at, end in zip(starts, ends, strict=True))

    def send(self, message):
        part = next(self.parts)
        return Reply(part[-1]["content"] if part else "", steps=steps_from_messages(part))


@needs_data
def test_the_airline_conversations_replay_and_load_as_recorded_rows(evaluate, runner):
    path = DATA / "tau_conversations.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    apart = [row | {"name": str(at), "attempt": None, "labels": {}} for at, row in enumerate(rows)]
    subject = conversation(RecordedAgent, recorded_user, max_turns=50)
    replayed = runner(evaluate(apart, subject=subject, scorers=ANY)).cases
    recorded = runner(evaluate(path, scorers={"solved": ANY["any"]})).cases
    recorded = {(case.name, at): each for case in recorded for at, each in enumerate(case.attempts)}

    def exchanges(attempt):
        found = []
        for turn in attempt.turns:
            found += [(turn.content, [])] if turn.role == "user" else []
            found[-1][1].extend((step.name, step.args) for step in turn.steps)
        return found

    messages = calls = last_words = 0
    for row, case in zip(rows, replayed, strict=True):
        expected = []
        for message in row["messages"]:
            expected += [(message["content"], [])] if message["role"] == "user" else []
            for call in (each["function"] for each in message.get("tool_calls") or ()):
                expected[-1][1].append((call["name"], json.loads(call["arguments"])))
        assert exchanges(recorded[row["name"], row["attempt"]]) == expected
        messages += len(expected)
        calls += sum(len(made) for _, made in expected)
        if STOP in expected[-1][0]:
            words = expected.pop()[0].replace(STOP, "").strip()
            expected += [(words, [])] if words else []
            last_words += bool(words)
        assert exchanges(case.attempts[0]) == expected
    assert (messages, calls, last_words) == (688, 496, 56)


@pytest.mark.parametrize(
    ("stops_after", "max_turns", "ended", "status"),
    [
        (99, None, "max_turns", "fail"),
        (20, None, "user", "pass"),
        (99, 20, "max_turns", "pass"),
    ],
)
def test_being_cut_off_by_the_default_limit_is_a_miss(
    evaluate, runner, stops_after, max_turns, ended, status
):
    def user(case, turns):
        return Stop() if len(turns) == 2 * stops_after else "And my refund?"

    subject = conversation(lambda: lambda text: "One moment.", user=user, max_turns=max_turns)
    evaluation = evaluate(subject=subject, scorers={"polite": lambda attempt: True})
    first = runner(evaluation)
    for report in (first, runner.execute(Run(rescoring(runner.plan(evaluation), first)))):
        [attempt] = report.cases[0].attempts
        assert (attempt.ended, len(attempt.turns), attempt.error) == (ended, 40, None)
        assert (attempt.scores["polite"].status, report.passed) == (status, status == "pass")
