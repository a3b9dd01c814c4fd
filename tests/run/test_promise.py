"""Random histories of one evaluation, in which red stays red and a break stays visible."""

import asyncio
import json
import random
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from evalflow import Allow, ConfigError, Evaluation, Reply, Report, Usage, metrics
from evalflow.gate import experiments, policy
from evalflow.gate.metrics import _Assessment
from evalflow.run import Run, finish, scorers
from evalflow.store.history import read_last_green
from evalflow.studies import rescore
from tests.support.serverless import DirectTasks, Runner

pytestmark = pytest.mark.slow

SEEDS = range(8)
CASES = "abc"
SCORERS = ["starts", "ends"]
FAULTS = ["-+", "+-", "crash"]
LIMITS = [{}, {"threshold": 0.0}, {"threshold": 0.0}, {"threshold": 0.6}]
LIMITS += [{"allow": dict.fromkeys(SCORERS, Allow(miss=3, drop=drop))} for drop in (0, 3)]
# These rules have to hold even here, where many more runs are green.
LENIENT = {"strict": False}


class Killed(Exception):
    pass


class KilledAtTheGate(DirectTasks):
    async def run(self, work):
        if work.task == "gate":
            raise Killed
        await super().run(work)


def pairs(report, status):
    return {
        (case.name, scorer)
        for case in report.cases
        for scorer, score in case.scores.items()
        if score.status in status
    }


def answered(report):
    return {case for case, _ in pairs(report, ["pass", "fail"])}


class World:
    """A team's nights. What has to stay watched is worked out here, from the reports alone."""

    def __init__(self, folder, seed):
        self.folder, self.rng, self.runner = folder, random.Random(seed), Runner()
        folder.mkdir()
        self.endings, self.in_a_file = "+~", seed % 2
        self.metrics, self.priced = {} if seed % 3 else {"cost": metrics.cost()}, set()
        self.broken, self.cases, self.scorers = {}, set(CASES), set(SCORERS)
        self.limits, self.extra = {"threshold": 0.0}, LENIENT
        self.watched, self.watched_at_start = set(), {}
        self.reports, self.red, self.log = [], {}, []

    def all_scorers(self):
        """In half of the worlds, no fingerprint shows an edit to the allowed endings."""
        endings, file = self.endings, self.folder / "endings.txt"
        file.write_text(endings)
        allowed = (lambda: file.read_text()) if self.in_a_file else lambda: endings
        return {"starts": lambda a: a.output[0] == "+", "ends": lambda a: a.output[1] in allowed()}

    def evaluation(self):
        broken, scorers = self.broken, self.all_scorers()

        def subject(case):
            if broken.get(case) == "crash":
                raise ValueError("down")
            return Reply(
                broken.get(case, "+~" if case == "a" else "++"),
                usage=Usage(cost=1),
            )

        limits = self.limits.copy()
        if "allow" in limits:
            limits["allow"] = {name: limits["allow"][name] for name in self.scorers}
        return Evaluation(
            "walk",
            [{"input": case} for case in sorted(self.cases)],
            subject=subject,
            scorers={name: scorers[name] for name in sorted(self.scorers)},
            metrics=self.metrics,
            compare="last-green",
            results_dir=self.folder / "results",
            **limits | self.extra,
        )

    def step_break(self):
        self.broken[self.rng.choice(CASES)] = self.rng.choice(FAULTS)

    def step_mend(self):
        self.broken.pop(self.rng.choice([*self.broken, "a"]), None)

    def step_remove_or_restore(self):
        held, every = self.rng.choice([(self.cases, CASES), (self.scorers, SCORERS)])
        if absent := sorted(set(every) - held):
            held.add(absent[0])
        else:
            held.remove(self.rng.choice(list(every)))

    def step_edit_a_limit(self):
        self.limits = self.rng.choice(LIMITS)
        self.extra = self.rng.choice([LENIENT, LENIENT, LENIENT | {"confirm": 2}, {}])

    def step_edit_a_scorer_and_resume(self):
        self.endings = "+"
        self.step_resume()
        self.endings = "+~"

    def step_run(self, **flags):
        self.check(self.runner(self.evaluation(), **flags))

    def step_sample(self):
        self.step_run(sample=self.rng.choice([1, 2]), seed=self.rng.randrange(9))

    def step_fail_fast(self):
        self.step_run(fail_fast=True, concurrency=1)

    def step_spend_the_budget_and_rescore(self):
        self.step_run(budget=1, concurrency=1)
        self.step_rescore()

    def step_filter(self):
        self.step_run(cases=[self.rng.choice(sorted(self.cases))])

    def step_run_on_a_branch(self):
        self.step_run(branch="change")

    def step_save(self):
        file, branch = self.folder / "baseline.json", self.rng.choice([None, "change"])
        before = file.exists() and file.read_bytes()
        compare = str(file) if branch else self.rng.choice([str(file), "mistyped.json"])
        self.step_run(compare=compare, save=file, strict=False, branch=branch)
        if before and (branch or self.reports[-1].exit_code == 3):
            assert file.read_bytes() == before, f"a broken rule moved the baseline: {self.log}"

    def step_kill(self):
        self.runner.tasks = KilledAtTheGate()
        with pytest.raises(Killed):
            self.step_run()
        self.runner.tasks = DirectTasks()
        journal = max(self.folder.glob("results/*/journal.jsonl"), key=self.start_of)
        journal.write_bytes(journal.read_bytes()[: self.rng.randrange(journal.stat().st_size)])
        self.watched_at_start[journal.parent.name] = self.watched.copy()

    def step_resume(self):
        recent = list(self.watched_at_start)[-3:]
        with suppress(ConfigError):  # its --case may since have been removed
            self.step_run(resume=self.rng.choice([*recent, True]))

    def step_rescore(self):
        with suppress(ConfigError, IndexError):  # no run yet, or none with today's cases
            stored = self.reports[-1]
            plan = rescore.rescoring(self.runner.plan(self.evaluation()), stored)
            report = self.runner.execute(Run(plan))
            if self.cases & set(stored.not_run):
                assert not report.passed, f"a broken run passed as a rescore: {self.log}"

    def step_approve(self):
        stored = {past.run.run_id for past in self.runner.history.runs}
        if candidates := [each for each in self.reports[-3:] if each.run_id in stored]:
            report = self.rng.choice(candidates)
            with suppress(ConfigError):
                if self.runner.approve(report.run_id) is None:
                    self.watched &= pairs(report, ["pass"])
                    self.priced &= answered(report)

    def step_expire(self):
        """Only the newest of the main line's runs is left."""
        self.runner.history.stored = [s for s in self.runner.history.stored if s[0] == "walk"][:1]

    def start_of(self, journal):
        return json.loads(journal.with_name("run.json").read_text())["started"]

    def check(self, report):
        self.reports.append(report)
        first_try = report.run_id not in self.watched_at_start and not report.resumed_from
        watched = self.watched & self.watched_at_start.setdefault(
            report.run_id, self.watched.copy()
        )
        missed = pairs(report, ["fail", "error"])
        for case in report.cases if "ends" in report.scorers else ():
            if case.scores["ends"].passed:
                ending = case.attempts[0].output[1]
                assert ending in self.endings, f"a broken case passed on an old score: {self.log}"
        if report.exit_code == 1:
            self.red.setdefault(report.run_id, Path(report.folder, "report.json").read_bytes())
        if not (report.passed and report.complete):
            return
        manifest = json.loads(Path(report.folder, "run.json").read_text())
        against_last_green = "compare" not in manifest["settings"]
        if any(summary.allowed_drops for summary in report.scorers.values()):
            self.watched -= missed if report.branch is None else set()
        elif against_last_green:
            assert not missed & watched, f"a broken case passed the gate: {self.log}"
        if report.fresh:
            self.priced.clear()
        elif first_try and against_last_green and report.branch is None:
            self.priced |= answered(report)
        if first_try and against_last_green and report.branch is None:
            self.watched |= pairs(report, ["pass"])

    def check_metric(self):
        """A later change can be seen on every case that a green run has measured."""
        history = self.runner.history
        if self.metrics and (green := asyncio.run(read_last_green(history, "walk"))):
            stored = green.metrics["cost"]
            measured = stored.cases.keys() - stored.errors
            assert measured >= self.priced, f"a broken run moved a metric's baseline: {self.log}"

    def check_red_runs(self):
        for run_id, stored in self.red.items():
            now = (self.folder / "results" / run_id / "report.json").read_bytes()
            assert now == stored, f"a red verdict was rewritten: {self.log}"
        passed = {past.run.run_id for past in self.runner.history.runs if past.run.passed}
        assert passed.isdisjoint(self.red), f"a red verdict became green: {self.log}"


