"""`evalflow why`, on runs that were made without a server."""

import json

import pytest

from evalflow import FunctionJudge, matches
from evalflow.cli import main
from tests.support.model_servers import KEY, AnthropicServer, Fault, Good, OpenAIServer, Text

REASONS = {"a": "It is curt.", "b": "Too brusque.", "c": "It invents a date."}
GROUPS = Text(json.dumps({"groups": [{"title": "\x1b[31mThe tone is cold", "ids": [1, 2, 99]}]}))


@pytest.fixture
def why(runner, evaluate, capsys, tmp_path):
    """Makes a run with this judge, and gives the command's exit code and all that it printed."""

    def judged(state, questions):
        reason = REASONS.get(state["input"])
        return dict.fromkeys(questions, (0.1, reason) if reason else 1.0)

    def why(*flags, judge=None):
        rows = [{"input": letter, "expected_output": letter} for letter in "abcdefghijk"]
        made = evaluate(
            rows,
            subject=lambda letter: letter if letter < "e" else f"{letter} is not what I know",
            scorers={"same": matches(), "kind": "Is it kind?"},
            judge=judge or FunctionJudge(judged),
            results_dir=tmp_path,
        )
        code = main(["why", runner(made).folder, *flags])
        return code, "".join(capsys.readouterr())

    return why


def test_it_prints_every_cause_with_examples_and_the_other_cases(why):
    code, text = why()
    assert code == 0
    assert "10 failures have 2 causes\n  1  7  the output is wrong\n" in text
    assert 'e (same): expected "e", got "e is not what I know"' in text
    assert "also h, i, j, k" in text
    assert json.loads(why("--json")[1])["causes"][1]["cases"] == ["a", "b", "c"]


def test_a_judge_groups_the_judged_reasons_and_is_named_as_their_reader(why):
    with OpenAIServer(GROUPS) as server:
        flags = "--judge", "openai", "--judge-model", "small", "--judge-url", f"{server.url}/v1"
        code, text = why(*flags)
    assert (code, len(server.requests)) == (0, 1)
    assert "A model's reading of the judged failures, by small." in text
    assert "2 cases: \\x1b[31mThe tone is cold\n    a, b\n" in text
    assert "1 case: not grouped by the model\n    c\n" in text
    assert "2  3  kind: the judge failed the output" in text


def test_the_runs_own_claude_reads_if_no_judge_is_named(why, monkeypatch):
    with AnthropicServer(*[Good(0.0)] * 11, GROUPS) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        code, text = why("--judge", "--json", judge=server.judge())
    assert code == 0, text
    assert "The tone is cold" in json.loads(text)["judged_causes"][0]["title"]


@pytest.mark.parametrize("reply", [Text("Sorry."), Text('{"groups": 3}'), Fault(401, f"bad {KEY}")])
def test_a_reply_that_cannot_be_used_is_an_error(why, monkeypatch, reply):
    monkeypatch.setenv("EVAL_JUDGE_API_KEY", KEY)
    with OpenAIServer(reply) as server:
        code, text = why(
            "--judge", "openai", "--judge-model", "m", "--judge-url", f"{server.url}/v1"
        )
    assert code == 2
    assert "could not group the failures" in text or "did not answer" in text
    assert KEY not in text


def test_a_judge_that_cannot_write_is_refused(why):
    assert "Name a judge that can write" in why("--judge")[1]
    assert "cannot write titles" in why("--judge", "overlap")[1]
