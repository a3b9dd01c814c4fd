"""The commands that start a lasting server, and serve a schedule."""

import os
from typing import Any

from evalflow.cli.flags import Out, setting_flags
from evalflow.engine.server.launcher import become_lasting_server
from evalflow.reports.text import visible
from evalflow.run import make_plan
from evalflow.run.loader import load_evaluation
from evalflow.settings import LAST_GREEN, OFFERS

SERVED = "EVALFLOW_SERVED"
"""The variable through which the process of a served run learns which evaluation it is."""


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


_SCHEDULED = {name for name, offer in OFFERS.items() if offer.deployment} - {"resume"}


@setting_flags(_SCHEDULED, "a schedule")
def serve(
    target: str,
    /,
    *,
    cron: str = "0 2 * * *",
    timezone: str = "UTC",
    name: str = "nightly",
    out: Out,
    **given: Any,
) -> None:
    """Run an evaluation on a schedule, against its last green run, for as long as this runs.

    Parameters
    ----------
    target
        FILE_OR_MODULE[:NAME], which holds the evaluation.
    cron
        When to run; by default at 02:00 every day.
    timezone
        Of the schedule, such as Europe/Oslo; UTC by default.
    name
        The deployment's name; nightly by default.
    """
    parameters = {"compare": LAST_GREEN.value, **given}
    evaluation = load_evaluation(target)
    make_plan(evaluation, parameters)  # a mistake shows now, not at night
    from evalflow.engine.deployment import serve_flow

    os.environ[SERVED] = target
    serve_flow(
        evaluation,
        entrypoint="evalflow.cli.served.flow",
        name=name,
        cron=cron,
        timezone=timezone,
        parameters=parameters,
        announce=lambda text: print(visible(text), file=out, flush=True),
    )
