"""How often each kind of gate raises a false alarm, and how often it catches a real break.

    python -m benchmarks.gate [--trials 1000] [--long-trials 200]

The agent is simulated; every verdict comes from the gate code that a real run uses.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from statistics import mean

from benchmarks.error_rates import CONFIRM, RESULTS, SCORER, Team, calls, cases_in
from evalflow import Score
from evalflow.core.attempt import AttemptResult
from evalflow.core.report import Verdict
from evalflow.gate import WINDOW, Limits

CASES = cases_in(100, 1)
CRASH = AttemptResult(error="KeyError", scores={SCORER: Score.error("KeyError")})
OUTAGE = CRASH.model_copy(update={"transient": True})
DRIFT = 0.0025

Agent = Callable[[int, bool], AttemptResult]
"""Given a case's number, and whether this is an extra attempt."""


def night(team: Team, agent: Agent, *, keep: bool = True) -> Verdict:
    rounds = ([agent(case.input, number > 0) for case in CASES] for number in count())
    return team.run(CASES, rounds.__next__, keep=keep)


class Trial:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.usual = [1.0] * 70 + [rng.uniform(0.3, 0.9) for _ in range(20)] + [0.0] * 10
        self.unchanged = self.agent(self.usual)
        self.team = Team(CONFIRM)
        while len(self.team.greens) < WINDOW:
            night(self.team, self.unchanged)

    def agent(self, chances: list[float]) -> Agent:
        return lambda case, _: RESULTS[self.rng.random() < chances[case]]

    def lower_by(self, share: float) -> Agent:
        """With a pass rate that is so much lower, in points."""
        factor = 1 - share / mean(self.usual)
        return self.agent([factor * chance for chance in self.usual])

    def one_night(self) -> Iterator[tuple[str, str, float]]:
        usual, unchanged = self.usual, self.unchanged
        last = Team(replace(CONFIRM, confirm=0))
        night(last, unchanged)
        # The tightest threshold that keeps its own false alarms near 5%.
        spread = sum(chance * (1 - chance) for chance in usual) ** 0.5
        gates = {
            "confirm=10": self.team,
            "confirm=10, only a baseline file": Team(CONFIRM, file=last.greens[0]),
            "confirm=10, scorer edited that night": replace(self.team, scorer_version="2"),
            "plain drop gate": last,
            "threshold": Team(Limits(threshold=(sum(usual) - 1.645 * spread) / len(CASES))),
        }
        agents = {
            "unchanged": unchanged,
            "one steady case broken": self.agent([0.0, *usual[1:]]),
            "every case a tenth worse": self.agent([0.9 * chance for chance in usual]),
            "30 points lower": self.lower_by(0.3),
            "short outage on 30 cases": lambda case, extra: (
                OUTAGE if case < 30 and not extra else unchanged(case, extra)
            ),
        }
        for gate, team in gates.items():
            for name, agent in agents.items():
                verdict = night(team, agent, keep=False)
                yield gate, name, not verdict.passed
                if name == "unchanged":
                    yield gate, "calls", calls(verdict)

    def first_red(self, agent_on: Callable[[int], Agent], nights: int) -> int:
        """The first red night, or one more than `nights` if there is none."""
        team = replace(self.team)
        red = (n for n in range(1, nights + 1) if not night(team, agent_on(n)).passed)
        return next(red, nights + 1)

    def crashing(self, case: int, extra: bool) -> AttemptResult:
        return CRASH if case == 0 and self.rng.random() < 0.5 else self.unchanged(case, extra)

    def many_nights(self) -> Iterator[tuple[str, float]]:
        crashing = self.first_red(lambda _: self.crashing, 10)
        for nights in (1, 3, 5, 10):
            yield f"one case crashes on half its calls: red by night {nights}", crashing <= nights
        drifting = self.first_red(lambda number: self.lower_by(DRIFT * number), 19)
        for points in (2, 3, 4, 5):
            label = f"drift of 0.25 points a night: red before it has lost {points} points"
            yield label, drifting * DRIFT < points / 100 - 1e-9


def measure(trials: int, long_trials: int = 0, seed: int = 0) -> tuple[dict, dict]:
    """The share of red runs by gate and agent, and the results that take many nights."""
    rng, tonight, later = random.Random(seed), defaultdict(list), defaultdict(list)
    for number in range(trials):
        trial = Trial(rng)
        for gate, agent, result in trial.one_night():
            tonight[gate, agent].append(result)
        for name, result in trial.many_nights() if number < long_trials else ():
            later[name].append(result)
    return tuple({key: mean(found) for key, found in table.items()} for table in (tonight, later))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--long-trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tonight, later = measure(arguments.trials, arguments.long_trials, arguments.seed)
    gates, columns = (list(dict.fromkeys(part)) for part in zip(*tonight, strict=True))
    agents = [column for column in columns if column != "calls"]
    print(f"| gate | {' | '.join(f'red: {agent}' for agent in agents)} | calls, unchanged |")
    print("|---" * (len(agents) + 2) + "|")
    for gate in gates:
        shares = " | ".join(f"{tonight[gate, agent]:.1%}" for agent in agents)
        print(f"| {gate} | {shares} | {tonight[gate, 'calls']:.2f}× |")
    for name, share in later.items():
        print(f"{name}: {share:.1%}")


if __name__ == "__main__":
    main()
