"""Sets up two Prefect automations for each evaluation: its run is red, and nothing ran.

    ALERT_WEBHOOK_URL=https://... python -m deployments.alerts refund-agent rag

Running it again updates them. They count the runs of deployments, not those from a terminal.
"""

import argparse
import os
from datetime import timedelta
from urllib.parse import urlsplit
from uuid import UUID

from prefect import get_client
from prefect.automations import Automation, EventTrigger, Posture, SendNotification
from prefect.blocks.notifications import CustomWebhookNotificationBlock

from deployments.server import require_server

BLOCK = "evalflow-alerts"
RED = {f"prefect.flow-run.{state}" for state in ("GateFailed", "Failed", "Crashed", "TimedOut")}
ENDED = RED | {"prefect.flow-run.Completed"}
ALERTED = {"prefect.automation.action.executed", "prefect.automation.action.failed"}


def save_webhook(url: str) -> UUID:
    """The block builds the JSON, so no text can break it. Any notification block would do."""
    block = CustomWebhookNotificationBlock(
        name=BLOCK,
        url="{{url}}",
        secrets={"url": url},  # a chat's webhook URL is its password
        json_data={"text": "{{subject}}\n{{body}}"},
    )
    return block.save(BLOCK, overwrite=True)


def red_alert(flow: str, block: UUID) -> Automation:
    return Automation(
        name=f"{flow}: red run",
        trigger=EventTrigger(
            expect=RED,
            match_related=[
                {"prefect.resource.role": "flow", "prefect.resource.name": flow},
                {"prefect.resource.role": "deployment"},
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


def silence_alert(flow: str, block: UUID, hours: float) -> Automation:
    """Its clock starts when it is made, and starts again with each run that ends.

    An alert through the block starts a stopped clock too. Prefect would otherwise leave it stopped
    for a whole period after this one fires, and so report only every other silent night.
    """
    return Automation(
        name=f"{flow}: nothing ran",
        trigger=EventTrigger(
            posture=Posture.Proactive,
            after=ENDED | ALERTED,
            expect=ENDED,
            within=timedelta(hours=hours),
            match_related=[
                {
                    "prefect.resource.role": ["flow", "block"],
                    "prefect.resource.name": [flow, BLOCK],
                },
                {"prefect.resource.role": ["deployment", "block"]},
            ],
        ),
        actions=[
            SendNotification(
                block_document_id=block,
                subject="{{ automation.name }}",
                body=f"No run has ended in {hours:g} hours. Check that the schedule is active, "
                "that its worker or serving process is up, and that no run hangs.",
            )
        ],
    )


def save(automation: Automation) -> None:
    with get_client(sync_client=True) as client:
        earlier = client.read_automations_by_name(automation.name)
    if earlier:
        automation.id = earlier[0].id
        automation.update()
    else:
        automation.create()
    print(f"Saved the automation {automation.name!r}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m deployments.alerts", description="Send alerts to ALERT_WEBHOOK_URL."
    )
    parser.add_argument("flows", nargs="+", metavar="NAME", help="a flow's name in the Prefect UI")
    parser.add_argument("--hours", type=float, default=26, help="the longest silence (26)")
    arguments = parser.parse_args()
    url = os.environ.get("ALERT_WEBHOOK_URL", "")
    if urlsplit(url).scheme not in ("http", "https"):
        parser.error("set ALERT_WEBHOOK_URL to the http(s) address that alerts are posted to")
    if not 10 / 3600 <= arguments.hours <= 24 * 366:
        parser.error(f"--hours must come to between 10 seconds and a year, not {arguments.hours}")
    require_server()
    block = save_webhook(url)
    for flow in arguments.flows:
        save(red_alert(flow, block))
        save(silence_alert(flow, block, arguments.hours))


if __name__ == "__main__":
    main()
