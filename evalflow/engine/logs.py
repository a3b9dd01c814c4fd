"""Keeping Prefect's own chatter out of the terminal and out of the run's logs."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prefect.settings import get_current_settings

TASK_NAMES = ("attempt", "score", "ask-judge", "gate")
_CHATTY = ("prefect", "EventsWorker", "APILogWorker", "distributed")
_for_good = ExitStack()


def quiet_for_good() -> None:
    _for_good.enter_context(quiet_prefect())


@contextmanager
def quiet_prefect() -> Iterator[None]:
    """Misses and errors still reach the UI. PREFECT_LOGGING_LEVEL=DEBUG shows everything."""

    # Each call has filters of its own, so that runs can overlap.
    def not_prefects(record: logging.LogRecord) -> bool:
        return not record.name.startswith(_CHATTY)

    def not_task_routine(record: logging.LogRecord) -> bool:
        # A line for each of our task runs would cost a third as much as running it.
        return record.module != "task_engine" or getattr(record, "task_name", "") not in TASK_NAMES

    consoles = [*logging.getLogger().handlers, *logging.getLogger("prefect._internal").handlers]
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
