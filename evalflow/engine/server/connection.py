"""Connects to the server that the settings name, a running `evalflow ui`, or the embedded one.

While connected, Prefect's own log lines are kept off the terminal.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import httpx
from prefect import get_client
from prefect.client.schemas import FlowRun
from prefect.context import SettingsContext, get_settings_context
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.utilities.urls import url_for

from evalflow.core.errors import ConfigError, describe
from evalflow.core.secrets import Redactor
from evalflow.engine.patches import flush_senders, internal_log_handlers
from evalflow.engine.server.launcher import embedded_url, is_embedded
from evalflow.engine.server.process import home_and_database, lasting_ports


@dataclass
class Connection:
    patience: float = 10.0
    """Seconds to wait, on leaving, for the last events and logs to be sent."""


_lock = threading.Lock()
_open: list[Connection] = []


@contextmanager
def connected() -> Iterator[Connection]:
    """Within this context, Prefect's client has a server that answers."""
    connection = Connection()
    with ExitStack() as stack:
        stack.enter_context(quiet_prefect())
        if lasting_url() is None:
            url = _running_ui() or embedded_url()
            stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        else:
            check_lasting_server()
        with _lock:
            _open.append(connection)
        try:
            yield connection
        except KeyboardInterrupt:
            connection.patience = 0
            raise
        finally:
            with _lock:
                _open.remove(connection)
                if not _open:
                    flush_senders(connection.patience)


def without_retries() -> SettingsContext:
    """Prefect's client would go on trying a dead server for half a minute."""
    # `temporary_settings` would take a tenth of a second to validate every setting again.
    context = get_settings_context()
    client = context.settings.client.model_copy(update={"max_retries": 0})
    settings = context.settings.model_copy(update={"client": client})
    return SettingsContext(profile=context.profile, settings=settings)


def _running_ui() -> str | None:
    """An `evalflow ui` on the database that the embedded server would use, if one answers."""
    if get_current_settings().api.url:  # an outer run has chosen the embedded server
        return None
    for port in lasting_ports(*home_and_database()):
        url = f"http://127.0.0.1:{port}/api"
        with suppress(ConfigError), temporary_settings({PREFECT_API_URL: url}):
            check_lasting_server()
            return url
    return None


def lasting_url() -> str | None:
    """The user's server, if the settings name one."""
    url = get_current_settings().api.url
    return None if not url or is_embedded(url) else url


def check_lasting_server() -> None:
    """Raise `ConfigError` unless the user's server answers and accepts the credentials."""
    try:
        with (
            without_retries(),
            get_client(sync_client=True, httpx_settings={"timeout": 15}) as client,
        ):
            # Unlike the health check, this fails without the right credentials or path.
            client.request("POST", "/flows/count").raise_for_status()
    except Exception as error:
        why = describe(error).splitlines()[0]
        raise ConfigError(
            Redactor()(
                f"No Prefect server answers at {lasting_url()} ({why}). Start one with "
                "`evalflow ui`, or unset PREFECT_API_URL to use the embedded server."
            )
        ) from None


async def flow_run_url(flow_run: FlowRun) -> str | None:
    """Its page in the server's current UI. `url_for` alone gives the old one, where both exist."""
    settings = get_current_settings()
    ui, login = settings.ui_url, settings.api.auth_string
    if not (lasting_url() and ui):
        return None
    with suppress(httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError):
        # Loading certificates is slow, and plain HTTP has no use for them.
        async with httpx.AsyncClient(timeout=2, verify=ui.startswith("https")) as client:
            if login:  # a proxy asks for it on every path
                client.auth = httpx.BasicAuth(*login.get_secret_value().split(":", 1))
            offered = (await client.get(f"{ui.rstrip('/')}/ui-settings")).json()
        base = offered[f"{offered['default_ui']}_base_url"].strip("/")
        # The server gives a path from its own root, which a proxy may have put under another.
        root = ui.rstrip("/").removesuffix((offered["v1_base_url"] or "").rstrip("/"))
        return "/".join(filter(None, [root, base, f"runs/flow-run/{flow_run.id}"]))
    return url_for(flow_run)


_TASK_NAMES = ("attempt", "score", "ask-judge", "prefer", "gate")
_CHATTY = ("prefect", "EventsWorker", "APILogWorker", "distributed", "tornado.application")
_for_good = ExitStack()


def quiet_for_good() -> None:
    """`quiet_prefect` for the rest of the process's life."""
    _for_good.enter_context(quiet_prefect())


@contextmanager
def quiet_prefect() -> Iterator[None]:
    """Keep Prefect's and Dask's log lines off the terminal, unless PREFECT_LOGGING_LEVEL=DEBUG.

    Misses and errors still reach the UI.
    """

    # Each call has filters of its own, so that runs can overlap.
    def not_prefects(record: logging.LogRecord) -> bool:
        return not record.name.startswith(_CHATTY)

    def not_task_routine(record: logging.LogRecord) -> bool:
        # A line for each of our task runs would cost a third as much as running it.
        return record.module != "task_engine" or getattr(record, "task_name", "") not in _TASK_NAMES

    # Dask has a console handler of its own where it was imported before Prefect, as on a worker.
    consoles = [
        *logging.getLogger().handlers,
        *logging.getLogger("distributed").handlers,
        *internal_log_handlers(),
    ]
    with ExitStack() as undo:
        if get_current_settings().logging.level != "DEBUG":
            for handler in consoles:
                handler.addFilter(not_prefects)
                undo.callback(handler.removeFilter, not_prefects)
            if logging.raiseExceptions:  # or each log that a dead server misses is printed
                logging.raiseExceptions = False
                undo.callback(setattr, logging, "raiseExceptions", True)
            tasks = logging.getLogger("prefect.task_runs")
            tasks.addFilter(not_task_routine)
            undo.callback(tasks.removeFilter, not_task_routine)
        yield