USUAL_STEPS = ["step_run"] * 4 + ["step_break", "step_mend"]
OTHER_STEPS = [name for name in vars(World) if name.startswith("step_") and name not in USUAL_STEPS]


def walk(folder, seed, steps=40):
    """Each world has only some kinds of step, so that those meet often."""
    world = World(folder / str(seed), seed)
    kinds = USUAL_STEPS + world.rng.sample(OTHER_STEPS, 6) * 2
    world.step_run()
    for _ in range(steps):
        world.log.append(step := world.rng.choice(kinds))
        getattr(world, step)()
        world.check_red_runs()
        world.check_metric()


@pytest.fixture(autouse=True)
def no_pages(monkeypatch):
    """Drawing the HTML report and resampling the metric would be most of the time."""
    monkeypatch.setattr(_Assessment, "_interval", lambda _: None)
    monkeypatch.setattr(Report, "html", lambda report: "")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promise_holds(tmp_path, seed):
    walk(tmp_path, seed)


def forgetful(old, new, ran, merge=experiments.merge_baseline):
    return new.model_copy(update={"metrics": merge(old, new, ran).metrics})


def hiding_what_it_lacks(plan, stored, rescoring=rescore.rescoring):
    plan = rescoring(plan, stored)
    return replace(plan, cases=[each for each in plan.cases if plan.source.has(each.jobs[0])])


WEAKER_RULES = {
    "a resume replaces the report": [
        (policy, "how_to_resume", lambda **_: policy.Resumption.IN_PLACE)
    ],
    "what is missing is forgotten": [
        (finish, "merge_baseline", forgetful),
        (experiments, "merge_baseline", forgetful),
    ],
    "any run that passes is the last green": [(finish.GateWork, "_held_back", lambda *_: None)],
    "the baseline expires with its run": [(policy, "carrying", lambda past, green: past)],
    "a resume trusts every score": [(scorers, "_journal_key", lambda key, *_: key)],
    "a metric forgets a case": [(experiments, "_metric_after", lambda old, new, fresh: new or old)],
    "any run saves": [(policy, "why_not_save", lambda *_, **__: None)],
    "a rescore needs no whole run": [(rescore, "rescoring", hiding_what_it_lacks)],
}


@pytest.mark.parametrize("rule", WEAKER_RULES)
def test_the_walk_finds_the_faults_of_weaker_rules(tmp_path, monkeypatch, rule):
    for patch in WEAKER_RULES[rule]:
        monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=r"a red verdict|a broken"):
        for seed in SEEDS:
            walk(tmp_path, seed)
