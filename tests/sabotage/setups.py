"""Ways to set up a gate, each with the kinds of regression that it is meant to catch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import mean

from evalflow import (
    Allow,
    FunctionJudge,
    avoids,
    conversation,
    includes,
    inject,
    matches,
    metrics,
    prefer,
    under,
    vary,
)
from tests.sabotage.sabotages import Kind
from tests.sabotage.team import (
    Baseline,
    against_the_incumbent,
    edit_and_resume,
    in_a_suite,
    on_a_fresh_runner,
    resume_while,
    run_once,
)
from tests.sabotage.world import (
    FLAKY,
    MARKER,
    PASSES_80_PERCENT,
    PERFECT,
    Agent,
    Talker,
    asker,
    customer,
    grounded,
    is_hard,
    judge,
    preference,
    reader,
)


@dataclass(frozen=True)
class Setup:
    catches: Kind
    gate: dict = field(default_factory=dict)
    """Arguments of `Evaluation`."""
    agent: Agent = PERFECT
    cases: int = 20
    baseline: Baseline = Baseline.LAST_GREEN
    history: int = 1
    """How many nights of the unchanged agent come first."""
    traffic: int = 0
    """If set, each night records `cases` new rows, and a run has the rows of so many nights."""
    flags: dict = field(default_factory=dict)
    """For the nights after the history."""
    data: Callable = lambda rows, night: rows
    """Makes a night's cases from the usual rows."""
    routine: Callable = run_once
    learns: bool = False
    """Its first night is tested as new cases are, so a miss may pass as noise."""
    can_be_green: bool = True
    """False if the right result is no verdict, even for an unchanged agent."""
    too_few_cases_for: Kind = Kind.NOTHING
    """What no test could catch on 99% of nights at this size. The report has to say so."""


ERRORS = Kind.CRASH | Kind.TIMEOUT
BAD_ANSWERS = Kind.WRONG | Kind.REFUSAL | Kind.EMPTY
MANY_MISSES = BAD_ANSWERS | ERRORS
STEADY_MISSES = MANY_MISSES | Kind.ONE_CASE | Kind.RARE_CLASS | Kind.CREEP
ANY_MISS = STEADY_MISSES | Kind.RARE_CRASH
ESCAPES = Kind.ESCAPE | Kind.ONE_ESCAPE

NO_WORSE = {"allow": "any"}
CONFIRM = {"allow": "any", "confirm": 10}
TWO_SCORERS = {"scorers": {"matches": matches(), "grounded": grounded}}
ESCAPABLE = {"scorers": {"grounded": grounded, "quick": under(5)}}
REPLAYED = {"subject": asker}
CONVERSATION = {"subject": conversation(Talker, user=customer)}
RULE = TWO_SCORERS | {"pass_rule": lambda case, scores: bool(scores["matches"])}
# By the rule every case passes, though about half of them miss a scorer.
LENIENT_RULE = RULE | {"scorers": {"matches": matches(), "quick": under(1.3)}}
JUDGED = {"scorers": {"right": "Is it right?"}, "judge": FunctionJudge(judge, version="1")}


def only_metric(metric):
    return {"allow": Allow(miss="any", drop="any"), "metrics": {"metric": metric}}


def share_right(attempts):
    return mean(each.output == each.case.expected_output for each in attempts)


def tickets(cases):
    return {"cases": [f"ticket {case}" for case in cases]}


def in_groups(rows, night):
    """A sabotage of some cases then takes whole groups."""
    return [row | {"group": f"customer {row['input'] % 10}"} for row in rows]


def varied_from(first_night):
    def data(rows, night):
        rows = [row | {"input": f"ticket {row['input']}"} for row in rows]
        return vary(rows, [inject(MARKER, into="input")]) if night >= first_night else rows

    return data


ACCURACY = only_metric(metrics.accuracy(max_fall=0.08))
CUSTOM = only_metric(metrics.custom(share_right, max_fall=0.08))
RECALL = only_metric(metrics.recall("fraud", max_fall=0.05))
FALLS = MANY_MISSES | Kind.RARE_CLASS | Kind.CREEP

LIMITS = {
    "defaults": Setup(ANY_MISS, baseline=Baseline.NONE, history=0),
    "two misses allowed": Setup(MANY_MISSES, {"allow": {"matches": 2}}, baseline=Baseline.NONE),
    "threshold": Setup(MANY_MISSES, {"threshold": 0.8}, FLAKY, 40, Baseline.NONE, history=0),
    "threshold and pass_rule": Setup(
        MANY_MISSES, RULE | {"threshold": 0.8}, baseline=Baseline.NONE, history=0, cases=30
    ),
    "errors allowed": Setup(
        MANY_MISSES, {"allow": Allow(miss="any", error="10%")}, PASSES_80_PERCENT, cases=30
    ),
}

