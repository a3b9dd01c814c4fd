"""A team that runs one evaluation night after night, and the routines that a night can follow."""

import random
import shutil
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from evalflow import LAST_GREEN, ConfigError, Evaluation
from evalflow.studies.suite.plan import plan_suite
from evalflow.studies.suite.runs import SuiteRuns
from tests.sabotage.sabotages import Sabotage, only
from tests.sabotage.simulation import TIMEOUT
from tests.sabotage.world import (
    INCUMBENT,
    PERFECT,
    TONIGHT,
    World,
    agent,
    crash,
    edited_agent,
    incumbent,
    label_of,
)
from tests.support.serverless import Runner

RESUMES = 6
_TEAM = ContextVar("team")


class Baseline(Enum):
    NONE = auto()
    LAST_GREEN = auto()
    FILE = auto()
    """Written by the first run, and then only read."""
    ROLLING_FILE = auto()
    """`compare` and `save` name one file."""


@dataclass
class Night:
    exit_code: int
    violations: list[str]
    rates: dict[str, float | None]
    """The pass rate, each scorer's mean and each metric that is a share."""
    result: object = field(repr=False)
    """The `Report` or `Comparison`."""
    world: World = field(default_factory=TONIGHT.get, repr=False)

    @classmethod
    def of(cls, report):
        rates = {"pass rate": report.pass_rate}
        rates |= {name: scorer.mean for name, scorer in report.scorers.items()}
        rates |= {name: each.value for name, each in report.metrics.items() if each.unit == "share"}
        return cls(report.exit_code, report.violations, rates, report)

    @property
    def green(self):
        return self.exit_code == 0


class Team:
    """Builds the set-up's history once. `rewind` then returns to it, or to any later `mark`."""

    def __init__(self, setup, seed, folder):
        self.setup, self.seed, self.runner = setup, seed, Runner()
        self.results, self._file = folder / "results", folder / "baseline.json"
        self._traffic = []
        """Each night's recorded rows."""
        self._build_history()
        self._start = self.mark()

    def night(self, number, *sabotages):
        self._begin(number, sabotages)
        return self.setup.routine(self)

    def mark(self):
        baseline = self._file.read_bytes() if self._file.exists() else None
        return [*self.runner.history.stored], [*self._traffic], baseline

    def rewind(self, mark=None):
        stored, traffic, baseline = mark or self._start
        self.runner, self._traffic = Runner(), [*traffic]
        self.runner.history.stored = [*stored]
        self.lose_results()
        self._file.unlink(missing_ok=True)
        if baseline:
            self._file.write_bytes(baseline)

    def lose_results(self):
        """All but the recordings of `--replay`."""
        for folder in self.results.glob("*"):
            if folder.name != ".replay":
                shutil.rmtree(folder)

    def run(self, **flags):
        if "quick" in self.setup.flags:  # each night has its own order, which a trial can repeat
            flags["seed"] = random.Random(f"{self.seed} {TONIGHT.get().night}").randrange(10**6)
        return self.runner(self.evaluation(), **self.setup.flags | flags)

    def evaluation(self):
        setup = self.setup
        if setup.traffic:
            data = [row for rows in self._traffic[-setup.traffic :] for row in rows]
        else:
            data = [_row(f"ticket {case}", case) for case in range(setup.cases)]
        data = setup.data(data, TONIGHT.get().night)
        arguments = {"subject": None if setup.traffic else agent} | self._baseline() | setup.gate
        return Evaluation("tickets", data, timeout=TIMEOUT, results_dir=self.results, **arguments)

    def _baseline(self):
        file = str(self._file)
        match self.setup.baseline:
            case Baseline.NONE:
                return {}
            case Baseline.LAST_GREEN:
                return {"compare": LAST_GREEN}
            case Baseline.FILE if self._file.exists():
                return {"compare": file}
        return {"compare": file, "save": file}

    def _begin(self, night, sabotages):
        world = World(self.setup.agent, self.seed, night, sabotages)
        TONIGHT.set(world)
        if self.setup.traffic:
            self._traffic.append(
                [
                    _row(f"night {night}, ticket {case}", case) | world.act(case).recorded()
                    for case in range(self.setup.cases)
                ]
            )

    def _build_history(self):
        if self.setup.history and not any(map(self._first_night, range(-110, -100))):
            raise AssertionError("ten nights of the unchanged agent gave no baseline")
        for night in range(2 - self.setup.history, 1):
            self._whole_run(night)

    def _first_night(self, night):
        """Whether it gave a baseline. As the manual says, a run that has misses is approved."""
        report = self._whole_run(night)
        if self.setup.baseline is not Baseline.LAST_GREEN:
            return self.setup.baseline is Baseline.NONE or self._file.exists()
        try:
            if not report.passed:
                self.runner.approve(report.run_id)
        except ConfigError:  # errors left it with no verdict
            return False
        return True

    def _whole_run(self, night):
        self._begin(night, ())
        report = self.runner(self.evaluation(), replay=self.setup.flags.get("replay"))
        self.lose_results()
        return report


