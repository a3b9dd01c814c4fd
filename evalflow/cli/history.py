"""The commands that read an evaluation's history, and approve a run in it."""

from typing import Literal

from evalflow.cli.flags import Out
from evalflow.core.errors import ConfigError
from evalflow.core.names import side_branch
from evalflow.engine import warm_up
from evalflow.engine.approval import approve_run
from evalflow.gate import trend
from evalflow.reports import print_history
from evalflow.store.history import last_runs
from evalflow.store.runs import DEFAULT_RESULTS


def history(
    name: str,
    /,
    *,
    limit: int = 30,
    branch: str | None = None,
    format: Literal["text", "json"] = "text",
    json: bool = False,
    out: Out,
) -> None:
    """Show an evaluation's runs and approvals, what is failing, and its flakiest cases.

    Parameters
    ----------
    name
        The evaluation's name.
    limit
        How many runs to read; 30 by default.
    branch
        Show this branch's runs, in place of the main line's.
    json
        Short for --format json.
    """
    if limit < 1:
        raise ConfigError(f"--limit must be 1 or more, not {limit}.")
    warm_up()
    from evalflow.engine.artifacts import with_history

    found = trend(with_history(lambda store: last_runs(store, name, side_branch(branch), limit)))
    if json or format == "json":
        print(found.model_dump_json(indent=2), file=out)
    else:
        print_history(name, found, out)


def approve(
    run: str,
    /,
    *,
    reason: str | None = None,
    into: str | None = None,
    by: str | None = None,
    name: str | None = None,
    results_dir: str = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """Accept a run as the new normal, so that it becomes the last green run.

    Parameters
    ----------
    run
        A run's id or a part of it, the path of its folder, latest or last-green.
    reason
        Why the change is accepted. History shows it.
    into
        The baseline file to write; by default, the one that the run was compared with.
    by
        Who accepts it; by default, the name of the logged-in user.
    name
        The evaluation that latest and last-green refer to.
    results_dir
        The folder or URL that holds the runs. One that the server lacks needs --into.
    """
    said = approve_run(run, reason=reason, by=by, into=into, name=name, results_dir=results_dir)
    print(said, file=out)
