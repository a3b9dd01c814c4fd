"""The commands that start a lasting server, serve a schedule, and set up its alerts."""

from typing import Annotated, Any

from cyclopts import Parameter

from evalflow import serving
from evalflow.cli.flags import Out, setting_flags
from evalflow.engine.server.launcher import become_lasting_server
from evalflow.reports.text import visible

_Webhook = Annotated[str | None, Parameter(env_var="ALERT_WEBHOOK_URL")]


def ui(*, port: int = 4200, out: Out) -> None:
    """Start a lasting Prefect server and its UI on 127.0.0.1. It shows the earlier runs too.

    Parameters
    ----------
    port
        4200 by default.
    """
    print(f"Starting Prefect. The UI will be at http://127.0.0.1:{port}", file=out)
    print("Runs with this PREFECT_HOME find it. For schedules and other homes, set:", file=out)
    print(f"  export PREFECT_API_URL=http://127.0.0.1:{port}/api", file=out, flush=True)
    become_lasting_server(port)


@setting_flags(serving.SCHEDULED, "a schedule")
def serve(
    target: str,
    /,
    *more: str,
    cron: str = "0 2 * * *",
    timezone: str = "UTC",
    name: str = "nightly",
    alert: _Webhook = None,
    alert_after: str | None = None,
    **given: Any,
) -> None:
    """Run evaluations on a schedule, against their last green runs, for as long as this runs.

    Parameters
    ----------
    target
        FILE_OR_MODULE[:NAME], which holds the evaluation; or a folder or a glob, for a suite.
    more
        More of the suite's files and folders.
    cron
        When to run; by default at 02:00 every day.
    timezone
        Of the schedule, such as Europe/Oslo; UTC by default.
    name
        The deployment's name; nightly by default.
    alert
        A webhook's URL, which is told when a run is red and when nothing ran.
    alert_after
        How long nothing may run, such as 30h. By default, 2 hours more than the schedule's
        longest gap.
    """
    given |= {"cron": cron, "timezone": timezone, "name": name, "alert_after": alert_after}
    serving.serve([target, *more], alert=alert or None, **given)


def alerts(
    deployment: str, /, *more: str, alert: _Webhook = None, alert_after: str = "26h", out: Out
) -> None:
    """Set up the alerts of `evalflow serve` for deployments that run on a work pool.

    Parameters
    ----------
    deployment
        FLOW/DEPLOYMENT, such as refund-agent/nightly-pool.
    more
        More deployments.
    alert
        A webhook's URL, which is told when a run is red and when nothing ran.
    alert_after
        How long nothing may run; 26h by default.
    """
    from evalflow.engine.alerts import save_alerts

    for automation in save_alerts([deployment, *more], alert, alert_after):
        print(visible(f"Saved the automation {automation!r}."), file=out)
