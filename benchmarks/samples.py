"""How often the gate catches a fall in nightly samples of new cases, and its false alarms.

    python -m benchmarks.samples [--trials 500]

Each night has 200 new rows, of which 95% pass. Every verdict comes from a real run's gate code.
"""

import argparse
import random
from collections import defaultdict
from itertools import count
from statistics import mean

from evalflow import Case, Experiment, Score
from evalflow.core.attempt import AttemptResult
from evalflow.gate import CaseAttempts, Gate, Limits, Reference
from evalflow.gate.experiments import experiment_of
from evalflow.gate.policy import Scope

ROWS, USUAL = 200, 0.95
RATES = {"unchanged": USUAL, "90%": 0.90, "85%": 0.85}
SCOPE = Scope(selection=["--sample", str(ROWS)], recorded=True)
ATTEMPTS = [AttemptResult(scores={"good": Score(passed=passed)}) for passed in (False, True)]


class Traffic:
    def __init__(self, seed: int) -> None:
        self.rng, self.numbers = random.Random(seed), count()

    def night(self, rate: float, baseline: Experiment | None) -> Experiment | None:
        """The run's experiment, or `None` if it is red."""
        run = [
            CaseAttempts(Case(input=str(next(self.numbers))), [ATTEMPTS[self.rng.random() < rate]])
            for _ in range(ROWS)
        ]
        reference = Reference(baseline=baseline, scope=SCOPE)
        gate = Gate(["good"], Limits(threshold=0.5), reference)
        verdict = gate.decide(run, whole=False)
        return experiment_of("traffic", None, verdict, gate) if verdict.passed else None


def measure(trials: int, history: list[int], seed: int = 0) -> dict[int, dict[str, float]]:
    """By the number of earlier nights, the share of red runs at each rate."""
    traffic, red = Traffic(seed), defaultdict(lambda: defaultdict(list))
    for _ in range(trials):
        green = None
        for nights in range(1, max(history) + 1):
            green = traffic.night(USUAL, green) or green
            for name, rate in RATES.items() if nights in history else ():
                red[nights][name].append(traffic.night(rate, green) is None)
    return {nights: {name: mean(of) for name, of in row.items()} for nights, row in red.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    print(f"| earlier nights | {' | '.join(f'red: {name}' for name in RATES)} |")
    print("|--:" * (len(RATES) + 1) + "|")
    for nights, row in measure(parser.parse_args().trials, [1, 2, 5, 15]).items():
        print(f"| {nights} | {' | '.join(f'{share:.1%}' for share in row.values())} |")


if __name__ == "__main__":
    main()
