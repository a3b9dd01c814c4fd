"""The commands that run an evaluation."""

import json
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from evalflow.cli.exits import exit_despite_stuck_threads
from evalflow.cli.flags import USUAL, Command, Format, Out, Printing, setting_flags
from evalflow.core.errors import ConfigError
from evalflow.core.origin import program
from evalflow.engine import Run, check_server, execute, execute_study
from evalflow.engine.lookup import find_last_green, plan_run
from evalflow.reports import progress_bar
from evalflow.reports.text import visible
from evalflow.run import Plan
from evalflow.run.estimate import DryRun, dry_run
from evalflow.run.golden import DEFAULT_GOLDEN, golden_evaluation
from evalflow.run.loader import load_evaluation
from evalflow.run.state import Control
from evalflow.settings import OFFERS, EvaluationArguments, Given
from evalflow.store.not_started import noting_failure, source_of
from evalflow.studies.suite.members import is_suite
from evalflow.studies.suite.plan import SuitePlan, dry_run_suite, plan_suite
from evalflow.studies.suite.runs import SuiteRuns


@setting_flags(OFFERS, "a run", variables=True)
def run(
    *targets: str,
    subject: str | None = None,
    golden: str | None = None,
    no_recall_gate: bool = False,
    flags: Printing = USUAL,
    out: Out,
    **given: Any,
) -> int:
    """Run evaluations. Exits 0 for a pass, 1 for a fail, 2 if one cannot run, 3 for no verdict.

    Parameters
    ----------
    targets
        FILE_OR_MODULE[:NAME], which holds `evaluation` or NAME. Folders, globs and several files
        run as a suite.
    subject
        Run this on a golden set, with no evaluation: FILE[:NAME], which holds `subject` or NAME.
    golden
        With --subject: a file of cases, whose fields choose the scorers. By default,
        evals/golden.json.
    no_recall_gate
        With --subject: report recall, but do not fail a case on it.
    """
    for setting in ("quick", "replay", "failed", "resume"):
        if _is_target(given.get(setting)):  # as in `--quick evals/`, where the flag has no value
            targets, given[setting] = (given[setting], *targets), True
    if targets and subject is None and golden is None and not no_recall_gate:
        load, words = partial(load_evaluation, targets[0]), [*targets]
    elif not targets and subject is not None:
        golden = DEFAULT_GOLDEN if golden is None else golden
        load = partial(golden_evaluation, subject, golden, given.get("judge"), not no_recall_gate)
        words = ["--subject", subject, "--golden", golden, *["--no-recall-gate"] * no_recall_gate]
    else:
        raise ConfigError(
            "Give an evaluation's file or --subject FILE, but not both. "
            "--golden and --no-recall-gate go with --subject."
        )
    with nullcontext() if flags.dry_run else noting_failure(source_of(subject or words[0]), given):
        evaluation = None if targets and is_suite(targets) else load()
    if evaluation is None:
        return _run_suite(plan_suite(targets, given), flags, out)
    command = [program("evalflow"), "run", *words]
    return _run_one(evaluation, given, flags, out, load=load, command=command)


def _is_target(value: object) -> bool:
    """Whether it is an evaluation's file or a suite's folder, which no flag's value could be."""
    if not isinstance(value, str):
        return False
    has_code = Path(value).is_dir() and any(Path(value).rglob("*.py"))
    return has_code or value.endswith(".py") or ".py:" in value


def script_command(evaluation: EvaluationArguments) -> tuple[str, Command]:
    """The name and the command of an evaluation's own script."""
    origin = evaluation.origin
    words = ["-m", origin.module] if origin.module else [origin.file or ""]

    @setting_flags(OFFERS, "a run", variables=True)
    def command(*, flags: Printing = USUAL, out: Out, **given: Any) -> int:
        return _run_one(evaluation, given, flags, out, command=[program("python"), *words])

    return " ".join(["python", *words]), command


def carry_out(plan: Plan, flags: Printing, out: TextIO) -> int:
    if flags.dry_run:
        return print_dry_run(dry_run(plan, find_last_green), flags.output, out)
    run = Run(plan)
    with progress_bar(flags.quiet) as run.progress.listener:
        report = execute(run)
    flags.show(report, out)
    return finish([run], report.exit_code, out)


def _run_one(
    evaluation: EvaluationArguments, given: Given, flags: Printing, out: TextIO, **options: Any
) -> int:
    noting = noting_failure(str(evaluation.name), given, evaluation)
    with nullcontext() if flags.dry_run else noting:
        return carry_out(plan_run(evaluation, given, **options), flags, out)


def _run_suite(plan: SuitePlan, flags: Printing, out: TextIO) -> int:
    if flags.dry_run:
        return print_dry_run(dry_run_suite(plan), flags.output, out)
    with progress_bar(flags.quiet) as listener:
        suite = SuiteRuns(plan, listener)
        report = execute_study(suite) if plan.plans else suite.conclude()
    flags.show(report, out)
    return finish(suite.members, report.exit_code, out)


def finish(runs: Iterable[Control], code: int, out: TextIO) -> int:
    """Return the exit code, and make sure that a call that was given up cannot delay the exit."""
    out.flush()
    stuck = any(run.interrupted or run.progress.timeouts for run in runs)
    if stuck and sys.stderr is sys.__stderr__:  # not when called within a test
        exit_despite_stuck_threads(code)
    return code


def print_dry_run(found: DryRun, format: Format, out: TextIO) -> int:
    check_server()
    if format == "json":
        print(json.dumps(found.as_json(), indent=2), file=out)
    else:
        print(visible("\n".join(found.lines)), file=out)
    return found.exit_code
