"""What a run leaves for someone who has only the Prefect server."""

import asyncio
import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from uuid import uuid4

import pytest
from prefect.client.schemas import FlowRun
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_UI_URL,
    temporary_settings,
)
from prefect.utilities.names import generate_slug

from evalflow import FunctionJudge, matches, relevancy
from evalflow.engine.flow import is_generated
from evalflow.engine.server.connection import flow_run_url
from evalflow.run.attempts import ScoreWork
from tests.support.agents import CASES, Agent


def test_misses_can_be_found_from_the_eval_run_and_no_nul_is_sent(evaluate, api, shell):
    def subject(word):
        if word == "crash\0":
            raise ValueError(word)
        return f"It is {word}"

    def judge(state, questions):
        return dict.fromkeys(questions, 0.0 if "miss" in state["output"] else 1.0)

    rows = [
        {"input": word, "expected_output": "It is fine"} for word in ("fine", "miss\0", "crash\0")
    ]
    scorers = {"same": matches(), "relevant": relevancy()}
    evaluation = evaluate(rows, subject=subject, scorers=scorers, judge=FunctionJudge(judge))
    report = evaluation.run(quiet=True, check=False)

    [subflow] = api.subflows(report.flow_run_id)
    assert (subflow["state_type"], subflow["state_name"]) == ("COMPLETED", "Missed")
    runs = report.flow_run_id, subflow["id"]
    tasks = {each["id"]: each for run in runs for each in api.tasks(run)}
    markdown = api.artifacts(report.flow_run_id)["markdown"]["data"]
    linked = [tasks[id]["name"] for id in re.findall(r"/runs/task-run/([\w-]+)\)", markdown)]
    assert linked == ["crash␀", "miss␀ · same", "miss␀ · relevant"]

    logs = [line for run in runs for line in api.logs(run)]
    assert any(line.startswith("miss␀ · same: ") for line in logs)
    assert "relevant: 1 missed; see its subflow" in api.logs(report.flow_run_id)
    sent = json.dumps([tasks, logs, markdown, subflow])
    assert "\\u0000" not in sent.replace("\\\\", "")  # a reason may spell one out

    shown = shell.run("evalflow", "show", report.run_id)
    assert 'same [fail] expected "It is fine"' in shown.stdout, shown.stderr


def test_a_fault_of_evalflows_own_is_stored_without_nul(evaluate, api, monkeypatch):
    async def broken(self):
        raise RuntimeError("a\0b")

    monkeypatch.setattr(ScoreWork, "perform", broken)
    report = evaluate(subject=lambda word: word).run(quiet=True, check=False)
    assert report.exit_code == 3
    failed = [each for each in api.tasks(report.flow_run_id) if each["state_name"] == "Failed"]
    assert [each["state"]["message"] for each in failed] == ["RuntimeError: a␀b"]


def test_a_typed_run_name_is_kept_and_a_partial_run_says_so(evaluate, api):
    flow = evaluate(CASES, subject=Agent()).flow().with_options(flow_run_name="new-model")
    flow_run = api.flow_run(flow(limit=1).flow_run_id)
    assert flow_run["name"] == "new-model"
    assert flow_run["state"]["message"].startswith("Partial run (--limit 1)")


@pytest.mark.parametrize(
    "typed", ["new-model", "otter", "brave otter", "brave-otter-2", "Small-model", "New-Model"]
)
def test_only_prefects_own_names_count_as_generated(typed):
    assert not is_generated(typed)
    assert all(is_generated(generate_slug(2)) for _ in range(50))
    assert is_generated("Rustic-Zebra")  # as the UI's form fills in


@pytest.mark.parametrize(
    ("under", "settings", "path"),
    [
        ("", {"default_ui": "v2", "v1_base_url": "/", "v2_base_url": "/v2"}, "/v2"),
        ("", {"default_ui": "v1", "v1_base_url": "/", "v2_base_url": "/v2"}, ""),
        ("/ui", {"default_ui": "v2", "v1_base_url": "/ui", "v2_base_url": "/ui/v2"}, "/ui/v2"),
        ("/ui", "a server with one UI", "/ui"),
    ],
    ids=range(4),
)
def test_a_link_opens_the_ui_that_the_server_prefers(under, settings, path):
    class Settings(BaseHTTPRequestHandler):
        def do_GET(self):
            assert self.headers["Authorization"] == "Basic YTpi"
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(self.path == f"{under}/ui-settings" and settings).encode())

    with HTTPServer(("127.0.0.1", 0), Settings) as server:
        Thread(target=server.handle_request, daemon=True).start()
        root, flow_run = f"http://127.0.0.1:{server.server_port}", FlowRun(flow_id=uuid4())
        addresses = {PREFECT_API_URL: f"{root}/api", PREFECT_UI_URL: root + under}
        with temporary_settings(addresses | {PREFECT_API_AUTH_STRING: "a:b"}):
            url = asyncio.run(flow_run_url(flow_run))
    assert url == f"{root}{path}/runs/flow-run/{flow_run.id}"
