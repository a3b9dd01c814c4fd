"""How often does bisect name the right candidate, and in how many calls?

    python -m benchmarks.bisect DATA [--trials 200]

Each trial takes one system of terminal_bench.jsonl, and draws a true pass rate for each of 88
cases from its five recorded attempts, so that even a steady case fails now and then. A fault at
one of 32 candidates breaks steady cases. The search is the one that `evalflow bisect` runs; only
the calls are simulated. It is told nothing of which cases broke.
"""

import argparse
import json
import random
from collections.abc import Callable
from pathlib import Path
from statistics import mean

from evalflow.studies.bisect.search import Search, usual_limit

CANDIDATES, CASES = 32, 88
PRIOR = 0.3
"""Of the Beta that a rate is drawn from. A case that passed 5 of 5 passes 95% of the time."""

# The size of each fault in cases, and the share of their passes that it leaves.
SETUPS = {
    "five cases break": ([5], 0.0),
    "no fault": ([], 0.0),
    "one case breaks": ([1], 0.0),
    "five cases pass 30% as often": ([5], 0.3),
    "two faults, of five and three cases": ([5, 3], 0.0),
}


class Agent:
    def __init__(self, systems: list[dict], sizes: list[int], left: float, seed: int) -> None:
        self.random = draw = random.Random(seed)
        recorded = dict(draw.sample(sorted(draw.choice(systems).items()), CASES))
        self.rates = {
            case: draw.betavariate(passes + PRIOR, trials - passes + PRIOR)
            for case, (passes, trials) in recorded.items()
        }
        steady = draw.sample(steady_cases(recorded), sum(sizes))
        self.faults = draw.sample(range(1, CANDIDATES), len(sizes))
        at = [fault for fault, size in zip(self.faults, sizes, strict=True) for _ in range(size)]
        self.broken_at = dict(zip(steady, at, strict=True))
        self.left, self.calls = left, 0

    def passes(self, candidate: int, case: str) -> bool:
        self.calls += 1
        broken = candidate >= self.broken_at.get(case, CANDIDATES)
        return self.random.random() < self.rates[case] * (self.left if broken else 1)


def steady_cases(recorded: dict) -> list[str]:
    return [case for case, (passes, trials) in recorded.items() if passes == trials >= 5]


def ours(agent: Agent) -> list[int]:
    search = Search(CANDIDATES, list(agent.rates))
    for step in search.steps():
        if agent.calls + sum(len(probe.cases) for probe in step) > usual_limit(CASES):
            break
        for probe in step:
            for case in probe.cases:
                search.record(probe.candidate, case, {"": agent.passes(probe.candidate, case)})
    return [each.after for each in search.breaks]


def binary_search(agent: Agent, is_bad: Callable[[int, list[str]], bool]) -> list[int]:
    """As `git bisect run` would do it, on the cases that dropped between one run of each end."""
    good, bad = 0, CANDIDATES - 1
    dropped = [c for c in agent.rates if not agent.passes(bad, c) and agent.passes(good, c)]
    while dropped and bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if is_bad(middle, dropped) else (middle, bad)
    return [bad] if dropped else []


def any_fails(agent: Agent) -> list[int]:
    return binary_search(agent, lambda at, cases: not all(agent.passes(at, c) for c in cases))


def most_fail(agent: Agent) -> list[int]:
    return binary_search(agent, lambda at, cases: mean(agent.passes(at, c) for c in cases) < 0.5)


METHODS = {
    "evalflow": ours,
    "binary search, bad if any fails": any_fails,
    "binary search, bad if most fail": most_fail,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    lines = (options.data / "terminal_bench.jsonl").read_text().splitlines()
    systems = [json.loads(line)["cases"] for line in lines]
    systems = [each for each in systems if len(each) >= CASES and len(steady_cases(each)) >= 9]
    print(f"{len(systems)} systems, {options.trials} trials of each set-up\n")
    print("| set-up | method | every culprit named | an innocent blamed | mean calls |")
    print("|---|---|--:|--:|--:|")
    for setup, (sizes, left) in SETUPS.items():
        for name, method in METHODS.items():
            seeds = range(options.seed, options.seed + options.trials)
            agents = [Agent(systems, sizes, left, seed) for seed in seeds]
            found = [(set(method(agent)), set(agent.faults)) for agent in agents]
            right = f"{mean(named >= faults for named, faults in found):.1%}" if sizes else "-"
            wrong = mean(bool(named - faults) for named, faults in found)
            calls = mean(agent.calls for agent in agents)
            print(f"| {setup} | {name} | {right} | {wrong:.1%} | {calls:.0f} |", flush=True)


if __name__ == "__main__":
    main()
