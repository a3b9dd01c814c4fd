"""How many cases `--quick` takes, and how often its verdict is wrong.

    python -m benchmarks.quick DATA [--trials 1000] [--rows REGEX] [--runs 0]

DATA is the folder with swe_verified.json, terminal_bench.jsonl and evouna_systems.jsonl. Results go
through the gate's own record of recent runs, its order and its test. Calls start when a run's own
scheduler lets them, at concurrency 8 and in simulated time, and a wrong answer takes six times as
long. `--runs` also makes whole runs on Prefect.
"""

import argparse
import asyncio
import json
import random
import re
import selectors
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

from evalflow import Case, Evaluation
from evalflow.core.experiment import Experiment, Outcome
from evalflow.gate import WINDOW, Gate, Limits, Reference
from evalflow.gate.experiments import merge_baseline
from evalflow.gate.quick import QuickPlan, QuickTest
from evalflow.run import Job, Plan, Run, make_plan
from evalflow.run.pipeline import Capacity, Scheduler
from evalflow.run.quick import QuickRun

MARGIN, CONCURRENCY = 0.05, 8
OUTCOMES = {passed: {"ok": Outcome(passed=passed, value=passed)} for passed in (False, True)}

Results = dict[str, bool]
Trial = Callable[[random.Random], tuple[QuickPlan, Results]]
"""Draws a baseline's plan, and the results that a full run would have."""


def baseline_after(runs: Sequence[Results]) -> Experiment:
    """The baseline file after each of these runs was saved to it."""
    saved = None
    for run in runs:
        cases = {case: OUTCOMES[passed] for case, passed in run.items()}
        saved = merge_baseline(saved, Experiment(name="quick", cases=cases), run)
    return saved


def plan_after(runs: Sequence[Results]) -> QuickPlan:
    gate = Gate(["ok"], Limits(), Reference(baseline=baseline_after(runs)))
    return QuickPlan.of(gate, [Case(name=name, input=name) for name in runs[-1]], MARGIN)


class SimulatedTime(selectors.SelectSelector):
    """In place of waiting, an event loop with this selector moves its clock on."""

    now = 0.0

    def select(self, timeout: float | None = None) -> list:
        self.now += timeout
        return []

    def loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.SelectorEventLoop(self)
        loop.time = lambda: self.now
        return loop


@cache
def run_plan(names: tuple[str, ...]) -> Plan:
    rows = [{"name": name, "input": name, "expected_output": name} for name in names]
    return make_plan(Evaluation("quick", rows, subject=str, results_dir=tempfile.gettempdir()), {})


async def in_flight(plan: QuickPlan, results: Results, seed: int) -> tuple[QuickTest, list[float]]:
    """The test as a run leaves it, and each call's seconds. No attempt is stored or scored."""
    run, rng, calls = Run(run_plan(tuple(results))), random.Random(seed), []
    run.results = SimpleNamespace(
        due=bool, of_case=lambda planned, _: SimpleNamespace(case=planned.case, attempts=())
    )
    gate = SimpleNamespace(
        plan=plan,
        order=plan.order(seed),
        result_of=lambda tried: results[tried.case.name],
        errors_need_more_cases=lambda *_: False,
        best_case=None,
    )
    capacity = Capacity(run.plan, CONCURRENCY)
    quick = QuickRun(run, gate, capacity)
    quick._limits = Scheduler()  # it watches no limit on misses

    async def call(job: Job) -> None:
        calls.append(rng.lognormvariate(0, 0.5) * (1 if results[job.case.name] else 6))
        await asyncio.sleep(calls[-1])
        capacity.calls.release()
        quick.done(run, job)

    async with asyncio.TaskGroup() as group:
        for job in quick.jobs(run):
            await quick.turn(run, job)
            await capacity.calls.acquire()
            if run.stopped:
                break
            group.create_task(call(job))
    return quick._test, calls


