"""History on a real server, for runs that a server might refuse as plain JSON."""

import json

import pytest
from prefect.settings import PREFECT_EVENTS_MAXIMUM_SIZE_BYTES, temporary_settings

from evalflow import LAST_GREEN, approve
from evalflow.engine import artifacts
from evalflow.store.history import last_runs, read_last_green
from tests.support.agents import CASES, Agent
from tests.support.data import ROOT


@pytest.mark.parametrize(("about", "most_bytes"), [("large", 500), ("a\0b", 10**6)], ids=range(2))
def test_a_run_is_approved_and_history_stays_whole(evaluate, api, monkeypatch, about, most_bytes):
    monkeypatch.setattr(artifacts, "_MOST_PLAIN_BYTES", most_bytes)
    agent = Agent()
    evaluation = evaluate(CASES, subject=agent, about=about, compare=LAST_GREEN, threshold=0.5)
    first = evaluation.run(quiet=True)
    agent.script = {"a": "xx"}
    approved, later = (evaluation.run(quiet=True, check=False) for _ in range(2))
    sent = api.artifacts(later.flow_run_id)["result"]["data"]
    assert "gzip" in sent and "\\u0000" not in json.dumps(sent)

    with temporary_settings({PREFECT_EVENTS_MAXIMUM_SIZE_BYTES: 500}):
        approve(approved)

    async def read(history):
        name = evaluation.name
        return await last_runs(history, name, None, 9), await read_last_green(history, name)

    runs, green = artifacts.with_history(read)
    assert [each.run.run_id for each in runs] == [later.run_id, approved.run_id, first.run_id]
    assert green.run.run_id == runs[0].last_green.run.run_id == approved.run_id
    assert [each.about for each in runs] == [about] * 3


def test_a_compressed_run_as_it_was_first_stored_opens_whole():
    stored = json.loads((ROOT / "tests/fixtures/history-gzip-1.json").read_text())
    past = artifacts._parse(stored)
    assert (past.run.run_id, past.run.green, past.about) == (stored["run"]["run_id"], True, "a\0b")
    assert {case: of["matches"].passed for case, of in past.cases.items()} == {
        "a": True,
        "b": False,
    }
