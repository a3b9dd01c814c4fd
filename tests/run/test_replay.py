"""`replay=`: which of a subject's requests reach a loopback model, and what a run makes of it."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest

from evalflow import (
    ConfigError,
    Stop,
    Transient,
    conversation,
    http_subject,
    matches,
    metrics,
    traced,
    under,
)
from evalflow.store.caches import ReplayStore
from evalflow.store.location import Location
from evalflow.subjects.model_api import ModelReply, ModelRequest, is_endpoint
from tests.support.data import ROOT
from tests.support.replay_server import COST, KEY, MODEL, ShoutingModel

CASES = [{"name": word, "input": word, "expected_output": word.upper()} for word in ("a", "b")]


@pytest.fixture
def model():
    with ShoutingModel() as server:
        yield server


@pytest.fixture
def stored(tmp_path):
    return lambda: sorted((tmp_path / "results" / ".replay").rglob("*.json"))


def request_for(text, **more):
    return {"model": MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": text}]} | more


def with_anthropic(url):
    client = anthropic.Anthropic(base_url=url, api_key=KEY)
    return lambda text: client.messages.create(**request_for(text)).content[0].text


def with_anthropic_async_stream(url):
    async def ask(text):
        client = anthropic.AsyncAnthropic(base_url=url, api_key=KEY)
        async with client, client.messages.stream(**request_for(text)) as stream:
            return await stream.get_final_text()

    return ask


def with_openai_stream(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)

    def ask(text):
        chunks = client.chat.completions.create(**request_for(text), stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    return ask


def with_openai_async_stream(url):
    async def ask(text):
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
            chunks = await client.chat.completions.create(**request_for(text), stream=True)
            return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])

    return ask


def with_httpx(url, key=KEY):
    def ask(text):
        reply = httpx.post(f"{url}/v1/messages", params={"key": key}, json=request_for(text))
        return reply.raise_for_status().json()["content"][0]["text"]

    return ask


def with_langchain(url):
    from langchain_anthropic import ChatAnthropic

    chat = ChatAnthropic(model=MODEL, base_url=url, api_key=KEY)
    return lambda text: chat.invoke(text).content


def counts(report):
    return report.replay.reused, report.replay.sent


@pytest.mark.parametrize(
    "client",
    [with_anthropic, with_openai_stream, pytest.param(with_langchain, marks=pytest.mark.slow)],
)
def test_the_loop_sends_only_the_changed_calls(client, model, runner, evaluate, stored):
    ask = client(model.url)

    @traced
    def notify(word):
        httpx.post(f"{model.url}/v1/messages", json={"to": "staff", "messages": [word]})

    def shop(prompts):
        def agent(word):
            plan = ask(f"plan {word}")
            notify(word)
            return ask(prompts.get(word, "") + plan)

        cases = [{"name": x, "input": x, "expected_output": f"PLAN {x.upper()}"} for x in "abcd"]
        return evaluate(cases, subject=agent)

    first = runner(shop({"a": "wrong ", "b": "wrong "}), replay=True)
    assert (first.exit_code, first.complete, counts(first)) == (1, True, (0, 8))
    assert len(model.take()) == 8
    assert sorted(name for cause in first.causes for name in cause.cases) == ["a", "b"]

    second = runner(shop({}), failed=True, replay=True)
    assert model.take() == ["PLAN A", "PLAN B"]
    assert (second.exit_code, second.rerun.fixed, counts(second)) == (0, ["a", "b"], (2, 2))
    assert "2 of 4 model calls replayed, $0.0090 saved" in second.text()
    assert json.loads(second.to_json())["replay"].items() >= {"reused": 2, "sent": 2}.items()
    assert len(model.tool_calls) == 4 + 2
    assert len(stored()) == 10
    for text in (file.read_text() for file in stored()):
        assert KEY not in text
        assert "a-response-header" not in text


@pytest.mark.parametrize(
    "client",
    [
        with_anthropic,
        with_anthropic_async_stream,
        with_openai_stream,
        with_openai_async_stream,
        with_httpx,
    ],
)
def test_a_replayed_attempt_is_seen_as_the_live_one_was(client, model, runner, evaluate):
    evaluation = evaluate(CASES, subject=traced(client(model.url)))

    def seen(report):
        attempts = (case.attempts[0] for case in report.cases)
        return [(x.output, x.usage, [(s.kind, s.name) for s in x.steps]) for x in attempts]

    live, replayed = runner(evaluation), runner(evaluation, replay=True)
    assert (live.replay, counts(replayed), len(model.take())) == (None, (0, 2), 4)
    replayed = runner(evaluation, replay="only")
    assert (replayed.passed, counts(replayed), model.take()) == (True, (2, 0), [])
    assert seen(replayed) == seen(live)
    assert replayed.replay.saved.cost == pytest.approx(2 * COST)
    assert (runner(evaluation).complete, model.take()) == (True, ["a", "b"])


def test_cases_repeats_and_occurrences_share_no_recording(model, runner, evaluate):
    numbers, ask = count(), with_httpx(model.url)
    model.answer = lambda _: str(next(numbers))
    evaluation = evaluate(CASES, subject=lambda _: [ask("same"), ask("same")], repeats=2)
    first, second = (
        [each.output for case in runner(evaluation, replay=True).cases for each in case.attempts]
        for _ in range(2)
    )
    assert first == second
    assert len({text for output in first for text in output}) == len(model.take()) == 8


def test_a_request_that_the_client_retried_is_recorded_once(model, runner, evaluate):
    model.faults = [500]
    evaluation = evaluate(CASES[:1], subject=with_anthropic(model.url))
    assert counts(runner(evaluation, replay=True)) == (0, 2)
    assert runner(evaluation, replay="only").passed


def test_a_retried_attempt_does_not_replay_its_own_run(model, runner, evaluate):
    ask, faults = with_httpx(model.url), [Transient()]

    def agent(word):
        answer = ask(word)
        if faults:
            raise faults.pop()
        return answer

    report = runner(evaluate(CASES[:1], subject=agent), replay=True)
    assert (report.complete, counts(report)) == (True, (0, 2))


@pytest.mark.parametrize("fault", [400, "cut", "error event"])
@pytest.mark.parametrize("client", [with_openai_stream, with_anthropic_async_stream])
def test_a_reply_that_failed_is_not_recorded(client, fault, model, runner, evaluate, stored):
    model.faults = [fault]
    runner(evaluate(CASES[:1], subject=client(model.url), retries=0), replay=True)
    assert (model.take(), stored()) == (["a"], [])


@pytest.mark.parametrize("client", [with_httpx, with_openai_stream])
def test_a_reply_that_holds_a_secret_is_not_recorded(client, model, runner, evaluate, stored):
    model.answer = lambda prompt: f"your key is {KEY}" if prompt == "a" else "B"
    runner(evaluate(CASES, subject=client(model.url)), replay=True)
    assert len(stored()) == 1


def test_a_secret_in_a_request_is_not_stored_and_a_new_key_changes_nothing(
    model, runner, evaluate, stored
):
    model.answer = lambda _: "fine"
    for key in KEY, "another-key-0123456789":
        subject = with_httpx(model.url, key)
        runner(
            evaluate(
                [{"input": "my password", "name": "a"}], subject=subject, scorers={"ok": bool}
            ),
            replay=True,
        )
    [file] = stored()
    assert model.take() == ["my password"]
    assert "password" not in file.read_text()
    assert KEY not in file.read_text()


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_text(file.read_text()[:-40]),
        lambda file: file.write_bytes(b"\xff"),
        lambda file: file.write_text(file.read_text().replace('\\"A\\"', '\\"X\\"')),
        lambda file: file.write_text(file.read_text().replace('"format":1', '"format":2')),
        lambda file: shutil.rmtree(file.parent.parent),
    ],
    ids=["cut", "not text", "edited", "newer", "deleted"],
)
def test_a_recording_that_cannot_be_trusted_is_sent_again(damage, model, runner, evaluate, stored):
    evaluation = evaluate(CASES[:1], subject=with_httpx(model.url))
    runner(evaluation, replay=True)
    damage(*stored())
    reports = [runner(evaluation, replay=True) for _ in range(2)]
    assert [(x.passed, counts(x)) for x in reports] == [(True, (0, 1)), (True, (1, 0))]


def test_a_recording_of_format_1_is_found_and_read(runner, evaluate, tmp_path):
    """The fixture also pins how a key is made. No server is needed, since nothing is sent."""
    shutil.copytree(ROOT / "tests/fixtures/replay-1", tmp_path / "results/.replay")
    ask = recorded_subject(lambda _: pytest.fail("it was sent"))
    assert runner(evaluate(CASES[:1], name="shop", subject=ask), replay="only").passed


def recorded_subject(transport):
    client = httpx.Client(transport=httpx.MockTransport(transport))
    body = b'{"model": "small", "messages": ["a"]}'
    return lambda _: client.post("http://127.0.0.1/v1/messages", content=body).json()["text"]


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_with_only_an_unknown_request_is_an_error_though_it_is_caught(
    in_a_thread, model, runner, evaluate
):
    ask = with_anthropic(model.url)

    def agent(word):
        with suppress(anthropic.APIError), ThreadPoolExecutor() as pool:
            return pool.submit(ask, word).result() if in_a_thread else ask(word)
        return word.upper()

    cases = [*CASES, {"name": "c", "input": "c", "expected_output": "C"}]
    report = runner(evaluate(cases, subject=agent, allow="any"), replay="only")
    assert (report.exit_code, model.take()) == (3, [])
    why = "no link to its attempt" if in_a_thread else "has no recording"
    assert all(why in case.attempts[0].error for case in report.cases)


def test_a_run_that_reused_a_reply_is_never_a_baseline(model, runner, evaluate, tmp_path):
    evaluation = evaluate(CASES, subject=with_httpx(model.url))
    live = runner(evaluation, replay=True)
    replayed = runner(evaluation, replay=True, save=tmp_path / "base.json")
    assert (replayed.passed, replayed.complete) == (True, False)
    assert "Partial run" in replayed.text()
    assert not (tmp_path / "base.json").exists()
    assert not runner(evaluation, resume=True, replay=False).complete
    with pytest.raises(ConfigError, match="replayed"):
        runner.approve(replayed.run_id)
    with pytest.raises(ConfigError, match="replayed"):
        runner(evaluation, compare=replayed.run_id)
    assert live.run_id in runner(evaluation, compare="last-green").baseline


def test_replayed_times_are_not_gated_but_costs_are(model, runner, evaluate):
    def shop(seconds, dollars):
        return evaluate(
            CASES,
            subject=with_anthropic(model.url),
            scorers={"right": matches(), "quick": under(seconds)},
            metrics={
                "p95": metrics.latency(at_most=seconds),
                "cost": metrics.cost(at_most=dollars),
            },
            compare="last-green",
        )

    assert runner(shop(60, 1), replay=True).passed
    report = runner(shop(1e-9, 1), replay=True)
    assert (report.passed, report.scorers["quick"].skip) == (True, 2)
    assert (report.metrics["p95"].value, report.metrics["p95"].passed) == (None, None)
    assert [x.metric for x in runner(shop(60, COST / 2), replay=True).breaches] == ["cost"]


def test_the_budget_counts_only_what_was_sent(model, runner, evaluate):
    ask, cases = with_anthropic(model.url), [{"name": x, "input": x} for x in "abcd"]

    def run(last, calls):
        evaluation = evaluate(cases, subject=lambda x: [ask(x), ask(last)], scorers={"ok": bool})
        return runner(evaluation, replay=True, concurrency=1, budget=calls * COST)

    assert run("first", calls=8.5).passed
    assert run("first", calls=0.5).passed
    assert run("second", calls=4.5).passed
    assert "budget" in run("third", calls=1.5).stopped


def test_extra_attempts_are_sent(model, runner, evaluate):
    ask = with_httpx(model.url)
    runner(evaluate(CASES, subject=ask), replay=True)
    worse = evaluate(CASES, subject=lambda x: ask(x).strip("A"), compare="last-green", confirm=2)
    model.take()
    for _ in range(2):
        report = runner(worse, replay=True)
        assert model.take() == ["a"] * len(report.cases[0].extra_attempts) != []
    assert (runner(worse, replay="only").passed, model.take()) == (False, [])


def test_scorers_and_simulated_users_are_not_replayed(model, runner, evaluate):
    ask = with_httpx(model.url)

    def user(case, turns):
        return Stop() if turns else ask("user")

    subject = conversation(lambda: SimpleNamespace(send=lambda _: ask("agent")), user=user)
    evaluation = evaluate(CASES[:1], subject=subject, scorers={"ok": lambda _: bool(ask("judge"))})
    runner(evaluation, replay=True)
    assert model.take() == ["agent", "judge", "user"]
    assert (runner(evaluation, replay="only").passed, model.take()) == (True, ["judge", "user"])


def test_a_service_under_test_is_called_though_it_looks_like_a_model(model, runner, evaluate):
    subject = http_subject(f"{model.url}/v1/chat/completions", body=request_for)
    for _ in range(2):
        report = runner(evaluate(CASES, subject=subject, scorers={"ok": bool}), replay=True)
    assert len(model.take()) == 4
    assert any("saw no model call" in warning for warning in report.warnings)


@pytest.mark.slow
def test_a_worker_process_records_and_replays(model, runner, evaluate):
    url = model.url

    def agent(word):
        body = {"model": "small", "messages": [{"content": word}]}
        return httpx.post(f"{url}/v1/messages", json=body).json()["content"][0]["text"]

    evaluation = evaluate(CASES, subject=agent, isolate=True, concurrency=1)
    assert counts(runner(evaluation, replay=True, limit=1)) == (0, 1)
    report = runner(evaluation, replay="only")
    assert (counts(report), model.take()) == ((1, 0), ["a"])
    assert [case.attempts[0].harness_fault for case in report.cases] == [None, "replay"]


@pytest.mark.slow
def test_a_run_without_replay_patches_nothing(tmp_path):
    code = """if True:
        import httpx, sys
        from evalflow import Evaluation
        from tests.support.serverless import Runner
        before = dict(vars(httpx.Client))
        Runner()(Evaluation("a", [{"input": "a", "expected_output": "a"}], subject=str,
                            results_dir=sys.argv[1]))
        assert before == vars(httpx.Client)
    """
    assert subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "replay", "why"),
    [({"subject": str}, "always", 'True, or "only"'), ({}, True, "there is no subject")],
)
def test_mistakes(arguments, replay, why, runner, evaluate):
    with pytest.raises(ConfigError, match=why):
        runner(
            evaluate([{"input": "a", "output": "a", "expected_output": "a"}], **arguments),
            replay=replay,
        )


def post(path, body, **headers):
    return httpx.Request("POST", f"http://127.0.0.1{path}", json=body, headers=headers)


@pytest.mark.parametrize(
    ("path", "body", "is_model"),
    [
        ("/v1/responses", {"model": "m", "input": "a"}, True),
        ("/openai/deployments/m/embeddings", {"input": "a"}, True),
        ("/v1beta/models/m:streamGenerateContent", {"contents": []}, True),
        ("/api/chat", {"model": "m", "messages": []}, True),
        ("/api/chat", {"messages": []}, False),
        ("/cars/messages", {"model": "sedan", "text": "a"}, False),
        ("/search", {"model": "m", "input": "a"}, False),
        ("/v1/messages", ["model", "messages"], False),
    ],
)
def test_what_counts_as_a_request_to_a_model(path, body, is_model):
    request = post(path, body)
    assert (is_endpoint(request) and ModelRequest.of(request) is not None) == is_model


def test_a_header_changes_a_request_unless_it_is_a_key_or_a_trace():
    def digest(**headers):
        return ModelRequest.of(post("/v1/messages", request_for("a"), **headers)).digest

    assert digest() == digest(authorization="Bearer a", traceparent="1", **{"x-request-id": "2"})
    assert digest() != digest(**{"anthropic-beta": "long-context"})
    assert digest() != digest(**{"x-portkey-config": "another-model"})


def test_a_request_whose_tools_the_provider_calls_is_always_sent(model, runner, evaluate):
    def agent(word):
        body = request_for(word, mcp_servers=[{"url": model.url}])
        return httpx.post(f"{model.url}/v1/messages", json=body).json()["content"][0]["text"]

    reports = [runner(evaluate(CASES, subject=agent), replay=True) for _ in range(2)]
    assert list(map(counts, reports)) == [(0, 2), (0, 2)]


def test_runs_that_share_a_store_read_only_whole_recordings(tmp_path):
    stores = [ReplayStore(Location.of(tmp_path), user) for user in "abc"]
    replies = [ModelReply(form="json", body=json.dumps(letter * 100_000)) for letter in "ab"]
    stores[0].put("key", replies[0])

    def write_and_read(turn):
        stores[turn % 2].put("key", replies[turn % 2])
        return stores[2].get("key")

    with ThreadPoolExecutor(4) as pool:
        assert all(found in replies for found in pool.map(write_and_read, range(20)))