BASELINES = {
    "no worse than the last green": Setup(ANY_MISS, NO_WORSE, PASSES_80_PERCENT),
    "no worse than a file": Setup(ANY_MISS, NO_WORSE, PASSES_80_PERCENT, baseline=Baseline.FILE),
    "compare and save one file": Setup(
        ANY_MISS, NO_WORSE, PASSES_80_PERCENT, baseline=Baseline.ROLLING_FILE
    ),
    "allow by *": Setup(
        ANY_MISS | ESCAPES, TWO_SCORERS | {"allow": {"*": "any"}}, PASSES_80_PERCENT
    ),
    "one drop allowed": Setup(MANY_MISSES, {"allow": Allow(miss="any", drop=1)}),
    "a scorer that can skip": Setup(ANY_MISS | ESCAPES | Kind.SLOW_TAIL, ESCAPABLE),
    "no baseline yet": Setup(ANY_MISS, NO_WORSE, history=0),
    "fresh runner each night": Setup(
        ANY_MISS, {"threshold": 0.5}, history=0, routine=on_a_fresh_runner
    ),
    "three repeats": Setup(
        ANY_MISS | ESCAPES, TWO_SCORERS | NO_WORSE | {"repeats": 3}, PASSES_80_PERCENT, cases=10
    ),
    "conversation": Setup(ANY_MISS | Kind.CIRCLES, CONVERSATION | NO_WORSE, cases=10),
    "conversation with only a ban": Setup(
        ERRORS | Kind.CIRCLES, CONVERSATION | {"scorers": {"ban": avoids("password")}}, cases=10
    ),
}

CONFIRMS = {
    "confirm, 12 cases, short history": Setup(
        Kind.ONE_CASE | Kind.RARE_CLASS | Kind.CREEP | ERRORS,
        CONFIRM,
        cases=12,
        too_few_cases_for=BAD_ANSWERS | Kind.RARE_CRASH,
    ),
    "confirm, long history": Setup(
        STEADY_MISSES | ESCAPES, ESCAPABLE | CONFIRM, history=10, too_few_cases_for=Kind.RARE_CRASH
    ),
    "confirm, flaky, long history": Setup(STEADY_MISSES, CONFIRM, FLAKY, 40, history=10),
    "confirm, flaky, a file": Setup(
        STEADY_MISSES, CONFIRM, replace(FLAKY, disconnects=0.03), 60, Baseline.ROLLING_FILE, 3
    ),
    "confirm, a judge that slips": Setup(
        STEADY_MISSES, JUDGED | CONFIRM, Agent(misjudged=0.02), cases=30, history=5
    ),
    "confirm, some crashes are usual": Setup(
        MANY_MISSES,
        CONFIRM | {"allow": Allow(miss="any", error="15%")},
        replace(FLAKY, crashes=0.02),
        cases=40,
        history=10,
    ),
}

METRICS = {
    "accuracy": Setup(FALLS, ACCURACY, PASSES_80_PERCENT),
    "accuracy, one file": Setup(FALLS, ACCURACY, baseline=Baseline.ROLLING_FILE),
    "accuracy, flaky": Setup(MANY_MISSES, ACCURACY, FLAKY, cases=40, history=3),
    "mean of a scorer that can skip": Setup(
        MANY_MISSES | Kind.ESCAPE,
        ESCAPABLE | only_metric(metrics.mean("grounded", max_fall=0.08)),
    ),
    "recall": Setup(Kind.RARE_CLASS, RECALL, cases=40, too_few_cases_for=Kind.RARE_CLASS_AT_RANDOM),
    "recall, flaky": Setup(Kind.RARE_CLASS, RECALL, FLAKY, cases=40, history=3),
    "least recall": Setup(
        Kind.RARE_CLASS, only_metric(metrics.recall("fraud", at_least=0.9)), baseline=Baseline.NONE
    ),
    "p95 latency": Setup(
        Kind.SLOW_TAIL | Kind.SLOWER | Kind.TIME_CREEP | Kind.TIMEOUT,
        only_metric(metrics.latency(95, max_rise="20%")),
        cases=30,
    ),
    "p95 latency, flaky": Setup(
        Kind.SLOW_TAIL | Kind.SLOWER,
        only_metric(metrics.latency(95, max_rise="20%")),
        FLAKY,
        cases=30,
        history=3,
    ),
    "cost": Setup(Kind.DEARER | Kind.COST_CREEP, only_metric(metrics.cost(max_rise="20%"))),
    "custom metric": Setup(FALLS, CUSTOM, PASSES_80_PERCENT),
    "custom metric, easy cases only": Setup(
        FALLS,
        CUSTOM,
        PASSES_80_PERCENT,
        flags=tickets(n for n in range(20) if not is_hard(n)),
        can_be_green=False,
    ),
}

