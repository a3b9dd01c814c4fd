"""Serving an evaluation's flow on a schedule."""

from collections.abc import Callable, Mapping
from typing import cast

from prefect import Flow, serve
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from evalflow.engine.connection import check_lasting_server, lasting_url
from evalflow.engine.deploying import make_flow
from evalflow.model.errors import ConfigError
from evalflow.plan import Definition


def serve_flow(
    definition: Definition,
    *,
    entrypoint: str,
    name: str,
    cron: str,
    timezone: str,
    parameters: Mapping[str, object],
    announce: Callable[[str], None],
) -> None:
    """Blocks until it is interrupted. `entrypoint` is the module path at which a run finds it."""
    if lasting_url() is None:
        raise ConfigError(
            "A schedule needs a lasting Prefect server. Start one with `evalflow ui`, and set "
            "PREFECT_API_URL as it says."
        )
    check_lasting_server()
    flow = make_flow(definition)
    try:
        deployment = Flow.to_deployment(
            flow,
            name,
            schedule=Cron(cron, timezone=timezone),
            parameters=dict(parameters),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except Exception as error:
        why = " ".join(str(error).partition("[type=")[0].split())
        raise ConfigError(f"Cannot schedule {name!r} at {cron!r} in {timezone}: {why}") from None
    deployment = cast(RunnerDeployment, deployment)
    deployment.entrypoint = entrypoint
    announce(f"Serving {flow.name}/{name} at {cron!r} ({timezone}). Ctrl-C stops it.")
    # A paused schedule would hide the nights on which this process was down.
    serve(deployment, pause_on_shutdown=False, print_starting_message=False, limit=1)
