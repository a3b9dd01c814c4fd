"""Rescoring: scores a stored run's outputs with today's scorers, and calls no subject."""

from dataclasses import replace

from evalflow.core.attempt import AttemptResult
from evalflow.core.encoder import Encoder
from evalflow.core.errors import ConfigError
from evalflow.core.origin import program
from evalflow.core.report import RunRecord
from evalflow.core.score import SKIPPED_BY_CASE
from evalflow.core.values import count, preview
from evalflow.engine.lookup import plan_run, stored_name
from evalflow.gate.experiments import at_face_value
from evalflow.run.cases import jobs_for
from evalflow.run.loader import load_evaluation
from evalflow.run.plan import Plan, PlannedCase, Source
from evalflow.settings import Given, as_flags

NOT_FOR_A_RESCORE = {"resume", "repeats", "confirm", "dask", "replay", "quick"}


def plan_rescore(target: str, run: str, given: Given) -> Plan:
    """The plan of `evalflow rescore TARGET RUN`."""
    plan = plan_run(load_evaluation(target), given)
    stored = plan.results.find(stored_name(run, plan.name), plan.name).report(RunRecord)
    command = [program("evalflow"), "rescore", target, stored.run_id, *as_flags(given, "rerun")]
    return rescoring(replace(plan, command=command), stored)


def rescoring(plan: Plan, stored: RunRecord) -> Plan:
    """The plan with a stored run as its source and, unless flags say otherwise, its baseline."""
    results = {plan.names.current(case.name): case for case in stored.cases}
    encoder = Encoder(plan.redact)
    cases, left_out, attempts = [], [], {}
    for planned in plan.cases:
        old = results.get(planned.case.name)
        if old is None and stored.stopped:
            cases.append(planned)  # with no output for it, the rescore has no verdict either
        if old is None or old.input != encoder.value(planned.case.input):
            left_out.append(planned.case.name)
            continue
        rows = [job.case for job in planned.jobs]
        if len(rows) != len(old.attempts):
            rows = [planned.case] * len(old.attempts)
        jobs = jobs_for(rows)
        cases.append(PlannedCase(planned.case, jobs))
        for job, attempt in zip(jobs, old.attempts, strict=True):
            attempts[job.key] = _with_unchanged_scores(attempt, planned.case.name, plan, stored)
    if not attempts:
        raise ConfigError(f"Run {stored.run_id} has an output for none of today's cases.")
    warnings = [f"This is a rescore: the outputs are those of run {stored.run_id}."]
    if left_out:
        warnings.append(
            f"That run has no output for {count(len(left_out), 'case')} with today's input, "
            f"such as {preview(left_out[0])}; they are left out."
        )
    if cleared := {each.case for each in stored.evidence if not each.confirmed}:
        warnings.append(
            f"In that run `confirm` cleared {count(len(cleared), 'flaky case')}, such as "
            f"{preview(min(cleared))}. A rescore has no extra attempts, so their misses count."
        )
    flags = plan.settings.given
    limits, save = replace(plan.gate.limits, confirm=0), plan.gate.save if "save" in flags else None
    gate = replace(plan.gate, limits=limits, save=save)
    if "compare" in flags:
        warnings += plan.warnings
    else:
        baseline, name = at_face_value(stored.experiment), f"run {stored.run_id}"
        gate = replace(gate, baseline=baseline, baseline_name=name, last_green=False)
        gate = replace(gate, saves_to_baseline=False)
    scope, source = replace(plan.scope, stored=True), Source(stored=attempts)
    return replace(plan, cases=cases, source=source, scope=scope, gate=gate, warnings=warnings)


def _with_unchanged_scores(
    attempt: AttemptResult, case: str, plan: Plan, stored: RunRecord
) -> AttemptResult:
    """Keep the scores of unchanged scorers, for an output whose saved form cannot be scored."""
    then, now = stored.experiment.fingerprints, plan.fingerprints
    known = {each.name for each in plan.scorers if each.reusable}
    scores = {
        name: score
        for name, score in attempt.scores.items()
        if then
        and name in known
        and score.explanation != SKIPPED_BY_CASE.explanation
        and then.cases.get(case) == now.cases.get(case)
        and then.scorers.get(name) == now.scorers.get(name)
        and then.judges.get(name) == now.judges.get(name)
    }
    return attempt.model_copy(update={"scores": scores})
