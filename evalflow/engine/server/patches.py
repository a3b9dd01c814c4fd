"""Every change that evalflow makes to the inside of Prefect's server.

benchmarks/patches.py measures what each one earns. Like process.py, which loads this file by its
path, it imports nothing of evalflow.
"""

import inspect
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any


def patch_embedded() -> None:
    _apply(flush_often, queue_for_writes)


def patch_lasting() -> None:
    _apply(flush_often, spare_the_automations, spare_the_event_feed)


def _apply(*patches: Callable[[], None]) -> None:
    for patch in patches:
        try:
            patch()
        except (ImportError, AttributeError) as error:  # the server works without it, only slower
            print(f"evalflow: {patch.__name__} does not fit this Prefect: {error}", file=sys.stderr)


def _function(owner: object, name: str, *parameters: str) -> Any:
    """The function, if it still exists and takes these parameters."""
    function = getattr(owner, name)
    if missing := set(parameters) - inspect.signature(function).parameters.keys():
        raise AttributeError(f"{name} has no parameter {', '.join(sorted(missing))}")
    return function


def flush_often() -> None:
    """Every run ends by waiting for a flush, and Prefect's setting goes no lower than a second."""
    from prefect.server.services import task_run_recorder

    usual = _function(task_run_recorder, "consumer", "flush_every")
    task_run_recorder.consumer = lambda **given: usual(**given | {"flush_every": 0.2})


def queue_for_writes() -> None:
    """Have SQLite transactions take the write lock at once, and so wait for their turn.

    One that reads first fails if another writes in between, and its client retries seconds later.
    """
    import sqlalchemy

    def immediate(_: object, _cursor: object, statement: str, values: object, *__: object) -> Any:
        return "BEGIN IMMEDIATE" if statement == "BEGIN DEFERRED" else statement, values

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", immediate, retval=True)


def spare_the_automations() -> None:
    """Keep task events that no automation wants out of the slow step that orders events.

    Behind a large run, automations would fall so far back that the server drops events, and one of
    those could be an alert's.
    """
    from prefect.server.events import ordering, triggers

    evaluate = _function(triggers, "reactive_evaluation", "event", "depth")
    interested = _function(triggers, "find_interested_triggers", "event")
    update_clock = _function(triggers, "update_events_clock", "event")
    order = _function(ordering, "get_triggers_causal_ordering")
    _function(ordering.CausalOrdering, "record_event_as_seen", "event")

    async def if_wanted(event: Any, depth: int = 0) -> None:
        if event.event.startswith("prefect.task-run.") and not interested(event):
            await update_clock(event)
            await order().record_event_as_seen(event)
        else:
            await evaluate(event, depth)

    triggers.reactive_evaluation = if_wanted


def spare_the_event_feed() -> None:
    """Leave the routine events of task runs out of the event feed.

    The task runs are recorded anyway, and their events would bury everything else in the feed.
    """
    from prefect.server.events.services import event_persister

    usual = _function(event_persister, "create_handler")
    states = ("Pending", "Running", "Completed", "Answered", "Passed", "Skipped")
    routine = {f"prefect.task-run.{state}" for state in states}

    @asynccontextmanager
    async def notable_only(**given: Any) -> AsyncIterator[Any]:
        async with usual(**given) as store:

            async def handle(message: Any) -> None:
                if message.attributes.get("event") not in routine:
                    await store(message)

            yield handle

    event_persister.create_handler = notable_only  # type: ignore[assignment]
