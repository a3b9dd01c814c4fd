"""What the command line asks of an evaluation's history."""

from contextlib import aclosing

from prefect import get_client

from evalflow.engine import loop
from evalflow.engine.artifacts import read_experiments, read_history, replace_experiment
from evalflow.engine.connection import connected, lasting_url
from evalflow.model.errors import ConfigError
from evalflow.model.experiment import PastRun
from evalflow.model.names import RUN_ID, slug


def last_runs(name: str, most: int) -> list[PastRun]:
    """Newest first."""

    async def read() -> list[PastRun]:
        runs = []
        async with get_client() as client, aclosing(read_history(client, name)) as history:
            async for past in history:
                runs.append(past)
                if len(runs) == most:
                    break
        return runs

    with connected():
        runs = loop.start(read()).result()
        if not runs:
            raise ConfigError(f"There is no run of {name!r} on {_server()}.")
        return runs


def approve(run: str, name: str | None) -> tuple[PastRun, PastRun | None]:
    """Accept a run as the new normal. Also returns a later green run, which outranks it."""

    async def mark() -> tuple[PastRun, PastRun | None]:
        whole_id = RUN_ID.fullmatch(run)
        key = whole_id["slug"] if whole_id else name and slug(name)
        later: dict[str, PastRun] = {}
        async with get_client() as client, aclosing(read_experiments(client, key)) as stored:
            async for artifact, past in stored:
                if name in (None, past.name) and (run == "latest" or run in past.run.run_id):
                    _check(past)
                    past = past.model_copy(update={"run": past.run.model_copy(update=_APPROVED)})
                    await replace_experiment(client, artifact, past)
                    return past, later.get(past.name)
                if past.run.green:
                    later.setdefault(past.name, past)
        raise ConfigError(f"There is no run {run!r} on {_server()}.")

    with connected():
        return loop.start(mark()).result()


_APPROVED = {"approved": True}


def _check(past: PastRun) -> None:
    if not past.run.complete or past.run.inconclusive:
        why = "gave no verdict" if past.run.complete else "was filtered, stopped or rescored"
        raise ConfigError(f"Run {past.run.run_id} {why}, so it cannot be a baseline.")


def _server() -> str:
    if lasting_url():
        return "the Prefect server at PREFECT_API_URL"
    return "the embedded Prefect server (set PREFECT_API_URL to use another)"
