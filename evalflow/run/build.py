"""Checks an evaluation with a run's settings, and builds the plan of that run."""

import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from evalflow.core.encoder import Encoder
from evalflow.core.errors import ConfigError
from evalflow.core.experiment import Fingerprints
from evalflow.core.fingerprint import fingerprint
from evalflow.core.git import current_commit
from evalflow.core.names import safe_name, side_branch
from evalflow.core.origin import program
from evalflow.core.secrets import Redactor, path_secrets
from evalflow.gate.policy import Scope
from evalflow.judges import Judge
from evalflow.run.cases import case_fingerprint, plan_cases, read_and_count, select
from evalflow.run.failed import Failures
from evalflow.run.gating import plan_gate, plan_limits, plan_metrics
from evalflow.run.loader import Loader, load_evaluation
from evalflow.run.plan import (
    Plan,
    PlannedCase,
    PlannedScorer,
    Source,
    judges_of,
)
from evalflow.run.resume import check_subject, restore_settings, to_resume
from evalflow.run.scorers import plan_scorers
from evalflow.settings import (
    LAST_GREEN,
    EvaluationArguments,
    Given,
    Pathish,
    Settings,
    as_flags,
    changed,
    plain,
)
from evalflow.store.location import Location
from evalflow.store.not_started import source_of
from evalflow.store.runs import Results
from evalflow.store.upgrade import CaseNames
from evalflow.subjects import Subject, adapt
from evalflow.subjects.harness import Environment, Harness
from evalflow.subjects.replay import patch_clients
from evalflow.subjects.users import Simulator

_NO_HISTORY: dict[str, object] = dict.fromkeys(["compare", "save", "confirm", "branch"])
_NO_GATE = {"allow": None, "pass_rule": None, "metrics": None, "threshold": 0, "strict": True}


def make_plan(
    evaluation: EvaluationArguments,
    given: Given,
    *,
    history: bool = True,
    gate: bool = True,
    load: Loader | None = None,
    command: Sequence[str] | None = None,
    journal_keys: Mapping[str, str] | None = None,
) -> Plan:
    """Check an evaluation, and plan one run of it. It reads files, and writes none.

    Args:
        evaluation: What to run.
        given: The settings of this run.
        history: Without it, the run has no baseline, saves none, and is in no history.
        gate: Without it, the evaluation's limits and metrics do not apply. With nothing to pass,
            the run has no history either.
        load: Gets the evaluation in another process. By default, it imports its module.
        command: Runs the evaluation from a shell, without any flags. By default `evalflow run`.
        journal_keys: By scorer, the keys of another process's plan of the same run.

    Raises:
        ConfigError: For whatever can be known to be wrong.
    """
    settings, warnings = Settings.of(evaluation, given), []
    if target := evaluation.origin.target(evaluation):
        load = load or partial(load_evaluation, target)
        command = command or [program("evalflow"), "run", target.removesuffix(":evaluation")]
    command = _with_flags(command, settings.given)
    history = history and gate
    lifted = ({} if history else _NO_HISTORY) | ({} if gate else _NO_GATE)
    if lifted:
        evaluation = changed(evaluation, **lifted)
        given = {name: value for name, value in given.items() if name not in lifted}
        settings = Settings.of(evaluation, given)
    results = Results(_writable("results_dir", settings.results_dir, folder=True))
    if resume := to_resume(results, settings):
        settings = Settings.of(evaluation, restore_settings(given, resume.manifest.settings))
    elif settings.resume:
        warnings.append("There was no run to resume, so this one started afresh.")
    if settings.branch and not side_branch(settings.branch) and settings.compare is None:
        # Any branch implies it. A run of the main line stores no branch for a resume to go by.
        settings = Settings.of(evaluation, {**settings.given, "compare": LAST_GREEN})
    if settings.quick and settings.seed is None:
        # With one seed for every run, a fault in the cases that it draws last would never be seen.
        seed = random.SystemRandom().randrange(1_000_000)
        settings = Settings.of(evaluation, {**settings.given, "seed": seed})

    subject = None if settings.subject is None else adapt(settings.subject)
    rows, total = read_and_count(settings)
    harness = plan_harness(settings, subject, load)
    scorers = plan_scorers(settings, rows, journal_keys)
    judges = judges_of(scorers)
    held = [secret for holder in (subject, *judges) if holder for secret in holder.secrets]
    # If no scorer needs the judge, none holds its address, but the report's commands still do.
    redact = Redactor([*held, *path_secrets(settings.judge_url or "")])
    every = plan_cases(rows, recorded=subject is None, repeats=settings.repeats, redact=redact)
    case_names = CaseNames(rows, redact)
    failures = Failures.of(settings, results, {x.case.name for x in every}, case_names, warnings)
    cases, selection = select(every, settings, redact, failures)

    if subject and subject.exclusive and settings.concurrency > 1:
        settings.concurrency = 1
        warnings.append("The cases ran one at a time, because they share one agent's stream.")
    _check_dask(settings, load)
    _check_replay(settings)
    if settings.budget is not None:
        _check_priced([*judges, subject.simulator if subject else None])
    names = [scorer.name for scorer in scorers]
    metrics = plan_metrics(settings, [each.case for each in every], names, redact)
    limits = plan_limits(settings, names, rows, warnings)
    asked = {each.name: each.judged.question for each in scorers if each.judged}
    measuring = [name for name, each in asked.items() if each.passing == each.options]
    limits = replace(limits, metrics=metrics, measuring=measuring)
    branch = side_branch(settings.branch)
    scope = Scope(
        history=history,
        selection=selection,
        cases_in_data=total,
        recorded=subject is None,
        unjudged=any(scorer.lacks_judge(each.case) for scorer in scorers for each in cases),
        quick=bool(settings.quick),
        branch=branch and safe_name(branch, redact),
        compares=settings.compare is not None,
        last_green=settings.compare == LAST_GREEN.value,
    )
    _check_quick(settings, scope, judges)
    if subject and scope.sampled:
        drawn = {each.case.name for each in cases}
        scope = replace(scope, unsampled=[c.case.name for c in every if c.case.name not in drawn])
    fingerprint = _subject_fingerprint(subject, harness.environment) if subject else None
    if resume is not None:
        check_subject(resume.manifest, fingerprint, settings)
    return Plan(
        name=settings.name,
        settings=settings,
        about=Encoder(redact).value(settings.about),
        cases=cases,
        names=case_names,
        failures=failures,
        source=Source(subject=subject, recorded=subject is None),
        harness=harness,
        subject_fingerprint=fingerprint,
        commit=current_commit(evaluation.origin.file),
        scorers=scorers,
        fingerprints=_fingerprints(cases, scorers, recorded=subject is None),
        scope=scope,
        gate=plan_gate(settings, limits, resume, redact, warnings),
        results=results,
        copies={kind: _writable(f"--{kind}-out", to) for kind, to in settings.copies.items()},
        resume=resume,
        load=load,
        command=command,
        target=(target := _target(command, target)),
        defined_in=source_of(target) if target else evaluation.origin.file,
        redact=redact,
        warnings=warnings,
        gated=gate,
    )


