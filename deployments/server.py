"""Without a server that lasts, Prefect would put schedules and alerts on one that never acts."""

import sys

from prefect import get_client
from prefect.settings import get_current_settings


def require_server() -> None:
    if get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if client.api_healthcheck() is None:
                return
    print(
        "This needs a lasting Prefect server, and none answers at PREFECT_API_URL. "
        "Start one with `evalflow ui`, and set the variable as it says.",
        file=sys.stderr,
    )
    sys.exit(2)
