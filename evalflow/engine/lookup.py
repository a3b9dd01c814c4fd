"""Finds the run that a user names: in the results folder, or else on the server.

`Results.find` reads every form of name but `last-green`, which only history knows.
`stored_name` turns that one into an id.
"""

import os
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from evalflow.core.errors import ConfigError
from evalflow.core.experiment import PastRun
from evalflow.core.names import RUN_ID
from evalflow.engine import warm_up
from evalflow.reports import Report
from evalflow.run import Plan, make_plan
from evalflow.settings import LAST_GREEN, Baseline, EvaluationArguments, Given, Pathish
from evalflow.store.history import (
    History,
    baseline_report,
    find_run,
    outcomes_before,
    report_from_history,
)
from evalflow.store.location import Location
from evalflow.store.runs import DEFAULT_RESULTS, NoSuchRun, Results, RunFolder


def load_run(
    run: Pathish | Baseline = "latest",
    *,
    name: str | None = None,
    results_dir: Pathish = DEFAULT_RESULTS,
) -> Report:
    """Read the report of a stored run.

    Args:
        run: A run's id or a part of it, the path of its folder, "latest" or "last-green".
        name: The evaluation that is meant, if there are runs of several.
        results_dir: The folder or URL that holds the runs.

    Returns:
        The report. If only a lasting server has the run, it has no inputs or outputs, and its
        `outcomes_only` is true.

    Raises:
        ConfigError: No run fits, or several do.

    Example:
        `failing = [case.name for case in load_run("latest").cases if not case.passed]`
    """
    if not isinstance(run, str | os.PathLike | Baseline):
        raise ConfigError(f"load_run takes a run's id or folder, not {run!r:.80}.")
    written = run.value if isinstance(run, Baseline) else os.fspath(run)
    green = _last_green(name) if written == LAST_GREEN.value else None
    try:
        return find_report(green.run.run_id if green else written, results_dir, name)
    except NoSuchRun as not_here:
        return report_from_history(green or _on_server(written, name, not_here), Report)


def find_report(run: str, results_dir: Pathish, name: str | None = None) -> Report:
    """`load_run`, for a caller that needs the inputs and outputs, and so the run's folder."""
    folder = Results(Location.of(results_dir)).find(stored_name(run, name), name)
    # The folder may have been moved, or downloaded from CI.
    return folder.report(Report).model_copy(update={"folder": str(folder.location)})


def find_baseline(report: Report, results_dir: str) -> Report:
    """What a run was compared with: the run itself if that can be found, or else its outcomes."""
    if report.baseline is None:
        raise ConfigError(
            f"Run {report.run_id} had no baseline. Name two runs, as in "
            f"`evalflow diff last-green {report.run_id}`."
        )
    if earlier := RUN_ID.fullmatch(report.baseline.rpartition("run ")[2]):
        with suppress(ConfigError):
            return load_run(earlier[0], name=report.name, results_dir=results_dir)
    folder = None if report.outcomes_only else RunFolder.open(Location.of(report.folder))
    return baseline_report(folder.baseline() if folder else outcomes_before(report), report)


def stored_name(run: str, name: str | None) -> str:
    """A name of the same run that `Results.find` can read."""
    return _last_green(name).run.run_id if run == LAST_GREEN.value else run


def plan_run(evaluation: EvaluationArguments, given: Given, **options: Any) -> Plan:
    """`make_plan`, where the settings that name a run may also name the last green one."""
    named = (key for key in ("resume", "failed") if given.get(key) in (LAST_GREEN, "last-green"))
    ids = {key: _last_green(evaluation.name).run.run_id for key in named}
    return make_plan(evaluation, {**given, **ids}, **options)


def find_last_green(name: str) -> PastRun | None:
    return _in_history(LAST_GREEN.value, name)[0]


def _last_green(name: str | None) -> PastRun:
    found, place = _in_history(LAST_GREEN.value, name)
    if found is None:
        whose = f" of {name!r}" if name else ""
        raise ConfigError(f"There is no green run{whose} on {place}.")
    return found


def _on_server(run: str, name: str | None, not_here: NoSuchRun) -> PastRun:
    """A mistyped id does not start the embedded server."""
    from evalflow.engine.server.connection import lasting_url

    if not lasting_url():
        raise not_here
    try:
        found, place = _in_history(PurePath(run.removesuffix("report.json")).name, name)
    except ConfigError as error:
        raise ConfigError(f"{not_here} {error}") from None
    if found is None:
        raise ConfigError(f"{not_here} It is not on {place} either.")
    return found


def _in_history(run: str, name: str | None) -> tuple[PastRun | None, str]:
    """The run if history has it, and what messages call that history."""
    warm_up()
    from evalflow.engine.artifacts import with_history

    async def find(history: History) -> tuple[PastRun | None, str]:
        return await find_run(history, run, name), history.place

    return with_history(find)