def _row(name, case):
    return {"name": name, "input": case, "expected_output": label_of(case)}


def run_once(team):
    return Night.of(team.run())


def on_a_fresh_runner(team):
    team.runner = Runner()
    team.lose_results()
    return run_once(team)


def resume_while(*exit_codes):
    def routine(team):
        report = team.run()
        for _ in range(RESUMES):
            if report.exit_code in exit_codes:
                report = team.run(resume=report.run_id)
        return Night.of(report)

    return routine


def edit_and_resume(team):
    """One case crashes. The edit that mends it brings the sabotage, and the run is resumed."""
    edited = TONIGHT.get()
    TONIGHT.set(World(edited.agent, edited.seed, edited.night, [Sabotage(None, crash, only(3))]))
    report = team.run()
    TONIGHT.set(edited)
    with suppress(ConfigError):
        resumed = Night.of(team.run(subject=edited_agent, resume=report.run_id))
        edited.felt |= bool(edited.sabotages)  # even if no call was made that could show it
        return resumed
    return Night.of(team.run(subject=edited_agent))


def in_a_suite(team):
    """Beside a sound evaluation. The suite runs out of budget, and is resumed until it is green."""
    _TEAM.set(team)
    INCUMBENT.set(World(PERFECT, team.seed, TONIGHT.get().night))

    def run(**flags):
        members = [f"{__name__}:{each.__name__}" for each in (_bystander, _tickets)]
        return team.runner.execute_study(SuiteRuns(plan_suite(members, flags)))

    suite = run(budget=0.15)
    for _ in range(2):
        if suite.exit_code:
            suite = run(resume=suite.id)
    return replace(Night.of(suite.evaluations[1]), exit_code=suite.exit_code)


def _tickets():
    return _TEAM.get().evaluation()


def _bystander():
    rows = [_row(f"order {case}", case) for case in range(3)]
    return Evaluation("orders", rows, subject=incumbent, results_dir=_TEAM.get().results)


def against_the_incumbent(team):
    """Compare with the agent as it was, and resume while there is no verdict. Beaten is red."""
    INCUMBENT.set(World(team.setup.agent, f"incumbent {team.seed}", TONIGHT.get().night))
    variants = {"incumbent": incumbent, "candidate": agent}
    comparison = team.runner.compare(team.evaluation(), variants, **team.setup.flags)
    for _ in range(RESUMES):
        if comparison.exit_code == 3:
            flags = team.setup.flags | {"resume": comparison.id}
            comparison = team.runner.compare(team.evaluation(), variants, **flags)
    candidate = comparison.variants["candidate"]
    beaten = [f"beaten by {name}" for name in candidate.beaten_by]
    exit_code = 1 if beaten else comparison.exit_code
    return Night(exit_code, beaten, {"pass rate": candidate.pass_rate}, comparison)
