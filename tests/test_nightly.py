"""The nightly runs as a user sets them up: `evalflow ui`, a process worker and a webhook."""

import json
import shutil
import signal
import socket
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from tests.support.prefect_api import Api
from tests.support.shell import Shell, eventually

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
ODD = 'says "hi" \\ {{url}}'
FACTORY = f"""
    from evalflow import Evaluation

    def make():
        scorers = {{{ODD!r}: lambda attempt: False}}
        return Evaluation("served", [{{"input": "a"}}], subject=str, scorers=scorers)
"""
BOTH = """
    import os
    from evalflow import serve

    if __name__ == "__main__":
        serve("made.py:make", "team", alert=os.environ["ALERT_WEBHOOK_URL"])
"""


class Site(Api):
    """A copy of the examples, with a lasting server of its own."""

    def __init__(self, shell, alerts):
        super().__init__(shell.env["PREFECT_API_URL"])
        self.shell, self.alerts = shell, alerts

    def do(self, *words):
        done = self.shell.run(*words)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def keep_up(self, *words):
        with (self.shell.folder / "log").open("a") as log:
            return self.shell.start(*words, output=log)

    def post(self, path, **body):
        """The answer, or `None` while the server starts or its database is busy."""
        try:
            return super().post(path, **body)
        except httpx.ConnectError:
            return None
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 503:
                raise

    def deployment(self, flow):
        named = {"name": {"any_": [flow]}}
        return eventually(lambda: self.post("deployments/filter", flows=named))[0]

    def start(self, flow, **body):
        path = f"deployments/{self.deployment(flow)['id']}/create_flow_run"
        return eventually(lambda: self.post(path, **body))["id"]

    def ended(self, **filters):
        final = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        runs = eventually(lambda: self.post("flow_runs/filter", flow_runs=filters | final), 180)
        return runs[0]

    def alert(self, start):
        return eventually(lambda: next((t for t in self.alerts if t.startswith(start)), None))


@pytest.fixture(scope="module")
def webhook():
    texts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", texts
        server.shutdown()


@pytest.fixture(scope="module")
def site(tmp_path_factory, webhook):
    folder = tmp_path_factory.mktemp("nightly")
    for package in "flows", "deployments":
        shutil.copytree(ROOT / package, folder / package)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with Shell(
        folder,
        PREFECT_HOME=str(folder / "home"),
        PREFECT_API_URL=f"http://127.0.0.1:{port}/api",
        PREFECT_WORKER_QUERY_SECONDS="1",
        PREFECT_RUNNER_POLL_FREQUENCY="1",
        PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS="2",
        ALERT_WEBHOOK_URL=webhook[0],
    ) as shell:
        site = Site(shell, webhook[1])
        shell.write("made.py", FACTORY)
        server = site.keep_up("evalflow", "ui", "--port", port)
        eventually(lambda: site.post("flows/count") == 0, 240)
        site.do("evalflow", "alerts", "refund-agent/nightly-pool", "rag/nightly-pool")
        yield site
        assert interrupt(shell, server) == 0


def interrupt(shell, process):
    """Ctrl-C, which must leave no process behind. Returns the exit code."""
    children = psutil.Process(process.pid).children(recursive=True)
    for each in [process, *children]:
        with suppress(psutil.NoSuchProcess):
            each.send_signal(signal.SIGINT)
    code = shell.finish(process).returncode
    _, left = psutil.wait_procs(children, timeout=20)
    assert not [each for each in left if each.status() != psutil.STATUS_ZOMBIE]
    return code


def test_a_schedule_fires_on_a_worker_and_a_regression_alerts_until_it_is_approved(site):
    site.do("evalflow", "alerts", "rag/nightly-pool", "--alert-after", "11s")
    names = [each["name"] for each in site.post("automations/filter")]
    assert names.count("rag/nightly-pool: nothing ran") == 1  # it was there, and is updated
    assert site.post("work_pools/", name="evals", type="process")
    worker = site.keep_up("prefect", "worker", "start", "--pool", "evals")
    try:
        deploy = ["deploy", "--all", "--prefect-file", "deployments/prefect.yaml"]
        site.do("prefect", "--no-prompt", *deploy)
        nightly = site.deployment("refund-agent")["id"]
        soon = datetime.now(UTC) + timedelta(seconds=12)
        once = {"rrule": f"DTSTART:{soon:%Y%m%dT%H%M%S}Z\nRRULE:FREQ=DAILY;COUNT=1"}
        change = {"schedules": [{"schedule": once, "active": True}]}
        path = f"{site.url}/deployments/{nightly}"
        eventually(lambda: httpx.patch(path, json=change, timeout=60).is_success)
        green = site.ended(deployment_id={"any_": [nightly]})
        assert (green["state_name"], green["auto_scheduled"]) == ("Completed", True)

        def night_with_the_bug():
            shutil.rmtree(site.shell.folder / "evals")
            run = site.start("refund-agent", job_variables={"env": {"REFUND_BUG": "1"}})
            return site.ended(id={"any_": [run]})

        # Not by the schedule: Prefect holds the events of a run scheduled at such short notice.
        red = night_with_the_bug()
        assert red["state_name"] == "GateFailed"
        alert = site.alert("refund-agent: GateFailed")
        assert "trajectory: 3 dropped, 0 allowed" in alert
        assert alert.endswith(f"{site.url.removesuffix('/api')}/runs/flow-run/{red['id']}")

        assert red["name"] in site.do("evalflow", "approve", "latest", "--name", "refund-agent")
        assert night_with_the_bug()["state_name"] == "Completed"
    finally:
        interrupt(site.shell, worker)
    eventually(
        lambda: sum(text.startswith("rag/nightly-pool: nothing") for text in site.alerts) >= 2
    )
    assert [text for text in site.alerts if text.startswith("refund-agent")] == [alert]


