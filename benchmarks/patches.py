"""What each speed patch to Prefect earns. One that earns under a tenth is not worth keeping.

    python -m benchmarks.patches [NAME ...]

Two processes take turns at the same run, each with a server of its own. One uses a copy of evalflow
in which the patch does nothing. Start-up is not counted. All of it takes about ten minutes.
"""

import argparse
import ast
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import psutil

from benchmarks.rig import CHECKOUT, environment, server


@dataclass(frozen=True)
class Trial:
    lasting: bool
    """Whether it runs on `evalflow ui`, and not on the embedded server."""
    cases: int
    rounds: int
    measure: str


TRIALS = {
    "send_fewer_states": Trial(lasting=False, cases=150, rounds=3, measure="client CPU"),
    "load_certificates_once": Trial(lasting=False, cases=10, rounds=12, measure="client CPU"),
    "flush_often": Trial(lasting=False, cases=10, rounds=12, measure="wall"),
    "queue_for_writes": Trial(lasting=False, cases=10, rounds=20, measure="wall"),
    "spare_the_automations": Trial(lasting=True, cases=150, rounds=3, measure="server CPU"),
    "spare_the_event_feed": Trial(lasting=True, cases=150, rounds=3, measure="server CPU"),
}

CLIENT = """
import sys, time
from evalflow import Evaluation, FunctionJudge, matches, relevancy

for line in sys.stdin:
    evaluation = Evaluation(
        "patches",
        [{"input": n, "expected_output": f"Answer {n}."} for n in range(int(line))],
        subject=lambda n: f"Answer {n}.",
        scorers={"matches": matches(), "relevant": relevancy()},
        judge=FunctionJudge(lambda state, questions: dict.fromkeys(questions, 1)),
    )
    wall, cpu = time.perf_counter(), time.process_time()
    evaluation.run(quiet=True, cache=False)
    print(time.perf_counter() - wall, time.process_time() - cpu, flush=True)
"""


@dataclass(frozen=True)
class Side:
    client: subprocess.Popen[str]
    server: psutil.Process | None

    def run(self, cases: int) -> dict[str, float]:
        before = self._server_cpu()
        print(cases, file=self.client.stdin, flush=True)
        wall, cpu = map(float, self.client.stdout.readline().split())
        return {"wall": wall, "client CPU": cpu, "server CPU": self._server_cpu() - before}

    def _server_cpu(self) -> float:
        """Its CPU seconds so far, once it has worked off its backlog."""
        earlier = -1.0
        while self.server and (now := sum(self.server.cpu_times()[:2])) - earlier > 0.08:
            earlier = now
            time.sleep(1)
        return now if self.server else 0.0


def copy_without(patch: str | None, folder: Path) -> None:
    shutil.copytree(CHECKOUT / "evalflow", folder / "evalflow")
    for file in folder.rglob("patches.py"):
        module = ast.parse(file.read_text())
        for node in module.body:
            if isinstance(node, ast.FunctionDef) and node.name == patch:
                node.body = [ast.Pass()]
                file.write_text(ast.unparse(module))
                return
    if patch:
        raise SystemExit(f"There is no patch {patch}.")


@contextmanager
def side(without: str | None, *, lasting: bool) -> Iterator[Side]:
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder = Path(temporary)
        copy_without(without, folder)
        env, process = environment(folder / "home", folder), None
        if lasting:
            others = set(psutil.Process().children())
            env = stack.enter_context(server(folder / "home", checkout=folder))
            (process,) = set(psutil.Process().children()) - others
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        client = subprocess.Popen([sys.executable, "-c", CLIENT], env=env, cwd=folder, **pipes)
        made = Side(stack.enter_context(client), process)
        made.run(5)
        yield made


def compare(name: str) -> str:
    trial, rng = TRIALS[name], random.Random(0)
    seconds: dict[Side, list[float]] = {}
    # Both are new, since a server with more history is slower.
    with side(None, lasting=trial.lasting) as patched, side(name, lasting=trial.lasting) as plain:
        for turn in range(trial.rounds):
            for each in (plain, patched) if turn % 2 else (patched, plain):
                time.sleep(rng.random())  # or the runs would fall in step with the flushes
                seconds.setdefault(each, []).append(each.run(trial.cases)[trial.measure])
    without, with_it = (
        f"{mean(found):.2f} s ({min(found):.2f} to {max(found):.2f})"
        for found in (seconds[plain], seconds[patched])
    )
    saved = 1 - mean(seconds[patched]) / mean(seconds[plain])
    return (
        f"{name} saves {saved:.0%} of {trial.measure} for {trial.cases} cases: "
        f"{without} without, {with_it} with; mean of {trial.rounds}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TRIALS), help=", ".join(TRIALS))
    for name in parser.parse_args().names:
        print(compare(name), flush=True)


if __name__ == "__main__":
    main()
