"""Stores what this checkout writes, as the fixtures of a release.

    python -m tests.compatibility.record VERSION [RECORDING...]

Each recording is a function below, and leaves a user's folder in tests/fixtures/VERSION. What it
left on the Prefect server is in that folder's server.json.
"""

import json
import os
import re
import shutil
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

import evalflow
from tests.compatibility.running import (
    FIXTURES,
    PROGRAMS,
    command,
    json_of,
    open_label_page,
    set_faults,
    working_in,
)
from tests.support.prefect_api import Api
from tests.support.shell import Shell, eventually


def nightly(shell, api):
    """Twelve nights under `confirm`, and a deployment. Of two red nights, the first is approved."""
    for night, wrong in enumerate("--ccc------a"):
        set_faults(f"wrong {wrong}")
        report = json_of("run nightly.py --confirm 2")
        if night == 2:
            command(f"approve {report['run_id']}")
    shell.start("evalflow", "serve", "nightly.py", "--confirm", "2")
    [deployment] = eventually(lambda: api.post("deployments/filter"))
    kept = "entrypoint", "parameters", "parameter_openapi_schema"
    save_server(api, report, deployment={key: deployment[key] for key in kept})


def stopped(shell, api):
    """A finished run and its baseline file, and then a stopped run with a crashed attempt."""
    set_faults("slow d")
    json_of("run stopped.py --repeats 2 --save baseline.json")
    Path("calls.txt").unlink()
    set_faults("slow d", "crash a")
    assert json_of("run stopped.py --compare baseline.json --budget 2.5")["stopped"]


def triage(shell, api):
    set_faults()
    for _ in range(2):
        report = json_of("run triage.py --compare last-green")
    command(f"approve {report['run_id']} --reason Agreed --into baseline.json")
    save_server(api, report)


def traffic(shell, api):
    for night, misses in enumerate([1, 1, 1, 1, 4]):
        Path("night.txt").write_text(f"night-{night} {misses}")
        report = json_of("run traffic.py --compare last-green --save baseline.json")
        if night == 0:  # it has a miss and no baseline
            command(f"approve {report['run_id']}")
    save_server(api, report)


def comparison(shell, api):
    assert json_of("compare support.py --budget 5.5")["stopped"]


def labelled(shell, api):
    json_of("run support.py")
    page, url = open_label_page(shell)
    origin = url.rsplit("/", 2)[0]
    for number in range(1, 9):
        shown = httpx.get(url).text
        rude = "fool" in shown
        form = {"label": "fail", "reason": "It is rude."} if rude else {"label": "pass"}
        form |= dict(re.findall(r'name="(version)" value="(\w+)"', shown))
        assert httpx.post(f"{url}{number}", data=form, headers={"Origin": origin}).is_redirect
    page.send_signal(signal.SIGINT)
    shell.finish(page)


def guide(shell, api):
    """tests/test_docs.py follows each of these pages once today's differs from it."""
    for page in Path(evalflow.__file__).parents[1].glob("docs/guide/*.md"):
        shutil.copy(page, shell.folder)


RECORDINGS = nightly, stopped, triage, traffic, comparison, labelled, guide


def save_server(api, last, **more):
    """Saves an evaluation's history, and deletes the folders of all but its last run."""
    key = f"{last['name'].replace(' ', '-')}-experiment"
    found = api.post("artifacts/filter", artifacts={"key": {"any_": [key]}}, sort="CREATED_DESC")
    artifacts = [{key: each[key] for key in ("key", "type", "data")} for each in reversed(found)]
    Path("server.json").write_text(json.dumps({"artifacts": artifacts} | more), encoding="utf-8")
    for folder in set(Path("results").glob("2*")) - {Path("results", last["run_id"])}:
        shutil.rmtree(folder)


def start_server(shell):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shell.start("evalflow", "ui", "--port", port, output=None)
    url = f"http://127.0.0.1:{port}/api"

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    eventually(answers, seconds=300)
    return url


def main(version, *chosen):
    # The HTML reports are larger than all the rest, and nothing reads them.
    unwanted = [*(path.name for path in PROGRAMS.iterdir()), "__pycache__", "*.html", "faults.txt"]
    for variable in [name for name in os.environ if name.startswith(("PREFECT_", "EVAL_"))]:
        del os.environ[variable]
    with TemporaryDirectory() as home:
        os.environ.update(PREFECT_HOME=home, PREFECT_SERVER_ANALYTICS_ENABLED="false")
        os.environ.update(DO_NOT_TRACK="1", GITHUB_ACTOR="a reviewer")
        with Shell(Path(home)) as server:
            # With this PATH, the commands in a report do not hold the program's full path.
            os.environ.update(PREFECT_API_URL=start_server(server), PATH=server.env["PATH"])
            for record in [each for each in RECORDINGS if not chosen or each.__name__ in chosen]:
                folder = Path(home, record.__name__)
                with working_in(folder, PROGRAMS), Shell(folder) as shell:
                    record(shell, Api(os.environ["PREFECT_API_URL"]))
                target = FIXTURES / version / folder.name
                shutil.copytree(folder, target, ignore=shutil.ignore_patterns(*unwanted))
                for path in target.rglob("*.json*"):  # a traceback holds the program's full path
                    path.write_bytes(path.read_bytes().replace(bytes(folder) + b"/", b""))


if __name__ == "__main__":
    main(*sys.argv[1:])
