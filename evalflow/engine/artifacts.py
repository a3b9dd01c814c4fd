"""An evaluation's history and its reports, kept as Prefect artifacts."""

import asyncio
import gzip
import json
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any, TypeVar
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey
from prefect.client.schemas.sorting import ArtifactSort
from prefect.context import TaskRunContext

from evalflow.core.errors import ConfigError
from evalflow.core.experiment import PastRun
from evalflow.core.report import RunRecord
from evalflow.core.secrets import Redactor
from evalflow.core.values import shorten, to_jsonable
from evalflow.engine import loop
from evalflow.engine.monitor import Monitor
from evalflow.engine.server.connection import connected, lasting_url
from evalflow.engine.tasks import task_run_name
from evalflow.reports import Report
from evalflow.reports.causes import CASES_NAMED, CAUSES_SHOWN
from evalflow.reports.markdown import markdown
from evalflow.reports.summary import DETAIL, Links, artifact_document
from evalflow.reports.view import ReportView
from evalflow.run import Plan
from evalflow.store import upgrade
from evalflow.store.history import History

T = TypeVar("T")

_PAGE = 5
_LINKING = 5.0
_MOST_PLAIN_BYTES = 1_000_000
_MISSED = ["Missed", "Unsure", "Errored", "TimedOut"]
_DESCRIPTION = "The outcomes that later runs compare with. evalflow reads its history from these."


class ArtifactHistory:
    """The `History` of a real run."""

    def __init__(self, client: PrefectClient, monitor: Monitor | None = None) -> None:
        self._client, self._monitor = client, monitor
        self._artifacts: dict[str, UUID] = {}
        """The newest artifact of each run that was read, by run id."""
        self._published: UUID | None = None

    @property
    def place(self) -> str:
        if url := lasting_url():
            return Redactor()(f"the Prefect server at {url}")
        return "the embedded Prefect server (set PREFECT_API_URL to use another)"

    async def read(self, key: str | None) -> AsyncGenerator[PastRun]:
        keys = (
            ArtifactFilterKey(any_=[f"{key}-experiment"])
            if key
            else ArtifactFilterKey(like_="-experiment")
        )
        offset, limit = 0, 1  # often the newest is enough, and each may be megabytes
        while True:
            async with self._guarded():
                page = await self._client.read_artifacts(
                    artifact_filter=ArtifactFilter(key=keys),
                    sort=ArtifactSort.CREATED_DESC,
                    limit=limit,
                    offset=offset,
                )
            for artifact in page:
                if past := _parse(artifact.data):
                    self._artifacts.setdefault(past.run.run_id, artifact.id)
                    yield past
            if len(page) < limit:
                return
            offset, limit = offset + limit, _PAGE

    async def add(self, key: str, run: PastRun) -> None:
        # The UI shows the type "result" as JSON. A type that it does not know blanks the graph.
        await self._create(f"{key}-experiment", "result", _DESCRIPTION, _data(run))

    async def replace(self, run: PastRun) -> None:
        await self._update(self._artifacts[run.run.run_id], _data(run))

    async def publish(self, key: str, report: RunRecord) -> None:
        view, content = ReportView(report), markdown(artifact_document(report, {}))
        description = f"{view.verdict}{'' if report.complete else ' (partial run)'}. {view.tally}"
        self._published = await self._create(f"{key}-report", "markdown", description, content)

    async def link_task_runs(self, plan: Plan, report: Report) -> None:
        """Add links to the published report, once the server has recorded the task runs."""
        if self._published is None:
            return
        with suppress(Exception):  # the report is whole without them
            async with asyncio.timeout(_LINKING):
                if links := await _task_run_links(self._client, plan, report):
                    await self._update(self._published, markdown(artifact_document(report, links)))

    def _guarded(self) -> AbstractAsyncContextManager[None]:
        return self._monitor.while_server_answers() if self._monitor else nullcontext()

    async def _create(self, key: str, kind: str, description: str, data: Any) -> UUID:
        task = TaskRunContext.get()
        assert task is not None
        artifact = ArtifactCreate(
            key=key,
            type=kind,
            description=description,
            data=data,
            flow_run_id=task.task_run.flow_run_id,
            task_run_id=task.task_run.id,
        )
        async with self._guarded():
            return (await self._client.create_artifact(artifact)).id

    async def _update(self, artifact: UUID, data: Any) -> None:
        """Not `update_artifact`, which copies the data to an event and fails if it is large."""
        path = {"id": artifact}
        await self._client.request(
            "PATCH", "/artifacts/{id}", path_params=path, json={"data": data}
        )


