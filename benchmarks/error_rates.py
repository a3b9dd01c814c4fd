"""The gate's error rates where cases come in groups and nights differ, and the power that costs.

    python -m benchmarks.error_rates DATA [--nights 1000] [--only TEXT ...]

DATA is the folder of the public labelled sets, for how flaky real agents are. The subjects are
simulated; every verdict and interval comes from the gate code that a real run uses.
"""

import argparse
import gc
import json
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import count, tee
from math import exp, inf
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from evalflow import Allow, Attempt, Case, Experiment, Score, Usage, metrics
from evalflow.core.attempt import AttemptResult
from evalflow.core.experiment import Fingerprints, PastRun, RunFacts
from evalflow.core.report import Verdict
from evalflow.gate import WINDOW, CaseAttempts, Gate, Limits, Reference
from evalflow.gate.difference import from_baseline
from evalflow.gate.experiments import experiment_of
from evalflow.gate.limits import Metric, PlannedMetric
from evalflow.gate.measures import MeasureContext
from evalflow.gate.nights import FEWEST_NIGHTS
from evalflow.gate.policy import Scope

SCORER = "good"
RESULTS = [AttemptResult(scores={SCORER: Score(passed=passed)}) for passed in (False, True)]
NO_LIMIT = Limits(allow={SCORER: Allow(miss="any", drop="any")})
CONFIRM = Limits(allow={SCORER: Allow(miss="any")}, confirm=10)
CONTEXT = MeasureContext(
    timeout=60,
    stored=lambda value: value,
    restore=lambda result, case: Attempt(case=case, output=result.output, seconds=result.seconds),
)
CLASSES = ["billing"] * 6 + ["shipping"] * 3 + ["fraud"]
METRICS = {
    "f1": metrics.f1(max_fall=0.02),
    "recall": metrics.recall("fraud", max_fall=0.05),
    "mean": metrics.mean(SCORER, max_fall=0.05),
    "cost": metrics.cost(max_rise="2%"),
    "custom": metrics.custom(lambda attempts: fmean(x.seconds for x in attempts), max_rise="2%"),
}
NIGHTS_A_TEAM = 12
"""Each simulated team is followed for so many nights after its fifth green one."""

Round = Callable[[], Sequence[AttemptResult]]
"""Gives one attempt at every case."""
Night = Callable[[bool], tuple[Sequence[Case], Round]]
"""Gives a night's cases and its subject, which is worse if the argument is true."""


def cases_in(groups: int, size: int, prefix: object = "") -> list[Case]:
    return [
        Case(name=f"{prefix} {n}", input=n, group=f"{prefix} g{n // size}" if size > 1 else None)
        for n in range(groups * size)
    ]


def correlated(rng: random.Random, groups: int, size: int, rate: float, alike: float) -> list[bool]:
    """Results whose correlation within a group is `alike`."""
    weight = 1 / alike - 1 if alike else 0
    rates = (
        rng.betavariate(rate * weight, (1 - rate) * weight) if alike else rate
        for _ in range(groups)
    )
    return [rng.random() < each for each in rates for _ in range(size)]