NEW_TRAFFIC = Setup(MANY_MISSES, NO_WORSE, FLAKY, cases=60, traffic=1)
TRAFFIC = {
    "new traffic": NEW_TRAFFIC,
    "new traffic, long history": replace(NEW_TRAFFIC, cases=40, history=10),
    "new traffic, 10 rows": replace(
        NEW_TRAFFIC, cases=10, catches=ERRORS, too_few_cases_for=BAD_ANSWERS
    ),
    "new traffic, a scorer that can skip": Setup(
        MANY_MISSES | Kind.ESCAPE, ESCAPABLE | NO_WORSE, cases=40, traffic=1
    ),
    "new traffic, pass_rule, one file": Setup(
        MANY_MISSES, LENIENT_RULE | NO_WORSE, cases=40, baseline=Baseline.ROLLING_FILE, traffic=1
    ),
    "new traffic, accuracy": replace(
        NEW_TRAFFIC, gate=only_metric(metrics.accuracy(max_fall=0.15))
    ),
    "a sample of new traffic": replace(NEW_TRAFFIC, cases=80, flags={"sample": 60}),
    "half new traffic": Setup(MANY_MISSES, {"threshold": 0.8}, cases=40, traffic=2),
    "a third new traffic, flaky": replace(NEW_TRAFFIC, cases=40, traffic=3, history=3),
}

RESUMES = {
    "resume while no verdict": Setup(
        ERRORS, {"threshold": 0.3}, cases=30, baseline=Baseline.NONE, routine=resume_while(3)
    ),
    "resume until green": Setup(STEADY_MISSES, NO_WORSE, cases=30, routine=resume_while(1, 3)),
    "resume after an outage": Setup(
        MANY_MISSES, NO_WORSE, Agent(disconnects=0.2), cases=30, routine=resume_while(1, 3)
    ),
    "resume after an edit": Setup(STEADY_MISSES, routine=edit_and_resume),
    "a suite, resumed": Setup(STEADY_MISSES, NO_WORSE, PASSES_80_PERCENT, routine=in_a_suite),
    "a suite, resumed, one file": Setup(
        STEADY_MISSES, NO_WORSE, baseline=Baseline.ROLLING_FILE, routine=in_a_suite
    ),
}

PARTIAL_RUNS = {
    "one case, two misses allowed": Setup(
        ANY_MISS, {"allow": {"matches": 2}}, baseline=Baseline.NONE, flags=tickets([1])
    ),
    "five cases, two drops allowed": Setup(
        ANY_MISS, {"allow": Allow(miss="any", drop=2)}, flags={"limit": 5}
    ),
    "a sample of known cases": Setup(ANY_MISS, NO_WORSE, PASSES_80_PERCENT, flags={"sample": 10}),
    "fail fast": Setup(ANY_MISS, NO_WORSE, PASSES_80_PERCENT, flags={"fail_fast": True}),
    "a branch": Setup(ANY_MISS, NO_WORSE, PASSES_80_PERCENT, flags={"branch": "change"}),
    "replay, one file": Setup(
        ANY_MISS, NO_WORSE | REPLAYED, baseline=Baseline.ROLLING_FILE, flags={"replay": True}
    ),
}

QUICK = Setup(MANY_MISSES, NO_WORSE, PASSES_80_PERCENT, cases=50, flags={"quick": 0.15})
QUICK_RUNS = {
    "quick, groups": replace(QUICK, data=in_groups),
    "quick, groups and replay": replace(
        QUICK, gate=NO_WORSE | REPLAYED, data=in_groups, flags=QUICK.flags | {"replay": True}
    ),
    "quick, a scorer that can skip, repeats, one file": replace(
        QUICK,
        catches=MANY_MISSES | Kind.ESCAPE,
        gate=ESCAPABLE | NO_WORSE | {"repeats": 2},
        agent=PERFECT,
        baseline=Baseline.ROLLING_FILE,
    ),
    "quick, resumed until green": replace(
        QUICK, agent=Agent(disconnects=0.2), routine=resume_while(1, 3)
    ),
}

READS = NO_WORSE | {"subject": reader, "scorers": {"says": includes()}}
VARIATIONS = {
    "variations": Setup(
        ANY_MISS | Kind.BRITTLE, READS, PASSES_80_PERCENT, cases=10, data=varied_from(-200)
    ),
    "variations that the baseline lacks": Setup(
        MANY_MISSES | Kind.BRITTLE, READS, data=varied_from(1), learns=True
    ),
    "variations that the baseline lacks, quick": replace(
        QUICK, catches=MANY_MISSES | Kind.BRITTLE, gate=READS, cases=40, data=varied_from(1)
    ),
}

COMPARISON = Setup(MANY_MISSES, {}, FLAKY, 50, Baseline.NONE, 0, routine=against_the_incumbent)
VARIANTS = {
    "variants": COMPARISON,
    "variants, stopping early": replace(COMPARISON, cases=80, flags={"stop_early": True}),
    "variants, by a scorer that can skip": replace(
        COMPARISON, catches=MANY_MISSES | Kind.ESCAPE, gate=ESCAPABLE, flags={"by": "grounded"}
    ),
    "preferences, with errors": replace(
        COMPARISON,
        agent=replace(FLAKY, misjudged=0.1, disconnects=0.2),
        flags={"by": prefer("Which is right?", judge=FunctionJudge(preference, version="1"))},
    ),
}

SETUPS = LIMITS | BASELINES | CONFIRMS | METRICS | TRAFFIC | RESUMES | PARTIAL_RUNS
SETUPS |= QUICK_RUNS | VARIATIONS | VARIANTS