def with_history(action: Callable[[History], Awaitable[T]]) -> T:
    """Apply `action` to the server's history, from outside a run."""

    async def apply() -> T:
        async with get_client() as client:
            return await action(ArtifactHistory(client))

    with connected():
        return loop.start(apply()).result()


def _data(run: PastRun) -> Any:
    """Plain JSON, which the UI can show, unless a server might refuse that.

    Prefect Cloud takes 5 MiB in a request, and PostgreSQL stores no NUL in JSON.
    """
    text = run.model_dump_json().encode()
    if len(text) <= _MOST_PLAIN_BYTES and b"\\u0000" not in text:
        return run.model_dump(mode="json")
    packed = b64encode(gzip.compress(text, compresslevel=6)).decode()
    return {"format": run.format, "run": {"run_id": run.run.run_id}, "gzip": packed}


def _parse(data: Any) -> PastRun | None:
    """`None` for an artifact that something else stored under a key like ours."""
    if not (isinstance(data, dict) and isinstance(data.get("run"), dict) and "format" in data):
        return None
    try:
        if "gzip" in data:
            data = json.loads(gzip.decompress(b64decode(data["gzip"])))
        elif data.get("nul"):  # release 0.2 stored this noncharacter in place of NUL
            data = to_jsonable(data, lambda text: text.replace("\ufdd0", "\0"))
        return upgrade.past_run(PastRun.model_validate(data))
    except Exception:
        raise ConfigError(
            f"Run {data['run'].get('run_id')} in Prefect's history cannot be read: it is damaged, "
            "or a newer evalflow stored it. Upgrade evalflow, or delete that artifact."
        ) from None


async def _task_run_links(client: PrefectClient, plan: Plan, report: Report) -> Links:
    """The task run of each miss that the Markdown report lists.

    They are found by name, since those of Dask shards ran in other processes.
    """
    view, detail = ReportView(report), DETAIL["markdown"]
    named = {
        name
        for cause in report.causes[: CAUSES_SHOWN["markdown"]]
        for name in cause.cases[:CASES_NAMED]
    }
    shown = view.wrong[: detail.cases] + [case for case in view.errored if case.name in named]
    missed = {
        case.name: [miss.scorer for miss in view.misses(case)[: detail.misses]] for case in shown
    }
    namesakes = Counter(task_run_name(shorten(job.label, 140)) for job in plan.jobs)
    wanted: dict[str, tuple[str, str | None]] = {}
    for job in (job for job in plan.jobs if job.case.name in missed):
        label = shorten(job.label, 140)
        if namesakes[task_run_name(label)] == 1:  # no link is better than one to another case
            wanted[task_run_name(job.label)] = job.case.name, None
            for scorer in missed[job.case.name]:
                wanted[task_run_name(f"{label} · {scorer}")] = job.case.name, scorer
    if not wanted:
        return {}
    task_runs = {
        "flow_run_id": {"any_": await _family(client, [str(report.flow_run_id)])},
        "name": {"any_": list(wanted)},
        "state": {"name": {"any_": _MISSED}},
    }
    found = await client.request("POST", "/task_runs/filter", json={"task_runs": task_runs})
    # Relative, so that they work through any proxy. The UI shows artifacts two levels down.
    return {
        wanted[each["name"]]: f"../../runs/task-run/{UUID(each['id'])}" for each in found.json()
    }


async def _family(client: PrefectClient, flow_runs: Sequence[str]) -> list[str]:
    """These flow runs, and all the subflows under them."""
    below = {"flow_runs": {"parent_flow_run_id": {"any_": flow_runs}}}
    found = (await client.request("POST", "/flow_runs/filter", json=below)).json()
    subflows = [each["id"] for each in found]
    return [*flow_runs, *(await _family(client, subflows) if subflows else ())]