def _with_flags(command: Sequence[str] | None, given: Given) -> list[str] | None:
    """The command with the flags that repeat this run. `None` if no flag can give a setting."""
    objects = {name for name, value in given.items() if value is not None} - {"about"}
    if command is None or objects - plain(given).keys():
        return None
    return [*command, *as_flags(given, "rerun")]


def _target(command: Sequence[str] | None, found: str | None) -> str | None:
    """As it was typed, since that may name a function that makes the evaluation."""
    match command:
        case [_, "run", typed, *_] if not typed.startswith("-"):
            return typed
    return found and found.removesuffix(":evaluation")


def _writable(argument: str, where: Pathish, *, folder: bool = False) -> Location:
    location = Location.of(where)
    location.check_writable(argument, folder=folder)
    return location


def _check_priced(models: Sequence[Judge | Simulator | None]) -> None:
    for model in filter(None, models):
        if not model.priced:
            raise ConfigError(
                f"A budget cannot be kept: give {model!r} a price=, as none is known."
            )


def _check_replay(settings: Settings) -> None:
    if not settings.replay:
        return
    if settings.subject is None:
        raise ConfigError("replay is for a subject's model calls, and there is no subject.")
    patch_clients()


def _check_quick(settings: Settings, scope: Scope, judges: Sequence[Judge]) -> None:
    if not settings.quick:
        return
    if not (scope.compares or scope.branch):
        raise ConfigError("--quick needs a baseline. Add --compare FILE, or --compare last-green.")
    clashes = {
        "--sample: it draws the cases itself": settings.sample,
        "--failed: failures say nothing about the pass rate": settings.asks_for_failures,
        "--judge none: the skipped scores would raise the pass rate": scope.unjudged,
        "batches: it needs each score before it goes on": any(x.uses_batches for x in judges),
        "--dask: it needs each result before it goes on": settings.dask,
    }
    if clash := next((why for why, given in clashes.items() if given), None):
        raise ConfigError(f"--quick cannot go with {clash}.")


def _check_dask(settings: Settings, load: Loader | None) -> None:
    if settings.dask is None:
        return
    if load is None:
        raise ConfigError("Dask's workers import the evaluation: keep it in a module's variable.")
    if isinstance(settings.given.get("judge"), Judge):
        raise ConfigError("Dask's workers import the evaluation: give it the judge, or use a name.")
    if settings.throttle_seconds:
        raise ConfigError("throttle spaces out calls in one process, so it cannot go with --dask.")


def _fingerprints(
    cases: Sequence[PlannedCase], scorers: Sequence[PlannedScorer], *, recorded: bool
) -> Fingerprints:
    return Fingerprints(
        cases={each.case.name: case_fingerprint(each.case, recorded=recorded) for each in cases},
        scorers={each.name: each.fingerprint for each in scorers},
        judges={each.name: each.judge_fingerprint for each in scorers if each.judge_fingerprint},
        questions={each.name: each.question for each in scorers if each.question},
    )


def plan_harness(settings: Settings, subject: Subject | None, load: Loader | None) -> Harness:
    environment = Environment.checked(settings.environment, settings.state)
    if subject is None:
        return Harness(None)
    if subject.needs_environment and environment is None:
        raise ConfigError("The subject takes `env`, so the evaluation needs environment=.")
    if not settings.isolate:
        return Harness(environment)
    if not hasattr(os, "setsid"):
        raise ConfigError("isolate=True needs process groups, which Windows lacks. Use WSL.")
    from evalflow.subjects.workers import Workers, sendable  # slow to import

    expected = _subject_fingerprint(subject, environment)
    return Workers(
        environment, sendable(subject, environment, load and partial(_reload, load, expected))
    )


def _subject_fingerprint(subject: Subject, environment: Environment | None) -> str:
    return fingerprint(subject.source if environment is None else [subject.source, environment])


def _reload(load: Loader, expected: str) -> tuple[Subject, Environment | None]:
    """Runs in a worker process."""
    evaluation = load()
    subject = adapt(evaluation.subject)
    environment = Environment.checked(evaluation.environment, evaluation.state)
    if _subject_fingerprint(subject, environment) != expected:
        raise ConfigError(
            "the subject cannot be pickled, and importing the evaluation gives another one"
        )
    return subject, environment