@dataclass
class Team:
    """An evaluation with its green runs, newest first."""

    limits: Limits
    scope: Scope = field(default_factory=Scope)
    greens: list[PastRun] = field(default_factory=list)
    file: Experiment | None = None
    """A baseline in place of the last green run."""
    scorer_version: str = "1"

    def run(self, cases: Sequence[Case], attempt_all: Round, *, keep: bool = True) -> Verdict:
        reference = Reference(
            baseline=self.file or next(iter(self.greens), None),
            history=self.greens,
            fingerprints=Fingerprints(scorers={SCORER: self.scorer_version}),
            scope=self.scope,
        )
        gate, rounds = Gate([SCORER], self.limits, reference), [attempt_all()]
        run = {c.name: CaseAttempts(c, [x]) for c, x in zip(cases, rounds[0], strict=True)}
        while not self.scope.recorded and (due := gate.reruns(list(run.values()))):
            for name in due:
                tried = run[name]
                if len(rounds) <= len(tried.extra) + 1:
                    rounds.append(attempt_all())
                again = rounds[len(tried.extra) + 1][tried.case.input]
                run[name] = replace(tried, extra=[*tried.extra, again])
        verdict = gate.decide(list(run.values()), whole=not self.scope.selection)
        if keep and verdict.passed:
            now = datetime.now(UTC)
            facts = RunFacts(run_id="", started=now, passed=True, complete=True, pass_rate=0)
            past = PastRun(**dict(experiment_of("agent", None, verdict, gate)), run=facts)
            past = past.model_copy(update={"origin": reference.origins_after(past)})
            self.greens = [past, *self.greens[: WINDOW - 1]]
        return verdict


def follow(start: Callable[[], tuple[Team, Night]], nights: int) -> Counter[str]:
    """Count verdicts after each team's fifth green run. No run is approved."""
    seen: Counter[str] = Counter()
    while seen["nights"] < nights:
        team, night = start()
        team.run(*night(False))
        for _ in range(FEWEST_NIGHTS - 1):
            seen.update({"early": 1, "early alarms": not team.run(*night(False)).passed})
        for _ in range(25):  # after that, a team whose first night was very lucky gives up
            if len(team.greens) < FEWEST_NIGHTS:
                team.run(*night(False))
        for number in range(NIGHTS_A_TEAM if len(team.greens) >= FEWEST_NIGHTS else 0):
            if number % 4 == 1:
                seen.update(_worse_night(team, *night(True)))
            verdict = team.run(*night(False))
            seen.update({"nights": 1, "alarms": not verdict.passed, "calls": calls(verdict)})
    return seen


def calls(verdict: Verdict) -> float:
    """The subject's calls for each case."""
    return fmean(1 + len(case.extra_attempts) for case in verdict.cases)


def _worse_night(team: Team, cases: Sequence[Case], attempt_all: Round) -> dict[str, int]:
    """Whether it is caught, and whether it would be by a gate that took all nights to be alike."""
    rounds, same = tee(iter(attempt_all, None))
    caught = not team.run(cases, rounds.__next__, keep=False).passed
    with (
        patch("evalflow.gate.nights.FEWEST_NIGHTS", inf),
        patch("evalflow.gate.new_cases.FEWEST_NIGHTS", inf),
    ):
        if_alike = not team.run(cases, same.__next__, keep=False).passed
    return {"worse": 1, "caught": caught, "if alike": if_alike}


