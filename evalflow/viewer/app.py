"""Serves the viewer's pages, and a labelling page for any run or comparison."""

import hmac
import os
import secrets
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.types import ASGIApp, Scope

from evalflow.core.errors import ConfigError
from evalflow.engine.loop import collecting_seldom
from evalflow.reports import Report
from evalflow.store.labels import LabelFile
from evalflow.store.location import Location
from evalflow.studies.label.pairs import PairLabelling
from evalflow.studies.label.sample import SAMPLE, Labelling
from evalflow.viewer import addresses
from evalflow.viewer.catalog import Cache, Catalog, redacted
from evalflow.viewer.label import LabelPage
from evalflow.viewer.label_items import Items, Outputs, Pairs
from evalflow.viewer.server import Server
from evalflow.viewer.site import NoSuchPage, Site, message

_USUAL_PORT = 4300
# Each page has the rest of its policy in its head, which is all that an export has.
_POLICY = {"Content-Security-Policy": "base-uri 'none'; frame-ancestors 'none'"}


def serve_viewer(
    results: Location, labels: str, port: int | None, out: TextIO, *, open_browser: bool
) -> None:
    """Serve until Ctrl-C. The port and the secret stay the same if they can, and so do links."""
    with Viewer(results, labels) as viewer:
        secret = lasting_secret(results)
        try:
            server = Server(viewer.routes, _USUAL_PORT if port is None else port, secret)
        except ConfigError:
            if port is not None:
                raise
            server = Server(viewer.routes, 0, secret)
        print(f"The runs in {redacted(results)} are at\n\n  {server.url}\n", file=out)
        print("Stop with Ctrl-C.", file=out, flush=True)
        server.run(out, open_browser=open_browser)


def lasting_secret(results: Location) -> str:
    """One for each results folder, from a key that only this user can read. Empty with no key."""
    with suppress(OSError, RuntimeError):  # there is no home folder, or it cannot be written
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        file = state / "evalflow/viewer.key"
        file.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            file.touch(0o600, exist_ok=False)
            file.write_text(secrets.token_hex())
        if (key := file.read_bytes()) and not file.stat().st_mode & 0o077:
            return hmac.new(key, results.path.encode(), "sha256").hexdigest()[:32]
    return ""


class Viewer(ExitStack):
    """Its `with` block ends once the reports have their last labels."""

    def __init__(self, results: Location, labels: str) -> None:
        super().__init__()
        self._results, self._labels = results, labels
        self._cache, self._labelling = Cache(), dict[tuple[str, str, int], Router]()
        self._lock = threading.Lock()
        """Pages are drawn one at a time, since they share the cache."""

    @property
    def routes(self) -> list[BaseRoute]:
        return [
            Mount("/{id}/label/{which:int}", partial(self._label, self._outputs, "report")),
            Mount(
                "/comparisons/{id}/label/{which:int}",
                partial(self._label, self._pairs, "comparison"),
            ),
            Route("/{address:path}", self._show),
        ]

    def _show(self, request: Request) -> Response:
        address = request.path_params["address"] or addresses.OVERVIEW
        kind = "text/javascript" if address.endswith(".js") else "text/html"
        try:
            with self._lock, collecting_seldom():
                page = Site(Catalog(self._results, self._cache)).page(address)
        except (NoSuchPage, ConfigError, OSError) as error:
            return _refusal(error, "../" * address.count("/"))
        return Response(page.encode(errors="replace"), headers=_POLICY, media_type=kind)

    async def _label(
        self, find: Callable[[Site, str, int], Items], report: str, scope: Scope, *channels: Any
    ) -> None:
        """`report` names the page that the labels correct."""
        given = scope["path_params"]["id"], scope["path_params"]["which"]

        def routes() -> Router:
            with self._lock:
                if (key := (report, *given)) not in self._labelling:
                    items = find(Site(Catalog(self._results, self._cache)), *given)
                    page = self.enter_context(LabelPage(items, f"../../{report}.html"))
                    self._labelling[key] = Router(page.routes)
                return self._labelling[key]

        try:
            page: ASGIApp = await run_in_threadpool(routes)
        except (NoSuchPage, ConfigError, OSError) as error:
            page = _refusal(error, "../" * (scope["path"].count("/") - 2))
        await page(scope, *channels)

    def _outputs(self, site: Site, id: str, number: int) -> Items:
        report = Report(**dict(site.run(id).report()))
        if (scorer := dict(enumerate(report.scorers, 1)).get(number)) is None:
            raise NoSuchPage("The run has no such scorer.")
        return Outputs(Labelling(report, scorer, LabelFile.at(self._labels), size=SAMPLE, seed=0))

    def _pairs(self, site: Site, id: str, number: int) -> Items:
        comparison, file = site.comparison(id), LabelFile.at(self._labels)
        if not comparison or not (pair := dict(enumerate(comparison.pairs, 1)).get(number)):
            raise NoSuchPage("The comparison has no such pair.")
        return Pairs(PairLabelling(comparison, (pair.a, pair.b), file, size=SAMPLE, seed=0))


def _refusal(error: Exception, root: str) -> Response:
    title, status = (
        ("Not found", 404) if isinstance(error, NoSuchPage) else ("Cannot show this", 500)
    )
    return HTMLResponse(message(title, str(error), root), status, _POLICY)
