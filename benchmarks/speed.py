"""evalflow, pydantic-evals and Inspect on the same work, each as a whole process.

    python -m benchmarks.speed [steady instant start] [--peers VENV] [--rounds N] [--scale X]
    python -m benchmarks.speed tail large records
    python -m benchmarks.speed [steady instant] --against CHECKOUT [--rounds N]

The first takes about 5 minutes a round, and gives Prefect's floor too: as many tasks, with nothing
of evalflow. The last compares this checkout with another. All need the machine to themselves.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks.rig import CHECKOUT, Cost, environment, last_runs_tasks, server, timed

CONTENDERS = Path(__file__).parent / "contenders"
PEERS = ("pydantic_evals", "inspect")
# Each case's seconds, and the concurrency.
LOADS = {"steady": ([2] * 1000, 64), "instant": ([0] * 2000, 4)}
FLOOR = "bare_prefect"


@dataclass(frozen=True)
class Bench:
    folder: Path
    env: dict[str, str]
    peers: Path
    rounds: int = 1
    scale: float = 1
    """The share of the cases that a comparison runs."""

    def run(self, who: str, name: str, seconds: list[float], concurrency: int) -> Cost:
        work = self.folder / f"{name}.json"
        work.write_text(json.dumps(seconds))
        python = self.peers / "bin" / "python" if who in PEERS else sys.executable
        # Prefect's log line for each task would flatter evalflow, which leaves it out.
        env = self.env | ({"PREFECT_LOGGING_LEVEL": "WARNING"} if who == FLOOR else {})
        cost = timed([python, CONTENDERS / f"with_{who}.py", work, concurrency], env, self.folder)
        if who == "evalflow":
            recorded = last_runs_tasks(Path(env["PREFECT_HOME"]))
            if recorded != {"COMPLETED": 4 * len(seconds) + 1}:
                raise SystemExit(f"{name}: task runs are missing: {recorded}")
        if who not in PEERS:
            self._let_the_server_finish()
        return cost

    def _let_the_server_finish(self) -> None:
        """A flow of bare tasks does not wait for its records, and they would slow the next run."""
        earlier = None
        while (recorded := last_runs_tasks(Path(self.env["PREFECT_HOME"]))) != earlier:
            earlier = recorded
            time.sleep(2)

    def compare(self, peer: str, seconds: list[float], concurrency: int) -> Iterator[str]:
        """The medians of evalflow, a peer and Prefect's floor, which take turns."""
        seconds = seconds[: math.ceil(len(seconds) * self.scale)]
        costs: dict[str, list[Cost]] = {peer: [], "evalflow": [], FLOOR: []}
        for turn in range(self.rounds):
            for who, found in costs.items():
                found.append(self.run(who, f"compared-{turn}", seconds, concurrency))
        theirs = median(cost.wall for cost in costs[peer])
        for who, found in costs.items():
            wall, cpu, megabytes = map(median, zip(*map(astuple, found), strict=True))
            yield (
                f"{who}: {wall:.1f} s, {wall / theirs:.2f} times {peer}; "
                f"{cpu:.1f} s of CPU, {megabytes:.0f} MB"
            )


def steady(bench: Bench) -> Iterator[str]:
    return bench.compare("pydantic_evals", *LOADS["steady"])


def tail(bench: Bench) -> Iterator[str]:
    ratios: dict[str, list[float]] = {"evalflow": [], "inspect": []}
    for seed in range(5):
        rng = random.Random(seed)
        usual = [rng.lognormvariate(math.log(2), 1) for _ in range(300)]
        first, second = ([each * rng.lognormvariate(0, 0.25) for each in usual] for _ in range(2))
        bench.run("evalflow", f"tail-{seed}", first, 32)
        theirs = bench.run("pydantic_evals", f"tail-{seed}", second, 32).wall
        for who, found in ratios.items():
            found.append(bench.run(who, f"tail-{seed}", second, 32).wall / theirs)
    for who, found in ratios.items():
        seeds = ", ".join(f"{ratio:.2f}" for ratio in found)
        yield f"{who}: {median(found):.2f} times pydantic-evals' wall (by seed: {seeds})"


def instant(bench: Bench) -> Iterator[str]:
    return bench.compare("inspect", *LOADS["instant"])