def test_serve_runs_a_factory_and_a_suite_and_odd_text_reaches_the_webhook_whole(site):
    site.shell.write(
        "team/one.py", WAITING.replace("(1, 2)", "[1]").replace('"waiting",', '"one",')
    )
    site.shell.write("both.py", BOTH)
    serving = site.keep_up("python", "both.py")
    try:
        typed = {"filter": "", "compare": "last-green\n", "limit": 1, "resume": ""}
        run = site.ended(id={"any_": [site.start("served", parameters=typed)]})
        assert f"{ODD}: 1 missed, 0 allowed" in site.alert("served: GateFailed")
        assert "No complete run has passed" in site.artifacts(run["id"])["markdown"]["data"]

        site.shell.write("team/added.py", "import no_such_module")
        run = site.ended(id={"any_": [site.start("team suite")]})
        alert = site.alert("team suite: NoVerdict")
        assert "1 of 2 evaluations passed.\nteam/added.py: Importing" in alert
        assert [each["state_name"] for each in site.subflows(run["id"])] == ["Completed"]
    finally:
        interrupt(site.shell, serving)
    assert site.deployment("served")["schedules"][0]["active"]


WAITING = """
    import time
    from pathlib import Path
    from evalflow import Evaluation

    def subject(number):
        while number == 2:
            Path("waiting").touch()
            time.sleep(0.05)
        return number

    cases = [{"input": n, "expected_output": n} for n in (1, 2)]
    evaluation = Evaluation("waiting", cases, subject=subject, concurrency=1)
"""


def test_ctrl_c_on_serve_cancels_its_run_with_a_partial_report(site):
    site.shell.write("waiting.py", WAITING)
    serving = site.keep_up("evalflow", "serve", "waiting.py")
    try:
        run = site.start("waiting", name="Rustic-Zebra")  # as the UI's form names it
        eventually((site.shell.folder / "waiting").exists)
    finally:
        interrupt(site.shell, serving)
    [file] = site.shell.folder.glob("evals/results/*waiting*/report.json")
    report, run = json.loads(file.read_text()), site.flow_run(run)
    assert (run["state_type"], run["name"]) == ("CANCELLED", report["run_id"])
    assert (report["exit_code"], len(report["cases"]), len(report["not_run"])) == (3, 1, 1)


def test_the_ui_calls_the_api_at_whatever_address_it_was_reached(site):
    assert httpx.get(site.url.replace("/api", "/ui-settings")).json()["api_url"] == "/api"


def test_a_miss_is_in_the_event_feed_and_sets_off_an_automation_but_a_pass_is_not(site):
    block = httpx.get(f"{site.url}/block_types/slug/custom-webhook/block_documents").json()[0]
    notify = {"block_document_id": block["id"], "subject": "a miss", "body": "{{ event.event }}"}
    on_a_miss = {"type": "event", "posture": "Reactive", "expect": ["prefect.task-run.Missed"]}
    actions = [{"type": "send-notification", **notify}]
    made = eventually(
        lambda: site.post("automations/", name="misses", trigger=on_a_miss, actions=actions)
    )
    try:
        assert site.shell.run("evalflow", "run", "made.py:make").returncode == 1
        assert site.alert("a miss") == "a miss\nprefect.task-run.Missed"
    finally:
        httpx.delete(f"{site.url}/automations/{made['id']}", timeout=60)

    def feed(state):
        named = {"event": {"name": [f"prefect.task-run.{state}"]}}
        return eventually(lambda: site.post("events/filter", filter=named))["total"]

    eventually(lambda: feed("Missed"))
    assert [feed(state) for state in ("Running", "Answered", "Passed")] == [0, 0, 0]


def test_serve_refuses_a_date_that_never_comes(site):
    done = site.shell.run("evalflow", "serve", "made.py:make", "--cron", "0 2 30 2 *")
    assert done.returncode == 2
    assert "Cannot schedule runs at '0 2 30 2 *'" in done.stderr


@pytest.mark.parametrize(
    "command", ["evalflow serve flows/refund.py", "python -m deployments.nightly"]
)
def test_serving_needs_a_lasting_server(command):
    with Shell(ROOT) as shell:
        done = shell.run(*command.split())
    assert done.returncode == 2
    assert "`evalflow ui`" in done.stderr


def test_the_work_pool_finds_the_example_flows(monkeypatch):
    from prefect.flows import load_flow_from_entrypoint

    monkeypatch.chdir(ROOT)
    pooled = yaml.safe_load(Path("deployments/prefect.yaml").read_text())["deployments"]
    flows = [load_flow_from_entrypoint(x["entrypoint"], use_placeholder_flow=False) for x in pooled]
    assert [flow.name for flow in flows] == ["refund-agent", "rag", "traffic-example"]
    assert flows[0].to_deployment("nightly").entrypoint == pooled[0]["entrypoint"]
