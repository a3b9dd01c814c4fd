"""Records each library's spans of the same agent, for the tests to replay.

    python -m tests.conformance.record FOLDER [SETUP ...]

The libraries are installed with `uv` and `npm` into environments in FOLDER, unless they are there
already. It prints the table for docs/reference/frameworks.md.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.conformance import shop
from tests.conformance.model import serving
from tests.conformance.recordings import FOLDER, table
from tests.conformance.setups import ENVIRONMENTS, NODE_PACKAGES, SETUPS

HERE = Path(__file__).parent
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "GOOGLE_API_KEY": "unused",
}


def run(*words, cwd=HERE.parents[1], **variables):
    command, env = list(map(str, words)), os.environ | OFFLINE | variables
    return subprocess.run(command, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE).stdout


def in_python(name, folder):
    setup, python, out = SETUPS[name], folder / "bin/python", folder / "recording.json"
    if not python.exists():
        run("uv", "venv", "--quiet", "--python", sys.executable, folder)
        packages = ENVIRONMENTS[setup.environment]
        run("uv", "pip", "install", "--quiet", "--python", python, "--editable", ".", *packages)
    variables = setup.variables | {"DSPY_CACHEDIR": str(folder / "cache")}
    run(python, "-m", "tests.conformance.run", name, out, **variables)
    return json.loads(out.read_text())


def in_node(name, folder):
    if not folder.exists():
        run("npm", "install", "--silent", "--prefix", folder, *NODE_PACKAGES)
    script = shutil.copy(HERE / f"agents/{name}.mjs", folder)
    with serving() as url:
        spans = json.loads(run("node", script, url, shop.QUESTION))
    package = json.loads(
        (folder / "node_modules" / SETUPS[name].package / "package.json").read_text()
    )
    return {"version": package["version"], "spans": spans, "live": None}


def tidied(recording):
    """With times from zero, and without this machine's files and ports."""
    first = min(span["started"] for span in recording["spans"])
    for span in recording["spans"]:
        span["started"], span["ended"] = span["started"] - first, span["ended"] - first
        for event in span["events"]:
            event["attributes"].pop("exception.stacktrace", None)
    text = re.sub(r"(/[\w.-]+)+/site-packages/", "", json.dumps(recording))
    text = text.replace(f"{HERE.parents[1]}/", "")
    return re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1:8000", text)


def main(folder, *names):
    for name in names or SETUPS:
        setup = SETUPS[name]
        record = in_python if setup.agent else in_node
        text = tidied(record(name, Path(folder).resolve() / setup.environment))
        (FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    print(table())


if __name__ == "__main__":
    main(*sys.argv[1:])