def traffic(
    rng: random.Random, rows: int, fall: float, size: int = 1, alike: float = 0, sway: float = 0
) -> tuple[Team, Night]:
    """New rows each night, of which 85% pass. `sway` is the spread of that rate between nights."""
    numbers = count()

    def night(worse: bool) -> tuple[list[Case], Round]:
        rate = min(1, rng.gauss(0.85 - fall * worse, sway))
        results = [RESULTS[each] for each in correlated(rng, rows // size, size, rate, alike)]
        return cases_in(rows // size, size, next(numbers)), lambda: results

    return Team(NO_LIMIT, Scope(selection=["--sample", str(rows)], recorded=True)), night


def documents(rng: random.Random) -> tuple[Team, Night]:
    """In each run or round, each of 20 documents fails all its 5 cases with a chance of 2%."""
    cases = cases_in(20, 5)

    def attempt_all(worse: bool) -> list[AttemptResult]:
        sound = [rng.random() > (0.3 if worse else 0.02) for _ in range(20)]
        return [RESULTS[sound[case.input // 5]] for case in cases]

    return Team(CONFIRM), lambda worse: (cases, partial(attempt_all, worse))


def flaky(
    rng: random.Random, agents: Sequence[Sequence[float]], size: int = 1, sway: float = 0
) -> tuple[Team, Night]:
    """A real agent's flakiness. `sway` is the spread between nights of its odds' logarithm."""
    rates = rng.choice(agents)
    cases = cases_in(len(rates) // size, size)

    def night(worse: bool) -> tuple[list[Case], Round]:
        odds = exp(rng.gauss(0, sway))
        tonight = [(1 - 0.2 * worse) * p * odds / (1 - p + p * odds) for p in rates[: len(cases)]]
        return cases, lambda: [RESULTS[rng.random() < p] for p in tonight]

    return Team(CONFIRM), night


def timed(
    rng: random.Random, metric: Metric, rise: float, sway: float = 0, noise: float = 0.2
) -> tuple[Team, Night]:
    """40 cases. `sway` is the spread of the provider's speed between nights."""
    cases = cases_in(40, 1)
    usual = [rng.lognormvariate(0, 0.5) for _ in cases]
    planned = PlannedMetric(metric, {case.name for case in cases}, CONTEXT)

    def night(worse: bool) -> tuple[list[Case], Round]:
        speed = rng.lognormvariate(0, sway) * (1 + rise * worse)
        return cases, lambda: [
            RESULTS[True].model_copy(update={"seconds": x * speed * rng.lognormvariate(0, noise)})
            for x in usual
        ]

    return Team(replace(NO_LIMIT, metrics={"latency": planned})), night


def classifier(rng: random.Random, metric: Metric) -> tuple[Team, Night]:
    """100 cases, ten of them fraud. Its answers, ratings, times and costs are all noisy."""
    cases = [Case(input=n, expected_output=CLASSES[n % 10]) for n in range(100)]
    sizes = [rng.lognormvariate(0, 0.5) for _ in cases]
    planned = PlannedMetric(metric, {case.name for case in cases}, CONTEXT)

    def attempt(case: Case, worse: bool) -> AttemptResult:
        right = rng.random() < (0.6 if worse else 0.85)
        others = sorted(set(CLASSES) - {case.expected_output})
        work = sizes[case.input] * rng.lognormvariate(0, 0.4) * (2 if worse else 1)
        return AttemptResult(
            output=case.expected_output if right else rng.choice(others),
            seconds=work,
            usage=Usage(cost=work / 100),
            scores={SCORER: Score(measure=rng.gauss(3.5 if worse else 4, 1))},
        )

    team = Team(replace(NO_LIMIT, metrics={"metric": planned}))
    return team, lambda worse: (cases, lambda: [attempt(case, worse) for case in cases])


def everything(rng: random.Random, agents: Sequence[Sequence[float]]) -> tuple[Team, Night]:
    """`confirm` and a latency limit on 40 known cases, with 20 new ones each night."""
    rates, numbers = rng.sample(rng.choice(agents), 40), count()
    team, timing = timed(rng, metrics.latency(50, max_rise="10%"), rise=0, sway=0.1)

    def night(worse: bool) -> tuple[list[Case], Round]:
        known, times = timing(False)
        new = [Case(name=f"new {next(numbers)}", input=at) for at in range(40, 60)]
        tonight = [(1 - 0.5 * worse) * p for p in (*rates, *rng.choices(rates, k=20))]
        return [*known, *new], lambda: [
            RESULTS[rng.random() < p].model_copy(update={"seconds": each.seconds})
            for p, each in zip(tonight, [*times(), *RESULTS[:1] * 20], strict=True)
        ]

    # The new cases do not come back, and without `strict` that is no fault.
    return Team(replace(CONFIRM, metrics=team.limits.metrics, strict=False)), night


def coverage(rng: random.Random, trials: int, groups: int, rate: float, alike: float) -> str:
    """Of the pass rate's interval, and of the interval of its change between two such runs."""
    gate, cases = Gate([SCORER], NO_LIMIT, Reference()), cases_in(groups, 5)
    before, covered, paired = None, 0, 0
    for _ in range(trials + 1):
        results = correlated(rng, groups, 5, rate, alike)
        run = [CaseAttempts(case, [RESULTS[x]]) for case, x in zip(cases, results, strict=True)]
        verdict = gate.decide(run)
        now = experiment_of("agent", None, verdict, gate)
        if change := from_baseline(verdict, now, before, []):
            covered += verdict.interval[0] <= rate <= verdict.interval[1]
            paired += change.interval[0] <= 0 <= change.interval[1]
        before = now
    return f"{covered / trials:.1%} | {paired / trials:.1%}"


def read_agents(folder: Path) -> list[list[float]]:
    """For each agent on Terminal-Bench, its share of successes on each task."""
    lines = (folder / "terminal_bench.jsonl").read_text().splitlines()
    return [[won / of for won, of in json.loads(line)["cases"].values() if of] for line in lines]


def gates(agents: Sequence[Sequence[float]]) -> Iterator[tuple[str, Callable]]:
    median, tail = (metrics.latency(rank, max_rise="10%") for rank in (50, 95))
    yield "traffic: independent", partial(traffic, rows=200, fall=0.08)
    yield "traffic: independent, 1,000 rows", partial(traffic, rows=1000, fall=0.05)
    yield "traffic: independent, but in groups", partial(traffic, rows=200, fall=0.08, size=5)
    yield "traffic: sessions", partial(traffic, rows=200, fall=0.15, size=5, alike=0.3)
    yield "traffic: nights differ", partial(traffic, rows=1000, fall=0.08, sway=0.02)
    yield "traffic: nights differ widely", partial(traffic, rows=200, fall=0.15, sway=0.04)
    yield "confirm: independent", partial(flaky, agents=agents)
    yield "confirm: independent, but in groups", partial(flaky, agents=agents, size=4)
    yield "confirm: documents", documents
    yield "confirm: nights differ", partial(flaky, agents=agents, sway=0.7)
    yield "median latency: independent", partial(timed, metric=median, rise=0.25)
    yield "median latency: nights differ", partial(timed, metric=median, rise=0.6, sway=0.1)
    yield "p95 latency: independent", partial(timed, metric=tail, rise=0.6, noise=0.4)
    for name, metric in METRICS.items():
        yield f"classifier: {name}", partial(classifier, metric=metric)
    yield "all three rules", partial(everything, agents=agents)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[""], help="the rows with one of these texts")
    arguments = parser.parse_args()
    gc.freeze()  # or each full collection walks all that was imported

    def chosen(row: str) -> bool:
        return any(text in row for text in arguments.only)

    print(
        "| gate | false alarms | in nights 2 to 5 | worse: caught | if nights were alike | calls |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    gc.set_threshold(50_000)
    # A metric's interval decides nothing, and would be most of the time.
    with patch("evalflow.gate.metrics._RESAMPLES", (1, 1)):
        for row, start in gates(read_agents(arguments.data)):
            if chosen(row):
                seen = follow(partial(start, random.Random(arguments.seed)), arguments.nights)
                shares = [("alarms", "nights"), ("early alarms", "early"), ("caught", "worse")]
                shares.append(("if alike", "worse"))
                cells = " | ".join(f"{seen[part] / seen[whole]:.1%}" for part, whole in shares)
                print(f"| {row} | {cells} | {seen['calls'] / seen['nights']:.2f}× |", flush=True)
    print("\n| interval | covers the pass rate | covers its change |\n|---|--:|--:|")
    for groups, rate, alike in (40, 0.8, 0), (40, 0.8, 0.2), (40, 0.8, 0.5), (8, 0.9, 0.5):
        if chosen(row := f"coverage: {groups} groups of 5, {rate:.0%} pass, correlation {alike}"):
            rng = random.Random(arguments.seed)
            print(f"| {row} | {coverage(rng, arguments.nights, groups, rate, alike)} |", flush=True)


if __name__ == "__main__":
    main()
