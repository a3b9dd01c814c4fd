"""Accepts a run as the new normal, in history and in its baseline file."""

import getpass
import os
import shlex
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import PurePath

from evalflow.core.errors import ConfigError, describe
from evalflow.core.experiment import Approval, PastRun
from evalflow.core.report import RunRecord
from evalflow.core.secrets import Redactor
from evalflow.engine import warm_up
from evalflow.engine.lookup import stored_name
from evalflow.reports import Report
from evalflow.reports.text import visible
from evalflow.store.baselines import save_approved
from evalflow.store.history import History, approved, find_run, store_approved
from evalflow.store.location import Location
from evalflow.store.runs import (
    APPROVAL_FILE,
    DEFAULT_RESULTS,
    NoSuchRun,
    Results,
    RunFolder,
    StoredApproval,
)

_LONGEST_REASON = 2_000


def approve(
    report: Report | str,
    *,
    reason: str | None = None,
    by: str | None = None,
    into: str | os.PathLike[str] | None = None,
) -> None:
    """Accept a run as the new normal, as `evalflow approve` does, and print what that changed.

    The run becomes the last green run. If `compare` named a file, the run is written to it.

    Args:
        report: The run's report, or its id.
        reason: Why the change is accepted. History shows it.
        by: Who accepts it. By default, the name of the logged-in user.
        into: The baseline file to write, in place of the one that `compare` named.

    Raises:
        ConfigError: The run cannot be found or cannot be a baseline. Nothing was changed.

    Example:
        `approve(evaluation.run(check=False), reason="80% pass today")`
    """
    if not isinstance(report, Report | str):
        raise ConfigError(f"approve takes a run's report or id, not {report!r:.80}.")
    run = report if isinstance(report, str) else report.folder or report.run_id
    print(approve_run(run, reason=reason, by=by, into=into))


def approve_run(
    run: str,
    *,
    reason: str | None,
    by: str | None,
    into: str | os.PathLike[str] | None,
    name: str | None = None,
    results_dir: str = DEFAULT_RESULTS,
) -> str:
    """Approve the run that an id, a folder or `latest` names, and say what that changed."""
    approval = _approval(by, reason)
    if into is not None:
        Location.of(into).check_writable("into")
    folder = _folder(run, name, results_dir)
    warm_up()
    from evalflow.engine.artifacts import with_history

    async def apply(history: History) -> list[str]:
        stored = await _in_history(history, run, name, folder)
        past = stored or (_from_folder(folder) if folder and into is not None else None)
        if past is None:
            whose = f" of {name!r}" if name else ""
            raise ConfigError(f"There is no run {run!r}{whose} on {history.place}.")
        past = approved(past, approval, into_file=into is not None)
        said = [f"Approved run {past.run.run_id} of {past.name}."]
        if file := _compared_file(past) if into is None else Location.of(into):
            _write(file, past, approval)
            said.append(f"Wrote it to {file}.")
        elif elsewhere := past.run.compare_file:
            said.append(
                f"Its baseline {elsewhere} is not here, and is unchanged. To replace it, add "
                f"--into {shlex.quote(elsewhere)} in the folder that has it."
            )
        if stored and past.run.branch is None:
            later = await store_approved(history, past)
            said.append(
                f"The later run {later.run.run_id} is green too, and stays the last green run."
                if later
                else "Runs that compare with last-green now compare with it."
            )
        said += _note_in_folder(folder.location if folder else _own_folder(past), approval)
        if not past.run.passed:
            said.append("Its misses are no longer drops, but `allow`, `threshold` and `must` hold.")
        return said

    return visible(Redactor()(" ".join(with_history(apply))))


def _approval(by: str | None, reason: str | None) -> Approval:
    for argument, value in {"by": by, "reason": reason}.items():
        if not isinstance(value, str | None):
            raise ConfigError(f"{argument} must be text, not {value!r:.80}.")
    if len(reason or "") > _LONGEST_REASON:
        raise ConfigError(f"The reason may have at most {_LONGEST_REASON:,} characters.")
    try:
        by = by or os.environ.get("GITHUB_ACTOR") or getpass.getuser()
    except (KeyError, OSError):
        raise ConfigError("This account has no name. Say who approves with --by, or by=.") from None
    redact = Redactor()
    now = datetime.now(UTC).replace(microsecond=0)
    return Approval(by=redact(by), at=now, reason=redact(reason or "").strip() or None)


def _folder(run: str, name: str | None, results_dir: str) -> RunFolder | None:
    with suppress(NoSuchRun):
        return Results(Location.of(results_dir)).find(stored_name(run, name), name)
    return None


async def _in_history(
    history: History, run: str, name: str | None, folder: RunFolder | None
) -> PastRun | None:
    """The same run as `evalflow show` would give, unless that could be the wrong one to accept."""
    if folder is None:
        return await find_run(history, PurePath(run.removesuffix("report.json")).name, name)
    here = folder.manifest
    newest = await find_run(history, run, here.name) if run == "latest" else None
    if newest and newest.run.started > here.started:
        raise ConfigError(
            f"The latest run here is {here.run_id}, but {history.place} has the later "
            f"{newest.run.run_id}. Name one of them."
        )
    return await find_run(history, here.run_id, here.name)


def _from_folder(folder: RunFolder) -> PastRun:
    report = folder.report(RunRecord)
    return PastRun(**dict(report.experiment), run=folder.manifest.facts(report))


def _compared_file(past: PastRun) -> Location | None:
    """The file that the run's `compare` named, unless the run was made somewhere else."""
    if past.run.compare_file is None:
        return None
    file = Location.of(past.run.compare_file)
    return file if file.read() is not None or _own_folder(past) else None


def _own_folder(past: PastRun) -> Location | None:
    """Where the run wrote its files, if they can be reached from here."""
    with suppress(ConfigError, OSError):
        if (folder := (past.summary or {}).get("folder")) and Location.of(folder).names():
            return Location.of(folder)
    return None


def _note_in_folder(folder: Location | None, approval: Approval) -> list[str]:
    """For the viewer, which reads no history. Returns what to say if that fails."""
    try:
        if folder is not None:
            (folder / APPROVAL_FILE).write(StoredApproval(**dict(approval)).model_dump_json())
    except OSError as error:
        return [f"The viewer will not show the approval: {describe(error)}."]
    return []


def _write(file: Location, past: PastRun, approval: Approval) -> None:
    try:
        save_approved(file, past, approval)
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {describe(error)}") from None
