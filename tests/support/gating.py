"""Runs for the gate, written as letters: Pass, Fail, Unsure, scorer Error, Skip, subject Crash,
Transient error of the subject, Harness fault, and a skip that is Not the subject's doing.
"""

from datetime import UTC, datetime

from evalflow import Case, Score
from evalflow.core.attempt import AttemptResult
from evalflow.core.experiment import Fingerprints, PastRun, RunFacts
from evalflow.core.score import SKIPPED_BY_CASE
from evalflow.gate import CaseAttempts, Gate, Limits, Reference
from evalflow.gate.experiments import experiment_of

STATUSES = {"P": "pass", "F": "fail", "U": "unsure", "E": "error", "S": "skip", "C": "error"}
SCORES = {letter: Score(status=each) for letter, each in STATUSES.items()} | {"N": SKIPPED_BY_CASE}
SCORERS = ["a", "b", "c"]


def attempt(letters):
    """One letter for each scorer."""
    transient, fault = "T" in letters, "environment" if "H" in letters else None
    if "C" in letters or transient or fault:
        letters = "C" * len(letters)
    scores = {name: SCORES[letter] for name, letter in zip(SCORERS, letters, strict=False)}
    return AttemptResult(
        scores=scores,
        error="boom" if "C" in letters else None,
        transient=transient,
        harness_fault=fault,
    )


def tried(name, attempts, extra="", **fields):
    """Attempts are separated by spaces."""
    return CaseAttempts(
        Case(input=name, **fields),
        [attempt(each) for each in attempts.split()],
        [attempt(each) for each in extra.split()],
    )


def run_of(cases):
    return [each if isinstance(each, CaseAttempts) else tried(n, each) for n, each in cases.items()]


def gate_for(run, baseline=None, history=(), fingerprints=None, **limits):
    scorers = list(run[0].attempts[0].scores) if run else ["a"]
    reference = Reference(
        baseline=baseline or (history[0] if history else None),
        history=history,
        fingerprints=fingerprints or Fingerprints(),
    )
    return Gate(scorers, Limits(**limits), reference)


def decide(cases, **settings):
    run = run_of(cases)
    return gate_for(run, **settings).decide(run)


def past(cases, *, passed=True, approved=False, complete=True, run_id="r", **settings):
    run = run_of(cases)
    gate = gate_for(run, **settings)
    verdict = gate.decide(run)
    facts = RunFacts(
        run_id=run_id,
        started=datetime(2026, 1, 1, tzinfo=UTC),
        passed=passed,
        approved=approved,
        complete=complete,
        pass_rate=verdict.pass_rate,
    )
    return PastRun(**dict(experiment_of("x", None, verdict, gate)), run=facts)
