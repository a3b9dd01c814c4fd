"""`serve`: evaluations and suites on a schedule, with alerts."""

import os
from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from evalflow.core.errors import ConfigError
from evalflow.core.values import Duration
from evalflow.engine import turn_off_telemetry
from evalflow.reports.text import visible
from evalflow.run import make_plan
from evalflow.run.loader import check_not_loading, load_evaluation
from evalflow.settings import LAST_GREEN, OFFERS, Given, keywords, plain
from evalflow.studies.suite.members import is_suite, suite_name
from evalflow.studies.suite.plan import plan_suite
from evalflow.studies.suite.runs import SuiteRuns

if TYPE_CHECKING:
    from evalflow.engine.deployment import EvalFlow

SERVED = "EVALFLOW_SERVED"
"""The variable through which the process of a served run learns what it is to run."""
SCHEDULED = [name for name, offer in OFFERS.items() if offer.deployment and name != "resume"]

# The time that a run may take, and enough runs to see the weekend in a schedule of working hours.
_GRACE, _RUNS_AHEAD = timedelta(hours=2), 1_000


def serve(
    *evaluations: Any,
    cron: str = "0 2 * * *",
    timezone: str = "UTC",
    name: str = "nightly",
    alert: Any = None,
    alert_after: Duration | None = None,
    **settings: Any,
) -> None:
    """Run evaluations on a schedule, against their last green runs, until Ctrl-C.

    It needs a lasting Prefect server. Each run is a new process, which imports its evaluation
    again, so call this under `if __name__ == "__main__":`.

    Args:
        *evaluations: Each becomes a deployment: an evaluation or its flow, kept in a module's
            variable; a file's path; or a suite, as a folder, a glob or a list of paths.
        cron: When to run.
        timezone: Of the schedule, such as "Europe/Oslo".
        name: The deployments' name.
        alert: Is told when a run is red, and when nothing ran: a webhook's URL, or one of
            Prefect's notification blocks.
        alert_after: How long nothing may run. By default, 2 hours more than the schedule's
            longest gap.
        **settings: Those of the [settings](settings.md) that a deployment takes, for every run.

    Raises:
        ConfigError: Something is wrong with an evaluation, the schedule or the server.

    Example:
        `serve(refund, rag, cron="0 2 * * *", alert=os.environ["ALERT_WEBHOOK_URL"])`
    """
    check_not_loading()
    turn_off_telemetry()
    if not evaluations:
        raise ConfigError('Give serve an evaluation or a suite, as in serve("evals/").')
    parameters = _parameters(settings)
    served = list(map(_targets, evaluations))
    for targets in served:
        _check(targets, parameters)
    from evalflow.engine import alerts, deployment

    deployment.require_lasting_server()
    dates = deployment.next_runs(cron, timezone, 2 if alert is None else _RUNS_AHEAD)
    deployments = {}
    for number, targets in enumerate(served):
        flow, suffix = flow_of(targets), f"_{number}" if number else ""
        if (full_name := f"{flow.name}/{name}") in deployments:
            raise ConfigError(f"Two of the evaluations are named {flow.name!r}. Rename one.")
        os.environ[SERVED + suffix] = "\n".join(targets)
        entrypoint = f"evalflow.cli.served.flow{suffix}"
        made = deployment.scheduled(flow, entrypoint, name, cron, timezone, parameters)
        deployments[full_name] = made
    if alert is not None:
        longest_gap = max(later - earlier for earlier, later in pairwise(dates))
        silence = longest_gap + _GRACE if alert_after is None else alert_after
        alerts.save_alerts(list(deployments), alert, silence)
    said = (
        f"Serving {', '.join(deployments)} at {cron!r}{'' if alert is None else ', with alerts'}."
    )
    first = f"The next run is at {dates[0]:%Y-%m-%d %H:%M} ({timezone})."
    print(visible(f"{said} {first} Ctrl-C stops it."), flush=True)
    deployment.serve_deployments(list(deployments.values()))


def flow_of(targets: Sequence[str]) -> "EvalFlow":
    """A suite's flow looks for its evaluations in each run, and so finds those that were added."""
    from evalflow.engine.deployment import make_flow, make_study_flow

    if not is_suite(targets):
        return make_flow(load_evaluation(targets[0]))
    name = f"{suite_name(targets)} {SuiteRuns.kind}"
    return make_study_flow(name, lambda given: SuiteRuns(plan_suite(targets, given)))


def _parameters(settings: Given) -> Given:
    given = {"compare": LAST_GREEN, **keywords("serve", settings, SCHEDULED)}
    given = {name: LAST_GREEN.value if v is LAST_GREEN else v for name, v in given.items()}
    for name in given.keys() - plain(given).keys():
        raise ConfigError(
            f"Prefect stores a schedule's settings, so {name} must be text, a number or a list. "
            "Give any other value to the evaluation."
        )
    return given


def _targets(served: Any) -> list[str]:
    """What a run's process imports."""
    paths = served if isinstance(served, list | tuple) and served else [served]
    if all(isinstance(each, str | os.PathLike) for each in paths):
        return list(map(os.fspath, paths))
    if target := hasattr(served, "origin") and served.origin.target(served):
        return [target]
    raise ConfigError(
        f"Each run imports what it evaluates, so serve cannot take {served!r:.80}. Give a path, or "
        "an evaluation that is kept in a variable of a .py file."
    )


def _check(targets: Sequence[str], parameters: Given) -> None:
    """Show a mistake now, and not at night."""
    if not is_suite(targets):
        make_plan(load_evaluation(targets[0]), parameters)
    elif broken := plan_suite(targets, parameters).not_run:
        raise ConfigError("\n".join(f"{each.name}: {each.error}" for each in broken))
