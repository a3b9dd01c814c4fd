"""How often a metric's limit against the baseline fires on noise, and on a real change.

    python -m benchmarks.metrics [--nights 100] [--history 3] [--only TEXT ...]

The subject is simulated; every verdict comes from the gate code that a real run uses.
"""

import argparse
import random
from dataclasses import replace
from statistics import fmean
from unittest.mock import patch

from evalflow import Allow, Attempt, Case, Score, Usage, metrics
from evalflow.core.attempt import AttemptResult
from evalflow.core.report import Verdict
from evalflow.gate import CaseAttempts, Gate, Limits, Reference
from evalflow.gate.experiments import experiment_of
from evalflow.gate.limits import PlannedMetric
from evalflow.gate.measures import MeasureContext

CLASSES = ["billing"] * 6 + ["shipping"] * 3 + ["fraud"]
CASES = [Case(input=n, expected_output=CLASSES[n % 10]) for n in range(100)]
CONTEXT = MeasureContext(
    timeout=60,
    stored=lambda value: value,
    restore=lambda result, case: Attempt(case=case, output=result.output, seconds=result.seconds),
)
METRICS = {
    "f1(max_fall=0.02)": metrics.f1(max_fall=0.02),
    'recall("fraud", max_fall=0.05)': metrics.recall("fraud", max_fall=0.05),
    "mean(max_fall=0.05)": metrics.mean("rating", max_fall=0.05),
    'latency(95, max_rise="10%")': metrics.latency(95, max_rise="10%"),
    'cost(max_rise="2%")': metrics.cost(max_rise="2%"),
    'custom(mean time, max_rise="2%")': metrics.custom(
        lambda attempts: fmean(each.seconds for each in attempts), max_rise="2%"
    ),
}


def attempt(case: Case, size: float, worse: bool, rng: random.Random) -> AttemptResult:
    right = rng.random() < (0.6 if worse else 0.85)
    others = sorted(set(CLASSES) - {case.expected_output})
    work = size * rng.lognormvariate(0, 0.4) * (2 if worse else 1)
    return AttemptResult(
        output=case.expected_output if right else rng.choice(others),
        seconds=work,
        usage=Usage(cost=work / 100),
        scores={"rating": Score(measure=rng.gauss(3.5 if worse else 4, 1))},
    )


def trial(chosen: dict, history: int, rng: random.Random) -> list[float]:
    """For an unchanged night: is it red, is it over a limit, and its calls. Is a worse one red?"""
    names = {case.name for case in CASES}
    planned = {name: PlannedMetric(metric, names, CONTEXT) for name, metric in chosen.items()}
    limits = Limits(allow={"rating": Allow(miss="any")}, metrics=planned)
    sizes = {case.name: rng.lognormvariate(0, 0.5) for case in CASES}

    def night(gate: Gate, worse: bool) -> Verdict:
        run = {c.name: CaseAttempts(c, [attempt(c, sizes[c.name], worse, rng)]) for c in CASES}
        while due := gate.reruns(list(run.values())):
            for name in due:
                again = attempt(run[name].case, sizes[name], worse, rng)
                run[name] = replace(run[name], extra=[*run[name].extra, again])
        return gate.decide(list(run.values()))

    gate = Gate(["rating"], limits, Reference())
    for _ in range(history):
        if (verdict := night(gate, False)).passed:
            baseline = experiment_of("agent", None, verdict, gate)
            gate = replace(gate, reference=Reference(baseline=baseline))
    same, worse = night(gate, False), night(gate, True)
    calls = fmean(1 + len(case.extra_attempts) for case in same.cases)
    return [not same.passed, not same.passed or bool(same.warnings), calls, not worse.passed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=100)
    parser.add_argument("--history", type=int, default=3, help="earlier nights")
    parser.add_argument("--only", nargs="+", default=[""], help="the rows with one of these texts")
    arguments = parser.parse_args()
    print(
        "| metric | unchanged: red | over the limit | calls | worse: red |\n|---|--:|--:|--:|--:|"
    )
    rows = {f"`{name}`": {name: metric} for name, metric in METRICS.items()} | {"all six": METRICS}
    # Intervals decide nothing, and would be most of the time.
    with patch("evalflow.gate.metrics._RESAMPLES", (1, 1)):
        for name, chosen in rows.items():
            if not any(text in name for text in arguments.only):
                continue
            rng = random.Random(0)
            trials = (trial(chosen, arguments.history, rng) for _ in range(arguments.nights))
            red, over, calls, caught = map(fmean, zip(*trials, strict=True))
            print(f"| {name} | {red:.1%} | {over:.1%} | {calls:.2f}× | {caught:.1%} |", flush=True)


if __name__ == "__main__":
    main()
