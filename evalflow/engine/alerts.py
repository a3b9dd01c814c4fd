"""Two Prefect automations for a deployment: its run is red, and nothing ran."""

from collections.abc import Sequence
from datetime import timedelta
from typing import cast
from urllib.parse import urlsplit
from uuid import UUID

from prefect import get_client
from prefect.automations import Automation, EventTrigger, Posture, SendNotification
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.notifications import CustomWebhookNotificationBlock

from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import digest
from evalflow.core.names import slug
from evalflow.core.values import Duration, to_seconds
from evalflow.engine.deployment import require_lasting_server

_RED_STATES = ("GateFailed", "NoVerdict", "Failed", "Crashed", "TimedOut")
_RED = {f"prefect.flow-run.{state}" for state in _RED_STATES}
_ENDED = _RED | {"prefect.flow-run.Completed"}
_ALERTED = {"prefect.automation.action.executed", "prefect.automation.action.failed"}
_SHORTEST_SILENCE = 10  # seconds; Prefect's limit


def save_alerts(deployments: Sequence[str], alert: object, after: Duration) -> list[str]:
    """Make or update the automations of each FLOW/DEPLOYMENT, and return their names."""
    block, seconds = _block(alert), to_seconds(after, "alert_after")
    if seconds < _SHORTEST_SILENCE:
        raise ConfigError(f"alert_after must be at least {_SHORTEST_SILENCE} seconds.")
    if wrong := [each for each in deployments if each.count("/") != 1]:
        raise ConfigError(f"Name a deployment as FLOW/DEPLOYMENT, not as {wrong[0]!r}.")
    require_lasting_server()
    saved: list[str] = []
    for each in deployments:
        # A block for each, so that one deployment's address never replaces another's.
        name = f"evalflow-{slug(each)}-{digest(each)[:6]}"
        own = type(block)(**dict(block))
        block_id = cast(UUID, own.save(name, overwrite=True))
        silence = _silence_alert(each, block_id, name, timedelta(seconds=seconds))
        saved += map(_save, [_red_alert(each, block_id), silence])
    return saved


def _block(alert: object) -> NotificationBlock:
    if isinstance(alert, NotificationBlock):
        return alert
    if not (isinstance(alert, str) and urlsplit(alert).scheme in ("http", "https")):
        # The value is not shown, since a chat's webhook URL is its password.
        raise ConfigError("alert must be a webhook's http(s) URL, or a Prefect notification block.")
    # The block builds the JSON, so no text can break it.
    body = {"text": "{{subject}}\n{{body}}"}
    fields = {"name": "evalflow", "url": "{{url}}", "secrets": {"url": alert}, "json_data": body}
    return CustomWebhookNotificationBlock.model_validate(fields)


def _red_alert(deployment: str, block: UUID) -> Automation:
    flow, _, name = deployment.partition("/")
    return Automation(
        name=f"{deployment}: red run",
        trigger=EventTrigger(
            expect=_RED,
            match_related=[
                {"prefect.resource.role": "flow", "prefect.resource.name": flow},
                {"prefect.resource.role": "deployment", "prefect.resource.name": name},
            ],
            for_each={"prefect.resource.id"},
        ),
        actions=[
            SendNotification(
                block_document_id=block,
                subject="{{ flow.name }}: {{ flow_run.state.name }}",
                body="{{ flow_run.state.message }}\nRun {{ flow_run.name }}: {{ flow_run|ui_url }}",
            )
        ],
    )


def _silence_alert(deployment: str, block: UUID, block_name: str, after: timedelta) -> Automation:
    """Its clock starts when it is made, and starts again with each run that ends.

    An alert through the block starts a stopped clock too. Prefect would otherwise leave it stopped
    for a whole period after this one fires, and so report only every other silent night.
    """
    hours = after / timedelta(hours=1)
    period = f"{hours:g} hours" if hours > 1 else f"{after.total_seconds():g} seconds"
    names = zip(("flow", "deployment"), deployment.split("/"), strict=True)
    return Automation(
        name=f"{deployment}: nothing ran",
        trigger=EventTrigger(
            posture=Posture.Proactive,
            after=_ENDED | _ALERTED,
            expect=_ENDED,
            within=after,
            match_related=[
                {"prefect.resource.role": [role, "block"], "prefect.resource.name": [x, block_name]}
                for role, x in names
            ],
        ),
        actions=[
            SendNotification(
                block_document_id=block,
                subject="{{ automation.name }}",
                body=f"No run has ended in {period}. Check that the "
                "schedule is active, that its worker or serving process is up, and that no run "
                "hangs.",
            )
        ],
    )


def _save(automation: Automation) -> str:
    with get_client(sync_client=True) as client:
        earlier = client.read_automations_by_name(automation.name)
    if earlier:
        automation.id = earlier[0].id
        automation.update()
    else:
        automation.create()
    return automation.name