def row(title: str, trial: Trial, trials: int) -> None:
    rng, clock, cases, calls = random.Random(title), SimulatedTime(), [], []
    passed = wrong = held = 0
    with asyncio.Runner(loop_factory=clock.loop) as loop:
        for _ in range(trials):
            plan, results = trial(rng)
            test, made = loop.run(in_flight(plan, results, rng.randrange(10**9)))
            change = (sum(results.values()) - sum(plan.before.values())) / len(results)
            green, (low, high) = test.finding == "within-margin", test.interval()
            cases.append(test.cases)
            calls += made
            passed += green
            wrong += change <= -MARGIN if green else change >= 0
            held += low <= change <= high
        busy = sum(calls) / CONCURRENCY / clock.now
    work = f"{fmean(cases):.0f} of {len(results)} | {len(calls) / trials:.1f} | {busy:.0%}"
    shares = " | ".join(f"{each / trials:.1%}" for each in (passed, wrong, held))
    print(f"| {title} | {work} | {shares} |", flush=True)


def moved(results: Results, passes: int, order: Sequence[str]) -> Results:
    """The results with exactly so many passes, changed in the first cases of `order` that fit."""
    excess = sum(results.values()) - passes
    changed = [case for case in order if results[case] == (excess > 0)][: abs(excess)]
    return results | dict.fromkeys(changed, excess < 0)


