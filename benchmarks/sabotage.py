"""How often each way to set up a gate stops each way for an agent to get worse.

    python -m benchmarks.sabotage [--trials 1] [--setup REGEX] [--sabotage REGEX] [--record FILE]

The agent and its clock are simulated; each verdict is that of a whole run. The axes are in
tests/sabotage. A trial builds a set-up's history from its own seed, and runs each sabotage from
there for some nights in a row. The exit code is 1 if a target is missed.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from math import comb
from pathlib import Path

from tests.sabotage.matrix import admitted_limits, sabotaged_nights, sabotages_for, unchanged_nights
from tests.sabotage.sabotages import SABOTAGES
from tests.sabotage.setups import SETUPS
from tests.sabotage.simulation import simulated
from tests.sabotage.team import Team

LEAST_CAUGHT = 0.99
MOST_FALSE_ALARMS = 0.05
UNCHANGED = "unchanged"
STEADY_NIGHTS = 4


@dataclass(frozen=True)
class Verdict:
    setup: str
    sabotage: str
    seed: int
    night: int
    exit_code: int
    violations: list[str]
    pass_rate: float | None

    @property
    def kind(self) -> str:
        return str(SABOTAGES[self.sabotage].kind.name).lower().replace("_", " ")

    @property
    def too_few_cases(self) -> bool:
        return SABOTAGES[self.sabotage].kind in SETUPS[self.setup].too_few_cases_for


@dataclass(frozen=True)
class Trial:
    setup: str
    verdicts: list[Verdict]
    admitted: list[str]
    """What the report said beforehand that it cannot detect."""
    cpu_seconds: float


def run_trial(options: argparse.Namespace, name_and_seed: tuple[str, int]) -> Trial:
    name, seed = name_and_seed
    setup, began = SETUPS[name], time.process_time()
    with simulated(), tempfile.TemporaryDirectory() as folder:
        team = Team(setup, f"{name} {seed}", Path(folder))
        admitted = admitted_limits(team) if setup.too_few_cases_for else []
        usual_nights = options.flaky_nights if setup.agent.flaky else STEADY_NIGHTS
        rows = {UNCHANGED: unchanged_nights(team, usual_nights)}
        for each in sabotages_for(setup):
            rows[each] = sabotaged_nights(team, SABOTAGES[each], options.nights)
        verdicts = [
            Verdict(name, row, seed, n.world.night, n.exit_code, n.violations, n.rates["pass rate"])
            for row, nights in rows.items()
            if re.search(options.sabotage, row)
            for n in nights
        ]
    seconds = time.process_time() - began
    print(f"{name}, seed {seed}: {len(verdicts)} nights in {seconds:.1f} s", file=sys.stderr)
    return Trial(name, verdicts, admitted, seconds)


def grouped(verdicts: Iterable[Verdict], key: Callable[[Verdict], str]) -> dict[str, list[Verdict]]:
    groups = defaultdict(list)
    for verdict in verdicts:
        groups[key(verdict)].append(verdict)
    return groups


def share(verdicts: list[Verdict], *exit_codes: int) -> float:
    return sum(each.exit_code in exit_codes for each in verdicts) / len(verdicts)


def cell(verdicts: list[Verdict], *exit_codes: int) -> str:
    return f"{share(verdicts, *exit_codes):.1%} of {len(verdicts)}" if verdicts else ""


def print_table(title: str, head: list[str], rows: list[list[str]]) -> None:
    if rows:
        print(f"\n{title}\n")
        for row in (head, ["---"] * len(head), *rows):
            print(f"| {' | '.join(row)} |")


def print_caught(verdicts: list[Verdict]) -> bool:
    """Print the share of nights that were not green, and return whether it is on target."""
    kinds = grouped(verdicts, lambda each: each.kind)
    print_table(
        f"Clear regressions, under gates set up to catch them (target: {LEAST_CAUGHT:.0%})",
        ["regression", "set-ups", "nights not green", "after the first night"],
        [
            [
                kind,
                str(len({each.setup for each in nights})),
                cell(nights, 1, 3),
                cell([each for each in nights if each.night > 1], 1, 3),
            ]
            for kind, nights in kinds.items()
        ],
    )
    cells = grouped(verdicts, lambda each: f"{each.setup} | {each.kind}")
    short = {name: nights for name, nights in cells.items() if share(nights, 1, 3) < LEAST_CAUGHT}
    print_table(
        f"{len(short)} of {len(cells)} pairs of a set-up and a kind are under the target",
        ["set-up", "regression", "nights not green", "first green night"],
        [[name, cell(nights, 1, 3), first_green(nights)] for name, nights in short.items()],
    )
    return not short


def first_green(verdicts: list[Verdict]) -> str:
    green = next(each for each in verdicts if each.exit_code == 0)
    return f"{green.sabotage}; seed {green.seed}, night {green.night}"


def print_too_few(verdicts: list[Verdict], trials: list[Trial]) -> bool:
    """Print the pairs that have no target, and return whether each report said so beforehand."""
    cells = grouped(verdicts, lambda each: f"{each.setup} | {each.kind}")
    print_table(
        "Too few cases for the target",
        ["set-up", "regression", "nights not green"],
        [[name, cell(nights, 1, 3)] for name, nights in cells.items()],
    )
    setups = {each.setup for each in verdicts}
    said = {(each.setup, " ".join(each.admitted)) for each in trials if each.setup in setups}
    print_table(
        "What those set-ups said beforehand",
        ["set-up", "its report"],
        [[setup, text or "NOTHING"] for setup, text in sorted(said)],
    )
    return all(text for _, text in said)


def print_false_alarms(verdicts: list[Verdict]) -> bool:
    """Print the share of nights that were red, and return whether it is on target."""
    flaky = [each for each in verdicts if SETUPS[each.setup].agent.flaky]
    steady = [each for each in verdicts if not SETUPS[each.setup].agent.flaky]
    rows = {"all steady agents": steady, "all flaky agents": flaky}
    over = set()
    for name, nights in grouped(verdicts, lambda each: each.setup).items():
        varies = SETUPS[name].agent.flaky
        if varies or share(nights, 1, 3):
            rows[name] = nights
        if too_often_red(nights) if varies else share(nights, 1):
            over.add(name)
    if flaky and share(flaky, 1) > MOST_FALSE_ALARMS:
        over.add("all flaky agents")
    print_table(
        f"Unchanged agents (target: at most {MOST_FALSE_ALARMS:.0%} red, and none if steady)",
        ["set-up", "nights red", "no verdict", "target"],
        [
            [name, cell(nights, 1), cell(nights, 3), "MISSED" if name in over else ""]
            for name, nights in rows.items()
            if nights
        ],
    )
    return not over


def too_often_red(verdicts: list[Verdict]) -> bool:
    """One set-up has few nights, so it misses the target only by more than chance explains."""
    nights, red, rate = len(verdicts), sum(v.exit_code == 1 for v in verdicts), MOST_FALSE_ALARMS
    fewer = sum(comb(nights, k) * rate**k * (1 - rate) ** (nights - k) for k in range(red))
    return fewer > 0.99


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--trials", type=int, default=1, help="for each set-up, each with a seed of its own")
    add("--first-seed", type=int, default=0)
    add("--nights", type=int, default=2, help="of each sabotage in a trial")
    add("--flaky-nights", type=int, default=20, help="of an unchanged flaky agent in a trial")
    add("--setup", default="", metavar="REGEX", help="only the set-ups with such a name")
    add("--sabotage", default="", metavar="REGEX", help=f'only these sabotages, or "{UNCHANGED}"')
    add("--processes", type=int, choices=[1, 2], default=1)
    add("--record", type=Path, metavar="FILE", help="write each night's verdict there, as JSON")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    names = [name for name in SETUPS if re.search(options.setup, name)]
    seeds = range(options.first_seed, options.first_seed + options.trials)
    with ProcessPoolExecutor(options.processes) as pool:
        trials = list(pool.map(partial(run_trial, options), product(names, seeds)))
    verdicts = [verdict for trial in trials for verdict in trial.verdicts]
    if not verdicts:
        raise SystemExit("No set-up and sabotage fit --setup and --sabotage.")
    if options.record:
        lines = ",\n".join(json.dumps(asdict(each)) for each in verdicts)
        options.record.write_text(f"[\n{lines}\n]\n")  # a night on each line, for diff
    sabotaged = [each for each in verdicts if each.sabotage != UNCHANGED]
    on_target = [
        print_caught([each for each in sabotaged if not each.too_few_cases]),
        print_too_few([each for each in sabotaged if each.too_few_cases], trials),
        print_false_alarms([each for each in verdicts if each.sabotage == UNCHANGED]),
    ]
    print(f"\n{len(verdicts):,} nights, {sum(each.cpu_seconds for each in trials):.0f} s of CPU")
    return 0 if all(on_target) else 1


if __name__ == "__main__":
    raise SystemExit(main())
