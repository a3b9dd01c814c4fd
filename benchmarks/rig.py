"""What the benchmarks that start processes share: a server, a stopwatch, and Prefect's database."""

import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

CHECKOUT = Path(__file__).parent.parent
_NOT_INHERITED = ("PREFECT_", "PYTHONDONTWRITEBYTECODE")


def environment(home: Path, checkout: Path = CHECKOUT) -> dict[str, str]:
    """For a process with this Prefect home, which imports evalflow from this checkout."""
    inherited = {name: v for name, v in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    quiet = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    return inherited | quiet | {"PREFECT_HOME": str(home), "PYTHONPATH": str(checkout)}


@contextmanager
def server(
    home: Path, *, tuned: bool = True, checkout: Path = CHECKOUT
) -> Iterator[dict[str, str]]:
    """`evalflow ui`, or a default `prefect server start`. Yields its clients' environment."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    words = ["evalflow", "ui"] if tuned else ["prefect", "server", "start", "--host", "127.0.0.1"]
    url = f"http://127.0.0.1:{port}/api"
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", *words, "--port", port],
            env=environment(home, checkout),
            stdout=subprocess.DEVNULL,
            stderr=log,
        ) as process,
    ):
        try:
            while not _answers(url):
                if process.poll() is not None:
                    raise SystemExit("The server did not start.")
                time.sleep(0.2)
            yield environment(home, checkout) | {"PREFECT_API_URL": url}
        finally:
            process.terminate()
        log.seek(0)
        if dropped := log.read().count(b"dropping message"):
            print(f"The server dropped {dropped} events.")


def _answers(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float


def timed(words: list[object], env: dict[str, str], folder: Path, exit_code: int = 0) -> Cost:
    """One whole process, which has to end with this exit code."""
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(map(str, words), env=env, cwd=folder, **quiet) as child:
        _, status, usage = os.wait4(child.pid, 0)
    wall = time.perf_counter() - began
    if os.waitstatus_to_exitcode(status) != exit_code:
        raise SystemExit(f"{words} failed.")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(wall, usage.ru_utime + usage.ru_stime, megabytes)


def last_runs_tasks(home: Path) -> Counter[str]:
    """The task runs of the newest flow run, by state type, straight from the database."""
    newest = "SELECT id FROM flow_run ORDER BY created DESC LIMIT 1"
    query = f"SELECT state_type, count(*) FROM task_run WHERE flow_run_id = ({newest}) GROUP BY 1"
    with closing(sqlite3.connect(home / "prefect.db", timeout=60)) as database:
        return Counter(dict(database.execute(query)))