def large(bench: Bench) -> Iterator[str]:
    small, big = (bench.run("evalflow", f"large-{n}", [0] * n, 4) for n in (2_000, 20_000))
    yield f"evalflow: {big.cpu / 10 / small.cpu:.2f} times the CPU a case at 2,000"
    yield f"evalflow: {big.wall:.0f} s, {big.megabytes:.0f} MB"


def start(bench: Bench) -> Iterator[str]:
    """With no server running. The floor uses Prefect's temporary one, on the same database."""
    env = environment(bench.folder / "home")
    env["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "120"
    alone = replace(bench, env=env, rounds=3 * bench.rounds)
    for who in ("evalflow", "inspect", FLOOR):
        alone.run(who, "warm-up", [0] * 10, 4)
    return alone.compare("inspect", [0] * 10, 4)


def records(bench: Bench) -> Iterator[str]:
    def check(where: str, env: dict[str, str]) -> str:
        cost = Bench(bench.folder, env, bench.peers).run("evalflow", where, [0] * 2000, 4)
        return f"{where} server: all 8,001 task runs recorded, in {cost.wall:.0f} s"

    yield check("embedded", environment(bench.folder / "home-embedded"))
    with server(bench.folder / "home-default", tuned=False) as env:
        yield check("default", env)


ON_A_TUNED_SERVER = {work.__name__: work for work in (steady, tail, instant, large)}
WORK: dict[str, Callable[[Bench], Iterator[str]]] = ON_A_TUNED_SERVER | {
    "start": start,
    "records": records,
}


def against(other: Path, names: list[str], rounds: int) -> Iterator[str]:
    """This checkout over the other. They take turns, each on an `evalflow ui` of its own."""
    with ExitStack() as stack:
        benches = []
        for checkout in (CHECKOUT, other):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            env = stack.enter_context(server(folder / "home", checkout=checkout))
            benches.append(Bench(folder, env, peers=Path()))
            benches[-1].run("evalflow", "warm-up", [0] * 10, 4)
        for name in names:
            ours, theirs = costs = [], []
            for turn in range(rounds):
                for index in (1, 0) if turn % 2 else (0, 1):
                    cost = benches[index].run("evalflow", f"{name}-{turn}", *LOADS[name])
                    costs[index].append(cost)
            for measure, unit in {"wall": "s", "cpu": "s", "megabytes": "MB"}.items():
                here, there = ([getattr(cost, measure) for cost in each] for each in (ours, theirs))
                ratios = [a / b for a, b in zip(here, there, strict=True)]
                yield (
                    f"{name}: {measure} {median(ratios):.3f} times the other's, "
                    f"{median(here):.1f} against {median(there):.1f} {unit} "
                    f"(by round: {', '.join(f'{ratio:.2f}' for ratio in ratios)})"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=", ".join(WORK))
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), help="made if missing")
    parser.add_argument("--against", type=Path, help="another checkout, in place of the peers")
    parser.add_argument("--rounds", type=int, default=1, help="times that each tool runs")
    parser.add_argument("--scale", type=float, default=1, help="the share of the cases to run")
    arguments = parser.parse_args()
    known = LOADS if arguments.against else WORK
    names = arguments.work or [name for name in ("steady", "instant", "start") if name in known]
    if not known.keys() >= set(names):
        parser.error(f"choose from {', '.join(known)}")
    if arguments.against:
        # Python would fall back on the installed evalflow, and compare it with itself.
        if not (arguments.against / "evalflow" / "__init__.py").is_file():
            parser.error(f"{arguments.against} is not a checkout of evalflow")
        for line in against(arguments.against.absolute(), names, arguments.rounds):
            print(line, flush=True)
        return
    peers = arguments.peers.absolute()
    if not peers.exists():
        venv.create(peers, with_pip=True)
        subprocess.run(
            [peers / "bin/pip", "install", "-q", "pydantic-evals", "inspect-ai"], check=True
        )
    for name in names:
        with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
            bench = Bench(Path(temporary), {}, peers, arguments.rounds, arguments.scale)
            if name in ON_A_TUNED_SERVER:
                bench.env.update(stack.enter_context(server(bench.folder / "home")))
                for who in ("evalflow", *PEERS):  # caches bytecode, and warms the server
                    bench.run(who, "warm-up", [0] * 10, 4)
            for line in WORK[name](bench):
                print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