class Leaderboard:
    """Each system is a baseline for the later ones, with the systems before it as its history."""

    def __init__(self, systems: list[Results]) -> None:
        self.systems, self.names = systems, list(systems[0])
        self.passes = [sum(each.values()) for each in systems]
        self.plan = cache(self._plan)

    def history(self, at: int, runs: int = WINDOW) -> list[Results]:
        return self.systems[max(0, at + 1 - runs) : at + 1]

    def _plan(self, at: int, runs: int = WINDOW, scrambled: bool = False) -> QuickPlan:
        *earlier, last = self.history(at, runs)
        names = random.Random(at).sample(self.names, len(self.names)) if scrambled else self.names
        return plan_after([*(dict(zip(names, x.values(), strict=True)) for x in earlier), last])

    def pairs(self, low: float, high: float, first: int = WINDOW) -> list[tuple[int, int]]:
        """Those in which the later system is between so many points better."""
        return [
            (old, new)
            for old, new in combinations(range(first, len(self.systems)), 2)
            if low <= 100 * (self.passes[new] - self.passes[old]) / len(self.names) <= high
        ]

    def apart(self, low: float, high: float, first: int = WINDOW, **history: int) -> Trial:
        pairs = self.pairs(low, high, first)

        def trial(rng: random.Random) -> tuple[QuickPlan, Results]:
            old, new = rng.choice(pairs)
            return self.plan(old, **history), self.systems[new]

        return trial

    def exactly(self, points: float, **history: int) -> Trial:
        """A system within two points of that change, with a few results altered to meet it."""
        near = self.apart(points - 2, points + 2, **history)

        def trial(rng: random.Random) -> tuple[QuickPlan, Results]:
            plan, results = near(rng)
            passes = sum(plan.before.values()) + round(points * len(results) / 100)
            return plan, moved(results, passes, rng.sample(self.names, len(self.names)))

        return trial

    def broken(self, first: Callable[[QuickPlan, str], object]) -> Trial:
        """The baseline itself, less exactly the margin in the cases that sort first."""

        def trial(rng: random.Random) -> tuple[QuickPlan, Results]:
            at = rng.randrange(len(self.systems) // 2, len(self.systems))
            plan, passes = self.plan(at), self.passes[at] - round(MARGIN * len(self.names))
            order = sorted(self.names, key=partial(first, plan))
            return plan, moved(self.systems[at], passes, order)

        return trial


def nights(agents: list[dict[str, float]], copies: int, fall: float) -> Trial:
    """One agent on several nights, with each case as flaky as it was measured to be."""

    def night(at: int, rng: random.Random, kept: float = 1) -> Results:
        cases = ((f"{name} {n}", p) for name, p in agents[at].items() for n in range(copies))
        return {name: rng.random() < chance * kept for name, chance in cases}

    @cache
    def plan(at: int) -> QuickPlan:
        rng = random.Random(at)
        return plan_after([night(at, rng) for _ in range(WINDOW)])

    def trial(rng: random.Random) -> tuple[QuickPlan, Results]:
        at = rng.randrange(len(agents))
        return plan(at), night(at, rng, 1 - fall / fmean(agents[at].values()))

    return trial


def whole_runs(board: Leaderboard, runs: int) -> None:
    for seed in range(runs):
        old, new = random.Random(seed).choice(board.pairs(0, 2))
        results = board.systems[new]

        def subject(name: str, results: Results = results) -> bool:
            time.sleep(0.05 if results[name] else 0.3)
            return results[name]

        with tempfile.TemporaryDirectory() as folder:
            report = Evaluation(
                "quick",
                [{"name": name, "input": name} for name in results],
                subject=subject,
                scorers={"ok": lambda attempt: attempt.output},
                allow="any",
                compare=baseline_after(board.history(old)),
                results_dir=folder,
            ).run(quick=MARGIN, seed=seed, concurrency=CONCURRENCY, quiet=True)
        test, quick = board.plan(old).play(results, seed), report.quick
        agrees = (quick.finding, quick.interval) == (test.finding, test.interval())
        said = "the same" if agrees else "ANOTHER"
        print(f"Seed {seed}: {quick.cases_run} cases for {test.cases}; {said} finding and interval")


def swe_verified(data: Path) -> Leaderboard:
    """A system's name begins with its date."""
    verified = json.loads((data / "swe_verified.json").read_text())
    solved = (map("1".__eq__, digits) for _, digits in sorted(verified["systems"].items()))
    return Leaderboard([dict(zip(verified["cases"], each, strict=True)) for each in solved])


def read_lines(file: Path) -> list[dict]:
    return list(map(json.loads, file.read_text().splitlines()))


def table(swe: Leaderboard, data: Path) -> dict[str, Trial]:
    agents = [
        {name: passes / trials for name, (passes, trials) in each["cases"].items()}
        for each in read_lines(data / "terminal_bench.jsonl")
    ]
    agents = [each for each in agents if fmean(each.values()) > 0.25]
    rows = read_lines(data / "evouna_systems.jsonl")
    order = ["fid", "gpt35", "chatgpt", "newbing", "gpt4"]
    evouna = Leaderboard([{row["name"]: row["correct"][name] for row in rows} for name in order])
    return {
        "SWE-bench: 0 to 2 points better": swe.apart(0, 2),
        "10 to 20 points worse": swe.apart(-20, -10),
        "1 to 4 points worse": swe.apart(-4, -1),
        "0 to 2 better, among the last 30 systems": swe.apart(0, 2, first=70),
        "0 to 2 better, with no recent results": swe.apart(0, 2, runs=1),
        "exactly level": swe.exactly(0),
        "exactly 5 points worse": swe.exactly(-5),
        "exactly level, with scrambled history": swe.exactly(0, scrambled=True),
        "exactly 5 worse, with scrambled history": swe.exactly(-5, scrambled=True),
        "exactly 5 worse, in the steadiest cases": swe.broken(lambda p, x: -p.drawn[x].chance),
        "exactly 5 worse, in whole repositories": swe.broken(lambda _, name: name),
        "Terminal-Bench: the same agent": nights(agents, 1, 0),
        "the same agent, on six copies of each case": nights(agents, 6, 0),
        "15 points worse, on six copies": nights(agents, 6, 0.15),
        "EVOUNA: 0 to 2 points better": evouna.apart(0, 2, first=0),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--rows", default="", metavar="REGEX")
    parser.add_argument("--runs", type=int, default=0)
    flags = parser.parse_args()
    swe = swe_verified(flags.data)
    if flags.trials:
        print("| the subject | counted | called | slots busy | passed | wrong | interval held |")
        print(f"|---|{'--:|' * 6}")
        for title, trial in table(swe, flags.data).items():
            if re.search(flags.rows, title):
                row(title, trial, flags.trials)
    whole_runs(swe, flags.runs)
